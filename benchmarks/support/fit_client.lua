-- Times calls with the plugin's own gRPC client: lua fit_client.lua LUA_FOLDER REQUESTS SOCKET...
-- Each request goes to every socket in turn. It prints a line a request: each call's seconds and reply bytes.
local folder, requests_path = arg[1], arg[2]
local function import(name)
    return assert(loadfile(folder .. "/" .. name .. ".lua"))(import)
end
local now_seconds = import("socket").now_seconds
local sleep = require("posix.time").nanosleep

local servers = {}
for index = 3, #arg do
    servers[#servers + 1] = import("grpc").new(arg[index], "/jobfit.v1.Fitter/Fit")
end

for line in io.lines(requests_path) do
    local request = line:gsub("%x%x", function(pair)
        return string.char(tonumber(pair, 16))
    end)
    for _, server in ipairs(servers) do
        sleep({ tv_sec = 0, tv_nsec = 2e6 }) -- The controller has other work between two submissions.
        local started = now_seconds()
        local reply = server:call(function()
            return request
        end, started + 30)
        io.write(now_seconds() - started, " ", #reply, " ")
    end
    io.write("\n")
end
