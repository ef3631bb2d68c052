-- Lets srun ask for up to its job's request, of which Slurm knows only the booking. cli_filter.lua loads this.
-- The step's memory is scaled by booking / request, and the node's agent sets its limit to what was asked for.
-- This runs in the user's own process, so it is a convenience and never a guard.
local site_pre_submit = slurm_cli_pre_submit
if type(site_pre_submit) ~= "function" or package.loaded["jobfit.srun"] == site_pre_submit then
    return
end

local MIB_OF_UNIT = { [""] = 1, M = 1, G = 1024, T = 1024 ^ 2, P = 1024 ^ 3 }
local KIND_OF_OPTION = { mem = "n", ["mem-per-cpu"] = "c", ["mem-per-gpu"] = "g" }

local function mib(size)
    local number, unit = tostring(size):match("^(%d+%.?%d*)([MGTP]?)$")
    return number and tonumber(number) * MIB_OF_UNIT[unit]
end

-- For `srun --jobid` from outside the job, as in an ssh session, where no TaskProlog has left the booking.
local function booking_from_controller(job_id)
    local command = "squeue -h --noconvert -j " .. job_id .. " -O 'MinMemory: ,admin_comment: ,comment: ' 2>/dev/null"
    local squeue = io.popen(command)
    local line = squeue:read("*l") or ""
    squeue:close()
    local request, booked = line:match("jobfit1:%x+:[nc](%d+):(%d+):t%d+:cut")
    if booked and tonumber(booked) == mib(line:match("^%S*")) then
        return tonumber(request), tonumber(booked)
    end
end

local function booking_of(options)
    local job_id = tostring(options.jobid):match("^%d+$") or os.getenv("SLURM_JOB_ID")
    local booked_id, request, booked = (os.getenv("SLURM_JOBFIT_BOOKING") or ""):match("^(%d+):[nc](%d+):(%d+)")
    if booked_id and booked_id == job_id then
        return tonumber(request), tonumber(booked)
    elseif job_id and job_id:match("^%d+$") and not os.getenv("SLURM_JOB_NODELIST") then
        return booking_from_controller(job_id)
    end
end

local function is_under_debugger()
    local file = io.open("/proc/self/status")
    local status = file and file:read("*a") or ""
    return file and file:close() and status:find("\nTracerPid:%s*[1-9]")
end

local function scale(options)
    if options.type ~= "srun" then
        return
    end
    local sizes, step = {}, "-"
    for option in pairs(KIND_OF_OPTION) do
        local size = mib(options[option])
        sizes[option] = size and size > 0 and size or nil
    end
    if not next(sizes) and not os.getenv("SLURM_JOBFIT_BOOKING") then
        return
    end
    local request, booked = booking_of(options)
    if not (request and booked and 0 < booked and booked < request) then
        return
    end
    for option, size in pairs(sizes) do
        -- Rounded down, so that steps which fit side by side still do. One above the request is still refused.
        local round = size > request and math.ceil or math.floor
        local scaled = math.max(1, round(size * booked / request))
        options[option] = string.format("%.0f", scaled)
        if KIND_OF_OPTION[option] ~= "g" then
            step = string.format("%s%.0f:%.0f", KIND_OF_OPTION[option], size, scaled)
        end
    end
    -- Without luaposix the step's limit is its job's.
    require("posix.stdlib").setenv("SLURM_JOBFIT_STEP", step .. (is_under_debugger() and ":debugged" or ""))
end

function slurm_cli_pre_submit(options, offset)
    local code = site_pre_submit(options, offset)
    pcall(scale, options)
    return code
end

package.loaded["jobfit.srun"] = slurm_cli_pre_submit
