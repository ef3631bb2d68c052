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

-- Slurm rejects a job whose comment is longer than 1024 bytes, and a tag grows a little in a shortage, and gets a note.
local MAX_COMMENT_BYTES = 980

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

    local new, changes, message = reply.check(protobuf.decode_strings(answer), asked, partitions)
    if new then
        local field = tag.put(job[config.tag_field], new.text)
        if config.tag_field == "comment" and #field > MAX_COMMENT_BYTES then
            error("a job's comment has no room for the tag", 0)
        end
        -- The request and the tag go first: no job may be booked low without them.
        if asked.carries_request and new.kind ~= "x" then
            local requeue = asked.requeue and ":requeue" or ""
            local request_text = string.format("%s%.0f%s", new.kind, new.original_mib, requeue)
            job.environment.SLURM_JOBFIT_REQUEST = request_text
            if job.environment.SLURM_JOBFIT_REQUEST ~= request_text then
                error("a job's environment cannot be written", 0)
            end
        end
        -- A waiting job may get its soft limit later, when its environment can no longer be written.
        local limit_minutes = asked.hides_soft_limit and reply.time_limit_minutes(asked, partitions)
        if limit_minutes and not asked.time_min_minutes then
            job.environment.SLURM_JOBFIT_TIME_LIMIT = string.format("%.0f", limit_minutes)
        end
        job[config.tag_field] = field
        for name, value in pairs(changes) do
            job[name] = value
        end
    end
    if message then
        slurm.log_user("%s", message)
    end
end
