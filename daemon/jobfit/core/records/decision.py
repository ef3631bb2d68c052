"""A decision: what we expect of a job, what we do about it, and why."""

from dataclasses import dataclass

from jobfit.core.records.request import Memory, Request
from jobfit.core.tag import Tag, TagState
from jobfit.settings.policy import Mode as Mode
from jobfit.units import MINUTE

# A job runs on above its booking, but is killed above its request. So a riskier size is not advised as one.
MAX_ADVISED_RISK = 0.05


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


@dataclass(frozen=True, slots=True, kw_only=True)
class Placement:
    """Where a job is steered. What is None stays as the scheduler would have it."""

    partition: str | None = None
    prefer: str | None = None  # A Slurm node feature.
    rank: str | None = None  # An HTCondor expression.
    gres: str | None = None  # In place of its GPU: gpu:TYPE:1 or shard:N.

    def __str__(self) -> str:
        parts = (("partition", self.partition), ("nodes with", self.prefer), ("machines by rank", self.rank))
        return self.gres or ", ".join(f"{words} {value}" for words, value in parts if value)


@dataclass(slots=True, kw_only=True)
class Decision:
    decision_id: str
    time: float
    request: Request
    mode: Mode
    family: str
    # In enforce mode, but outside the enforced share: decided in full and left as it is.
    control_group: bool = False
    running_job_id: str | None = None  # The job or task, for a decision on rebooking it while it runs.

    profile: str | None = None
    profile_confidence: float | None = None  # The chance that the job turns out to have that profile.
    estimate_seconds: int | None = None
    energy_joules: float | None = None
    expected_peak_bytes: int | None = None
    gpu_utilization: float | None = None  # Both are expected, and counted as a Run counts them.
    gpu_memory_bytes: int | None = None
    # The size that fits, before the exemptions. None leaves the request as it is.
    grant: Memory | None = None
    risk: float | None = None  # The chance that the job needs more than that.
    disk_grant_bytes: int | None = None
    enforceable: bool = False  # No exemption applies, whatever the mode.

    # What is really done to the job.
    resize: Memory | None = None
    # For decisions that release 0.1.0 stored: there a smaller size was the job's limit, and disk was cut too.
    is_booking: bool = False
    disk_resize_bytes: int | None = None
    soft_limit_seconds: int | None = None
    placement: Placement | None = None  # Chosen at submit. A re-fit repeats it.

    reasons: tuple[Reason, ...] = ()  # How the numbers came about.
    exemptions: tuple[Reason, ...] = ()  # The rules by which it keeps its full request.
    holds: tuple[Reason, ...] = ()  # Why booking is paused.
    warnings: tuple[Reason, ...] = ()  # The job looks set to run out of memory or time, or to fail.
    advice: tuple[Reason, ...] = ()  # On CPUs and GPUs that similar jobs leave idle.
    precedents: tuple[Precedent, ...] = ()

    @property
    def partition(self) -> str | None:
        """The one that the job is left in, or sent to."""
        return (self.placement and self.placement.partition) or self.request.partition

    @property
    def advised(self) -> Memory | None:
        """What its user could ask for instead."""
        return self.grant if (self.risk or 0) <= MAX_ADVISED_RISK else None

    @property
    def memory_bytes(self) -> int | None:
        """The whole job's grant, before the exemptions."""
        request = self.request
        return self.grant.job_bytes(request.nodes, request.cpus) if self.grant else request.memory_bytes


def tag_for(decision: Decision) -> Tag:
    """The tag that carries the decision out, and is enough to undo it."""
    original = decision.request.memory
    held = decision.resize or original
    state = TagState.KEPT
    if original and held and held.unit_bytes < original.unit_bytes:
        state = TagState.CUT
    soft_limit_minutes = (decision.soft_limit_seconds or 0) // MINUTE
    return Tag(decision.decision_id, original, held.unit_bytes if held else 0, soft_limit_minutes, state)
