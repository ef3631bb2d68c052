"""What `jobfit doctor` checks of Slurm."""
