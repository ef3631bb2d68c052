"""Slurm: its formats, tasks, setup and checks."""

from jobfit.registry import Capability, HistoryFormat

CAPABILITY = Capability(
    settings={"slurm": "settings:SlurmSettings", "plugin": "settings:PluginSettings"},
    scheduler="adapter:SlurmAdapter",
    import_needs_start=True,
    setup_commands={"slurm": "setup.command:slurm", "node": "setup.command:node"},
    formats=(HistoryFormat("Slurm's accounting", "formats.files:read", is_tried_last=True),),
)
