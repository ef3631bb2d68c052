-- gRPC calls over HTTP/2 (RFC 9113) on one kept connection. Every fault is raised as a string.
-- A failed call ends with no message, so the reply's headers are never needed and HPACK is never decoded.
-- It is our own because Debian packages no gRPC for Lua, and slurmctld must never wait past a deadline.
local import = ...
local socket = import("socket")

local grpc = {}
grpc.__index = grpc

local byte, char, floor, min = string.byte, string.char, math.floor, math.min
local DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
local END_STREAM, ACK, END_HEADERS, PADDED = 1, 1, 4, 8
local INITIAL_WINDOW_SIZE = 4
local PREFACE = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
local FIRST_WINDOW_BYTES = 65535
local MAX_FRAME_BYTES = 16384
local MAX_REPLY_BYTES = 16384
local LAST_STREAM = 2 ^ 31 - 1

local function uint32(number)
    return char(floor(number / 16777216), floor(number / 65536) % 256, floor(number / 256) % 256, number % 256)
end

local function read_uint31(data, at)
    local a, b, c, d = byte(data, at, at + 3)
    if not d then
        error("the reply has a short frame", 0)
    end
    return ((a % 128 * 256 + b) * 256 + c) * 256 + d
end

local function has_flag(flags, flag)
    return flags % (flag * 2) >= flag
end

