"""Installing and checking a site."""
