-- Loads a job_submit.lua as slurmctld would, on any Lua, and runs the calls that lua_process.py sends.
-- A call is one line of Lua. Its answer is one line of name=hex pairs.
local has_posix, signal = pcall(require, "posix.signal")
if has_posix then
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
end

local said
local function logger(name)
    return function(...)
        said[name] = (said[name] or "") .. string.format(...)
    end
end
slurm = { SUCCESS = 0, ERROR = -1, log_user = logger("user"), log_error = logger("log"), log_info = logger("log") }

local UNSET_16, UNSET_32 = 65534.0, 4294967294.0
local DEFAULTS = {
    user_id = 1000.0, user_name = "alice", min_cpus = 1.0, cron_job = false,
    min_nodes = UNSET_32, max_nodes = UNSET_32, num_tasks = UNSET_32, time_limit = UNSET_32, time_min = UNSET_32,
    het_job_offset = UNSET_32, cpus_per_task = UNSET_16, ntasks_per_node = UNSET_16, requeue = UNSET_16,
    shared = UNSET_16,
}
local PARTITIONS = {
    main = { flag_default = 1.0, default_time = UNSET_32, max_time = 1440.0, max_mem_per_node = 64000.0 },
    short = { flag_default = 0.0, default_time = 30.0, max_time = 60.0, state_up = 3.0 },
    draining = { max_time = 60.0, state_up = 2.0 },
    owned = {
        default_time = UNSET_32, max_time = 60.0, state_up = 3.0, allow_accounts = "art,science", deny_qos = "low",
    },
}

-- What the hook writes lands in `said`.
local function description(fields)
    fields.environment = fields.environment or {}
    return setmetatable({}, {
        __index = function(_, name)
            if name == fields.raises then
                error("no such field")
            end
            return said[name] or fields[name] or DEFAULTS[name]
        end,
        __newindex = function(_, name, value)
            said[name] = value
        end,
    })
end

local calls = {}

function calls.load(path)
    dofile(path)
    collectgarbage()
end

function calls.submit(fields)
    said.code = slurm_job_submit(description(fields), PARTITIONS, 1000.0)
end

function calls.request_of(fields)
    calls.submit(fields)
    said = { request = fields.environment.SLURM_JOBFIT_REQUEST, limit = fields.environment.SLURM_JOBFIT_TIME_LIMIT }
end

function calls.modify(fields, job, uid)
    fields.min_cpus = fields.min_cpus or UNSET_32
    said.code = slurm_job_modify(description(fields), job, PARTITIONS, uid)
end

-- Moves the hook's clock on.
function calls.wait(seconds)
    local time = os.time
    rawset(os, "time", function()
        return time() + seconds
    end)
end

-- Stops the monotonic clock, and moves it on.
function calls.stop_clock(seconds)
    local time = require("posix.time")
    local now = time.clock_gettime(time.CLOCK_MONOTONIC)
    function time.clock_gettime()
        return { tv_sec = now.tv_sec + (seconds or 0), tv_nsec = now.tv_nsec }
    end
end

function calls.tag(path, field, new)
    local tag = dofile(path)
    said.found, said.put, said.without = (tag.find(field) or {}).text or "", tag.put(field, new), tag.without(field)
end

function calls.decode(path, data)
    local is_read, strings = pcall(dofile(path).decode, data)
    said = is_read and strings or { problem = strings }
end

-- Steps are {started, ended} for a failure and {} for an answer.
function calls.breaker(path, steps)
    local breaker = dofile(path).new(0.02)
    for _, step in ipairs(steps) do
        breaker[step[1] and "failed" or "answered"](breaker, step[1], step[2])
    end
    said.paused_until = string.format("%.3f", math.max(0, breaker.paused_until))
end

local function hex(character)
    return string.format("%02x", character:byte())
end

local compile = rawget(_G, "loadstring") or load
for line in io.lines() do
    said = {}
    local call = assert(compile("return " .. line))()
    local is_done, problem = pcall(calls[call[1]], call[2], call[3], call[4])
    said.raised = not is_done and problem or nil
    for name, value in pairs(said) do
        value = type(value) == "number" and string.format("%.0f", value) or value
        io.write(name, "=", (value:gsub(".", hex)), " ")
    end
    io.write("\n")
    io.flush()
end
