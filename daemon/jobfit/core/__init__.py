"""What a job needs, and what may be done to it. No I/O and no clock."""
