ALTER TABLE runs ADD COLUMN peak_gpu_memory_bytes BIGINT;
