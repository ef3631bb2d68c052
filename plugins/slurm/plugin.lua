-- Puts jobfit after the rules of the job_submit.lua that loads this file, by wrapping its two functions.
-- Nothing here rejects a job or raises into slurmctld, which from 26.05 would reject it too.
local folder = debug.getinfo(1, "S").source:match("^@(.*)/")

-- Modules are loaded by path, so that the site's package.path and its own modules are left alone.
local modules = {}
local function import(name)
    modules[name] = modules[name] or assert(loadfile(folder .. "/" .. name .. ".lua"))(import)
    return modules[name]
end

local site_submit, site_modify = slurm_job_submit, slurm_job_modify
if type(site_submit) ~= "function" or type(site_modify) ~= "function" then
    error("load the plugin after slurm_job_submit and slurm_job_modify are defined", 0)
end

-- Wrapped twice, the outer copy would take the inner one's tag for a user's, and leave a booked job without it.
if package.loaded["jobfit.plugin"] == site_submit then
    return
end

local QUIET_SECONDS = 60
local logged_time = 0
local function log_seldom(problem)
    if math.abs(os.time() - logged_time) >= QUIET_SECONDS then
        logged_time = os.time()
        slurm.log_error("jobfit: %s; such jobs go through unchanged", tostring(problem))
    end
end

local function attempt(action, ...)
    local is_done, result = pcall(action, ...)
    if is_done then
        return result
    end
    pcall(log_seldom, result)
    return nil, result
end

-- Only slurmctld's own Lua knows why the plugin is silent, so `jobfit doctor` asks through a submission.
local function tell_doctor(job, problem)
    if job.script and job.environment.JOBFIT == "doctor" then
        slurm.log_user("jobfit: doctor: %s", tostring(problem))
    end
end

local guard = import("guard")
local is_loaded, submit = pcall(import, "submit")
if not is_loaded then
    local problem = "cannot load (is luaposix installed for " .. _VERSION .. "?): " .. tostring(submit):match("[^\n]*")
    submit = function()
        error(problem, 0)
    end
end

-- slurmctld takes anything but a number as success.
local function is_success(code)
    return (tonumber(code) or slurm.SUCCESS) == slurm.SUCCESS
end

function slurm_job_submit(job, partitions, uid)
    local is_done, code = pcall(site_submit, job, partitions, uid)
    -- Before 26.05 an error in the site's rules accepts the job, so a supplied tag must go even then.
    attempt(guard.remove_supplied_tag, job)
    attempt(guard.remove_supplied_request, job)
    if not is_done then
        error(code, 0)
    elseif is_success(code) then
        local _, problem = attempt(submit, job, partitions)
        if problem then
            pcall(tell_doctor, job, problem)
        end
    end
    return code
end

package.loaded["jobfit.plugin"] = slurm_job_submit

function slurm_job_modify(update, job, partitions, uid)
    local is_done, code = pcall(site_modify, update, job, partitions, uid)
    local refusal = attempt(guard.check_update, update, job, uid)
    if refusal then
        pcall(slurm.log_info, "jobfit: refused a change of job %.0f: %s", job.job_id, refusal)
        return slurm.ERROR
    end
    attempt(guard.take_back_changes, update, job)
    if not is_done then
        error(code, 0)
    end
    return code
end
