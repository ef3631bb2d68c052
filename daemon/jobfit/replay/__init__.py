"""Feeds a history to the engine and scores what it decides."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(
        Command(
            "replay",
            Group.TRY,
            "command",
            "Show what jobfit would have won back on a history, and at what risk.",
            is_heavy=True,
        ),
    ),
)
