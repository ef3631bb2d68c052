"""Scheduling jobs' network transfers, in simulation and between real hosts."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(Command("coflow", Group.LAB, "command", "Schedule network transfers, simulated or real."),),
)
