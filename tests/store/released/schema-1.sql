-- A store as schema 1 wrote it. Never edit this.
BEGIN TRANSACTION;
CREATE TABLE jobfit_schema (version INTEGER PRIMARY KEY);
INSERT INTO "jobfit_schema" VALUES(1);
CREATE TABLE marks (
    name TEXT PRIMARY KEY,
    value BIGINT NOT NULL
);
INSERT INTO "marks" VALUES('last run id',2);
CREATE TABLE runs (
    
    id INTEGER PRIMARY KEY,
    
    last_time BIGINT NOT NULL,

    cluster TEXT NOT NULL,
    raw_job_id TEXT NOT NULL,
    submit_time BIGINT,
    job_id TEXT NOT NULL,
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
INSERT INTO "runs" VALUES(1,1740826800,'','1',1740823200,'1',NULL,NULL,'ann',NULL,NULL,NULL,'align',NULL,NULL,'completed',NULL,NULL,1740823200,1740826800,3600,14400,1,2,1,0,NULL,8589934592,NULL,2147483648,2147483648,'measured','measured',5400.0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(2,1740909720,'','2_7',1740909600,'2_7','2',NULL,'bo',NULL,NULL,NULL,'två ord',NULL,NULL,'failed',NULL,NULL,1740909660,1740909720,60,600,1,1,1,0,NULL,1073741824,NULL,536870912,536870912,'measured','measured',30.5,NULL,NULL,NULL,NULL,NULL);
CREATE INDEX runs_by_raw_job_id ON runs (raw_job_id);
CREATE INDEX runs_by_job_id ON runs (job_id) WHERE job_id <> raw_job_id;
CREATE INDEX runs_by_time ON runs (last_time);
CREATE INDEX runs_by_user ON runs ("user", last_time);
COMMIT;
