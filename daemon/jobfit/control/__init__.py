"""Changes to jobs that are already queued, and what the changes won."""
