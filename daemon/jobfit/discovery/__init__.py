"""Finding a cluster's kinds of job."""
