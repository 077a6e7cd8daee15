-- Says which commands the user may run, and runs none of them.
--
-- ARGV   each command with its arguments, as a JSON array.
-- Reply  1 or 0 for each. A command that this server does not have gets 0.
local reply = {}
for i, command in ipairs(ARGV) do
  local is_known, is_permitted = true, true
  if redis.acl_check_cmd then
    is_known, is_permitted = pcall(redis.acl_check_cmd, unpack(cjson.decode(command)))
  end
  reply[i] = is_known and is_permitted and 1 or 0
end
return reply
