-- KEYS are pairs of a key and its sibling. The reply has the content of each: a string, a hash's
-- fields and values, nil for nothing, or 0 for any other type.
local reply = {}
for i, key in ipairs(KEYS) do
  local kind = redis.call('TYPE', key).ok
  if kind == 'hash' then
    reply[i] = redis.call('HGETALL', key)
  elseif kind == 'string' then
    reply[i] = redis.call('GET', key)
  else
    reply[i] = kind ~= 'none' and 0
  end
end
return reply
