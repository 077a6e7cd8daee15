-- Changes each field of a hold table that still has the value that was read, and keeps the counts.
--
-- KEYS   the entry of the counts, and then the hash of each change.
-- ARGV   the version of that entry. Then for each change its bucket's number, its field, the value
--        that was read and the new value. An empty value means that there is no field.
-- Reply  for each change 1 if it was made, else 0.
local stored = redis.call('GET', KEYS[1])
local counts = stored and cjson.decode(stored).value or { classes = {}, buckets = {} }
need('set', KEYS[1], 'text')
need('del', KEYS[1])
-- The first release needed HDEL only for the hash layout. Without it, an empty value stays behind.
local may_delete = not redis.acl_check_cmd or redis.acl_check_cmd('hdel', KEYS[2], 'field')

local function add(totals, name, step)
  local total = (totals[name] or 0) + step
  totals[name] = total > 0 and total or nil
end

local function count(bucket, value, step)
  if value == '' then return end
  add(counts.classes, string.sub(value, 1, 1), step)
  add(counts.buckets, bucket, step)
end

local reply = {}
for i = 2, #KEYS do
  local bucket, field, old, new = unpack(ARGV, 4 * i - 6, 4 * i - 3)
  local is_unchanged = (redis.call('HGET', KEYS[i], field) or '') == old
  if is_unchanged then
    if new == '' and may_delete then
      redis.call('HDEL', KEYS[i], field)
    else
      redis.call('HSET', KEYS[i], field, new)
    end
    count(bucket, old, -1)
    count(bucket, new, 1)
    if not counts.buckets[bucket] then redis.call('DEL', KEYS[i]) end
  end
  reply[i - 1] = is_unchanged and 1 or 0
end

if next(counts.buckets) then
  redis.call('SET', KEYS[1], '{"version":"' .. ARGV[1] .. '","value":' .. cjson.encode(counts) .. '}')
else
  redis.call('DEL', KEYS[1])
end
return reply
