-- Reads whole values. It follows content.lua.
--
-- ARGV has a limit in bytes for each row, which is '' or missing if the row has none. For a
-- key that is larger than its limit, the reply is a number that is at least about its size.
local function read_string(key, row)
  local last = ARGV[row] or ''
  local limit = tonumber(last)
  local text = read_start(key, limit and last or '-1')
  if not (text and limit and #text > limit) then return text end
  -- STRLEN is not among the documented permissions, so this looks for a place after the end.
  local size = limit
  repeat
    size = size * 2 + 1
  until redis.call('GETRANGE', key, size, size) == ''
  return size
end

local function hash_size(key)
  local size = redis.pcall('MEMORY', 'USAGE', key, 'SAMPLES', '0')
  if type(size) == 'number' then return size end
  -- MEMORY USAGE is an optional permission. This is slower, but the fields still stay in Redis.
  size = 0
  for _, text in ipairs(redis.call('HGETALL', key)) do size = size + #text + 8 end
  return size
end

local function read_hash(key, row)
  local limit = tonumber(ARGV[row] or '')
  local size = limit and hash_size(key)
  if size and size > limit then return size end
  return redis.call('HGETALL', key)
end

return read_rows(read_string, read_hash)
