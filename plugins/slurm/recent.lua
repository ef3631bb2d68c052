-- A table that forgets: an entry is kept for at least `seconds`, and for at most twice that.
local recent = {}

function recent.new(seconds)
    local newer, older, since = {}, {}, os.time()
    local function age()
        local passed = math.abs(os.time() - since)
        if passed >= 2 * seconds then
            newer, older, since = {}, {}, os.time()
        elseif passed >= seconds then
            newer, older, since = {}, newer, since + seconds
        end
    end
    return setmetatable({}, {
        __index = function(_, key)
            age()
            return newer[key] or older[key]
        end,
        __newindex = function(_, key, value)
            age()
            newer[key] = value
        end,
    })
end

return recent
