-- Reads entries with null in place of their values, and hashes without their fields. It follows
-- content.lua.
local function read_string(key, row)
  if VALUE_TYPE == 'string' and key == KEYS[2 * row - 1] then return '' end
  -- Only a writer's long name can put the value further back than the first range.
  for _, last in ipairs({ 255, 65535 }) do
    local text = read_start(key, last)
    if not text then return false end
    local _, value_start = string.find(text, ',"value":', 1, true)
    if value_start then return string.sub(text, 1, value_start) .. 'null}' end
    if #text <= last then return text end
  end
  return ''
end

return read_rows(read_string, function() return {} end)
