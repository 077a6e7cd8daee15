-- Moves one primary's checkpoints: all of them, or none.
--
-- KEYS   their hash.
-- ARGV   the claim's token. Then for each log its field, a condition, and its new text or ''.
--        A checkpoint with that token always passes. Another passes the condition '', and a
--        number if its offset is at least that.
-- Reply  1 if all passed, else 0.
--
-- A token that does not begin with 0 is the first release's, which raises no watermarks. Taking over
-- such a checkpoint begins a new era, in which the earlier watermarks do not count.
local has_first_release = false
for i = 2, #ARGV, 3 do
  local token, offset = string.match(redis.call('HGET', KEYS[1], ARGV[i]) or '', '^(%d+) (%d+)')
  local least = tonumber(ARGV[i + 1])
  if not (token == ARGV[1] or ARGV[i + 1] == '' or offset and least and tonumber(offset) >= least) then
    return 0
  end
  has_first_release = has_first_release or token and string.sub(token, 1, 1) ~= '0'
end
if has_first_release then redis.call('HSET', KEYS[1], 'era', ARGV[1]) end
for i = 2, #ARGV, 3 do
  if ARGV[i + 2] ~= '' then redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 2]) end
end
return 1
