"""Users' commands on login nodes: answers about their own jobs."""
