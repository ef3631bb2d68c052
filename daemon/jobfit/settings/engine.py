"""How the engine sizes and learns."""

from pydantic import Field

from jobfit.section import Section


class SizingSettings(Section):
    """How low memory is booked."""

    risk_budget: float = Field(default=0.02, gt=0, le=0.2)
    """The share of jobs that may outgrow their booking."""
    eviction_budget: float = Field(default=0.0005, gt=0, le=0.05)
    """The share of runs that may be evicted. Above it bookings are raised, and far above it stopped."""
    least_memory_mib: int = Field(default=128, ge=1)
    """No job is booked below this: sampling misses the brief peaks of small jobs."""
    least_saving: float = Field(default=0.1, ge=0, lt=1)
    """A job keeps its request where a booking would save less than this share of it."""
    raise_memory: bool = False
    """In enforce mode, give more memory to a job that looks set to run out of it."""


class LearningSettings(Section):
    """When and from what the models learn."""

    history_runs: int = Field(default=100_000, ge=100)
    """The most recent runs that the daemon learns from when it starts with no snapshot."""
    stale_accounting_seconds: float = Field(default=300, gt=0)
    """Booking stops while accounting is further behind than this, since mistakes would go unseen."""
