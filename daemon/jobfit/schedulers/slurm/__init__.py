"""Slurm: its formats, tasks, setup and checks."""

from jobfit.registry import Capability

CAPABILITY = Capability(
    settings={"slurm": "settings:SlurmSettings", "plugin": "settings:PluginSettings"},
    scheduler="adapter:SlurmAdapter",
    setup_commands={"slurm": "setup.command:slurm", "node": "setup.command:node"},
)
