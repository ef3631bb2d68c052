-- A Unix stream socket that never waits past a deadline. Every fault is raised as a string.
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

function socket.connect(path)
    local descriptor, problem = sys.socket(sys.AF_UNIX, sys.SOCK_STREAM, 0)
    if not descriptor then
        error(problem, 0)
    end
    local self = setmetatable({ descriptor = descriptor }, socket)
    if newproxy then -- Lua 5.1 finalises only userdata.
        self.finaliser = newproxy(true)
        getmetatable(self.finaliser).__gc = function()
            self:close()
        end
    end
    fcntl.fcntl(descriptor, fcntl.F_SETFD, fcntl.FD_CLOEXEC or 1)
    local done
    done, problem = fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.O_NONBLOCK)
    if done then
        -- On a Unix socket this succeeds or fails at once, even when the listener's queue is full.
        done, problem = sys.connect(descriptor, { family = sys.AF_UNIX, path = path })
    end
    if not done then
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

function socket:send(data, deadline)
    while true do
        local count, problem, code = sys.send(self.descriptor, data)
        if count == #data then
            return
        elseif count then
            data = data:sub(count + 1)
        else
            raise_unless_busy(problem, code)
        end
        wait(self, "OUT", deadline)
    end
end

-- Gives at least one byte. It reads little at a time, so that a flood cannot outlast the deadline by much.
function socket:receive(deadline)
    while true do
        wait(self, "IN", deadline)
        local data, problem, code = sys.recv(self.descriptor, 2048)
        if data and #data > 0 then
            return data
        end
        raise_unless_busy(problem, code)
    end
end

return socket
