-- Asks the daemon about one submission and applies its answer. Every fault is raised before the job is touched.
local import = ...
local config = import("config")
local protobuf = import("protobuf")
local reply = import("reply")
local request = import("request")
local socket = import("socket")
local tag = import("tag")

local deadline_seconds = config.deadline_milliseconds / 1000
local breaker = import("breaker").new(deadline_seconds)
local daemon = import("grpc").new(config.socket, "/jobfit.v1.Fitter/Fit")
local last_problem

-- Slurm rejects a job whose comment is longer than 1024 bytes, and a tag grows a little when it is rescued.
local MAX_COMMENT_BYTES = 1000

return function(job, partitions)
    local started = socket.now_seconds()
    if not breaker:allows(started) then
        error(last_problem, 0)
    end
    local asked
    local is_answered, answer = pcall(daemon.call, daemon, function()
        asked = request.describe(job, config.tag_field, started)
        return protobuf.encode(request.FIELD_NUMBERS, asked)
    end, started + deadline_seconds)
    if not is_answered then
        breaker:failed(started, socket.now_seconds())
        last_problem = config.socket .. ": " .. tostring(answer)
        error(last_problem, 0)
    end
    breaker:answered()

    local text, changes, message = reply.check(protobuf.decode_strings(answer), asked, partitions)
    if text then
        local field = tag.put(job[config.tag_field], text)
        if config.tag_field == "comment" and #field > MAX_COMMENT_BYTES then
            error("a job's comment has no room for the tag", 0)
        end
        -- The tag goes first: no job may be cut without one.
        job[config.tag_field] = field
        for name, value in pairs(changes) do
            job[name] = value
        end
    end
    if message then
        slurm.log_user("%s", message)
    end
end
