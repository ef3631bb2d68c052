class AgentError(Exception):
    """Shown to the admin as one line, with no traceback."""

    exit_status = 1


class BookedJobsError(AgentError):
    exit_status = 3  # The packages' scripts stop a removal on this, and on no other.
