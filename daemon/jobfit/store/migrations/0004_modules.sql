-- The modules that one command of a user's loaded. The same set loaded again adds no row here.
CREATE TABLE module_sets (
    -- A digest of the user and the modules.
    set_id BIGINT NOT NULL,
    place BIGINT NOT NULL,
    "user" TEXT NOT NULL,
    -- Of its first load, in UTC days since 1970.
    day BIGINT NOT NULL,
    name TEXT NOT NULL,
    -- These two are empty where there is none.
    version TEXT NOT NULL,
    path TEXT NOT NULL,
    -- 1 if the user named it, 0 if another module pulled it in, and null where a log does not say.
    asked BIGINT,
    PRIMARY KEY (set_id, place)
);

CREATE INDEX module_sets_by_user ON module_sets ("user", day);

-- A row for each set, day, host and job. All the tasks of an array are one job.
CREATE TABLE module_loads (
    -- A digest of what the row is for.
    id {integer_key},
    cluster TEXT NOT NULL,
    "user" TEXT NOT NULL,
    day BIGINT NOT NULL,
    host TEXT NOT NULL,
    set_id BIGINT NOT NULL,
    -- The job that the sender named. It moves to job_id once that job is known to be the sender's.
    named_job_id TEXT,
    job_id TEXT,
    loads BIGINT NOT NULL,
    first_time DOUBLE PRECISION NOT NULL,
    last_time DOUBLE PRECISION NOT NULL
);

CREATE INDEX module_loads_by_user ON module_loads ("user", day);
CREATE INDEX module_loads_by_job_id ON module_loads (job_id) WHERE job_id IS NOT NULL;
CREATE INDEX module_loads_to_check ON module_loads (day) WHERE named_job_id IS NOT NULL;

-- How much of a log has been taken in. A log is known by its first line, since rotation renames it.
CREATE TABLE module_logs (
    head TEXT NOT NULL,
    -- Of an imported log's lines so far. Empty for the collector's own log, whose size is in bytes.
    digest TEXT NOT NULL,
    size BIGINT NOT NULL,
    PRIMARY KEY (head, digest)
);
