-- The tag's grammar, as in daemon/jobfit/core/tag.py. tests/vectors/tags.tsv holds the two together.
local tag = {}

-- Classes are spelled out because %w and %x follow the locale.
local SHAPE = "%f[0-9A-Za-z](jobfit1:([0-9a-f]+):([ncx])([0-9]+):([0-9]+):t([0-9]+):([a-z]+))%f[^0-9A-Za-z]"
local IS_STATE = { kept = true, cut = true, retry = true, evicted = true, rescued = true, undone = true }
local END = "%f[^0-9A-Za-z]"
local TOO_MANY_DIGITS = ("[0-9]"):rep(13)
local NOTES = { "^ waited:[0-9]+s" .. END, "^ peak" .. (":[0-9]+"):rep(6) .. END, "^ rebook:[0-9]+:[0-9]+" .. END }

local function number(digits)
    return #digits <= 12 and (digits == "0" or digits:sub(1, 1) ~= "0") and tonumber(digits)
end

local function parse(text, decision_id, kind, original, held, minutes, state)
    original, held, minutes = number(original), number(held), number(minutes)
    if #decision_id == 16 and original and held and minutes and IS_STATE[state] then
        return {
            text = text,
            decision_id = decision_id,
            kind = kind,
            original_mib = original,
            held_mib = held,
            time_min_minutes = minutes,
            state = state,
        }
    end
end

-- The first tag in a field, or nil.
function tag.find(field)
    for text, decision_id, kind, original, held, minutes, state in (field or ""):gmatch(SHAPE) do
        local found = parse(text, decision_id, kind, original, held, minutes, state)
        if found then
            return found
        end
    end
end

local function replace(field, text)
    local is_replaced = false
    field = field:gsub(SHAPE, function(...)
        if parse(...) then
            is_replaced = true
            return text
        end
    end)
    return field, is_replaced
end

local function trim(text)
    local first = text:find("[^ \t\n\r\f\v]")
    return first and text:match(".*[^ \t\n\r\f\v]", first) or ""
end

local function notes_at(field, start)
    local notes = ""
    for _, note in ipairs(NOTES) do
        local found = field:match(note, start + #notes)
        notes = notes .. (found and not found:find(TOO_MANY_DIGITS) and found or "")
    end
    return notes
end

-- The notes that follow the first tag, or "".
function tag.note(field)
    local found = tag.find(field)
    return found and notes_at(field, field:match("%f[0-9A-Za-z]" .. found.text .. END .. "()")) or ""
end

-- The booking that the daemon has chosen for a running job: its MiB per node or CPU, and per node.
function tag.rebooking(field)
    local unit, node = tag.note(field):match(" rebook:([0-9]+):([0-9]+)")
    if unit then
        return tonumber(unit), tonumber(node)
    end
end

function tag.without(field)
    local kept, start = {}, 1
    for first, text, decision_id, kind, original, held, minutes, state, after in field:gmatch("()" .. SHAPE .. "()") do
        if parse(text, decision_id, kind, original, held, minutes, state) then
            kept[#kept + 1] = field:sub(start, first - 1)
            start = after + #notes_at(field, after)
        end
    end
    return trim(table.concat(kept) .. field:sub(start))
end

-- The field with this tag in place of any other. A JSON object stays one.
function tag.put(field, text)
    if not field or field == "" then
        return text
    end
    local replaced, is_replaced = replace(field, text)
    if is_replaced then
        return replaced
    end
    local members = trim(field):match("^{(.*)}$")
    if members then
        return "{" .. members .. (trim(members) == "" and "" or ",") .. '"jobfit":"' .. text .. '"}'
    end
    return field .. " " .. text
end

return tag
