"""HTCondor: its formats, tasks, setup and checks."""

from jobfit.registry import Capability

CAPABILITY = Capability(
    settings={"htcondor": "settings:HTCondorSettings"},
    scheduler="adapter:HTCondorAdapter",
    setup_commands={"htcondor": "command:htcondor"},
)
