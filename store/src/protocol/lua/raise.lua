-- Raises watermarks, and takes them off KEYS and ARGV for the script that follows.
--
-- KEYS   ends in n watermarks. One that is missing stays so.
-- ARGV   ends in two strings for each of them, and n. The first string is joined into the watermark,
--        unless the second is not empty and begins its header.
for _ = 1, tonumber(table.remove(ARGV)) do
  local key, unless, new = table.remove(KEYS), table.remove(ARGV), table.remove(ARGV)
  local text = redis.call('GET', key)
  local header = text and string.sub(text, #new + 1)
  if text and (unless == '' or string.sub(header, 2, 1 + #unless) ~= unless) then
    -- Every locale puts numbers of equal width in the same order.
    local form = '^(%d+) (%d+) (%d+) (%d+)'
    local highest, others = { string.match(text, form) }, { string.match(new, form) }
    for at = 1, #highest do
      if others[at] > highest[at] then highest[at] = others[at] end
    end
    local raised = table.concat(highest, ' ') .. header
    if raised ~= text then redis.call('SET', key, raised) end
  end
end

