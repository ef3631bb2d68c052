ALTER TABLE runs ADD COLUMN page_cache_bytes BIGINT;

ALTER TABLE watched_jobs ADD COLUMN gpus BIGINT;
-- Joined by commas. With the slot, on HTCondor, they tell whose samples an agent's are.
ALTER TABLE watched_jobs ADD COLUMN hosts TEXT;
ALTER TABLE watched_jobs ADD COLUMN slot TEXT;
ALTER TABLE watched_jobs ADD COLUMN submit_time BIGINT;
-- The longest that it left GPUs idle and then used them.
ALTER TABLE watched_jobs ADD COLUMN gpu_pause_seconds DOUBLE PRECISION;
