-- The order of versions, as in ifnewer-core. It reads bytes in small groups, because Lua's numbers
-- have 53 bits and its `<` on strings follows the server's locale.
--
-- A change: 1 tag, 2-11 log, 12-22 offset, 23-31 source time, 32-39 Kafka timestamp,
--           40 kind of position, 41-44 series, 45-55 major, 56-66 minor.
-- A number: 1 tag, then 11 digits a part.

-- The version that an entry begins with, '?' for a lease or a negative entry, or '!' if the text
-- is no entry.
local function version_of(entry)
  local version = string.match(entry, '^{"version":"([cn][0-9A-Za-z_-]+)"')
  if version and (string.byte(version) == 99 and #version == 66
      or string.byte(version) == 110 and #version % 11 == 1) then
    return version
  end
  local is_lease = #entry == 28 and string.sub(entry, 1, 10) == '{"lease":"'
  return (is_lease or entry == '{"absent":true}') and '?' or '!'
end

-- Whether two versions are of the same record. A stored entry may hold that record's position in
-- a series that names no server.
local function is_same(new, old)
  return new == old or #new == 66 and #old == 66
    and new:sub(1, 40) == old:sub(1, 40) and new:sub(41, 44) ~= old:sub(41, 44)
end

local function is_newer(new, old)
  local byte = string.byte

  -- Negative, zero or positive, as that range of `new` is lower, equal or higher.
  local function compare(from, to)
    for at = from, to do
      local difference = (byte(new, at) or 0) - (byte(old, at) or 0)
      if difference ~= 0 then return difference end
    end
    return 0
  end

  -- How far the minor of `new` lies behind. Exact wherever it is small.
  local function distance()
    local digits = '-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz'
    local sum = 0
    for at = 56, 66 do
      sum = sum * 64 + digits:find(old:sub(at, at), 1, true) - digits:find(new:sub(at, at), 1, true)
    end
    return sum
  end

  if byte(new) ~= byte(old) then return false end
  if byte(new) == 110 then return compare(2, #new) > 0 end

  local time, kind = compare(23, 31), new:sub(40, 40)
  -- A position that names no database may be in any. A binlog position always names its server.
  if time <= 0 and byte(kind) >= byte('2') and compare(40, 40) == 0 and compare(45, 66) < 0
      and (compare(41, 44) == 0
        or kind ~= '3' and (new:sub(41, 44) == '----' or old:sub(41, 44) == '----')) then
    local surely = true
    if time == 0 and kind == '2' then
      surely = compare(56, 66) <= 0
    elseif time == 0 and kind == '3' then
      surely = compare(45, 55) < 0 or distance() < 64 * 2 ^ 20
    end
    if surely then return false end
  end
  if compare(2, 11) == 0 then return compare(12, 22) > 0 end

  local order = compare(32, 39)
  if order == 0 then order = time end
  if order == 0 then order = compare(40, 66) end
  return order > 0
end

