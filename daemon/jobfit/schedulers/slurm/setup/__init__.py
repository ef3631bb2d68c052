"""Putting jobfit into a Slurm cluster, and taking it out."""
