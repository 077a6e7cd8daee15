-- Ends the scan of a keyspace. It follows raise.lua, which has added what the scan found.
--
-- KEYS   the stray watermark.
-- ARGV   the header with which the scan began, and the header that says that it has ended.
-- Reply  1, or 0 if the watermarks were lost or begun again meanwhile.
local text = redis.call('GET', KEYS[1])
if not text or string.sub(text, -#ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], string.sub(text, 1, -#ARGV[1] - 1) .. ARGV[2])
return 1
