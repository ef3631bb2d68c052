-- Protocol Buffers' wire format, as far as flat messages need it.
-- Arithmetic stands in for bit operators, which Lua 5.1 lacks.
local protobuf = {}

local byte, char, floor = string.byte, string.char, math.floor
local VARINT, FIXED64, LENGTH_DELIMITED, FIXED32 = 0, 1, 2, 5
local LARGEST_EXACT = 2 ^ 53

local function varint(number)
    if number < 128 then
        return char(number)
    end
    return char(number % 128 + 128) .. varint(floor(number / 128))
end

-- `numbers` maps a field's name to its number. A value is a string, a whole number or a boolean.
function protobuf.encode(numbers, values)
    local parts, count = {}, 0
    for name, value in pairs(values) do
        local key = numbers[name] * 8
        count = count + 1
        if type(value) == "string" then
            parts[count] = varint(key + LENGTH_DELIMITED) .. varint(#value) .. value
        elseif type(value) == "boolean" then
            parts[count] = varint(key + VARINT) .. (value and "\1" or "\0")
        elseif value >= 0 and value <= LARGEST_EXACT and value % 1 == 0 then
            parts[count] = varint(key + VARINT) .. varint(value)
        else
            error(name .. " is out of range", 0)
        end
    end
    return table.concat(parts)
end

local function read_varint(data, at)
    -- A float, so that Lua 5.3's integers cannot wrap round to a negative length.
    local number, scale = 0, 1.0
    for index = at, math.min(at + 9, #data) do
        local digit = byte(data, index)
        number = number + digit % 128 * scale
        if digit < 128 then
            return number, index + 1
        end
        scale = scale * 128
    end
    error("the reply is not a protobuf message", 0)
end

-- Gives a message's strings and its whole numbers, each by field number. Raises on malformed data.
function protobuf.decode(data)
    local strings, numbers, at = {}, {}, 1
    while at <= #data do
        local key, size
        key, at = read_varint(data, at)
        local wire_type = key % 8
        if wire_type == VARINT then
            numbers[floor(key / 8)], at = read_varint(data, at)
            size = 0
        elseif wire_type == LENGTH_DELIMITED then
            size, at = read_varint(data, at)
        else
            size = wire_type == FIXED64 and 8 or wire_type == FIXED32 and 4
        end
        if key < 8 or not size or at + size - 1 > #data then
            error("the reply is not a protobuf message", 0)
        end
        size = floor(size)
        if wire_type == LENGTH_DELIMITED then
            strings[floor(key / 8)] = data:sub(at, at + size - 1)
        end
        at = at + size
    end
    return strings, numbers
end

return protobuf
