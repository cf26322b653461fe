-- Keeps one fleet's record, and publishes each change. It holds no rule of the backoff.
-- All times are microseconds; points in time are on this server's clock.
local key, channel, replica, action = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local first, second = tonumber(ARGV[4]), tonumber(ARGV[5])
local LINGER = 60e6
local FIELDS = { 'changed', 'failed', 'period', 'wait', 'succeeded', 'hinted', 'hint_ends', 'taken', 'holder' }

local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local ttl = redis.call('PTTL', key)

local function whole(number)
  return string.format('%.0f', number)
end

local function load()
  local record, stored = {}, redis.pcall('HMGET', key, unpack(FIELDS))
  for index, field in ipairs(FIELDS) do
    local text = ttl == -2 and '0' or stored[index]
    if not text or #text > 16 or not string.find(text, '^%d+$') then
      return nil
    end
    record[field] = tonumber(text)
  end
  local newest = math.max(record.changed, record.failed, record.succeeded, record.hinted, record.taken)
  local expires = now + math.max(ttl, 0) * 1e3
  local half_a_turn = (record.holder == 0) ~= (record.taken == 0)
  if ttl == -1 or half_a_turn or newest > now + 1e6 or record.hint_ends > expires then
    return nil
  end
  return record
end

local record = load()
if not record then
  redis.call('DEL', key)
  return redis.error_reply('ERR the fleet record held garbage, and has been removed')
end

-- Unique and rising, so that replicas can tell news from what they have seen.
local stamp = math.max(now, record.changed + 1)
local changed = true
if action == 'take' and record.failed == second and now - record.taken >= first then
  record.taken, record.holder = stamp, tonumber(replica)
elseif action == 'release' and record.holder == tonumber(replica) then
  record.taken, record.holder = 0, 0
elseif action == 'failed' then
  record.failed, record.period, record.wait, record.taken, record.holder = stamp, first, second, 0, 0
elseif action == 'succeeded' then
  record.succeeded, record.period, record.wait, record.taken, record.holder = stamp, 0, 0, 0, 0
elseif action == 'hint' and now + first > record.hint_ends + second then
  record.hinted, record.hint_ends = stamp, now + first
else
  changed = false
end

if changed then
  record.changed = stamp
end
local pairs_to_store, report = {}, { whole(now) }
for _, field in ipairs(FIELDS) do
  table.insert(pairs_to_store, field)
  table.insert(pairs_to_store, whole(record[field]))
  table.insert(report, whole(record[field]))
end
report = table.concat(report, ' ')

if changed then
  local needed = math.max(record.wait, record.hint_ends - now, action == 'take' and first or 0)
  redis.call('HSET', key, unpack(pairs_to_store))
  redis.call('PEXPIRE', key, whole((needed + LINGER) / 1e3))
  redis.call('PUBLISH', channel, report)
end
return report
