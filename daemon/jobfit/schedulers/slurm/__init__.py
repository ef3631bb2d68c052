"""Slurm: its formats, tasks, setup and checks."""

from jobfit.registry import Capability

CAPABILITY = Capability(
    settings={"slurm": "settings:SlurmSettings", "plugin": "settings:PluginSettings"},
)
