-- What a cache does to one key without a version of its own. See `CacheOperation`.
--
-- ARGV   the action, how a leased entry ends, a lifetime in ms, and a refresh window in ms or 0.
-- Reply  1 if it was done, 0 if not, or '!' for foreign content. For 'lease', that and the key's
--        content and time to live before.
local key, action, tail, life, window = KEYS[1], ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local text = redis.pcall('GET', key)
if text and text.err then return string.find(text.err, 'WRONGTYPE') and '!' or text end
local version = text and version_of(text) or '?'
if version == '!' then return '!' end

local marker, is_evicted, lease_end, unleased
if version ~= '?' then
  marker = '{"version":"' .. version .. '"'
  local rest = #marker + 1 + #(string.match(text, '^,"copied":true', #marker + 1) or '')
  local source = string.match(text, '^,"origin":"[^"]+"', rest) or string.match(text, '^,"loaded":true', rest)
  marker = marker .. (source or '') .. ',"evicted":true'
  is_evicted = string.sub(text, 1, #marker) == marker
  -- A key with a version outlives its lease, so the lease says when it ends.
  lease_end = tonumber(string.match(string.sub(text, -50), '^,"until":(%d+),"lease":"%x+"}$'))
  unleased = string.sub(text, 1, lease_end and -51 or -2)
end

if action == 'evict' then
  if marker then redis.call('SET', key, marker .. '}', 'PX', life) else redis.call('DEL', key) end
  return marker and 1 or 0
end

if action == 'lease' then
  local left, is_granted = redis.call('PTTL', key), not text
  if is_granted then
    redis.call('SET', key, '{' .. tail, 'PX', life)
  elseif is_evicted or marker and left >= 0 and left < window then
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    is_granted = not lease_end or lease_end <= now
    if is_granted then
      redis.call('SET', key, unleased .. string.format(',"until":%.0f,', now + life) .. tail, 'KEEPTTL')
    end
  end
  return { is_granted and 1 or 0, text, left }
end

if not text or string.sub(text, -#tail) ~= tail then return 0 end
if marker then
  redis.call('SET', key, unleased .. '}', 'KEEPTTL')
elseif action == 'deny' then
  redis.call('SET', key, '{"absent":true}', 'PX', life)
else
  redis.call('DEL', key)
end
return 1
