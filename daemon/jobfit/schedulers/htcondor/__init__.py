"""HTCondor: its formats, tasks, setup and checks."""

from jobfit.registry import Capability, HistoryFormat

CAPABILITY = Capability(
    settings={"htcondor": "settings:HTCondorSettings"},
    scheduler="adapter:HTCondorAdapter",
    setup_commands={"htcondor": "setup:htcondor"},
    formats=(HistoryFormat("HTCondor's history", "formats.files:read"),),
)
