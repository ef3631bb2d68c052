-- Sends one command's modules to the daemon or, failing that, to rsyslog.
local import = ...
local config = import("config")
local socket = import("socket")
local time = require("posix.time")

local report = {}

-- Of the deadline, so that rsyslog has the rest.
local DAEMONS_SHARE = 0.75

local function job_id(variable)
    return (os.getenv(variable) or ""):match("^%d+$")
end

function report.describe()
    local now = time.clock_gettime(time.CLOCK_REALTIME)
    return {
        user = os.getenv("USER"),
        job_id = job_id("SLURM_JOB_ID"),
        array_job_id = job_id("SLURM_ARRAY_JOB_ID"),
        host = require("posix.sys.utsname").uname().nodename,
        time_microseconds = now.tv_sec * 1000000 + math.floor(now.tv_nsec / 1000),
        process_id = require("posix.unistd").getpid(),
    }
end

local function attempt(transport, ...)
    return import(transport)(...)
end

-- Runs `action` once, whether Lmod returns or calls os.exit.
local function at_exit(action)
    local exit = os.exit
    local function run()
        local once = action
        action = nil
        pcall(once)
    end
    rawset(os, "exit", function(...)
        run()
        return exit(...)
    end)
    local new_proxy = rawget(_G, "newproxy") -- Lua 5.1 finalises only userdata.
    local finaliser = new_proxy and new_proxy(true) or setmetatable({}, { __gc = run })
    getmetatable(finaliser).__gc = run
    package.loaded["jobfit.finaliser"] = finaliser
end

function report.send(modules)
    local started, seconds = socket.now_seconds(), config.deadline_milliseconds / 1000
    local command = report.describe()
    -- The daemon may have got the first after all. It knows the second for the same.
    local function fall_back()
        if config.syslog_socket then
            attempt("to_syslog", command, modules, started + seconds)
        end
    end
    local is_sent, await
    if config.daemon then
        is_sent, await = pcall(attempt, "to_daemon", command, modules, started + seconds * DAEMONS_SHARE)
    end
    if not is_sent then
        return fall_back()
    end
    -- The daemon answers while Lmod writes its output, which does not count against the deadline.
    local spent_seconds = socket.now_seconds() - started
    at_exit(function()
        started = socket.now_seconds() - spent_seconds
        if not pcall(await, started + seconds * DAEMONS_SHARE) then
            fall_back()
        end
    end)
end

return report
