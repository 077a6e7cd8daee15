local SIBLING, VALUE_TYPE = 'fence', nil
local write_value, life_without_fields = nil, nil

