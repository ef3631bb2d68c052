-- Sends reports with the hook's own code: lua module_sender.lua HOOK_FOLDER REPORTS_A_SECOND SECONDS
-- They are the tasks of arrays of 10,000 on 100 hosts, each loading five modules.
local folder, rate, seconds = arg[1], tonumber(arg[2]), tonumber(arg[3])
local imported = {}
local function import(name)
    imported[name] = imported[name] or assert(loadfile(folder .. "/" .. name .. ".lua"))(import)
    return imported[name]
end
local now_seconds = import("socket").now_seconds
local sleep = require("posix.time").nanosleep

local modules = {}
for number = 1, 5 do
    modules[number] = { name = "lib" .. number, version = "1.0", path = "/apps/lib" .. number .. "/1.0.lua" }
end

local started, sent = now_seconds(), 0
while now_seconds() < started + seconds do
    local early_seconds = started + sent / rate - now_seconds()
    if early_seconds > 0 then
        sleep({ tv_sec = 0, tv_nsec = math.floor(early_seconds * 1e9) })
    end
    local command = import("report").describe()
    command.job_id, command.array_job_id = tostring(sent), tostring(sent - sent % 10000)
    command.host = "node" .. sent % 100
    import("to_daemon")(command, modules, now_seconds() + 30)
    sent = sent + 1
end
