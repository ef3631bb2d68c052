"""When two records are of one run, and what is known of it from both."""

from dataclasses import fields, replace

from jobfit.core.records.run import PeakKind, Run, State

_IDS = ("cluster", "raw_job_id", "job_id")
_KIND_OF_PEAK = {"peak_memory_bytes": "peak_kind", "peak_node_memory_bytes": "peak_node_kind"}
_MERGED = tuple(
    field.name for field in fields(Run) if field.name not in {*_IDS, *_KIND_OF_PEAK.values(), "doubted"}
)
# While a job runs these are only figures so far, and must not pass for its final ones.
_GROWING = frozenset(
    {
        *_KIND_OF_PEAK,
        "elapsed_seconds",
        "resized_seconds",
        "cpu_seconds",
        "disk_read_bytes",
        "disk_write_bytes",
    }
    | {"energy_joules", "gpu_utilization", "peak_gpu_memory_bytes", "peak_disk_bytes", "mean_memory_bytes"}
)


def is_same_run(one: Run, other: Run) -> bool:
    """The key is cluster, raw id and submit time. Where a record lacks a part of it, the rest decides."""
    if one.cluster and other.cluster and one.cluster != other.cluster:
        return False
    if one.is_from_pool or other.is_from_pool:
        return _is_same_pool_run(one, other)
    if not {one.raw_job_id, one.job_id} & {other.raw_job_id, other.job_id}:
        return False
    if not (one.cluster and other.cluster) and _are_different_users(one.user, other.user):
        return False
    for name in ("submit_time", "start_time", "end_time"):
        if None not in (times := (getattr(one, name), getattr(other, name))):
            return bool(times[0] == times[1])
    outcomes = ((one.state, other.state), (one.elapsed_seconds, other.elapsed_seconds))
    return not (one.has_ended and other.has_ended) or all(_agree(*pair) for pair in outcomes)


def _is_same_pool_run(one: Run, other: Run) -> bool:
    """Its raw id names its queue, and all the runs of a job have one submit time."""
    queues = {run.raw_job_id.partition("#")[0] for run in (one, other)} - {""}
    # A job that fails at once can be rerun within the same second.
    are_two_attempts = one.has_ended and other.has_ended and one.attempt != other.attempt
    return (
        len(queues) < 2
        and not are_two_attempts
        and (one.job_id, one.submit_time) == (other.job_id, other.submit_time)
        and _agree(one.start_time, other.start_time)
    )


def _agree(one: object, other: object) -> bool:
    return one is None or other is None or one == other


def _are_different_users(one: str | None, other: str | None) -> bool:
    if one is None or other is None or one.isdigit() != other.isdigit():
        return False
    return one != other and not _is_cut_from(one, other) and not _is_cut_from(other, one)


def _is_cut_from(short: object, whole: object) -> bool:
    """The aligned table ends text that does not fit with a plus."""
    if not isinstance(short, str) or not isinstance(whole, str):
        return False
    return short.endswith("+") and len(whole) > len(short) and whole.startswith(short[:-1])


def _progress(run: Run) -> tuple[int, int]:
    """Sorts waiting before running, by how long, and that before ended."""
    if run.has_ended:
        return 2, 0
    return (0, 0) if run.state is State.PENDING else (1, run.elapsed_seconds or 0)


def _is_whole(raw_job_id: str) -> bool:
    """Not a task's shown id in its place, nor an HTCondor id with no schedd."""
    return raw_job_id.isdigit() or raw_job_id.find("#") > 0


def merge(known: Run, arriving: Run) -> Run:
    """The record that is further along leads, or else the one arriving. The other fills its gaps."""
    lead, other = (known, arriving) if _progress(known) > _progress(arriving) else (arriving, known)
    is_stale = lead.has_ended and other.state is not None and not other.has_ended
    merged = replace(
        lead,
        cluster=lead.cluster or other.cluster,
        # A source with one kind of id gives it as both.
        raw_job_id=lead.raw_job_id if _is_whole(lead.raw_job_id) else other.raw_job_id,
        job_id=other.job_id if lead.job_id.isdigit() and "[" not in other.job_id else lead.job_id,
    )
    doubted = set(lead.doubted)
    for name in _MERGED:
        value = getattr(other, name)
        if value is None:
            continue
        if is_stale and name in _GROWING:
            # A dump made later may lack the steps that had ended by this one.
            if name in _KIND_OF_PEAK and value > (getattr(lead, name) or value):
                setattr(merged, name, value)
            continue
        if _knows_better(other, lead, name):
            setattr(merged, name, value)
            if name in _KIND_OF_PEAK:
                setattr(merged, _KIND_OF_PEAK[name], getattr(other, _KIND_OF_PEAK[name]))
            doubted.discard(name)
        if name in other.doubted and value == getattr(merged, name) and _doubt_stands(name, lead):
            doubted.add(name)
    merged.doubted = frozenset(doubted)
    if (known.page_cache_bytes is None) != (arriving.page_cache_bytes is None):
        _take_agents_figures(merged, *sorted((known, arriving), key=lambda run: run.page_cache_bytes is None))
    return merged


def _take_agents_figures(merged: Run, agents: Run, accounts: Run) -> None:
    """Accounting's peak may include page cache. Whatever the cache cannot explain, the agent has missed."""
    for name, kind_name in _KIND_OF_PEAK.items():
        peak_bytes, kind = getattr(agents, name), getattr(accounts, kind_name)
        if peak_bytes is None:
            continue
        if kind is not PeakKind.UPPER_BOUND and name not in accounts.doubted:
            peak_bytes = max(peak_bytes, (getattr(accounts, name) or 0) - (agents.page_cache_bytes or 0))
        setattr(merged, name, peak_bytes)
        was_cut_short = merged.state is State.OUT_OF_MEMORY or kind is PeakKind.LOWER_BOUND
        setattr(merged, kind_name, PeakKind.LOWER_BOUND if was_cut_short else PeakKind.MEASURED)
        merged.doubted -= {name}
    for name in ("gpu_utilization", "peak_gpu_memory_bytes"):
        if getattr(agents, name) is not None:
            setattr(merged, name, getattr(agents, name))


def _knows_better(other: Run, lead: Run, name: str) -> bool:
    value, lead_value = getattr(other, name), getattr(lead, name)
    if lead_value is None or _is_cut_from(lead_value, value):
        return True
    if value == lead_value and name not in _KIND_OF_PEAK:
        return False
    if (name in lead.doubted) != (name in other.doubted):
        return name in lead.doubted
    if name in _KIND_OF_PEAK:
        is_bound, lead_is_bound = (
            getattr(run, _KIND_OF_PEAK[name]) is PeakKind.UPPER_BOUND for run in (other, lead)
        )
        if is_bound != lead_is_bound and not _has_more_steps(other, lead):
            return lead_is_bound
        return bool(value > lead_value) and (
            None in (other.cpu_seconds, lead.cpu_seconds) or _has_more_steps(other, lead)
        )
    if name in _GROWING:
        return _has_more_steps(other, lead)
    return name == "user" and lead_value.isdigit() and not value.isdigit()


def _has_more_steps(one: Run, other: Run) -> bool:
    """sacct leaves out the steps that ended before its -S, and their CPU time with them."""
    return (
        one.cpu_seconds is not None
        and other.cpu_seconds is not None
        and one.cpu_seconds > other.cpu_seconds + 1
    )


def _doubt_stands(name: str, lead: Run) -> bool:
    """A peak is doubted for what its source lacked, so a fuller source clears it. Others stay impossible."""
    return name not in _KIND_OF_PEAK or getattr(lead, name) is None or name in lead.doubted
