-- Writes each entry whose condition holds. It follows a layout's Lua, which declares the names
-- that `Scripts::new` in layout/mod.rs describes.
--
-- KEYS   n distinct keys that hold versions. In a layout with siblings, their n partners follow:
--        the fences, or the keys that hold the values.
-- ARGV   n entries, of one scheme of version. Then options for the last few keys, and for all if
--        they have partners. The keys without options never expire and must be newer. Options are:
--        - the time to live in ms, or 0;
--        - the condition: '' newer, '!' not older or foreign, '?' no version stored, the version
--          that must be stored, or for not older under a lease the text that the key must end in;
--        - with a partner: its time to live, a count, and that many strings for it to hold.
-- Reply  0 if all were written. Otherwise a field a key, joined by commas: empty if written, else
--        the stored version, '?' for none or a lost lease, or '!' for foreign content.
local KEYS, ARGV, call, read = KEYS, ARGV, redis.pcall, struct.unpack
local has_partners, holds_values = SIBLING ~= 'none', SIBLING == 'version'
local has_fences = SIBLING == 'fence'
local count = has_partners and #KEYS / 2 or #KEYS
local plain = has_partners and 0 or count - (#ARGV - count) / 2
local is_change = string.byte(ARGV[1], 13) == 99
-- Of an entry with its value only the head is read, as Lua hashes every byte that it is handed.
-- The head ends with the first letter of the member that follows the longest version.
local head_end = holds_values and '-1' or '81'
local option, sets, size, refusals = count + 1, {}, 0, nil
-- Known from the first key that has no head: whether the rest are all missing, as in a snapshot.
local are_missing
-- The first letters of the members `copied` and `loaded`.
local COPIED, LOADED = 99, 108

for i = 1, count do
  local key, entry = KEYS[i], ARGV[i]
  local ttl, expected, refusal, has_expired = '0', '', nil, false
  local partner, partner_ttl, first, last
  if i > plain then
    ttl, expected, option = ARGV[option], ARGV[option + 1], option + 2
    if has_partners then
      partner, partner_ttl = KEYS[count + i], ARGV[option]
      first, last = option + 2, option + 1 + ARGV[option + 1]
      option = last + 1
    end
  end

  local head = are_missing and '' or call('GETRANGE', key, '0', head_end)
  if head == '' then
    if are_missing == nil then are_missing = redis.call('EXISTS', unpack(KEYS, i)) == 0 end
    if not are_missing and redis.call('EXISTS', key) == 1 then
      refusal = '!'
    elseif not are_missing and has_fences then
      head = redis.call('GETRANGE', partner, '0', head_end)
    end
  elseif head.err then
    if not string.find(head.err, 'WRONGTYPE') then return head end
    refusal = '!'
  elseif has_fences and string.byte(head, 3) ~= 118 and version_of(head) == '?' then
    -- A cache's lease or negative entry must not hide the version of a row that has expired.
    local fence = redis.call('GETRANGE', partner, '0', head_end)
    if fence ~= '' then head, has_expired = fence, true end
  end
  local kind
  if holds_values and not refusal and not are_missing then
    kind = redis.call('TYPE', partner).ok
    local is_live = head ~= '' and string.byte(head, -2) ~= 34
    if kind ~= 'none' and not (kind == VALUE_TYPE and is_live) then
      -- A cache that did not know the layout yet may have left a lease or a load in the key.
      local text = kind == 'string' and not is_live and redis.call('GETRANGE', partner, '0', '81')
      local is_a_caches = text
        and (version_of(text) == '?' or string.find(text, '^{"version":"n[^"]+","loaded":true'))
      if not is_a_caches then refusal = '!' end
    end
  end

  if refusal then
    -- Foreign.
  elseif expected ~= '' and expected ~= '!' then
    refusal = head == '' and '?' or version_of(head)
    if refusal == expected then
      refusal = nil
    elseif string.byte(expected) == 34 then
      local version = version_of(entry)
      if call('GETRANGE', key, -#expected, '-1') ~= expected then
        refusal = '?'
      elseif refusal == '?' or is_same(version, refusal) and not has_expired
          or is_newer(version, refusal) then
        refusal = nil
      end
    end
  elseif head ~= '' then
    -- Nearly every write is settled by a few comparisons.
    local newer
    if is_change and #head >= 79 then
      local log, offset, time, time_low = read('>c28I6I6I3', head)
      local new_log, new_offset, new_time, new_time_low = read('>c28I6I6I3', entry)
      if log == new_log then
        if new_offset <= offset then
          refusal = string.sub(head, 13, 78)
        else
          -- A record with no position is no repeat.
          newer = new_time > time or new_time == time and new_time_low > time_low
            or string.byte(entry, 52) < 50
        end
      end
    elseif not is_change and #head >= 25 then
      local tag, high, low = read('>c13I6I5', head)
      local new_tag, new_high, new_low = read('>c13I6I5', entry)
      newer = tag == new_tag and (new_high > high or new_high == high and new_low > low)
        and (string.byte(head, 25) == 34 or version_of(head) ~= '!')
    end
    if not newer and not refusal then
      refusal = version_of(head)
      if refusal == '?' or is_newer(version_of(entry), refusal) then refusal = nil end
    end
  end
  if expected == '!' and refusal and (refusal == '!' or is_same(version_of(entry), refusal)) then
    refusal = nil
  end

  local mark = refusal and #refusal > 1 and string.byte(head, 16 + #refusal)
  if (mark == COPIED or mark == LOADED) and (expected == '' or expected == '!') then
    -- A copy or a load is not the only record of its row, so it never stands in a real write's way.
    local is_other_scheme = is_change and string.byte(refusal) == 110
    local is_original = mark == COPIED and is_same(version_of(entry), refusal)
      and string.byte(entry, 16 + #refusal) ~= COPIED and string.find(entry, ',"value":', 1, true)
    if is_other_scheme or is_original then refusal = nil end
  end

  if refusal then
    refusals = refusals or {}
    for before = #refusals + 1, i - 1 do refusals[before] = '' end
    refusals[i] = refusal
  elseif write_value or holds_values and last < first then
    -- These rows need several commands. The version comes last, so that a retry is never stale.
    need('set', key, entry)
    if first < last then
      write_value(partner, are_missing and 'none' or kind, first, last, partner_ttl)
    elseif not are_missing and kind ~= 'none' then
      need('del', partner)
      redis.call('DEL', partner)
    end
    if ttl == '0' then redis.call('SET', key, entry) else redis.call('SET', key, entry, 'PX', ttl) end
  else
    -- A key and its partner are in the same MSET, or both expire and have a SET each.
    if ttl ~= '0' then
      redis.call('SET', key, entry, 'PX', ttl)
    else
      sets[size + 1], sets[size + 2], size = key, entry, size + 2
    end

    if not partner then
      -- The entry is all there is.
    elseif partner_ttl ~= '0' then
      redis.call('SET', partner, ARGV[first], 'PX', partner_ttl)
    elseif last == first then
      sets[size + 1], sets[size + 2], size = partner, ARGV[first], size + 2
    end
  end
end

if size > 0 then redis.call('MSET', unpack(sets)) end
return refusals and table.concat(refusals, ',') or 0
