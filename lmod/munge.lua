-- Asks this host's munged for a credential, in version 4 of its socket protocol. Every fault is raised.
-- Running the `munge` command would cost a process for each load, and would keep no deadline.
local import = ...
local socket = import("socket")

local munge = {}

local MAGIC_AND_VERSION = "\0\96\109\75\4"
local ENCODE_REQUEST, ENCODE_RESPONSE = "\2", "\3"
local HEADER_BYTES = 11
local DEFAULT_CIPHER_MAC_AND_ZIP, NO_REALM, DEFAULT_LIFETIME, ANYONE = "\1\1\1", "\0", 0, 4294967295

local function uint32(number)
    local floor = math.floor
    return string.char(floor(number / 16777216), floor(number / 65536) % 256, floor(number / 256) % 256, number % 256)
end

local function read_uint32(data, at)
    local a, b, c, d = data:byte(at, at + 3)
    return ((a * 256 + b) * 256 + c) * 256 + d
end

local function exchange(link, body, deadline)
    link:send(MAGIC_AND_VERSION .. ENCODE_REQUEST .. "\0" .. uint32(#body) .. body, deadline)
    local reply = ""
    while #reply < HEADER_BYTES or #reply < HEADER_BYTES + read_uint32(reply, 8) do
        reply = reply .. link:receive(deadline)
    end
    return reply
end

-- With a `reader_uid`, only that user can open the credential.
function munge.encode(path, payload, reader_uid, deadline)
    local body = DEFAULT_CIPHER_MAC_AND_ZIP .. NO_REALM .. uint32(DEFAULT_LIFETIME)
        .. uint32(reader_uid or ANYONE) .. uint32(ANYONE) .. uint32(#payload) .. payload
    local link = socket.connect(path)
    local is_answered, reply = pcall(exchange, link, body, deadline)
    link:close()
    if not is_answered then
        error("munged: " .. tostring(reply), 0)
    end
    -- The body is an error code, an error text and the credential, the last two each after its length.
    local credential = reply:sub(HEADER_BYTES + 1, HEADER_BYTES + 2) == "\0\0" and reply:match("MUNGE:[^:]*:")
    if reply:sub(1, 6) ~= MAGIC_AND_VERSION .. ENCODE_RESPONSE or not credential then
        error("munged gave no credential", 0)
    end
    return credential
end

return munge
