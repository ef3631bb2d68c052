"""`jobfit serve`: a folder for each kind of process, and here what they share."""
