"""A replay's results: worked out once, then written for the terminal, as JSON or as a page."""
