"""The figures of `jobfit report`: what enforcing won and cost, energy, and idle CPUs and GPUs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from jobfit.core.groups import busy_cpus, busy_gpus
from jobfit.core.records.booking import Booking, booking_of
from jobfit.core.records.change import Action
from jobfit.core.records.run import FAILED_STATES, Run, State
from jobfit.core.records.site import Site
from jobfit.core.tag import REHEARSAL_ID, Tag, TagState, find_tag
from jobfit.store.audit import actions_by_job
from jobfit.store.database import Store
from jobfit.store.decisions import CONTROL, ENFORCED, arms_of, claimed_by, recover_tags
from jobfit.store.runs import RunFilter, find_runs
from jobfit.units import GIB, HOUR

_GROUPED_BY = ("user", "account", "partition")


@dataclass(slots=True)
class Cost:
    """What runs took from the cluster. None where a run's partition does not say."""

    memory_gib_hours: float = 0
    core_hours: float = 0
    node_hours: float | None = 0
    billing_hours: float | None = 0

    def add(self, other: "Cost", sign: int = 1) -> None:
        for name in self.__slots__:
            ours, theirs = getattr(self, name), getattr(other, name)
            setattr(self, name, None if ours is None or theirs is None else ours + sign * theirs)


@dataclass(slots=True)
class Arm:
    """All the jobs on one side of the draw, booked or not, since only those compare fairly."""

    jobs: int = 0
    failed: int = 0
    wait_seconds: float = 0  # A rerun's wait included.

    @property
    def failure_rate(self) -> float | None:
        return self.failed / self.jobs if self.jobs else None

    @property
    def mean_wait_seconds(self) -> float | None:
        return self.wait_seconds / self.jobs if self.jobs else None


@dataclass(slots=True)
class Tally:
    jobs_cut: int = 0  # Booked below their request.
    jobs_rebooked: int = 0  # Those of them that were booked lower while they ran.
    won: Cost = field(default_factory=Cost)  # Less the overdrafts, and the runs that were lost.
    jobs_over_booking: int = 0
    jobs_with_no_peak: int = 0
    booked_gib_hours: float = 0
    overdraft_gib_hours: float = 0  # A peak is taken to last the whole run.
    memory_waits: int = 0  # Jobs that waited for memory.
    evictions: int = 0
    evictions_charged: Cost = field(default_factory=Cost)
    # Reruns after a hard cut: on HTCondor, and in the history of release 0.1.0.
    rescues: int = 0
    rescues_failed_again: int = 0
    failed_unrescued: int = 0
    rescues_charged: Cost = field(default_factory=Cost)
    enforced: Arm = field(default_factory=Arm)
    control: Arm = field(default_factory=Arm)


@dataclass(frozen=True, slots=True)
class Job:
    """A job or task that is over, with each attempt that ran."""

    tag: Tag  # As it last stood.
    attempts: list[Run]

    @property
    def was_evicted(self) -> bool:
        return any((tag := find_tag(run.tag)) and tag.state is TagState.EVICTED for run in self.attempts)


def finished_jobs(runs: Iterable[Run]) -> list[Job]:
    """`runs` come by submit time, so a job's attempts are in order."""
    tagged: defaultdict[tuple[str, str], list[tuple[Tag, Run]]] = defaultdict(list)
    for run in runs:
        # Slurm can lose the start of an attempt that it requeues within seconds.
        has_run = run.start_time is not None or run.state is State.REQUEUED
        if has_run and run.has_ended and (tag := find_tag(run.tag)):
            tagged[tag.decision_id, run.job_id].append((tag, run))
    return [
        Job(attempts[-1][0], [run for _, run in attempts])
        for attempts in tagged.values()
        if attempts[-1][1].state is not State.REQUEUED
    ]


