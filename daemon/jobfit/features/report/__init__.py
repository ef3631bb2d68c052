"""What jobs asked for, used and wasted, and what booking has won and cost."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(
        Command(
            "report", Group.OPERATE, "command", "Show who wastes what, and what was won back.", is_heavy=True
        ),
    ),
    user_calls={"Report": "command:answer"},
)
