"""Changes to jobs that are already queued."""
