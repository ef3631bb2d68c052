"""The agent on a Slurm node, where it also sets every job's limits."""
