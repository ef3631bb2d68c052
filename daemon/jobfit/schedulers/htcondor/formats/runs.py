"""A job's ad as runs: from the history, which has one ad a job, or the epoch history, which has one a run."""

from dataclasses import replace

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import FAILED_STATES, PeakKind, Run, State
from jobfit.core.tag import Tag, TagState
from jobfit.formats.reading import MAX_NUMBER, MAX_TIME
from jobfit.schedulers.htcondor.formats import jobs, tags
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd
from jobfit.schedulers.htcondor.formats.jobs import amount, required
from jobfit.units import KIB, MIB

RUN_ATTRIBUTES = (
    *jobs.ID_ATTRIBUTES,
    *jobs.NAME_ATTRIBUTES,
    *jobs.LIMIT_ATTRIBUTES,
    *tags.TAG_ATTRIBUTES,
    *tags.CUT_ATTRIBUTES,
    *("AcctGroup", "QDate", "JobStartDate", "JobCurrentStartDate", "CompletionDate", "EnteredCurrentStatus"),
    *("RemoteWallClockTime", "LastRemoteWallClockTime", "RemoteUserCpu", "RemoteSysCpu", "NumJobStarts"),
    *("ExitCode", "ExitBySignal", "ExitSignal", "JobSuccessExitCode", "MinHosts"),
    *("RequestCpus", "RequestGPUs", "RequestDisk", "GPUsAverageUsage"),
    *("ResidentSetSize", "ResidentSetSize_RAW", "MemoryUsage", "DiskUsage", "DiskUsage_RAW"),
    *("ExecutableSize", "TransferInputSizeMB", "BlockReadBytes", "BlockWriteBytes"),
)

_STATE_OF_STATUS = {
    jobs.IDLE: State.PENDING,
    jobs.HELD: State.PENDING,
    jobs.RUNNING: State.RUNNING,
    jobs.TRANSFERRING: State.RUNNING,
    jobs.SUSPENDED: State.SUSPENDED,
}
# Codes and subcodes of holds.
_MEMORY_EXCEEDED, _DISK_EXCEEDED = 102, 104
_OUTPUT_MISSING = 12
_TOO_LONG = (46, 47)
_MAX_NODES = 2**16  # Keeps what is multiplied by it within 64 bits.


def _state_of_hold(code: int | None, subcode: int | None) -> State | None:
    """None where the hold, or the eviction, says nothing against the job."""
    if code in (jobs.OUT_OF_RESOURCES, jobs.HELD_BY_MACHINE) and subcode == _DISK_EXCEEDED:
        return State.FAILED
    if code == jobs.OUT_OF_RESOURCES or (code, subcode) in (
        tags.EVICTION,
        (jobs.HELD_BY_MACHINE, _MEMORY_EXCEEDED),
    ):
        return State.OUT_OF_MEMORY
    if code == _OUTPUT_MISSING:
        return State.FAILED
    return State.TIMEOUT if code in _TOO_LONG else None


def runs_of(ad: Ad, schedd: str | None = None, *, is_epoch: bool = False) -> list[Run]:
    """Its latest run. Before that comes the evicted run of a requeued job, which has no ad of its own."""
    ids = jobs.job_ids(ad)
    ids = ids._replace(schedd=schedd) if schedd else ids
    starts = ad.number("NumJobStarts") or ad.number("NumShadowStarts") or 0
    nodes = min(amount(ad, "MinHosts") or 1, _MAX_NODES)
    run = Run(
        raw_job_id=ids.raw_job_id,
        job_id=ids.job_id,
        array_job_id=str(ids.cluster),
        submit_time=_in_seconds("QDate", required(ad, "QDate")),
        attempt=max(0, starts - 1),
        user=jobs.owner_of(ad),
        account=ad.text("AcctGroup"),
        partition=ids.schedd or None,
        name=jobs.job_name(ad) or None,
        start_time=_time(ad, "JobCurrentStartDate") or _time(ad, "JobStartDate"),
        time_limit_seconds=jobs.time_limit_seconds(ad),
        nodes=nodes,
        tasks=nodes,
    )
    if is_epoch:
        ad = _end_epoch(run, ad)
    else:
        _end(run, ad)
    _add_requests(run, _as_matched(ad, starts), nodes)
    if run.start_time:
        _add_usage(run, ad, is_epoch)
    tag = tags.tag_of(ad)
    if tag is None:
        return [run]
    booking = tags.booking_of(ad)
    if not tags.is_old_cut(ad):
        tag = _as_booked(tag, run, ad, is_epoch)
    elif is_epoch and run.state in FAILED_STATES - {State.TIMEOUT} and tags.had_small_slot(ad):
        run.state, tag = State.REQUEUED, tag.restored(TagState.RESCUED)
    run.tag = str(_as_provisioned(tag, run, booking))
    has_lost_run = tag.state is TagState.RESCUED and starts > 1 and not is_epoch and run.has_ended
    return [_lost_run(run, ad, booking), run] if has_lost_run else [run]


