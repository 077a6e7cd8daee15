local SIBLING, VALUE_TYPE = 'none', nil
local write_value, life_without_fields = nil, nil

