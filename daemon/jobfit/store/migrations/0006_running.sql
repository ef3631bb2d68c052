-- Running jobs, and what became of them.

CREATE TABLE watched_jobs (
    id {serial_key},
    cluster TEXT NOT NULL,
    -- When the row was last written.
    time DOUBLE PRECISION NOT NULL,
    source TEXT NOT NULL,
    raw_job_id TEXT NOT NULL,
    start_time BIGINT NOT NULL,
    job TEXT NOT NULL,
    "user" TEXT NOT NULL,
    account TEXT,
    "partition" TEXT,
    "group" TEXT NOT NULL,
    cpus BIGINT,
    memory_limit_bytes BIGINT,
    time_limit_seconds DOUBLE PRECISION,

    -- What thinning its samples would lose.
    best_cores DOUBLE PRECISION,
    still_pause_seconds DOUBLE PRECISION,
    trickle_pause_seconds DOUBLE PRECISION,
    -- The zombie model's features, as 32-bit floats.
    early {bytes},

    -- JSON, while it is quiet.
    evidence TEXT,
    flagged_time DOUBLE PRECISION,
    -- What the last notice told of: likely_zombie, or the action that would follow.
    notice TEXT,
    notice_time DOUBLE PRECISION,
    memory_warning_time DOUBLE PRECISION,
    -- What came of holding or cancelling it.
    stop_result TEXT,

    end_time DOUBLE PRECISION,
    -- How long it had been quiet at its end, if that made it a suspect.
    flat_seconds DOUBLE PRECISION,
    state TEXT,
    -- Its samples, packed. Only the latest jobs keep theirs.
    samples {bytes}
);

CREATE INDEX watched_jobs_by_end ON watched_jobs (cluster, end_time);

-- All running jobs' samples of one round, packed. They name a job by its id above alone.
-- Thinning deletes whole rounds.
CREATE TABLE sample_rounds (
    id {serial_key},
    cluster TEXT NOT NULL,
    round BIGINT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    samples {bytes} NOT NULL
);

-- The zombie model and its record, as JSON. The table can be emptied: the daemon then learns afresh.
CREATE TABLE zombie_models (
    cluster TEXT PRIMARY KEY,
    body TEXT NOT NULL
);
