"""What booking has won and cost, and what jobs left idle."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(Command("report", Group.OPERATE, "command", "Show what enforcing has won back and cost."),),
)
