-- Keeps tags true. The agents and the daemon act on a tag's word, so no user may write one.
-- This needs neither the daemon nor luaposix.
local import = ...
local config = import("config")
local recent = import("recent")
local tag = import("tag")

local guard = {}

local FIELD = config.tag_field
local PENDING, RUNNING, STATE_BASE = 0, 1, 256 -- The rest of job_state is flags.
local UNSET_16, UNSET_32 = 65534, 4294967294
local IS_BOOKED = { cut = true, retry = true, evicted = true }
local IS_FINAL = { evicted = true, rescued = true, undone = true }

-- Both are by decision id, and outlast the look at the queue on which the daemon acts.
local was_moved = recent.new(60)
-- Under a memory limit, the daemon writes the tag, and then sets this memory in the name of the job's owner.
local announced_mib = recent.new(60)

local function is_set(number)
    return (number or UNSET_32) ~= UNSET_32
end

local function is_pending(job)
    return job.job_state % STATE_BASE == PENDING
end

local function memory_field(found)
    return found.kind == "c" and "min_mem_per_cpu" or "min_mem_per_node"
end

-- The job's tag as it holds, and its memory in the tag's unit. A rebooked job's memory is per node, whatever its
-- request's is, and changes before its tag does.
local function read_job(job)
    local present = tag.find(job[FIELD])
    if not present then
        return nil
    end
    local unit_mib, node_mib = tag.rebooking(job[FIELD])
    if node_mib and node_mib == job.min_mem_per_node and (IS_BOOKED[present.state] or present.state == "kept") then
        present.is_rebooked, present.held_mib, present.memory_mib = true, unit_mib, unit_mib
        present.state = present.state == "kept" and "cut" or present.state
    else
        present.memory_mib = job[memory_field(present)]
    end
    return present
end

-- A user can type a tag into a comment, copy one from an earlier job, or have a site's rule copy it there.
function guard.remove_supplied_tag(job)
    local field = job[FIELD]
    if field and field:find("jobfit1:", 1, true) and tag.find(field) then
        job[FIELD] = tag.without(field)
    end
end

-- A job that is submitted from within a job inherits that one's request.
function guard.remove_supplied_request(job)
    if job.script and (job.environment.SLURM_JOBFIT_REQUEST or "") ~= "" then
        job.environment.SLURM_JOBFIT_REQUEST = ""
    end
end

local function slurm_user_uid()
    local has_posix, unistd = pcall(require, "posix.unistd")
    return has_posix and unistd.getuid() or nil
end

local is_trusted = { [0] = true, [slurm_user_uid() or 0] = true }
for _, uid in ipairs(config.trusted_uids) do
    is_trusted[uid] = true
end

-- The user's new comment stands, with the job's own tag and no other.
local function keep_tag(update, job, present)
    local field = update[FIELD]
    if tag.find(field) then
        field = tag.without(field)
    end
    update[FIELD] = present and tag.put(field, present.text .. tag.note(job[FIELD])) or field
end

local function sets_memory(update)
    return update.min_mem_per_node or update.min_mem_per_cpu
end

local PLACE_TEXTS = {
    "partition", "qos", "account", "reservation", "req_nodes", "exc_nodes", "features",
    "tres_per_job", "tres_per_node", "tres_per_socket", "tres_per_task", "cpus_per_tres",
}
local SIZE_COUNTS = {
    min_cpus = UNSET_32, min_nodes = UNSET_32, max_nodes = UNSET_32, num_tasks = UNSET_32,
    cpus_per_task = UNSET_16, pn_min_cpus = UNSET_16, ntasks_per_node = UNSET_16, shared = UNSET_16,
}

-- The update may put the job under other limits, or make it larger under the same ones.
local function moves(update)
    for _, name in ipairs(PLACE_TEXTS) do
        if update[name] then
            return true
        end
    end
    for name, unset in pairs(SIZE_COUNTS) do
        if (update[name] or unset) ~= unset then
            return true
        end
    end
    return false
end

local function peak_note(field)
    return tag.note(field):match(" peak:[0-9:]+")
end

-- The daemon notes a booking, an agent sets the memory to it, and then the tag. Each goes by what it last read.
-- Gives whether the update is such a step, and the reason to refuse it.
local function check_rebooking(update, job, new, present)
    local _, node_mib = tag.rebooking(job[FIELD])
    local _, new_node_mib = tag.rebooking(update[FIELD])
    if present.is_rebooked then
        if new_node_mib ~= node_mib and not IS_FINAL[new.state] then
            return true, "the job has been rebooked"
        end
        local is_in_force = new.decision_id == present.decision_id and new.held_mib == present.held_mib
        return is_in_force and new.state == "cut" and present.state == "cut" and not sets_memory(update)
    end
    local is_step = new_node_mib and (new_node_mib ~= node_mib or new_node_mib == update.min_mem_per_node)
    if not is_step or IS_FINAL[new.state] then
        return false
    end
    local is_unchanged = job.job_state == RUNNING and present.text == new.text
        and present.memory_mib == present.held_mib and peak_note(job[FIELD]) == peak_note(update[FIELD])
    if not is_unchanged or sets_memory(update) and new_node_mib ~= node_mib then
        return true, "the job has changed since it was measured"
    end
    return true
