"""`jobfit doctor`: what is looked at, and how each fault is mended."""
