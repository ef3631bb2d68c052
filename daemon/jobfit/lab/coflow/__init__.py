"""Scheduling jobs' network transfers, in simulation."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(
        Command("coflow", Group.LAB, "command", "Simulate and learn the scheduling of network transfers."),
    ),
)
