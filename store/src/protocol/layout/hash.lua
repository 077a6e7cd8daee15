local SIBLING, VALUE_TYPE = 'version', 'hash'

-- Gives `key`, whose type is `kind`, exactly the fields and values from ARGV[first] to ARGV[last].
-- A hash is changed in place. Once deleted in a slot that is moving, it could not be made again.
local function write_value(key, kind, first, last, ttl)
  local is_kept = kind == 'hash'
  local is_replaced = not is_kept and kind ~= 'none'
  need('hset', key, 'field', 'value')
  if is_replaced then need('del', key) end
  if ttl ~= '0' then need('pexpire', key, ttl) elseif is_kept then need('persist', key) end
  if is_kept then
    need('hlen', key)
    need('hkeys', key)
    need('hdel', key, 'field')
  end

  if is_replaced then redis.call('DEL', key) end
  for from = first, last, 2000 do
    redis.call('HSET', key, unpack(ARGV, from, math.min(from + 1999, last)))
  end
  if is_kept and 2 * redis.call('HLEN', key) > last - first + 1 then
    local is_wanted = {}
    for at = first, last, 2 do is_wanted[ARGV[at]] = true end
    for _, field in ipairs(redis.call('HKEYS', key)) do
      if not is_wanted[field] then redis.call('HDEL', key, field) end
    end
  end
  if ttl ~= '0' then
    redis.call('PEXPIRE', key, ttl)
  elseif is_kept then
    redis.call('PERSIST', key)
  end
end

-- Redis has no empty hashes, so a row whose columns are all null has only its sibling. For a row
-- whose own key is missing, this says how many ms it has left as such a row: -1 if it does not
-- expire, or false if it is deleted, has expired, or has lost its fields.
local function life_without_fields(sibling)
  local text = redis.call('TYPE', sibling).ok == 'string' and redis.call('GET', sibling)
  if not text or string.sub(text, -2) ~= '}}' then return false end
  local is_json, entry = pcall(cjson.decode, text)
  if not is_json or type(entry.value) ~= 'table' or entry.fields then return false end
  for _, kind in pairs(entry.value) do
    if kind ~= cjson.null then return false end
  end
  local left = redis.call('PTTL', sibling)
  if left == -1 then return left end
  return type(entry.fence) == 'number' and left > entry.fence and left - entry.fence
end

