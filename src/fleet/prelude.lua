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

local function send(message)
  if stream then
    redis.call('XADD', stream, 'MAXLEN', '~', 200, '*', 'message', message)
    keep(stream, 0)
  else
    redis.call('PUBLISH', channel, message)
  end
end

-- In messages of about 8 kB at most. Valkey 9.1 garbles the answer to a script that publishes 16 kB
-- or more to the connection that runs it.
local function announce(lines)
  local first, size = 1, 0
  for at, line in ipairs(lines) do
    size = size + #line + 1
    if size >= 8000 or at == #lines then
      send(table.concat(lines, '\n', first, at))
      first, size = at + 1, 0
    end
  end
end

