"""Slurm and HTCondor, behind the one interface in `interface`."""
