-- What the daemon keeps. `cluster` is the setting daemon.cluster, which is empty where a store has one daemon.

-- A job's decision at submit, and one more row for each re-fit that changed it.
CREATE TABLE decisions (
    id {serial_key},
    cluster TEXT NOT NULL,
    decision_id TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    "user" TEXT NOT NULL,
    -- Of the job or array that claimed it, on the first row alone.
    job_id TEXT,
    -- 'enforced' or 'control' in enforce mode, else the mode.
    arm TEXT NOT NULL,
    body TEXT NOT NULL
);

CREATE INDEX decisions_by_decision_id ON decisions (decision_id);
CREATE INDEX decisions_by_job_id ON decisions (job_id);

CREATE TABLE audit (
    id {serial_key},
    cluster TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    action TEXT NOT NULL,
    job_id TEXT NOT NULL,
    decision_id TEXT NOT NULL,
    "user" TEXT NOT NULL,
    tag_before TEXT,
    tag_after TEXT,
    detail TEXT NOT NULL
);

CREATE INDEX audit_by_decision_id ON audit (decision_id);

-- The engine is its snapshot, then the journal lines in `head`, then those in the journal.
-- Both tables can be emptied: the daemon then learns afresh from the runs.
CREATE TABLE snapshots (
    cluster TEXT PRIMARY KEY,
    snapshot {bytes} NOT NULL,
    head TEXT NOT NULL
);

CREATE TABLE journal (
    id {serial_key},
    cluster TEXT NOT NULL,
    line TEXT NOT NULL
);

-- Choices that outlast the engine: an admin's pause, with an empty user, and users' opt-outs.
CREATE TABLE choices (
    cluster TEXT NOT NULL,
    name TEXT NOT NULL,
    "user" TEXT NOT NULL,
    PRIMARY KEY (cluster, name, "user")
);
