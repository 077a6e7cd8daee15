-- The guard for one entry, and its message if that was written or has the stored version.
-- ARGV ends in the channel and the message.
local message = table.remove(ARGV)
local channel = table.remove(ARGV)

local function guard()
--[[guard]]
end

local reply = guard()
if reply == 0 or reply == string.match(ARGV[1], '^{"version":"([^"]+)') then
  redis.call('PUBLISH', channel, message)
end
return reply
