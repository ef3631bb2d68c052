"""Studies that the daemon never loads."""
