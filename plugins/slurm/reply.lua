-- Checks the daemon's reply against the job. A reply that does not fit is raised as a string, and none of it applies.
local import = ...
local tag = import("tag")

local reply = {}

local TAG, MESSAGE, PARTITION, PREFER, GRES = 1, 2, 5, 6, 20 -- The fields of FitResponse.
local MESSAGE_BYTES = 600
local UNSET_32 = 4294967294 -- Also the least of Slurm's values that mean no limit.
local PARTITION_UP = 3
local MEMORY_FIELD = { n = "min_mem_per_node", c = "min_mem_per_cpu" }

local function need(condition, otherwise)
    if not condition then
        error("refused the daemon's reply: " .. otherwise, 0)
    end
end

local function partitions_of(asked, partitions)
    local chosen = {}
    if asked.partition then
        for name in asked.partition:gmatch("[^,]+") do
            chosen[#chosen + 1] = partitions[name]
        end
    else
        for _, partition in pairs(partitions) do
            if partition.flag_default == 1 then
                chosen[1] = partition
            end
        end
    end
    return chosen
end

local function check_memory(new, asked, partitions)
    if new.kind == "x" then
        return need(new.state == "kept" and new.original_mib == 0 and new.held_mib == 0, "it names no request")
    end
    -- A request that relies on the cluster's default has no size yet, and only the daemon knows its kind.
    local per_node, per_cpu = asked.memory_per_node_mib, asked.memory_per_cpu_mib
    if per_node or per_cpu then
        local asked_mib = new.kind == "n" and per_node or new.kind == "c" and per_cpu
        need(new.original_mib == asked_mib, "it is for another request")
    end
    if new.state == "kept" then
        need(new.held_mib >= new.original_mib, "it books a job low without marking it")
    else
        need(new.state == "cut", "its state is " .. new.state)
        need(new.held_mib > 0 and new.held_mib < new.original_mib, "its booking is not below its request")
        need(asked.carries_request, "it books a job whose request could not reach its node")
    end
    if new.held_mib ~= new.original_mib then
        need(new.original_mib > 0 and not asked.memory_per_tres, "the job asks for whole nodes or for memory per GPU")
    end
    if new.held_mib > new.original_mib then
        for _, partition in ipairs(partitions_of(asked, partitions)) do
            local most_mib = partition[new.kind == "n" and "max_mem_per_node" or "max_mem_per_cpu"] or 0
            need(most_mib == 0 or new.held_mib <= most_mib, "it raises memory past the partition's limit")
        end
    end
end

-- Slurm rejects a time_min above the limit, and with no limit a time_min gets round the partition's.
local function check_time_min(minutes, asked, partitions)
    need(asked.hides_soft_limit, "it sets a time_min that the job would see")
    need(not asked.time_min_minutes, "the job has its own time_min")
    local chosen = partitions_of(asked, partitions)
    need(#chosen > 0, "it sets time_min for a job with no known partition")
    for _, partition in ipairs(chosen) do
        local limit_minutes = asked.time_limit_minutes or partition.default_time
        local fits = minutes <= limit_minutes and limit_minutes <= partition.max_time and limit_minutes < UNSET_32
        need(fits, "its time_min does not lie within a finite limit")
    end
end

-- The longest that the job can have, or nil if it has no limit yet.
local function time_limit_minutes(asked, partitions)
    local minutes = asked.time_limit_minutes or 0
    if not asked.time_limit_minutes then
        for _, partition in ipairs(partitions_of(asked, partitions)) do
            minutes = math.max(minutes, partition.default_time < UNSET_32 and partition.default_time or 0)
        end
    end
    return minutes > 0 and minutes < UNSET_32 and minutes or nil
end

local function lists(names, name)
    return ("," .. names:lower() .. ","):find("," .. name:lower() .. ",", 1, true) ~= nil
end

-- A job may name several QOS.
local function admits(allowed, denied, names)
    if allowed and lists(allowed, "all") or not (allowed or denied) then
        return true
    end
    for name in (names or ""):gmatch("[^,]+") do
        if allowed and not lists(allowed, name) or not allowed and lists(denied, name) then
            return false
        end
    end
    return names ~= nil
end

-- The daemon's picture of a partition may be a minute old, and Slurm would reject a job that it does not take.
-- slurmctld shows the hook only the partitions that are open to the user's groups.
local function check_partition(partition, asked)
    need(not asked.partition, "the job names its own partition")
    need(partition and partition.state_up == PARTITION_UP, "it steers to a partition that is gone or not up")
    local is_allowed = admits(partition.allow_accounts, partition.deny_accounts, asked.account)
        and admits(partition.allow_qos, partition.deny_qos, asked.qos)
    need(is_allowed, "it steers to a partition that is closed to the job's account or QOS")
    need((asked.time_limit_minutes or 0) <= partition.max_time, "it steers past a partition's time limit")
end

local function steer(strings, asked, partitions, changes)
    local name, feature = strings[PARTITION] or "", strings[PREFER] or ""
    if name == "" and feature == "" then
        return
    end
    need(not (asked.names_hardware or asked.in_reservation or asked.heterogeneous), "the job has its own placement")
    if feature ~= "" then
        need(not feature:find("[^0-9A-Za-z_.+=-]"), "its feature is not one name")
        changes.prefer = feature
    end
    if name ~= "" then
        check_partition(partitions[name], asked)
        changes.partition = name
    end
end

local function steer_gpu(gres, asked, changes)
    local field = asked.tres_per_job and "tres_per_job" or "tres_per_node"
    local prefix, count = (asked[field] or ""):match("^(gres[:/])gpu[:=]?(1?)$")
    need(count and not (asked.tres_per_job and asked.tres_per_node), "the job does not ask for one GPU of any type")
    need(not (asked.names_hardware or asked.in_reservation), "the job has its own placement")
    local is_type = asked.takes_gres and gres:find("^gpu:[0-9A-Za-z_.+-]+:1$")
    need(is_type or asked.takes_shards and gres:find("^shard:[1-9]%d*$"), "the job cannot take its GRES")
    changes[field] = prefix .. gres
end

-- The message ends up on a terminal, so it is one line with no control characters.
local function one_line(message)
    if message and message ~= "" then
        return (message:sub(1, MESSAGE_BYTES):gsub("[^ -~\128-\255]", " "):gsub("\194[\128-\159]", " "))
    end
end

-- Gives the parsed tag or nil, the fields to set on the job, the line for the submitter or nil, and the job's
-- time limit where it has one.
function reply.check(strings, asked, partitions)
    local text, changes = strings[TAG] or "", {}
    if text == "" then
        return nil, changes, one_line(strings[MESSAGE])
    end
    local new = tag.find(text)
    need(new and new.text == text, "its tag is malformed")
    steer(strings, asked, partitions, changes)
    if (strings[GRES] or "") ~= "" then
        steer_gpu(strings[GRES], asked, changes)
    end
    if changes.partition then -- Memory and time_min must hold where it goes.
        asked = setmetatable({ partition = changes.partition }, { __index = asked })
    end
    check_memory(new, asked, partitions)
    if new.held_mib ~= new.original_mib then
        changes[MEMORY_FIELD[new.kind]] = new.held_mib
    end
    if new.time_min_minutes > 0 then
        check_time_min(new.time_min_minutes, asked, partitions)
        changes.time_min = new.time_min_minutes
    end
    return new, changes, one_line(strings[MESSAGE]), time_limit_minutes(asked, partitions)
end

return reply
