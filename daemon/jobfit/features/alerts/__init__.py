"""Users' wasteful habits, from finished jobs."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(
        Command(
            "alerts", Group.CLUSTER, "command", "List the users whose jobs ask for what they do not use."
        ),
    ),
)
