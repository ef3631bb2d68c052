"""What Slurm prints. Each kind of history becomes sacct's rows (`to_rows`), and those runs (`to_runs`)."""
