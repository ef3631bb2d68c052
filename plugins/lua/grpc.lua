-- Unary gRPC calls over HTTP/2 (RFC 9113) on one kept connection. Every fault is raised as a string.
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

local function read_frame(link, deadline)
    while true do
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
        flush(link, deadline)
        link.inbox = inbox .. link.socket:receive(deadline)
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

local function exchange(link, headers, message, deadline)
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
    local reply = ""
    while true do
        queue_body(link, call)
        local kind, flags, stream, payload = read_frame(link, deadline)
        if stream == 0 then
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

return grpc
