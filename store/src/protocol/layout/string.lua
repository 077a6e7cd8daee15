local SIBLING, VALUE_TYPE = 'version', 'string'
local write_value, life_without_fields = nil, nil