def _end(run: Run, ad: Ad) -> None:
    status = required(ad, "JobStatus")
    if status in _STATE_OF_STATUS:
        run.state = _STATE_OF_STATUS[status]
        run.start_time = None if run.state is State.PENDING else run.start_time
        return
    if status == jobs.COMPLETED:
        _add_exit(run, ad)
    elif status == jobs.REMOVED:
        hold = jobs.current_hold(ad)
        run.state = (hold and _state_of_hold(*hold)) or State.CANCELLED
    else:
        raise BadAd(f"JobStatus {status} is no status")
    run.end_time = _time(ad, "CompletionDate") or _time(ad, "EnteredCurrentStatus")
    seconds = ad.real("LastRemoteWallClockTime")
    if seconds is None and not run.attempt:
        seconds = ad.real("RemoteWallClockTime")
    if seconds is None and run.start_time and run.end_time:
        seconds = run.end_time - run.start_time
    run.elapsed_seconds = None if seconds is None or seconds < 0 else round(seconds)


def _end_epoch(run: Run, ad: Ad) -> Ad:
    """An epoch's ad is written while the job still counts as running. Gives it as the history would."""
    run.end_time = _time(ad, "EpochWriteDate")
    if run.start_time and run.end_time:
        run.elapsed_seconds = max(0, run.end_time - run.start_time)
    if code := ad.number("VacateReasonCode"):
        run.state = _state_of_hold(code, ad.number("VacateReasonSubCode")) or State.REQUEUED
    elif ad.number("NumJobCompletions") != 0 and (ad.flag("ExitBySignal") or "exitcode" in ad.values):
        _add_exit(run, ad)
        return ad.changed(JobStatus=jobs.COMPLETED)
    else:
        run.state = State.CANCELLED if ad.number("JobStatus") == jobs.REMOVED else State.REQUEUED
    return ad


def _add_exit(run: Run, ad: Ad) -> None:
    """A signal or a code may be left over from an earlier run."""
    if ad.flag("ExitBySignal"):
        run.exit_signal, run.state = ad.number("ExitSignal"), State.FAILED
        return
    run.exit_code = ad.number("ExitCode")
    has_failed = run.exit_code not in (None, ad.number("JobSuccessExitCode") or 0)
    run.state = State.FAILED if has_failed else State.COMPLETED


def _as_matched(ad: Ad, starts: int) -> Ad:
    """A request is often an expression of counters and usage, which the latest run has since moved."""
    if not starts:
        return ad
    holds, exits = jobs.earlier_faults(ad)
    earlier = {
        "NumJobStarts": starts - 1,
        "NumShadowStarts": starts - 1,
        "NumJobCompletions": exits,
        "NumHolds": holds or None,
        "JobfitFirstTry": not holds and not exits,  # The request of a cut job refers to it.
    }
    if starts > 1:
        return ad.changed(**earlier)
    program_kib = amount(ad, "ExecutableSize")
    return ad.changed(
        **earlier,
        **dict.fromkeys(("MemoryUsage", "ResidentSetSize", "LastHoldReasonCode", "ExitCode")),
        ImageSize=program_kib,
        DiskUsage=(program_kib or 0) + (amount(ad, "TransferInputSizeMB") or 0) * KIB,
    )


def _add_requests(run: Run, ad: Ad, nodes: int) -> None:
    cpus = amount(ad, "RequestCpus")
    run.cpus = cpus and cpus * nodes
    run.gpus = (amount(ad, "RequestGPUs") or 0) * nodes
    run.requested_memory_bytes = _bytes(amount(ad, "RequestMemory"), MIB * nodes)
    run.memory_kind = MemoryKind.PER_NODE if run.requested_memory_bytes else None
    run.requested_disk_bytes = _bytes(amount(ad, "JobfitOriginalDisk") or amount(ad, "RequestDisk"), KIB)


