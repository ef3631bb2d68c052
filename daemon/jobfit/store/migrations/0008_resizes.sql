ALTER TABLE runs ADD COLUMN resized_seconds BIGINT;