def tally(
    jobs: Iterable[Job],
    arms: Mapping[str, str],
    audited: Mapping[tuple[str, str], Collection[Action]],
    site: Site,
) -> Tally:
    """`arms` is by decision id, and `audited` by decision id and job id."""
    total = Tally()
    for job in jobs:
        arm = {ENFORCED: total.enforced, CONTROL: total.control}.get(arms.get(job.tag.decision_id, ""))
        failed = job.attempts[-1].state in FAILED_STATES
        if arm:
            arm.jobs += 1
            arm.failed += failed
            arm.wait_seconds += _wait_seconds(job.attempts)
        actions = audited.get((job.tag.decision_id, job.attempts[0].job_id), ())
        _count_resize(job, failed, actions, site, total)
    return total


def _wait_seconds(attempts: list[Run]) -> int:
    total = previous_end = 0
    for run in attempts:
        # On HTCondor a rerun keeps its job's submit time.
        queued_time = max(run.submit_time or 0, previous_end if run.is_from_htcondor else 0)
        total += max(0, (run.start_time or 0) - queued_time)
        previous_end = run.end_time or 0
    return total


def _count_resize(job: Job, failed: bool, actions: Collection[Action], site: Site, total: Tally) -> None:
    tag, first = job.tag, job.attempts[0]
    held_bytes = first.provisioned_memory_bytes or first.requested_memory_bytes
    if booking := booking_of(first):
        _count_booking(job, booking, failed, actions, site, total)
    elif held_bytes and tag.state is TagState.KEPT and tag.original and tag.held != tag.original:  # Raised.
        total.won.add(_cost(first, tag.original.job_bytes(first.nodes or 1, first.cpus or 1), site))
        total.won.add(_cost(first, held_bytes, site), -1)


def _count_booking(
    job: Job, booking: Booking, failed: bool, actions: Collection[Action], site: Site, total: Tally
) -> None:
    first, overdraft_bytes = job.attempts[0], booking.mean_overdraft_bytes
    hours = (first.elapsed_seconds or 0) / HOUR
    total.jobs_cut += 1
    total.jobs_rebooked += booking.was_rebooked
    total.jobs_with_no_peak += booking.overdraft_bytes is None
    total.jobs_over_booking += bool(booking.overdraft_bytes)
    total.booked_gib_hours += booking.mean_booked_bytes / GIB * hours
    total.overdraft_gib_hours += overdraft_bytes / GIB * hours
    total.memory_waits += Action.MEMORY_WAIT in actions
    held = _cost(first, booking.mean_booked_bytes, site, overdraft_bytes)
    total.won.add(held, -1)
    # A run that was lost won nothing, as someone has to run it again.
    if Action.EVICT in actions or job.was_evicted:
        total.evictions += 1
        total.evictions_charged.add(held)
    elif job.tag.state is TagState.RESCUED and len(job.attempts) > 1:
        total.rescues += 1
        total.rescues_failed_again += failed
        total.rescues_charged.add(held)
    elif failed and Action.RESCUE_MISSED in actions:
        total.failed_unrescued += 1
    else:
        total.won.add(_cost(first, booking.requested_bytes, site))


def _cost(run: Run, booked_bytes: int, site: Site, overdraft_bytes: int = 0) -> Cost:
    """A run holds its overdraft too, but is billed for its booking alone."""
    hours, cpus, memory_bytes = (
        (run.elapsed_seconds or 0) / HOUR,
        run.cpus or 1,
        booked_bytes + overdraft_bytes,
    )
    cost = Cost(memory_bytes / GIB * hours, cpus * hours, None, None)
    if partition := site.partitions.get(run.partition or ""):
        if partition.largest_node_bytes and partition.largest_node_cpus:
            # A job keeps others off a node by whichever it takes the larger share of.
            share = max(cpus / partition.largest_node_cpus, memory_bytes / partition.largest_node_bytes)
            cost.node_hours = share * hours
        bills = (
            cpus * partition.billing_per_cpu,
            booked_bytes / GIB * partition.billing_per_gib,
            (run.gpus or 0) * partition.billing_per_gpu,
        )
        cost.billing_hours = (max(bills) if site.billing_is_max else sum(bills)) * hours
    return cost


