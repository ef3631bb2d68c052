-- Sends a command's modules to the socket of rsyslog/node.conf, where the kernel tells rsyslog our uid.
-- syslog(3) would block for as long as rsyslogd does. Raises on any fault.
local import = ...
local config = import("config")
local socket = import("socket")

-- rsyslog cuts a message at 8,096 bytes unless told otherwise, so a longer list goes in parts.
local PART_BYTES = 7000

local function escape(character)
    return string.format("%%%02X", character:byte())
end

local function text(value)
    return (string.gsub(value or "", "[^!-$&-+.-~-]", escape)) -- All but printable ASCII, and also % and the comma.
end

local function send_parts(link, command, modules, deadline)
    local head = string.format(
        "<134>jobfit-modules: v=1 user=%s job=%s array=%s host=%s time=%.0f pid=%d",
        text(command.user):sub(1, 255), text(command.job_id), text(command.array_job_id), text(command.host),
        command.time_microseconds, command.process_id
    )
    local part, fields, size_bytes = 0, {}, 0
    local function flush()
        link:send(string.format("%s part=%d %s end", head, part, table.concat(fields, " ")), deadline)
        part, fields, size_bytes = part + 1, {}, 0
    end
    for _, module in ipairs(modules) do
        local field = (module.asked and "asked=" or "pulled=")
            .. text(module.name) .. "," .. text(module.version) .. "," .. text(module.path)
        if fields[1] and size_bytes + #field > PART_BYTES then
            flush()
        end
        fields[#fields + 1] = field
        size_bytes = size_bytes + #field + 1
    end
    flush()
end

return function(command, modules, deadline)
    local link = socket.connect(config.syslog_socket, true)
    local is_sent, problem = pcall(send_parts, link, command, modules, deadline)
    link:close()
    if not is_sent then
        error(problem, 0)
    end
end
