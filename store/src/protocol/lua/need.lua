-- Redis does not roll back a script that fails. So a script that needs several commands for one
-- change calls this for each of them, with a sample of its arguments, before it runs the first.
local is_permitted = {}
local function need(command, ...)
  if is_permitted[command] or not redis.acl_check_cmd then return end
  if not redis.acl_check_cmd(command, ...) then
    error({ err = "NOPERM this user has no permissions to run the '" .. command .. "' command" })
  end
  is_permitted[command] = true
end

