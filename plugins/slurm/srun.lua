-- Lets srun ask for up to its job's request, of which Slurm knows only the booking.
-- The step's memory is scaled by booking / request, and the node's agent sets its limit to what was asked for.
-- This runs in the user's own process, so it is a convenience and never a guard.
local folder = debug.getinfo(1, "S").source:match("^@(.*)/")
local MIB_OF_UNIT = { [""] = 1, M = 1, G = 1024, T = 1024 ^ 2, P = 1024 ^ 3 }
local KIND_OF_OPTION = { mem = "n", ["mem-per-cpu"] = "c", ["mem-per-gpu"] = "g" }

local function mib(size)
    local number, unit = tostring(size):match("^(%d+%.?%d*)([MGTP]?)$")
    return number and tonumber(number) * MIB_OF_UNIT[unit]
end

local function read_file(path)
    local file = io.open(path)
    if not file then
        return ""
    end
    local text = file:read("*a")
    file:close()
    return text or ""
end

-- For `srun --jobid` from outside the job, as in an ssh session, where no TaskProlog has left the booking.
local function booking_from_controller(job_id)
    local command = "squeue -h --noconvert -j " .. job_id .. " -O 'MinMemory: ,admin_comment: ,comment: ' 2>/dev/null"
    local squeue = io.popen(command)
    local line = squeue:read("*l") or ""
    squeue:close()
    local request, booked, state = line:match("jobfit1:%x+:[nc](%d+):(%d+):t%d+:(%l+)")
    local unit, node = line:match(" peak:[%d:]+ rebook:(%d+):(%d+)")
    local memory_mib = mib(line:match("^%S*"))
    if node and tonumber(node) == memory_mib and (state == "cut" or state == "kept") then
        return tonumber(request), tonumber(unit)
    elseif state == "cut" and tonumber(booked) == memory_mib then
        return tonumber(request), tonumber(booked)
    end
end

-- What this node's agent has left for a job that it rebooked while it ran, or "".
-- Slurm refuses a step while a job's memory changes, so the agent first writes "wait TIME" there.
local function await_rebooking(job_id)
    local node = os.getenv("SLURMD_NODENAME")
    local agent_folder = node and read_file(folder .. "/task-prolog"):match("\nfolder='?([^'\n]+)")
    while agent_folder do
        local text = read_file(agent_folder .. "/" .. node .. ".rebooked/" .. job_id)
        if os.time() >= (tonumber(text:match("^wait (%d+)")) or 0) then
            return text
        end
        os.execute("/bin/sleep 0.2")
    end
    return ""
end

-- The step's TaskProlog then waits for the agent, as a booked job's does.
local function pass_on(job_id, booking)
    local requeue = (os.getenv("SLURM_JOBFIT_BOOKING") or ""):match(":requeue$") or ""
    require("posix.stdlib").setenv("SLURM_JOBFIT_BOOKING", job_id .. ":" .. booking .. requeue)
end

local function booking_of(options, has_sizes)
    local job_id = tostring(options.jobid):match("^%d+$") or (os.getenv("SLURM_JOB_ID") or ""):match("^%d+$")
    if not job_id then
        return nil
    end
    local rebooking = await_rebooking(job_id)
    local booking, request, booked = rebooking:match("^([nc](%d+):(%d+))")
    if booking then
        pcall(pass_on, job_id, booking)
    elseif rebooking ~= "" then
        return booking_from_controller(job_id) -- The agent did not finish.
    else
        request, booked = (os.getenv("SLURM_JOBFIT_BOOKING") or ""):match("^" .. job_id .. ":[nc](%d+):(%d+)")
    end
    if request then
        return tonumber(request), tonumber(booked)
    elseif (has_sizes or os.getenv("SLURM_JOBFIT_BOOKING")) and not os.getenv("SLURM_JOB_NODELIST") then
        return booking_from_controller(job_id)
    end
end

local function is_under_debugger()
    return read_file("/proc/self/status"):find("\nTracerPid:%s*[1-9]")
end

return function(options)
    local sizes, step = {}, "-"
    for option in pairs(KIND_OF_OPTION) do
        local size = mib(options[option])
        sizes[option] = size and size > 0 and size or nil
    end
    local request, booked = booking_of(options, next(sizes))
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
