class AgentError(Exception):
    """Shown to the admin as one line, with no traceback."""
