-- What HTCondor records of a run, and Slurm does not.

ALTER TABLE runs ADD COLUMN provisioned_memory_bytes BIGINT;
ALTER TABLE runs ADD COLUMN requested_disk_bytes BIGINT;
ALTER TABLE runs ADD COLUMN peak_disk_bytes BIGINT;
