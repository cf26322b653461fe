-- Acts on the record under each key, and announces those that change. It holds no rule of the
-- backoff. The arguments are the replica's id, then for each key a label for its line in the
-- message, an action and two numbers. Returns a line for each key.
local replica = tonumber(table.remove(ARGV, 1))
local FIELDS = { 'changed', 'failed', 'period', 'wait', 'succeeded', 'hinted', 'hint_ends', 'taken', 'holder' }

-- Returns nothing for garbage.
local function load(key)
  local ttl = redis.call('PTTL', key)
  local record, stored = {}, ttl ~= -2 and redis.pcall('HMGET', key, unpack(FIELDS))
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

-- Returns whether the record has changed.
local function act(record, action, first, second)
  -- Unique and rising, so that replicas can tell news from what they have seen.
  local stamp = math.max(now, record.changed + 1)
  if action == 'take' and record.failed == second and now - record.taken >= first then
    record.taken, record.holder = stamp, replica
  elseif action == 'release' and record.holder == replica then
    record.taken, record.holder = 0, 0
  elseif action == 'failed' then
    record.failed, record.period, record.wait, record.taken, record.holder = stamp, first, second, 0, 0
  elseif action == 'succeeded' then
    record.succeeded, record.period, record.wait, record.taken, record.holder = stamp, 0, 0, 0, 0
  elseif action == 'hint' and now + first > record.hint_ends + second then
    record.hinted, record.hint_ends = stamp, now + first
  elseif action == 'withdraw' and record.hint_ends > now and record.hint_ends < now + first then
    record.hint_ends = 0
  else
    return false
  end
  record.changed = stamp
  return true
end

-- Changes nothing, but fails on a server that refuses writes.
local function try_writing(key, record)
  redis.call('HSET', key, 'changed', whole(record.changed))
  if record.changed == 0 then
    redis.call('DEL', key)
  end
end

local records, garbage = {}, false
for index, key in ipairs(KEYS) do
  records[index] = load(key)
  if not records[index] then
    garbage = redis.call('DEL', key)
  end
end
if garbage then
  return redis.error_reply('ERR the fleet record held garbage, and has been removed')
end

local lines, changes = {}, {}
for index, key in ipairs(KEYS) do
  local record, label, action, first, second = records[index], unpack(ARGV, 4 * index - 3, 4 * index)
  local changed = act(record, action, tonumber(first), tonumber(second))
  local fields, numbers = {}, { whole(now) }
  for at, field in ipairs(FIELDS) do
    numbers[at + 1] = whole(record[field])
    fields[2 * at - 1], fields[2 * at] = field, numbers[at + 1]
  end
  lines[index] = table.concat(numbers, ' ')

  if changed then
    redis.call('HSET', key, unpack(fields))
    keep(key, math.max(record.wait, record.hint_ends - now, action == 'take' and tonumber(first) or 0))
    table.insert(changes, label .. lines[index])
  elseif action == 'check' then
    try_writing(key, record)
  elseif action == 'join' then
    try_writing(key, record)
    -- A blank message as long as any record, to learn now if one can't be sent.
    table.insert(changes, string.rep(' ', 256))
  end
end
announce(changes)
return table.concat(lines, '\n')
