"""A decision: what we expect of a job, what we do about it, and why."""

from dataclasses import dataclass
from enum import StrEnum

from jobfit.records.request import Memory, Request


class Mode(StrEnum):
    OBSERVE = "observe"
    ADVISE = "advise"
    ENFORCE = "enforce"


@dataclass(frozen=True, slots=True)
class Reason:
    rule: str  # A stable name, from a small set: it is a metric label.
    text: str


@dataclass(frozen=True, slots=True)
class Precedent:
    """An earlier run that a decision rests on."""

    job_id: str
    end_time: int | None
    state: str | None
    peak_memory_bytes: int | None
    elapsed_seconds: int | None


@dataclass(slots=True, kw_only=True)
class Decision:
    decision_id: str
    time: float
    request: Request
    mode: Mode
    family: str
    # In enforce mode, but outside the enforced share: decided in full and left as it is.
    control_group: bool = False

    profile: str | None = None
    estimate_seconds: int | None = None
    expected_peak_bytes: int | None = None
    # The size that fits, before the exemptions. None leaves the request as it is.
    grant: Memory | None = None
    risk: float | None = None  # The chance that the job needs more than the grant.
    enforceable: bool = False  # No exemption applies, whatever the mode.

    # What is really done to the job.
    resize: Memory | None = None
    soft_limit_seconds: int | None = None

    reasons: tuple[Reason, ...] = ()  # How the numbers came about.
    exemptions: tuple[Reason, ...] = ()  # Rules that forbid a cut of this job.
    holds: tuple[Reason, ...] = ()  # Why cutting is stopped for now.
    warnings: tuple[Reason, ...] = ()  # The job looks set to run out of memory or time.
    precedents: tuple[Precedent, ...] = ()

    @property
    def memory_bytes(self) -> int | None:
        """The whole job's grant, before the exemptions."""
        request = self.request
        return self.grant.job_bytes(request.nodes, request.cpus) if self.grant else request.memory_bytes
