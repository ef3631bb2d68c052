"""A job as it stands in the scheduler's queue, and a change to it."""

from dataclasses import dataclass, replace

from jobfit.core.records.decision import Decision
from jobfit.core.records.request import Memory, MemoryKind, Trait
from jobfit.core.records.run import State
from jobfit.core.tag import Notes, Tag, TagState, rebooked_tag


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuedJob:
    """One record of the controller: a job, an array task, or an array's waiting remainder."""

    job_id: str  # In the form that an update must use to reach this record and no other.
    array_job_id: str | None
    tasks: int  # Array tasks in this record; 1 for a job.
    user: str
    state: State
    priority: int
    memory: Memory | None
    time_min_minutes: int
    tag_field: str  # The whole field, ours and others'.
    tag: Tag | None
    is_rebooked: bool = False  # While it ran. The tag and the memory are then given as the request counts.
    # As they stand now: a user may change each of them while the job waits.
    account: str | None = None
    qos: str | None = None
    partition: str | None = None  # Several are joined by commas.
    time_limit_minutes: int | None = None
    cpus: int | None = None
    nodes: int | None = None
    traits: frozenset[Trait] = frozenset()  # Those that the queue shows.

    @property
    def queue_name(self) -> str | None:
        """Where a site has several queues that may each hold this job id, the one that holds this job."""
        return None

    @property
    def bears_a_change(self) -> bool:
        return self.tag is not None and self.tag.bears_a_change

    @property
    def memory_was_changed(self) -> bool:
        """Someone other than jobfit has set its memory since the tag was written."""
        return self.tag is not None and self.tag.held is not None and self.memory != self.tag.held

    @property
    def time_min_was_changed(self) -> bool:
        """Its time_min is not the one that jobfit set, so it is the user's or an admin's."""
        return self.tag is not None and self.time_min_minutes != self.tag.soft_limit_minutes


@dataclass(frozen=True, slots=True)
class Update:
    """Make a waiting job what the new tag says: its memory, its time_min and the tag itself.

    Memory or a time_min that someone else has set stands. Only a final tag is written over such memory.
    """

    job: QueuedJob
    tag: Tag
    decision: Decision | None = None  # For a scheduler whose jobs show our estimates.
    notes: Notes | None = None  # For a running job, of which only these notes after its tag change.


def with_rebooking(job: QueuedJob) -> QueuedJob:
    """A rebooked job's memory is per node whatever its request's is, and changes before its tag does."""
    memory = job.memory
    is_per_node = memory and (memory.kind is MemoryKind.PER_NODE or job.cpus == job.nodes)
    if (
        memory
        and is_per_node
        and " rebook:" in job.tag_field
        and (tag := rebooked_tag(job.tag_field, memory.unit_bytes))
    ):
        return replace(job, tag=tag, memory=tag.held, is_rebooked=True)
    return job


def undoing(job: QueuedJob, tag: Tag) -> Update:
    """Takes back what is still ours, and marks the job to be left alone. Others' changes stand."""
    state = TagState.RESCUED if tag.state is TagState.EVICTED else tag.state
    undone = tag.restored(state if tag.is_final else TagState.UNDONE)
    if job.memory_was_changed and job.memory and tag.original and job.memory.kind is tag.original.kind:
        undone = replace(undone, held_unit_bytes=job.memory.unit_bytes)
    return Update(job, undone)
