-- `JOBFIT=doctor module list` says whether the hook's ways to the daemon work for this user on this host.
-- It sends a report of no modules, which the daemon checks like any other and does not store.
local import = ...

local DEADLINE_SECONDS = 5

local function say(works, way, text)
    io.stderr:write(string.format("jobfit: %s %s: %s\n", works and "ok" or "fault", way, text:match("[^\n]*")))
end

local function try(way, place)
    local is_sent, problem = pcall(function()
        local deadline = import("socket").now_seconds() + DEADLINE_SECONDS
        local await = import("to_" .. way)(import("report").describe(), {}, deadline)
        if await then
            await(deadline)
        end
    end)
    say(is_sent, way, place .. (is_sent and " took a report" or " took no report: " .. tostring(problem)))
end

local function try_all()
    local config = import("config")
    if config.daemon then
        try("daemon", string.format("%s:%d", config.daemon.host, config.daemon.port))
    end
    if config.syslog_socket then
        try("syslog", config.syslog_socket)
    end
    assert(config.daemon or config.syslog_socket, "config.lua names neither a daemon nor a syslog socket")
    assert(tonumber(config.deadline_milliseconds), "config.lua has no deadline_milliseconds")
end

return function()
    local is_done, problem = pcall(try_all)
    if not is_done then
        say(false, "config", tostring(problem))
    end
end
