"""A Dask cluster for heavy work."""

from pydantic import Field

from jobfit.section import Section


class DaskSettings(Section):
    """A Dask cluster for discovery, replays over many budgets and the daemon's training."""

    scheduler: str = ""
    """Its address, such as tls://HOST:8786, or its scheduler file. If empty, work is done on this machine."""
    wait_seconds: float = Field(default=300, gt=0)
    """How long to wait while it has no worker. A command then fails, and the daemon trains by itself."""
