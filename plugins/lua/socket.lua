-- A socket that never waits past a deadline. Every fault is raised as a string.
-- The process must ignore SIGPIPE, as slurmctld does.
local errno = require("posix.errno")
local fcntl = require("posix.fcntl")
local poll = require("posix.poll").poll
local sys = require("posix.sys.socket")
local time = require("posix.time")
local close = require("posix.unistd").close

local socket = { TIMED_OUT = "no answer within the deadline" }
socket.__index = socket

function socket.now_seconds()
    local now = time.clock_gettime(time.CLOCK_MONOTONIC)
    return now.tv_sec + now.tv_nsec * 1e-9
end

function socket:close()
    if self.descriptor then
        close(self.descriptor)
        self.descriptor = nil
    end
end

-- slurmctld drops its Lua state whenever the script changes, and the descriptor must go with it.
socket.__gc = socket.close

-- `place` is a Unix socket's path, or { host =, port = } for TCP. The host is numeric: DNS keeps no deadline.
function socket.connect(place, is_datagram)
    local is_tcp = type(place) == "table"
    local address = { family = sys.AF_UNIX, path = place }
    if is_tcp then
        local family = place.host:find(":", 1, true) and sys.AF_INET6 or sys.AF_INET
        address = { family = family, addr = place.host, port = place.port }
    end
    local descriptor, problem = sys.socket(address.family, is_datagram and sys.SOCK_DGRAM or sys.SOCK_STREAM, 0)
    if not descriptor then
        error(problem, 0)
    end
    local self = setmetatable({ descriptor = descriptor }, socket)
    if rawget(_G, "newproxy") then -- Lua 5.1 finalises only userdata. Lmod forbids reading a missing global.
        self.finaliser = newproxy(true)
        getmetatable(self.finaliser).__gc = function()
            self:close()
        end
    end
    fcntl.fcntl(descriptor, fcntl.F_SETFD, fcntl.FD_CLOEXEC or 1)
    if is_tcp then
        sys.setsockopt(descriptor, sys.IPPROTO_TCP, sys.TCP_NODELAY, 1)
    end
    local done, code
    done, problem = fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.O_NONBLOCK)
    if done then
        -- On a Unix socket this succeeds or fails at once, even when the listener's queue is full.
        done, problem, code = sys.connect(descriptor, address)
    end
    -- Over TCP, the first send waits for the connection and meets its fault.
    if not done and code ~= errno.EINPROGRESS then
        self:close()
        error(problem, 0)
    end
    return self
end

local function wait(self, event, deadline)
    local left_milliseconds = math.floor((deadline - socket.now_seconds()) * 1000)
    if left_milliseconds < 1 then
        error(socket.TIMED_OUT, 0)
    end
    poll({ [self.descriptor] = { events = { [event] = true } } }, left_milliseconds)
end

local function raise_unless_busy(problem, code)
    if code ~= errno.EAGAIN and code ~= errno.EINTR then
        error(problem or "the daemon closed the connection", 0)
    end
end

-- Gives what there was no room for.
function socket:send_now(data)
    local count, problem, code = sys.send(self.descriptor, data)
    if not count then
        raise_unless_busy(problem, code)
    end
    return data:sub((count or 0) + 1)
end

function socket:send(data, deadline)
    data = self:send_now(data)
    while data ~= "" do
        wait(self, "OUT", deadline)
        data = self:send_now(data)
    end
end

-- Gives what has come, or nil. It reads little at a time, so that a flood cannot outlast a deadline by much.
function socket:receive_now()
    local data, problem, code = sys.recv(self.descriptor, 2048)
    if data and #data > 0 then
        return data
    end
    raise_unless_busy(problem, code)
end

function socket:receive(deadline)
    while true do
        wait(self, "IN", deadline)
        local data = self:receive_now()
        if data then
            return data
        end
    end
end

return socket