@dataclass(slots=True)
class Usage:
    """Each pair is over the runs for which both are known, and is None where there is no such run."""

    energy_joules: float | None = None
    predicted_joules: float | None = None
    joules_of_predicted: float | None = None  # What the runs that had a prediction really took.
    core_hours: float | None = None
    idle_core_hours: float | None = None
    gpu_hours: float | None = None
    idle_gpu_hours: float | None = None

    def add(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            setattr(self, name, (getattr(self, name) or 0) + amount)


def usage_of(runs: Iterable[Run], predicted_joules: Mapping[str, float]) -> Usage:
    """Predictions are by decision."""
    usage = Usage()
    for run in runs:
        if not run.has_ended:
            continue
        if joules := run.trusted_energy_joules:
            usage.add(energy_joules=joules)
            if (tag := find_tag(run.tag)) and (predicted := predicted_joules.get(tag.decision_id)):
                usage.add(predicted_joules=predicted, joules_of_predicted=joules)
        hours = (run.elapsed_seconds or 0) / HOUR
        if run.cpus and (busy := busy_cpus(run)) is not None:
            usage.add(core_hours=run.cpus * hours, idle_core_hours=max(0, run.cpus - busy) * hours)
        if run.gpus and (busy := busy_gpus(run)) is not None:
            usage.add(gpu_hours=run.gpus * hours, idle_gpu_hours=max(0, run.gpus - busy) * hours)
    return usage


def usage_by(field: str, runs: Iterable[Run], predicted_joules: Mapping[str, float]) -> dict[str, Usage]:
    groups: defaultdict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[getattr(run, field) or ""].append(run)
    usages = {name: usage_of(members, predicted_joules) for name, members in sorted(groups.items())}
    return {name: usage for name, usage in usages.items() if usage != Usage()}


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """The groups are by field, and then by the field's value."""

    site: Site
    total: Tally
    tallies: dict[str, dict[str, Tally]]
    usage: Usage
    usages: dict[str, dict[str, Usage]]


def summarise(store: Store, wanted: RunFilter, read_site: Callable[[], Site]) -> Summary:
    """The cluster is asked for its configuration only if there is a job to price."""
    runs = [run for run in find_runs(store, wanted) if not _is_rehearsal(run)]
    recover_tags(store, wanted.clusters, runs)
    jobs = finished_jobs(runs)
    arms = arms_of(store, {job.tag.decision_id for job in jobs})
    audited = actions_by_job(store, (Action.EVICT, Action.MEMORY_WAIT, Action.RESCUE_MISSED))
    predicted_joules = _predicted_joules(store, wanted.clusters, runs)
    site = read_site() if jobs else Site()

    def tallies_by(field: str) -> dict[str, Tally]:
        groups: defaultdict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            groups[getattr(job.attempts[0], field) or ""].append(job)
        return {name: tally(members, arms, audited, site) for name, members in sorted(groups.items())}

    return Summary(
        site=site,
        total=tally(jobs, arms, audited, site),
        tallies={field: tallies_by(field) for field in _GROUPED_BY},
        usage=usage_of(runs, predicted_joules),
        usages={field: usage_by(field, runs, predicted_joules) for field in _GROUPED_BY},
    )


def _predicted_joules(store: Store, clusters: tuple[str, ...], runs: list[Run]) -> dict[str, float]:
    """By decision, for the runs whose energy was measured."""
    metered = {run.array_job_id or run.job_id for run in runs if run.tag and run.energy_joules}
    return {
        decision.decision_id: decision.energy_joules
        for _, decision in claimed_by(store, metered, clusters)
        if decision.energy_joules
    }


def _is_rehearsal(run: Run) -> bool:
    tag = find_tag(run.tag)
    return tag is not None and tag.decision_id == REHEARSAL_ID
