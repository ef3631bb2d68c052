"""How the daemon reaches an HTCondor pool."""

from typing import Annotated

from pydantic import Field

from jobfit.section import Section

# These go into the schedd's configuration and into metric labels.
_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.@-]*$")]


class HTCondorSettings(Section):
    """How the daemon reaches an HTCondor pool, where daemon.scheduler is htcondor."""

    schedds: tuple[_Name, ...] = ()
    """Their names, as `condor_status -schedd` has them. Empty means this host's. A change needs a restart."""
    collector: str = ""
    """The collector that knows them, as HOST or HOST:PORT. Empty means HTCondor's own COLLECTOR_HOST."""
    daemon_user: _Name = "jobfit"
    """Whom the schedds take the daemon for. `jobfit plugin` makes this user a queue superuser."""
    gate_seconds: int = Field(default=5, ge=1, le=300)
    """How long a job in enforce mode may wait to be booked; in a large cluster, up to twice that."""
    poll_seconds: float = Field(default=0.25, ge=0.05, le=60)
    """The pause between looks for new jobs. It grows where a schedd is slow to answer."""
    timeout_seconds: float = Field(default=60, gt=0, le=3600)
    """How long one call to a schedd may take."""
    updates_per_second: float = Field(default=10, gt=0)
    """The most re-fits that the daemon sends to one schedd. Similar jobs of one cluster count as one."""
