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

-- Negative, zero or positive, as that range of `a` is lower than that of `b`, equal or higher.
local function compare_range(a, b, from, to)
  local byte = string.byte
  for at = from, to do
    local difference = (byte(a, at) or 0) - (byte(b, at) or 0)
    if difference ~= 0 then return difference end
  end
  return 0
end

-- Whether the positions prove that the change `a` came before `b`. `time` compares their source
-- times.
local function is_before(a, b, time)
  if time > 0 then return false end
  local kind = a:sub(40, 40)
  if string.byte(kind) < string.byte('2') or kind ~= b:sub(40, 40)
      or compare_range(a, b, 45, 66) >= 0 then
    return false
  end
  -- A position that names no database may be in any. A binlog position always names its server.
  local a_series, b_series = a:sub(41, 44), b:sub(41, 44)
  if a_series ~= b_series and (kind == '3' or a_series ~= '----' and b_series ~= '----') then
    return false
  end
  if time == 0 and kind == '2' then return compare_range(a, b, 56, 66) <= 0 end
  if time < 0 or kind ~= '3' or compare_range(a, b, 45, 55) < 0 then return true end

  -- How far the minor of `a` lies behind. Exact wherever it is small.
  local digits = '-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz'
  local distance = 0
  for at = 56, 66 do
    distance = distance * 64 + digits:find(b:sub(at, at), 1, true) - digits:find(a:sub(at, at), 1, true)
  end
  return distance < 64 * 2 ^ 20
end

local function is_newer(new, old)
  local tag = string.byte(new)
  if tag ~= string.byte(old) then return false end
  if tag == 110 then return compare_range(new, old, 2, #new) > 0 end

  local time = compare_range(new, old, 23, 31)
  if time <= 0 and is_before(new, old, time) then return false end
  if compare_range(new, old, 2, 11) == 0 then return compare_range(new, old, 12, 22) > 0 end
  if is_before(old, new, -time) then return true end

  local order = compare_range(new, old, 32, 39)
  if order == 0 then order = time end
  if order == 0 then order = compare_range(new, old, 40, 66) end
  return order > 0
end

