-- Keeps tags true. The epilog and the daemon act on a tag's word, so no user may write one.
-- This needs neither the daemon nor luaposix.
local import = ...
local config = import("config")
local tag = import("tag")

local guard = {}

local FIELD = config.tag_field
local PENDING, STATE_BASE = 0, 256 -- The rest of job_state is flags.
local UNSET_32 = 4294967294
local IS_FINAL = { rescued = true, undone = true }

local function is_set(number)
    return (number or UNSET_32) ~= UNSET_32
end

local function is_pending(job)
    return job.job_state % STATE_BASE == PENDING
end

local function memory_field(found)
    return found.kind == "c" and "min_mem_per_cpu" or "min_mem_per_node"
end

-- A user can type a tag into a comment, copy one from an earlier job, or have a site's rule copy it there.
function guard.remove_supplied_tag(job)
    local field = job[FIELD]
    if field and field:find("jobfit1:", 1, true) and tag.find(field) then
        job[FIELD] = tag.without(field)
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
local function keep_tag(update, present)
    local field = update[FIELD]
    if tag.find(field) then
        field = tag.without(field)
    end
    update[FIELD] = present and tag.put(field, present.text) or field
end

local function sets_memory(update)
    return update.min_mem_per_node or update.min_mem_per_cpu
end

-- Slurm applies an update field by field with no rollback, and the job may have changed since it was read.
local function why_stale(update, job, new, present)
    if present and present.text == new.text and not sets_memory(update) and not is_set(update.time_min) then
        return nil -- Someone is editing the rest of the field.
    elseif new.state == "rescued" then
        return nil
    elseif not is_pending(job) then
        return "the job is no longer pending"
    elseif not present then
        return nil
    elseif IS_FINAL[present.state] and (sets_memory(update) or not IS_FINAL[new.state]) then
        return "the job's tag is final"
    elseif sets_memory(update) and job[memory_field(present)] ~= present.held_mib then
        return "someone else has changed the job's memory"
    elseif IS_FINAL[new.state] or new.decision_id ~= present.decision_id then
        return nil
    elseif is_set(update.time_min) and job.time_min ~= present.time_min_minutes then
        return "someone else has changed the job's time_min"
    elseif tag.without(update[FIELD]) ~= tag.without(job[FIELD]) then
        return "someone else has changed the rest of the tag's field"
    end
end

-- What we changed was safe only where the job was. In a new partition or QOS, Slurm would check our time_min
-- in the place of the job's limit, and would skip memory limits because an operator set the memory.
-- Our time_min would also stop the owner from lowering the limit below it.
function guard.take_back_changes(update, job)
    local is_moved = update.partition or update.qos or update.account or update.reservation
    local present = (is_moved or is_set(update.time_limit)) and is_pending(job) and tag.find(job[FIELD])
    if not present then
        return
    end
    if present.time_min_minutes > 0 and present.time_min_minutes == job.time_min and not is_set(update.time_min) then
        update.time_min = 0
    end
    local memory = memory_field(present)
    local is_resized = present.held_mib ~= present.original_mib and present.held_mib == job[memory]
    if is_moved and is_resized and not sets_memory(update) then
        update[memory] = present.original_mib
    end
end

-- Gives the reason to refuse an update, or nil.
function guard.check_update(update, job, uid)
    local field = update[FIELD]
    if not field then
        return nil
    end
    local present = tag.find(job[FIELD])
    -- Slurm itself lets only administrators write admin_comment.
    if FIELD == "comment" and not is_trusted[uid] then
        if present or tag.find(field) then
            keep_tag(update, present)
        end
        return nil
    end
    local new = tag.find(field)
    return new and why_stale(update, job, new, present)
end

return guard
