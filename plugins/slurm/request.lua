-- Turns slurmctld's job description into a FitRequest (proto/jobfit/v1/fit.proto).
local request = {}

request.FIELD_NUMBERS = {
    user = 1, account = 2, partition = 3, qos = 4, name = 5, comment = 6, script = 7, script_size_bytes = 8,
    modules = 9, user_choice = 10, interactive = 11, nodes = 12, tasks = 13, cpus = 14, cpus_per_task = 15,
    tasks_per_node = 16, memory_per_node_mib = 17, memory_per_cpu_mib = 18, time_limit_minutes = 19,
    time_min_minutes = 20, requeue = 21, array = 22, dependency = 23, tres_per_node = 24, tres_per_job = 25,
    tres_per_task = 26, memory_per_tres = 27, exclusive = 28, in_reservation = 29, has_deadline = 30,
    from_scrontab = 31, heterogeneous = 32, node_count_is_range = 33, tag_field = 34,
    names_hardware = 36, carries_request = 37, max_nodes = 38, hides_soft_limit = 50, script_mentions = 39,
    can_repeat = 51, arguments = 52, takes_gres = 60, takes_shards = 61,
}

local UNSET_16, UNSET_32 = 65534, 4294967294
local STEPMGR_FLAG = 2 ^ 41
local SCRIPT_BYTES = 16384
-- Slurm checks the length of a job's text only after the hook. It allows this much in an array expression.
local TEXT_BYTES = 4096

local function clip(text, size_bytes)
    if text and #text > size_bytes then
        return text:sub(1, size_bytes)
    end
    return text
end

local function text(value)
    return value ~= "" and clip(value, TEXT_BYTES) or nil
end

local function unless(unset, value)
    return value ~= unset and value or nil
end

