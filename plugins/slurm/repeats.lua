-- In a burst, the daemon lets a reply stand for the next like jobs, which are reported and wait for nothing.
-- FitResponse.repeats in fit.proto has the terms.
local import = ...
local protobuf = import("protobuf")
local daemon = import("grpc").new(import("config").socket, "/jobfit.v1.Fitter/ReportRepeats")

local repeats = {}

local STANDS_SECONDS, MAX_REPEATS = 0.5, 255
local TAG = 1 -- In FitResponse.
local REPEAT = { decision_id = 1, name = 2, arguments = 3 }
local MAY_DIFFER = { name = true, script = true, arguments = true }

-- By user, and then by name, arguments and script without their numbers. They all lapse with the oldest.
local standing, lapses = {}, -math.huge

local function key_of(asked)
    return (((asked.name or "") .. "\0" .. (asked.arguments or "") .. "\0" .. asked.script):gsub("[1-9]", "0"))
end

local function has_all_of(one, other)
    for field, value in pairs(other) do
        if one[field] ~= value and not MAY_DIFFER[field] then
            return false
        end
    end
    return true
end

function repeats.any_stand(now)
    if now >= lapses and next(standing) then
        standing = {}
    end
    return now < lapses
end

-- `started` is when the call began, `strings` are its reply's, and `decision_id` is its tag's.
function repeats.keep(asked, started, strings, decision_id, count)
    if not repeats.any_stand(started) then
        lapses = started + STANDS_SECONDS
    end
    standing[asked.user] = standing[asked.user] or {}
    standing[asked.user][key_of(asked)] = {
        asked = asked, strings = strings, decision_id = decision_id, count = math.min(count, MAX_REPEATS), used = 0,
    }
end

function repeats.forget(user)
    standing[user] = nil
end

-- Gives the strings of a reply, whose tag has a decision id of the job's own. Nil if the daemon must be asked.
function repeats.take(asked)
    local kept = standing[asked.user] and standing[asked.user][key_of(asked)]
    if not (kept and kept.used < kept.count and has_all_of(asked, kept.asked) and has_all_of(kept.asked, asked)) then
        return nil
    end
    kept.used = kept.used + 1
    local last_byte = (tonumber(kept.decision_id:sub(15), 16) + kept.used) % 256
    local decision_id = string.format("%s%02x", kept.decision_id:sub(1, 14), last_byte)
    local report = { decision_id = decision_id, name = asked.name, arguments = asked.arguments }
    local is_done, is_sent = pcall(daemon.post, daemon, protobuf.encode(REPEAT, report))
    if is_done and is_sent then
        kept.strings[TAG] = "jobfit1:" .. decision_id .. kept.strings[TAG]:sub(#"jobfit1:" + #decision_id + 1)
        return kept.strings
    end
end

return repeats
