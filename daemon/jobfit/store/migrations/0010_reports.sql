-- A report reads these without visiting the rows of other periods, or a decision's large body.
CREATE INDEX claims_by_arm ON decisions (arm, time, "user", decision_id, job_id) WHERE job_id IS NOT NULL;
CREATE INDEX audit_by_action ON audit (action, time);
CREATE INDEX watched_jobs_by_job ON watched_jobs (job);

-- A row is written before its mail is sent, so that no crash can send it twice.
CREATE TABLE sent_mails (
    id {serial_key},
    cluster TEXT NOT NULL,
    -- The date of the Monday on which its week began.
    week TEXT NOT NULL,
    kind TEXT NOT NULL,
    -- Or an admin's address.
    "user" TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    UNIQUE (cluster, week, kind, "user")
);
