-- Keeps the hints for a parent's keys in one sorted set, by when they end.
-- With no arguments, returns a line for each. Otherwise the arguments are the slack within which a
-- hint is no news, then pairs of a key's id and the length of its hint. A length of zero withdraws
-- the hint, and the id `*` stands for all keys.
local hints = KEYS[1]
local MOST = 10000

local function line(id, left)
  return 'hint ' .. id .. ' ' .. whole(left)
end

-- Asks no more of a user whose gate has no keys.
if #ARGV == 0 and redis.call('PTTL', hints) == -2 then
  return ''
end

local removed = redis.pcall('ZREMRANGEBYSCORE', hints, '-inf', whole(now))
if type(removed) == 'table' then
  if not string.find(removed.err, 'WRONGTYPE') then
    return removed
  end
  redis.call('DEL', hints)
end

local lines = {}
if #ARGV == 0 then
  local stored = redis.call('ZRANGE', hints, -MOST, -1, 'WITHSCORES')
  for at = 1, #stored, 2 do
    table.insert(lines, line(stored[at], stored[at + 1] - now))
  end
  return table.concat(lines, '\n')
end

local slack, longest = tonumber(ARGV[1]), 0
for at = 2, #ARGV, 2 do
  local id, left = ARGV[at], tonumber(ARGV[at + 1])
  if id == '*' then
    redis.call('DEL', hints)
  elseif left == 0 then
    redis.call('ZREM', hints, id)
  elseif now + left > (redis.call('ZSCORE', hints, id) or 0) + slack then
    redis.call('ZADD', hints, whole(now + left), id)
    table.insert(lines, line(id, left))
    longest = math.max(longest, left)
  end
end
if #lines > 0 then
  -- Those that end soonest make room.
  redis.call('ZREMRANGEBYRANK', hints, 0, -MOST - 1)
  keep(hints, math.max(longest, redis.call('PTTL', hints) * 1e3 - LINGER))
  announce(lines)
end
return ''
