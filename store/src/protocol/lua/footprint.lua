-- For each of KEYS its size in bytes: negative for an entry without a value, and 0 for no key.
-- Only a value makes an entry longer than the head that is read.
local sizes = {}
for i, key in ipairs(KEYS) do
  local size, head = redis.call('MEMORY', 'USAGE', key) or 0, redis.pcall('GETRANGE', key, '0', '511')
  if head.err and not string.find(head.err, 'WRONGTYPE') then return head end
  local is_entry = type(head) == 'string' and #head < 512 and (head == '{"absent":true}'
    or string.find(head, '^{"version":"[cn][%w_-]+"') or string.find(head, '^{"lease":"%x+"}$'))
  sizes[i] = is_entry and not string.find(head, ',"value":', 1, true) and -size or size
end
return sizes
