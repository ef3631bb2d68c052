"""Reading what the flags name, with a progress bar and a word on what could not be read."""