local function command_line(job, first)
    local argv, words, size_bytes = job.argv or {}, {}, 0
    while argv[first + #words] and size_bytes <= SCRIPT_BYTES do
        local word = argv[first + #words]
        words[#words + 1] = word
        size_bytes = size_bytes + #word + 1
    end
    return table.concat(words, " ")
end

-- An opt-out counts wherever it stands, so the lines that name jobfit are sent from a script that is too long to send.
local MENTION_REACH_BYTES, MAX_MENTIONS = 100, 64

local function mentions(script)
    local lower, lines = script:lower(), {}
    local at = lower:find("jobfit", 1, true)
    while at do
        -- Not a path or a longer name, which a script may hold any number of times.
        if lower:find("^[ \t=:]", at + #"jobfit") then
            if #lines == MAX_MENTIONS then
                return "#JOBFIT off" -- One of the rest may say so.
            end
            local before = script:sub(math.max(1, at - MENTION_REACH_BYTES), at - 1):reverse():match("^[^\n]*")
            lines[#lines + 1] = before:reverse() .. script:sub(at, at + MENTION_REACH_BYTES):match("^[^\n]*")
        end
        at = lower:find("jobfit", at + 1, true)
    end
    return lines[1] and table.concat(lines, "\n")
end

local HARDWARE_TEXTS = { "features", "prefer", "batch_features", "req_nodes", "exc_nodes", "tres_per_socket" }
local HARDWARE_COUNTS = {
    "sockets_per_node", "cores_per_socket", "threads_per_core", "pn_min_tmp_disk", "req_switch", "contiguous",
}

-- Such a job is never steered: another partition may have no node that suits it.
local function names_hardware(job, cpus_per_node)
    for _, name in ipairs(HARDWARE_TEXTS) do
        if text(job[name]) then
            return true
        end
    end
    for _, name in ipairs(HARDWARE_COUNTS) do
        local count = job[name] or 0
        if count ~= 0 and count ~= UNSET_16 and count ~= UNSET_32 then
            return true
        end
    end
    return (unless(UNSET_16, job.pn_min_cpus) or 1) > cpus_per_node or nil
end

-- Looking a name up can mean a trip to LDAP, which no deadline of ours can stop, so each is looked up seldom.
local NAME_KEPT_SECONDS = 3600
local names, names_since = {}, 0

local function user_name(job, now)
    if now - names_since > NAME_KEPT_SECONDS then
        names, names_since = {}, now
    end
    local uid = job.user_id
    names[uid] = names[uid] or job.user_name
    return names[uid] or string.format("%.0f", uid)
end

function request.describe(job, tag_field, now)
    local batch_script = job.script
    local whole_script = batch_script or command_line(job, 0)
    local script = clip(whole_script, SCRIPT_BYTES)
    -- Asking for the environment of any other job makes slurmctld log a complaint.
    local environment = batch_script and job.environment or {}
    local nodes, most_nodes = unless(UNSET_32, job.min_nodes), unless(UNSET_32, job.max_nodes)
    local from_scrontab = job.cron_job
    local described = {
        user = user_name(job, now),
        account = text(job.account or job.default_account),
        partition = text(job.partition),
        qos = text(job.qos or job.default_qos),
        name = text(job.name),
        comment = text(job.comment),
        script = script,
        script_size_bytes = #whole_script,
        arguments = batch_script and text(command_line(job, 1)),
        script_mentions = #whole_script > SCRIPT_BYTES and mentions(whole_script) or nil,
        modules = clip(environment.LOADEDMODULES, SCRIPT_BYTES),
        user_choice = text(environment.JOBFIT or environment.SLURM_JOBFIT_CHOICE),
        interactive = not batch_script or nil,
        nodes = nodes,
        tasks = unless(UNSET_32, job.num_tasks),
        cpus = unless(UNSET_32, job.min_cpus),
        cpus_per_task = unless(UNSET_16, job.cpus_per_task),
        tasks_per_node = unless(UNSET_16, job.ntasks_per_node),
        memory_per_node_mib = job.min_mem_per_node,
        memory_per_cpu_mib = job.min_mem_per_cpu,
        time_limit_minutes = unless(UNSET_32, job.time_limit),
        time_min_minutes = unless(0, unless(UNSET_32, job.time_min)),
        array = text(job.array_inx),
        dependency = text(job.dependency),
        tres_per_node = text(job.tres_per_node),
        tres_per_job = text(job.tres_per_job),
        tres_per_task = text(job.tres_per_task),
        memory_per_tres = text(job.mem_per_tres),
        exclusive = job.shared == 0 or nil,
        in_reservation = text(job.reservation) and true,
        -- No release of Slurm shows Lua the deadline, so only one that the script sets can be seen.
        has_deadline = batch_script and script:find("--deadline", 1, true) and true,
        from_scrontab = from_scrontab or nil,
        -- slurmctld leaves the offset at 0, and not unset, for a scrontab entry.
        heterogeneous = not from_scrontab and unless(UNSET_32, job.het_job_offset) and true or nil,
        node_count_is_range = nodes and most_nodes and most_nodes > nodes or nil,
        tag_field = tag_field,
        can_repeat = true,
    }
    described.names_hardware = names_hardware(job, (described.cpus_per_task or 1) * (described.tasks_per_node or 1))
    described.max_nodes = described.node_count_is_range and most_nodes
    described.carries_request = batch_script and not (from_scrontab or described.heterogeneous) or nil
    if described.carries_request and (described.tres_per_node or described.tres_per_job) then
        described.takes_gres = true
        -- The job's steps inherit these, and would find no GPU.
        local counts_on_gpu = environment.SLURM_GPUS or environment.SLURM_GPUS_PER_NODE or text(job.cpus_per_tres)
            or text(job.tres_bind) or text(job.tres_freq) or unless(UNSET_16, job.ntasks_per_tres)
        described.takes_shards = described.tres_per_node and not counts_on_gpu or nil
    end
    -- A step manager keeps the end time that backfill started the job with, and refuses every step after it.
    local has_stepmgr = math.floor((job.bitflags or 0) / STEPMGR_FLAG) % 2 == 1
    described.hides_soft_limit = described.carries_request and not has_stepmgr or nil
    local requeue = unless(UNSET_16, job.requeue)
    described.requeue = requeue and requeue ~= 0
    return described
end

return request
