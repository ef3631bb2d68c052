"""Each of Slurm's history formats, as rows of text in sacct's columns."""