end

-- Slurm applies an update field by field with no rollback, and the job may have changed since it was read.
local function why_stale(update, job, new, present)
    if present then
        local is_step, refusal = check_rebooking(update, job, new, present)
        if is_step then
            return refusal
        end
    end
    if present and present.text == new.text and not sets_memory(update) and not is_set(update.time_min) then
        return nil -- Someone is editing the rest of the field, or an agent is writing a note.
    elseif new.state == "evicted" then
        local is_booked = present and present.decision_id == new.decision_id and IS_BOOKED[present.state]
        return not (is_booked and not is_pending(job)) and "the job is not running on a booking" or nil
    elseif not is_pending(job) then
        return "the job is no longer pending"
    elseif not present then
        return nil
    end
    local memory_mib = present.memory_mib
    local is_as_asked = memory_mib == present.original_mib
    local is_restoring = IS_FINAL[new.state] and update[memory_field(present)] == present.original_mib
    if is_restoring and (is_as_asked or present.state == "evicted" and memory_mib == present.held_mib) then
        return nil
    elseif IS_FINAL[present.state] and (sets_memory(update) or not IS_FINAL[new.state]) then
        return "the job's tag is final"
    elseif memory_mib ~= present.held_mib and (sets_memory(update) or IS_BOOKED[new.state] and not is_as_asked) then
        return "someone else has changed the job's memory"
    elseif IS_FINAL[new.state] or new.decision_id ~= present.decision_id then
        return nil
    elseif IS_BOOKED[new.state] and was_moved[new.decision_id] then
        return "the job has just been moved or resized"
    elseif is_set(update.time_min) and job.time_min ~= present.time_min_minutes then
        return "someone else has changed the job's time_min"
    elseif tag.without(update[FIELD]) ~= tag.without(job[FIELD]) then
        return "someone else has changed the rest of the tag's field"
    end
end

-- A job whose memory is its tag's booking may use its whole request. So only the daemon may make that so.
local function why_not_bookable(update, job, present)
    local field, id = memory_field(present), present.decision_id
    local new_mib = update[field]
    local _, rebooked_mib = tag.rebooking(job[FIELD])
    if rebooked_mib and rebooked_mib == update.min_mem_per_node and not IS_FINAL[present.state] then
        return "that memory is its booking; any other size will do"
    elseif not new_mib then
        return nil
    end
    local is_booking = new_mib == present.held_mib and (IS_BOOKED[present.state] or present.state == "kept")
    if new_mib == announced_mib[id] then
        local is_unchanged = is_pending(job) and job[field] == present.original_mib and not was_moved[id]
        if not (is_booking and is_unchanged and not moves(update)) then
            return "the job has changed since its booking was announced"
        end
    elseif is_booking and IS_BOOKED[present.state] and (job[field] ~= new_mib or moves(update)) then
        return "that memory is its booking; any other size will do"
    end
end

-- What we changed was safe only for the job as it was. Slurm would check our booking in the place of its request,
-- and our time_min in the place of its limit. Our time_min would also stop the owner from lowering the limit below it.
function guard.take_back_changes(update, job)
    local is_moved = moves(update)
    local present = (is_moved or is_set(update.time_limit)) and is_pending(job) and read_job(job)
    if not present then
        return
    end
    if present.time_min_minutes > 0 and present.time_min_minutes == job.time_min and not is_set(update.time_min) then
        update.time_min = 0
    end
    if is_moved then
        was_moved[present.decision_id] = true
        local is_ours = present.held_mib ~= present.original_mib and present.held_mib == present.memory_mib
        if is_ours and not sets_memory(update) then
            update[memory_field(present)] = present.original_mib
        end
    end
end

-- Gives the reason to refuse an update, or nil.
function guard.check_update(update, job, uid)
    local field = update[FIELD]
    if not field and not sets_memory(update) then
        return nil
    end
    local present, new = read_job(job), tag.find(field)
    -- Slurm itself lets only administrators write admin_comment.
    if field and FIELD == "comment" and not is_trusted[uid] then
        if present or new then
            keep_tag(update, job, present)
        end
        new = nil
    end
    if not new then
        return present and why_not_bookable(update, job, present)
    end
    local refusal = why_stale(update, job, new, present)
    local is_to_come = not (IS_FINAL[new.state] or sets_memory(update)) and job[memory_field(new)] ~= new.held_mib
    if not refusal and is_to_come and is_pending(job) and not (present and present.text == new.text) then
        announced_mib[new.decision_id] = new.held_mib
    end
    return refusal
end

return guard