def _add_usage(run: Run, ad: Ad, is_epoch: bool) -> None:
    """The schedd rounds usage up, and keeps the true value beside it. In an epoch that one is out of date."""
    exact_kib = None if is_epoch else ad.number("ResidentSetSize_RAW")
    kib = ad.number("ResidentSetSize") if exact_kib is None else exact_kib
    peak_bytes = _bytes(amount(ad, "MemoryUsage"), MIB) if kib is None else _bytes(kib, KIB)
    if peak_bytes:
        is_exact = not run.attempt if is_epoch else exact_kib is not None
        kind = PeakKind.MEASURED if is_exact else PeakKind.UPPER_BOUND
        is_partial = run.state is State.OUT_OF_MEMORY or run.nodes != 1
        run.peak_memory_bytes = run.peak_node_memory_bytes = peak_bytes
        run.peak_kind = run.peak_node_kind = PeakKind.LOWER_BOUND if is_partial else kind
    disk_kib = None if is_epoch else amount(ad, "DiskUsage_RAW")
    run.peak_disk_bytes = _bytes(disk_kib or amount(ad, "DiskUsage"), KIB)
    run.provisioned_memory_bytes = _bytes(amount(ad, "MemoryProvisioned"), MIB * (run.nodes or 1))
    user_seconds, system_seconds = ad.real("RemoteUserCpu"), ad.real("RemoteSysCpu")
    if user_seconds is not None and min(user_seconds, system_seconds or 0) >= 0:
        run.cpu_seconds = float(user_seconds + (system_seconds or 0))
    run.disk_read_bytes = _counter(ad, "BlockReadBytes")
    run.disk_write_bytes = _counter(ad, "BlockWriteBytes")
    if run.gpus and (busy_gpus := ad.real("GPUsAverageUsage")) is not None:
        run.gpu_utilization = max(0.0, busy_gpus / run.gpus)


def _time(ad: Ad, name: str) -> int | None:
    time = amount(ad, name)
    return time and _in_seconds(name, time)


def _in_seconds(name: str, time: int) -> int:
    """A converter may have written milliseconds. Such a run would stay the newest for ever."""
    if time >= MAX_TIME:
        raise BadAd(f"{name} is not in seconds since 1970")
    return time


def _bytes(count: int | None, unit_bytes: int) -> int | None:
    return count * unit_bytes if count and 0 < count * unit_bytes < MAX_NUMBER else None


def _counter(ad: Ad, name: str) -> int | None:
    """Bytes can be far more than `Ad.number` takes. Without cgroups they are always 0."""
    value = ad.value(name)
    return int(value) if type(value) in (int, float) and 0 < value < MAX_NUMBER else None


def _as_booked(tag: Tag, run: Run, ad: Ad, is_epoch: bool) -> Tag:
    """RequestMemory stays the user's, so only the slot shows whether this run was booked.

    If it was, the booking becomes what the run asked of the scheduler, as on Slurm.
    """
    booked_bytes = _bytes(tags.booking_of(ad).memory_mib, MIB)
    if booked_bytes is None or tag.original is None:
        return tag
    is_raised = tag.original.unit_bytes < booked_bytes <= (run.provisioned_memory_bytes or 0)
    if not (tags.had_small_slot(ad) or is_raised):
        return tag if tag.is_final else tag.restored(TagState.KEPT)
    run.requested_memory_bytes = booked_bytes
    if is_epoch and (ad.number("VacateReasonCode"), ad.number("VacateReasonSubCode")) == tags.EVICTION:
        run.state = State.REQUEUED
        return tag.restored(TagState.RESCUED)
    if tag.state is TagState.RESCUED and not is_epoch and run.has_ended:
        # It was removed before it ran again.
        run.state = State.OUT_OF_MEMORY
        return replace(tag, held_unit_bytes=booked_bytes, state=TagState.EVICTED)
    return tag


def _as_provisioned(tag: Tag, run: Run, booking: tags.Booking) -> Tag:
    """A slot is rounded up, may be one that another job left, and may date from before the last re-fit."""
    if tag.original is None or tag.state in (TagState.EVICTED, TagState.RESCUED):
        return tag
    asked_bytes, slot_bytes = tag.original.unit_bytes, run.provisioned_memory_bytes
    requested_bytes = run.requested_memory_bytes
    if requested_bytes and requested_bytes != tag.held_unit_bytes:
        return replace(tag, held_unit_bytes=requested_bytes, state=TagState.UNDONE)
    if not booking.request_mib or not slot_bytes or tag.held_unit_bytes > asked_bytes:
        return tag
    if slot_bytes < asked_bytes:
        return replace(tag, held_unit_bytes=slot_bytes, state=TagState.CUT)
    return tag if tag.is_final else tag.restored(TagState.KEPT)


def _lost_run(rerun: Run, ad: Ad, booking: tags.Booking) -> Run:
    """All the time before the latest run is put down to the eviction."""
    start_time = _time(ad, "JobStartDate")
    seconds = max(0, round(ad.real("RemoteWallClockTime") or 0) - (rerun.elapsed_seconds or 0))
    usage = ("peak_memory_bytes", "peak_node_memory_bytes", "peak_kind", "peak_node_kind", "peak_disk_bytes")
    outcome = ("exit_code", "exit_signal", "cpu_seconds", "disk_read_bytes", "disk_write_bytes")
    return replace(
        rerun,
        **dict.fromkeys((*usage, *outcome, "gpu_utilization", "provisioned_memory_bytes")),  # type: ignore[arg-type]
        attempt=0,
        state=State.REQUEUED,
        start_time=start_time,
        end_time=start_time and start_time + seconds,
        elapsed_seconds=seconds,
        requested_memory_bytes=_bytes(booking.memory_mib, MIB) or rerun.requested_memory_bytes,
    )
