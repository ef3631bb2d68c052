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

function report.send(modules)
    local started, seconds = socket.now_seconds(), config.deadline_milliseconds / 1000
    local command = report.describe()
    if config.daemon and pcall(attempt, "to_daemon", command, modules, started + seconds * DAEMONS_SHARE) then
        return
    end
    -- The daemon may have got the first after all. It knows the second for the same.
    if config.syslog_socket then
        attempt("to_syslog", command, modules, started + seconds)
    end
end

return report