local function frame(kind, flags, stream, payload)
    return char(0, floor(#payload / 256), #payload % 256, kind, flags) .. uint32(stream) .. payload
end

local function literal(name, value)
    return "\0" .. char(#name) .. name .. char(#value) .. value
end

-- A caller of one method, such as "/jobfit.v1.Fitter/Fit", at a place that socket.connect takes.
function grpc.new(place, method)
    local headers = "\131\134" -- :method POST and :scheme http, from HPACK's static table
        .. literal(":path", method)
        .. literal(":authority", "localhost")
        .. literal("content-type", "application/grpc")
        .. literal("te", "trailers")
    return setmetatable({ place = place, headers = headers }, grpc)
end

local function connect(place)
    return {
        socket = socket.connect(place),
        stream = -1,
        inbox = "",
        outbox = PREFACE .. frame(SETTINGS, 0, 0, ""),
        window_bytes = FIRST_WINDOW_BYTES,
        stream_window_bytes = FIRST_WINDOW_BYTES,
        received_bytes = 0,
    }
end

local function flush(link, deadline)
    if link.outbox ~= "" then
        link.socket:send(link.outbox, deadline)
        link.outbox = ""
    end
end

-- Gives nothing until a whole frame has come.
local function take_frame(link)
    local inbox = link.inbox
    if #inbox >= 9 then
        local high, middle, low, kind, flags = byte(inbox, 1, 5)
        local size = (high * 256 + middle) * 256 + low
        if size > MAX_FRAME_BYTES then
            error("the reply is not HTTP/2", 0)
        elseif #inbox >= 9 + size then
            link.inbox = inbox:sub(10 + size)
            return kind, flags, read_uint31(inbox, 6), inbox:sub(10, 9 + size)
        end
    end
end

local function handle_connection_frame(link, kind, flags, payload)
    if kind == WINDOW_UPDATE then
        link.window_bytes = link.window_bytes + read_uint31(payload, 1)
    elseif kind == SETTINGS and not has_flag(flags, ACK) then
        for at = 1, #payload - 5, 6 do
            if byte(payload, at) * 256 + byte(payload, at + 1) == INITIAL_WINDOW_SIZE then
                link.stream_window_bytes = read_uint31(payload, at + 2)
            end
        end
        link.outbox = link.outbox .. frame(SETTINGS, ACK, 0, "")
    elseif kind == PING and not has_flag(flags, ACK) then
        link.outbox = link.outbox .. frame(PING, ACK, 0, payload)
    elseif kind == GOAWAY then
        error("the daemon is going away", 0)
    end
end

-- Queues as much of the body as the peer's windows allow.
local function queue_body(link, call)
    while call.sent_bytes < #call.body do
        local stream_room = link.stream_window_bytes + call.granted_bytes - call.sent_bytes
        local size = min(#call.body - call.sent_bytes, MAX_FRAME_BYTES, link.window_bytes, stream_room)
        if size <= 0 then
            return
        end
        local part = call.body:sub(call.sent_bytes + 1, call.sent_bytes + size)
        call.sent_bytes = call.sent_bytes + size
        link.window_bytes = link.window_bytes - size
        link.outbox = link.outbox .. frame(DATA, call.sent_bytes == #call.body and END_STREAM or 0, link.stream, part)
    end
end

local function unwrap(reply)
    if reply == "" then
        error("the daemon answered with an error", 0)
    elseif #reply < 5 or byte(reply, 1) ~= 0 or byte(reply, 2) ~= 0 or read_uint31(reply, 2) ~= #reply - 5 then
        error("the reply is not one whole message", 0)
    end
    return reply:sub(6)
end

local function begin(link, headers, message, deadline)
    link.stream = link.stream + 2
    if link.stream > LAST_STREAM then
        error("the connection has no stream left", 0)
    end
    if link.received_bytes > MAX_REPLY_BYTES then
        link.outbox = link.outbox .. frame(WINDOW_UPDATE, 0, 0, uint32(link.received_bytes))
        link.received_bytes = 0
    end
    link.outbox = link.outbox .. frame(HEADERS, END_HEADERS, link.stream, headers)
    local call = { body = "\0" .. uint32(#message) .. message, sent_bytes = 0, granted_bytes = 0 }
    queue_body(link, call)
    flush(link, deadline)
    return call
end

local function finish(link, call, deadline)
    local reply = ""
    while true do
        queue_body(link, call)
        local kind, flags, stream, payload = take_frame(link)
        if not kind then
            flush(link, deadline)
            link.inbox = link.inbox .. link.socket:receive(deadline)
        elseif stream == 0 then
            handle_connection_frame(link, kind, flags, payload)
        elseif stream == link.stream then
            link.heard_stream = stream
            if kind == DATA then
                link.received_bytes = link.received_bytes + #payload
                if has_flag(flags, PADDED) then
                    payload = payload:sub(2, -1 - (byte(payload, 1) or 0))
                end
                reply = reply .. payload
                if #reply > MAX_REPLY_BYTES then
                    error("the reply is too long", 0)
                end
            elseif kind == WINDOW_UPDATE then
                call.granted_bytes = call.granted_bytes + read_uint31(payload, 1)
            elseif kind == RST_STREAM then
                error("the daemon dropped the call", 0)
            elseif kind == HEADERS and has_flag(flags, END_STREAM) then
                flush(link, deadline)
                return unwrap(reply)
            end
        end
    end
end

local function exchange(link, headers, message, deadline)
    return finish(link, begin(link, headers, message, deadline), deadline)
end

function grpc:close()
    if self.link then
        self.link.socket:close()
        self.link = nil
    end
end

-- Gives the reply's message. `encode` gives the request's, and is not called if there is no daemon to reach.
function grpc:call(encode, deadline)
    local message
    while true do
        local is_kept = self.link ~= nil
        local link = self.link or connect(self.place)
        self.link = link
        message = message or encode()
        local is_answered, reply = pcall(exchange, link, self.headers, message, deadline)
        if is_answered then
            return reply
        end
        self:close()
        -- A kept connection may have died while idle, so it is worth a second try if the call drew no response.
        if not is_kept or reply == socket.TIMED_OUT or link.heard_stream == link.stream then
            error(reply, 0)
        end
    end
end

-- For a caller with other work to do meanwhile. Gives a function that takes a deadline and gives the reply.
function grpc:start(encode, deadline)
    self.link = connect(self.place)
    local call = begin(self.link, self.headers, encode(), deadline)
    return function(later_deadline)
        return finish(self.link, call, later_deadline)
    end
end

-- A caller may instead keep one call open, add messages to it, and never wait.

local function catch_up(link)
    link.inbox = link.inbox .. (link.socket:receive_now() or "")
    for kind, flags, stream, payload in take_frame, link do
        if stream == 0 then
            handle_connection_frame(link, kind, flags, payload)
        elseif kind == WINDOW_UPDATE then
            link.credit_bytes = link.credit_bytes + read_uint31(payload, 1)
        else
            error("the call has ended", 0)
        end
    end
    if link.outbox ~= "" then
        link.outbox = link.socket:send_now(link.outbox)
    end
    if #link.outbox > MAX_FRAME_BYTES then
        error("the daemon reads nothing", 0)
    end
end

-- Whether a call that `post` began is still unanswered.
function grpc:is_open()
    if self.link and not pcall(catch_up, self.link) then
        self:close()
    end
    return self.link ~= nil
end

-- Gives false, with the message unsent, if the daemon is too far behind to take it.
function grpc:post(message, is_last)
    if not self:is_open() then
        self.link = connect(self.place)
        self.link.credit_bytes = 0
        self.link.outbox = self.link.socket:send_now(self.link.outbox .. frame(HEADERS, END_HEADERS, 1, self.headers))
    end
    local link, body = self.link, "\0" .. uint32(#message) .. message
    local room = min(MAX_FRAME_BYTES, link.window_bytes, link.stream_window_bytes + link.credit_bytes)
    if link.outbox ~= "" or #body > room then
        return false
    end
    local data = frame(DATA, is_last and END_STREAM or 0, 1, body)
    local rest = link.socket:send_now(data)
    if rest == data then
        return false
    end
    link.outbox, link.window_bytes, link.credit_bytes = rest, link.window_bytes - #body, link.credit_bytes - #body
    return true
end

return grpc
