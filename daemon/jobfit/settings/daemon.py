"""Where the daemon listens, and how often it looks at the cluster."""

from pathlib import Path

from pydantic import Field, field_validator

from jobfit.registry import scheduler_names
from jobfit.section import AddressOrEmpty, Section


class DaemonSettings(Section):
    """Where the daemon listens, and how often it looks at the cluster."""

    store: str = Field(default="/var/lib/jobfit/jobfit.db", min_length=1)
    """A SQLite file or a PostgreSQL URL. A change needs a restart."""
    cluster: str = ""
    """Where clusters share a store, the one that this daemon learns from. A change needs a restart."""
    socket: Path = Path("/run/jobfit/jobfit.sock")
    """The Unix socket for the plugin and admins, open to its owner and group. A change needs a restart."""
    socket_group: str = ""
    """The socket's group, usually SlurmUser's. Empty keeps the daemon's own. A change needs a restart."""
    metrics: AddressOrEmpty = "127.0.0.1:9817"
    """HOST:PORT for Prometheus. Empty turns it off. A change needs a restart."""
    scheduler: str = scheduler_names()[0]
    """slurm, htcondor, or none, with which the daemon learns from imports alone. A change needs a restart."""
    scheduler_release: str = ""
    """The scheduler's release when `jobfit setup` last ran. `jobfit doctor` says when it is another."""
    accounting_seconds: float = Field(default=10, ge=0.2)
    """How often accounting is read. A replay learns of a job's end this long after it."""
    refit_seconds: float = Field(default=30, ge=0.2)
    """How often waiting jobs are re-fitted. A replay decides again this long before a job's start."""
    snapshot_events: int = Field(default=5000, ge=10, le=25_000)
    """Events between two snapshots of the engine. A restart replays those since the last."""

    @field_validator("scheduler")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in (known := [*scheduler_names(), "none"]):
            raise ValueError(f"{name!r} is not one of {', '.join(known)}")
        return name

    @property
    def site_seconds(self) -> float:
        """How often the scheduler's configuration is read."""
        return 2 * self.refit_seconds
