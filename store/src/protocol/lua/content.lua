-- Reads what keys hold. It follows a layout's Lua. The next script says how much of each string and hash is read.
--
-- KEYS   rows. A row is one key, or a key and its sibling.
-- Reply  for each key a string, a hash's fields and values, nil for nothing, or 0 for another type.
--        Like MGET, a layout without siblings takes every type but a string for nothing.

-- Both functions get a key and the number of its row. `read_string` may be given a key that holds no
-- string, and then returns false.
local function read_rows(read_string, read_hash)
  local reply = {}
  for i, key in ipairs(KEYS) do
    if SIBLING == 'none' then
      reply[i] = read_string(key, i)
    else
      local row, kind = math.ceil(i / 2), redis.call('TYPE', key).ok
      if kind == 'hash' then
        reply[i] = read_hash(key, row)
      elseif kind == 'string' then
        reply[i] = read_string(key, row)
      elseif kind == 'none' and life_without_fields and i % 2 == 1 then
        reply[i] = life_without_fields(KEYS[i + 1]) and {}
      else
        reply[i] = kind ~= 'none' and 0
      end
    end
  end
  return reply
end

-- The bytes of a string up to and including the one at `last`, or false if the key holds no string.
local function read_start(key, last)
  local text = redis.pcall('GETRANGE', key, '0', last)
  if text == '' then return redis.call('EXISTS', key) == 1 and text end
  if text.err then
    if not string.find(text.err, 'WRONGTYPE') then error(text) end
    return false
  end
  return text
end

