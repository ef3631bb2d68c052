"""What a user says to jobfit on a job, such as `jobfit=off`."""

import re

OPT_OUT_WORDS = ("off", "never")
# These hold for the user's later jobs too. Each maps to whether those are left alone.
LASTING_WORDS = {"never": True, "on": False}

_WORD = re.compile(r"\bjobfit=(\w+)", re.IGNORECASE | re.ASCII)


def word_in_comment(comment: str) -> str | None:
    """In lower case. Of several, one that opts out counts."""
    words = [word.lower() for word in _WORD.findall(comment)]
    return next((word for word in words if word in OPT_OUT_WORDS), words[0] if words else None)
