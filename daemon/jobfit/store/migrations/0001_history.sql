-- Every statement must suit both SQLite and PostgreSQL: see store/migrate.py. A released file never changes.

CREATE TABLE runs (
    -- Rises in the order of writing. A run takes a new one when it is first known to have ended.
    id {integer_key},
    -- Its end or, failing that, the last time known of it. 2^62 until it has ended.
    last_time BIGINT NOT NULL,

    cluster TEXT NOT NULL,
    raw_job_id {bytewise_text} NOT NULL,
    submit_time BIGINT,
    job_id {bytewise_text} NOT NULL,
    array_job_id TEXT,
    attempt BIGINT,

    "user" TEXT,
    account TEXT,
    "partition" TEXT,
    qos TEXT,
    name TEXT,
    comment TEXT,
    tag TEXT,

    state TEXT,
    exit_code BIGINT,
    exit_signal BIGINT,
    start_time BIGINT,
    end_time BIGINT,
    elapsed_seconds BIGINT,
    time_limit_seconds BIGINT,

    nodes BIGINT,
    cpus BIGINT,
    tasks BIGINT,
    gpus BIGINT,
    billing DOUBLE PRECISION,
    requested_memory_bytes BIGINT,
    memory_kind TEXT,

    peak_memory_bytes BIGINT,
    peak_node_memory_bytes BIGINT,
    peak_kind TEXT,
    peak_node_kind TEXT,
    cpu_seconds DOUBLE PRECISION,
    disk_read_bytes BIGINT,
    disk_write_bytes BIGINT,
    energy_joules DOUBLE PRECISION,
    gpu_utilization DOUBLE PRECISION,

    doubted TEXT
);

CREATE INDEX runs_by_raw_job_id ON runs (raw_job_id);
CREATE INDEX runs_by_job_id ON runs (job_id) WHERE job_id <> raw_job_id;
CREATE INDEX runs_by_time ON runs (last_time);
CREATE INDEX runs_by_user ON runs ("user", last_time);

-- Named numbers: the last id given to a run, and how far each cluster's accounting has been read.
CREATE TABLE marks (
    name TEXT PRIMARY KEY,
    value BIGINT NOT NULL
);

INSERT INTO marks (name, value) VALUES ('last run id', 0);
