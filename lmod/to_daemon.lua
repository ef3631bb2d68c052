-- Sends a LoadReport (proto/jobfit/v1/user.proto) over gRPC, inside a munge credential. Raises on any fault.
local import = ...
local config = import("config")
local grpc = import("grpc")
local munge = import("munge")
local protobuf = import("protobuf")
local signal = require("posix.signal")

local REPORT = { user = 1, job_id = 2, array_job_id = 3, host = 4, time_microseconds = 5, process_id = 6, modules = 7 }
local MODULE = { name = 1, version = 2, path = 3, asked = 4 }
local SEALED = { credential = 1 }

local function seal(command, modules, deadline)
    local parts = { "ReportLoads\n", protobuf.encode(REPORT, command) }
    for _, module in ipairs(modules) do
        parts[#parts + 1] = protobuf.encode(REPORT, { modules = protobuf.encode(MODULE, module) })
    end
    local credential = munge.encode(config.munge_socket, table.concat(parts), config.daemon_uid, deadline)
    return protobuf.encode(SEALED, { credential = credential })
end

-- A peer that closes early would otherwise kill Lmod before it has printed the user's environment.
local function without_sigpipe(action, ...)
    local usual_handler = signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    local is_done, result = pcall(action, ...)
    signal.signal(signal.SIGPIPE, usual_handler)
    if not is_done then
        error(result, 0)
    end
    return result
end

-- Gives a function that takes a deadline, and waits for the daemon's answer.
return function(command, modules, deadline)
    local caller = grpc.new(config.daemon, "/jobfit.v1.User/ReportLoads")
    local finish = without_sigpipe(caller.start, caller, function()
        return seal(command, modules, deadline)
    end, deadline)
    return function(later_deadline)
        without_sigpipe(finish, later_deadline)
    end
end
