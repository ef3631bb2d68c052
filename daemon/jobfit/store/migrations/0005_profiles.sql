ALTER TABLE runs ADD COLUMN mean_memory_bytes BIGINT;

-- The set of profiles that each cluster has adopted, as JSON. It names no user and no job.
-- `cluster` is the setting daemon.cluster. A cluster with no row uses the built-in profiles.
CREATE TABLE profile_sets (
    cluster TEXT PRIMARY KEY,
    time DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL
);
