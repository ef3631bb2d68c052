"""What a history cannot show, and what a replay has to assume."""

from collections.abc import Iterator, Sequence

from jobfit.core.records.run import Run
from jobfit.formats.nodes import SINFO_COMMAND
from jobfit.render.wording import counted
from jobfit.replay.capacity import MIN_SIMULATED_JOBS, Capacity
from jobfit.replay.driver import ReplayedJob, peaks_repeat_requests
from jobfit.replay.estimates import known_runtime_seconds
from jobfit.replay.pools import Pool, Source
from jobfit.replay.report.memory import MemoryFindings
from jobfit.settings import Settings

# With fewer jobs, a rate near 1% rests on fewer than ten mistakes.
_ENOUGH_JOBS = 1000


def gaps(
    runs: Sequence[Run],
    jobs: Sequence[ReplayedJob],
    memory: MemoryFindings | None,
    pools: Sequence[Pool],
    capacity: Capacity | None,
) -> list[str]:
    """`runs` are as they were read: a replay drops peaks that it cannot believe."""
    found = [*_memory_gaps(jobs, memory)] if memory else [_why_no_memory(runs)]
    found += _time_gaps(jobs)
    if len(clusters := {job.run.cluster for job in jobs} - {""}) > 1:
        found.append(f"The jobs come from {len(clusters)} clusters and were replayed as one; -M picks one.")
    if all(job.run.user is None for job in jobs):
        found.append("No job names its user, so all were taken for one user's, which blurs the predictions.")
    if capacity:
        found += _capacity_gaps(capacity)
    elif memory:
        found.append(
            f"Waits are not simulated: that takes {MIN_SIMULATED_JOBS} jobs that have a submit time and "
            "a runtime, and fit these nodes."
        )
    if any(pool.source is Source.INFERRED for pool in pools):
        found.append(
            "Inferred nodes are the fewest that hold the history: each as large as the largest job, and "
            "enough of them for the busiest time. Real nodes that are larger, or more of them, mean a "
            f"smaller gain. Give --nodes COUNTxCORES:MEMORY, or --sinfo with the output of {SINFO_COMMAND}."
        )
    return found


def _why_no_memory(runs: Sequence[Run]) -> str:
    has_requests = any(run.requested_memory_bytes for run in runs)
    has_peaks = any(run.peak_memory_bytes or run.peak_node_memory_bytes for run in runs)
    if peaks_repeat_requests(runs):
        cause = "The recorded memory use only repeats the request, so what jobs really used is unknown"
    elif has_requests and has_peaks:
        cause = (
            "No job has both a memory request and a peak that is not doubted (sacct's MaxRSS needs NTasks "
            "or TRESUsageInTot beside it)"
        )
    elif has_requests:
        cause = "No job has a peak memory (sacct keeps it with the steps, which -X leaves out)"
    elif has_peaks:
        cause = "No job has a memory request"
    else:
        cause = "The history holds neither requested nor used memory"
    return f"{cause}: no waste and no saving can be worked out."


def _memory_gaps(jobs: Sequence[ReplayedJob], memory: MemoryFindings) -> Iterator[str]:
    score = memory.gain.fitted
    if left_out := len(jobs) - score.jobs:
        yield (
            f"The memory figures leave out {counted(left_out, 'job')} ({left_out / len(jobs):.0%}) "
            "with no known peak or request."
        )
    if not score.run_hours:
        yield "No job has a runtime, so waste cannot be put in GiB-hours."
    elif not score.cut_jobs:
        yield (
            "No job would have been booked lower: jobfit leaves a job alone until similar jobs have shown "
            "room to spare."
        )
    if score.jobs < _ENOUGH_JOBS:
        yield (
            f"With only {counted(score.jobs, 'job')} to go by, both the saving and the risk are uncertain. "
            "Replay a month of history or more."
        )
    yield ("Peaks are sampled: they can miss a brief spike, and under cgroups they may include page cache.")


def _time_gaps(jobs: Sequence[ReplayedJob]) -> Iterator[str]:
    if not any(job.run.start_time or job.run.end_time for job in jobs):
        yield "No job has a start or an end time, so nothing could be learned from earlier jobs."
    elif not any(job.run.submit_time is not None for job in jobs):
        yield "No job has a submit time, so each was decided at its start, and waits cannot be simulated."
    if not any(job.estimate_seconds and known_runtime_seconds(job.run) for job in jobs):
        yield "There is too little history to estimate runtimes from."
    if not any(job.run.time_limit_seconds for job in jobs):
        yield (
            "No job has a time limit, so estimates cannot be compared with users' own, nor tried in "
            "backfilling."
        )


def _capacity_gaps(capacity: Capacity) -> Iterator[str]:
    if capacity.is_latest_part:
        yield f"Waits and evictions are simulated only for the latest {counted(capacity.jobs, 'job')}."
    if capacity.too_large_jobs:
        yield (
            f"The simulation leaves out {counted(capacity.too_large_jobs, 'job')} too large for these nodes."
        )


def assumptions(
    settings: Settings, memory: MemoryFindings | None, capacity: Capacity | None, has_slowdown: bool
) -> list[str]:
    delays = settings.daemon
    found = [
        f"Each job is decided at submit and again {delays.refit_seconds:g} s before its recorded start, from "
        f"jobs that had ended {delays.accounting_seconds:g} s earlier. jobfit starts out knowing nothing."
    ]
    if memory:
        found += [
            "Every node runs jobfit's agent, so a job may use all that it asked for. Its peak lasts its "
            "whole run, and a booking changes nothing else about it.",
            "Accounting holds no scripts or submit options, so enforcing is overstated by the jobs that "
            "these would exempt, such as srun, salloc and --exclusive.",
            "The risk budget is steered over all jobs, exempt or not, as if all advice were followed.",
        ]
    if capacity:
        found.append(
            "The simulated nodes run these jobs and no others, first come first served with backfilling. "
            "Partitions that share nodes share one queue. There is no fair-share, per-user limits, GPUs "
            "or downtime, and users submit as they did."
        )
        found.append(
            "Each node follows the agent's own rule for a shortage, and a job reaches its peak at once. An "
            "evicted job keeps its place in the queue and runs again, booked in full; it changes no other "
            "job's booking. A job with no known peak is booked in full, and uses all of that."
        )
        if len({group.memory_bytes for group in capacity.cluster}) > 1:
            found.append(
                "On these nodes a booking stays above the size of any node that could not hold the request. "
                "The waste won back does not allow for that, and is overstated."
            )
        if capacity.unknown_memory_jobs:
            jobs = counted(capacity.unknown_memory_jobs, "job")
            found.append(f"For {jobs} with no memory request, memory is taken to go with the share of cores.")
    if has_slowdown:
        found.append(
            "Slowdown is simulated on one pool of cores, with no memory, and with every job planned by its "
            "estimate. Estimates are learned from the recorded ends of jobs, not the simulated ones."
        )
    return found
