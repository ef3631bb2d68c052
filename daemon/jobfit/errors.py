"""The one kind of error that reaches a user as a message and not as a traceback."""


class JobfitError(Exception):
    """Its text names the cause, the place and, where there is one, the next step."""
