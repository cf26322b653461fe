-- The start of every script. All times are microseconds; points in time are on this server's clock.
-- The first argument is the channel for messages. On a cluster it is empty, and the last key is a
-- stream for them.
local channel = table.remove(ARGV, 1)
local stream = channel == '' and table.remove(KEYS)
-- How long a key outlives its use.
local LINGER = 60e6

local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]

local function whole(number)
  return string.format('%.0f', number)
end

local function keep(key, needed)
  redis.call('PEXPIRE', key, whole((needed + LINGER) / 1e3))
end

local function announce(message)
  if stream then
    redis.call('XADD', stream, 'MAXLEN', '~', 200, '*', 'message', message)
    keep(stream, 0)
  else
    redis.call('PUBLISH', channel, message)
  end
end

