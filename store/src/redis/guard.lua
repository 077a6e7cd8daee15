-- Writes each entry whose condition holds. LAYOUT is 'entry', 'fenced', 'string' or 'hash'.
--
-- KEYS   n distinct keys that hold versions. In every layout but 'entry', their n partners follow:
--        the fences of 'fenced', or the keys that hold the values.
-- ARGV   n entries, of one scheme of version. Then options for the last few keys, and for all if
--        they have partners. The keys without options never expire and must be newer. Options are:
--        - the time to live in ms, or 0;
--        - the condition: '' newer, '!' not older or foreign, '?' no version stored, the version
--          that must be stored, or for not older under a lease the text that the key must end in;
--        - with a partner: its time to live, a count, and that many strings for it to hold.
-- Reply  0 if all were written. Otherwise a field a key, joined by commas: empty if written, else
--        the stored version, '?' for none or a lost lease, or '!' for foreign content.
local KEYS, ARGV, call, read = KEYS, ARGV, redis.pcall, struct.unpack
local has_partners, holds_values = LAYOUT ~= 'entry', LAYOUT == 'string' or LAYOUT == 'hash'
local count = has_partners and #KEYS / 2 or #KEYS
local plain = has_partners and 0 or count - (#ARGV - count) / 2
local is_change = string.byte(ARGV[1], 13) == 99
-- Of an entry with its value only the head is read, as Lua hashes every byte that it is handed.
local head_end = holds_values and '-1' or '78'
local option, sets, size, refusals = count + 1, {}, 0, nil
-- Known from the first key that has no head: whether the rest are all missing, as in a snapshot.
local are_missing

for i = 1, count do
  local key, entry = KEYS[i], ARGV[i]
  local ttl, expected, refusal = '0', '', nil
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
    if are_missing == nil then are_missing = call('EXISTS', unpack(KEYS, i)) == 0 end
    if not are_missing and call('EXISTS', key) == 1 then
      refusal = '!'
    elseif not are_missing and LAYOUT == 'fenced' then
      head = redis.call('GETRANGE', partner, '0', head_end)
    end
  elseif head.err then
    if not string.find(head.err, 'WRONGTYPE') then return head end
    refusal = '!'
  end
  local kind
  if holds_values and not refusal and not are_missing then
    kind = redis.call('TYPE', partner).ok
    local is_live = head ~= '' and string.byte(head, -2) ~= 34
    if kind ~= 'none' and not (kind == LAYOUT and is_live) then refusal = '!' end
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
      elseif refusal == '?' or refusal == version or is_newer(version, refusal) then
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
  if expected == '!' and (refusal == '!' or refusal == version_of(entry)) then refusal = nil end

  if refusal then
    refusals = refusals or {}
    for before = #refusals + 1, i - 1 do refusals[before] = '' end
    refusals[i] = refusal
  else
    if ttl ~= '0' then
      redis.call('SET', key, entry, 'PX', ttl)
    elseif LAYOUT == 'hash' then
      redis.call('SET', key, entry)
    else
      sets[size + 1], sets[size + 2], size = key, entry, size + 2
    end

    if not partner then
      -- The entry is all there is.
    elseif LAYOUT == 'hash' or holds_values and last < first then
      -- A hash is changed in place. Once deleted in a slot that is moving, it could not be made again.
      local is_kept = kind == 'hash' and first < last
      if not (are_missing or is_kept or kind == 'none') then redis.call('DEL', partner) end
      for from = first, last, 2000 do
        redis.call('HSET', partner, unpack(ARGV, from, math.min(from + 1999, last)))
      end
      if is_kept and 2 * redis.call('HLEN', partner) > last - first + 1 then
        local is_wanted = {}
        for at = first, last, 2 do is_wanted[ARGV[at]] = true end
        for _, field in ipairs(redis.call('HKEYS', partner)) do
          if not is_wanted[field] then redis.call('HDEL', partner, field) end
        end
      end
      if partner_ttl ~= '0' then
        redis.call('PEXPIRE', partner, partner_ttl)
      elseif is_kept then
        redis.call('PERSIST', partner)
      end
    elseif partner_ttl ~= '0' then
      redis.call('SET', partner, ARGV[first], 'PX', partner_ttl)
    elseif last == first then
      sets[size + 1], sets[size + 2], size = partner, ARGV[first], size + 2
    end
  end
end

if size > 0 then redis.call('MSET', unpack(sets)) end
return refusals and table.concat(refusals, ',') or 0
