-- Finds the hash rows that are live but have no fields. It follows content.lua. The reply has the
-- time that each such row has left in the place of its key, and nil everywhere else.
local reply = {}
for i = 1, #KEYS, 2 do
  reply[i] = redis.call('EXISTS', KEYS[i]) == 0 and life_without_fields(KEYS[i + 1])
  reply[i + 1] = false
end
return reply
