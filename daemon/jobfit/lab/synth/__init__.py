"""Synthetic workloads."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(Command("synth", Group.LAB, "command", "Write synthetic jobs that resemble a history."),),
)
