-- Writes each entry whose condition holds.
--
-- KEYS   n distinct keys
-- ARGV   their n entries, of one scheme of version. Then, for the last few keys, a pair each:
--        the time to live in ms or 0, and the condition: '' for newer, '?' for no version stored,
--        or the version that must be stored. The other keys never expire and must be newer.
-- Reply  0 if all were written. Otherwise a field a key, joined by commas: empty if written, else
--        the stored version, '?' for none, or '!' for foreign content.
local KEYS, ARGV, call, read = KEYS, ARGV, redis.pcall, struct.unpack
local count = #KEYS
local plain = count - (#ARGV - count) / 2
local is_change = string.byte(ARGV[1], 13) == 99
local sets, size, refusals = {}, 0, nil
-- Known from the first key that has no head: whether the rest are all missing, as in a snapshot.
local are_missing

for i = 1, count do
  local key, entry = KEYS[i], ARGV[i]
  -- Only the head is read: Lua hashes every byte of a string that it is handed.
  local head = are_missing and '' or call('GETRANGE', key, '0', '78')
  local expected = i > plain and ARGV[count + 2 * (i - plain)] or ''
  local refusal

  if head == '' then
    if are_missing == nil then are_missing = call('EXISTS', unpack(KEYS, i)) == 0 end
    if not are_missing and call('EXISTS', key) == 1 then
      refusal = '!'
    elseif expected ~= '' and expected ~= '?' then
      refusal = '?'
    end
  elseif head.err then
    if not string.find(head.err, 'WRONGTYPE') then return head end
    refusal = '!'
  elseif expected ~= '' then
    refusal = version_of(head)
    if refusal == expected then refusal = nil end
  else
    -- Nearly every write is settled by a few comparisons.
    local newer
    if is_change and #head == 79 then
      local log, offset, time, time_low = read('>c28I6I6I3', head)
      local new_log, new_offset, new_time, new_time_low = read('>c28I6I6I3', entry)
      if log == new_log then
        if new_offset <= offset then
          refusal = string.sub(head, 13, 78)
        else
          newer = new_time > time or new_time == time and new_time_low > time_low
        end
      end
    elseif not is_change and #head >= 25 then
      local tag, high, low = read('>c13I6I5', head)
      local new_tag, new_high, new_low = read('>c13I6I5', entry)
      newer = tag == new_tag and (new_high > high or new_high == high and new_low > low)
        and version_of(head) ~= '!'
    end
    if not newer and not refusal then
      refusal = version_of(head)
      if is_newer(version_of(entry), refusal) then refusal = nil end
    end
  end

  if refusal then
    refusals = refusals or {}
    for before = #refusals + 1, i - 1 do refusals[before] = '' end
    refusals[i] = refusal
  elseif i > plain and ARGV[count + 2 * (i - plain) - 1] ~= '0' then
    redis.call('SET', key, entry, 'PX', ARGV[count + 2 * (i - plain) - 1])
  else
    sets[size + 1], sets[size + 2], size = key, entry, size + 2
  end
end

if size > 0 then redis.call('MSET', unpack(sets)) end
return refusals and table.concat(refusals, ',') or 0
