-- Asks the daemon about one submission and applies its answer. Every fault is raised before the job is touched.
local import = ...
local config = import("config")
local protobuf = import("protobuf")
local repeats = import("repeats")
local reply = import("reply")
local request = import("request")
local socket = import("socket")
local tag = import("tag")

local deadline_seconds = config.deadline_milliseconds / 1000
local breaker = import("breaker").new(deadline_seconds)
local daemon = import("grpc").new(config.socket, "/jobfit.v1.Fitter/Fit")
local last_problem

-- Once the breaker has tripped, no job waits for the daemon again until it has answered this, or for a minute.
local probe, probe_lapses = import("grpc").new(config.socket, "/grpc.health.v1.Health/Check"), 0
local PROBE_SECONDS = 60

local REPEATS = 7 -- In FitResponse.

-- Slurm rejects a job whose comment is longer than 1024 bytes, and a tag grows a little in a shortage, and gets a note.
local MAX_COMMENT_BYTES = 980

local function ask(describe, started)
    local is_answered, answer = pcall(daemon.call, daemon, function()
        return protobuf.encode(request.FIELD_NUMBERS, describe())
    end, started + deadline_seconds)
    if is_answered then
        breaker:answered()
        return protobuf.decode(answer)
    end
    local now = socket.now_seconds()
    breaker:failed(started, now)
    if not breaker:allows(now) then
        probe:close()
        probe_lapses = now + PROBE_SECONDS
        pcall(probe.post, probe, "", true)
    end
    last_problem = config.socket .. ": " .. tostring(answer)
    error(last_problem, 0)
end

local function apply(job, asked, strings, partitions)
    local new, changes, message, limit_minutes = reply.check(strings, asked, partitions)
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
        if limit_minutes and asked.hides_soft_limit and not asked.time_min_minutes then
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
    return new
end

return function(job, partitions)
    local started = socket.now_seconds()
    if not breaker:allows(started) or probe:is_open() and started < probe_lapses then
        error(last_problem, 0)
    end
    local asked -- It is not worked out if there is no daemon to ask.
    local function describe()
        asked = asked or request.describe(job, config.tag_field, started)
        return asked
    end
    local repeated = repeats.any_stand(started) and repeats.take(describe())
    if repeated then
        apply(job, asked, repeated, partitions)
        return
    end
    local is_answered, strings, numbers = pcall(ask, describe, started)
    local count = is_answered and numbers[REPEATS] or 0
    if count == 0 and asked then
        repeats.forget(asked.user) -- This job may have opted out for those after it.
    end
    if not is_answered then
        error(strings, 0)
    end
    local new = apply(job, asked, strings, partitions)
    if new and count > 0 then
        repeats.keep(asked, started, strings, new.decision_id, count)
    end
end
