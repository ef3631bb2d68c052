"""Telling the controller and the job's user of a wait for memory, and of an eviction."""

import asyncio
import contextlib
import logging
import math
import random
import time
from collections.abc import Callable
from dataclasses import replace

from jobfit.agent.errors import AgentError
from jobfit.agent.jobs import Job
from jobfit.agent.outputs import STDERR, Outputs, first_process
from jobfit.agent.slurm.cgroups import Cgroups
from jobfit.agent.slurm.controller import Controller, JobRecord
from jobfit.agent.slurm.processes import Processes
from jobfit.core.tag import TagState, put_tag, put_wait
from jobfit.units import MIB, MINUTE

log = logging.getLogger(__name__)

_REPORT_SECONDS = 20
_ANNOUNCE_SECONDS = 15  # The memory is needed, so a controller that is away is not waited for.
_NOTICE_SECONDS = 1  # For the controller to pass the notice on to the job's log.
_BATCH_HOST_SECONDS = 30
_FOLLOW_SECONDS = 900
_MAX_FOLLOW_PAUSE_SECONDS = 20
_STDERR_UPDATE_RELEASE = (23, 2, 4)


async def report_wait(job: Job, controller: Controller, save: Callable[[Job], None]) -> None:
    """Keeps the job's time limit ahead of its wait, and leaves the total in a note after its tag."""
    while not job.is_evicted:
        is_over = not job.is_waiting
        minutes = math.ceil((job.waited_seconds + (0 if is_over else _REPORT_SECONDS)) / MINUTE)
        try:
            record = await controller.job(job.name)
            job.is_suspended = record is not None and record.state == "SUSPENDED"
            if record is None or record.state != "RUNNING" or job.is_evicted:
                await asyncio.sleep(_REPORT_SECONDS)  # Or the guard would ask again at its next look.
                return
            await controller.update_job(
                record, put_wait(record.tag_field, math.ceil(job.waited_seconds) or 1)
            )
            if minutes > job.added_minutes and record.has_time_limit:
                more = f"TimeLimit+={minutes - job.added_minutes}"
                await controller.run("scontrol", "update", f"JobId={record.address}", more)
                job.added_minutes = minutes
                save(job)
        except AgentError as error:
            log.warning("job %s: its wait for memory is not yet added to its time limit: %s", job.name, error)
            is_over = False
        if is_over and not job.is_waiting:
            return
        for _ in range(_REPORT_SECONDS * 2):
            was_waiting = job.is_waiting
            await asyncio.sleep(0.5)
            if was_waiting and not job.is_waiting:
                break


async def evict(job: Job, why: str, controller: Controller, enforcer: Cgroups | Processes) -> None:
    """The job is marked before it is killed, as accounting takes the tag at its end."""
    record, is_requeued, copying = None, False, None
    try:
        async with asyncio.timeout(_ANNOUNCE_SECONDS):
            # Many nodes of one job may run short at once, and only the first has to say so.
            await asyncio.sleep(random.uniform(0, min(5, (job.nodes - 1) / 100)))
            record = await controller.job(job.name)
            if record and record.tag and record.tag.state is TagState.EVICTED:
                record = None
            elif record:
                await _announce(job, record, why, controller)
                # Set first, since a requeue that gets no answer may still be carried out.
                if is_requeued := job.asks_requeue and record.may_requeue:
                    copying = _copy_error_log(job, controller, enforcer)
                    await controller.run("scontrol", "requeue", record.address)
                elif not enforcer.has_batch_step(job):
                    # The script must not carry on without this node. This also alerts the agent beside it.
                    await controller.run("scancel", "--batch", "--signal=STOP", record.address)
    except (AgentError, OSError) as error:
        log.warning(
            "job %s: the controller was not told of its eviction: %s", job.name, str(error) or "no answer"
        )
    try:
        has_script = enforcer.has_batch_step(job)
        enforcer.kill(job)
    except OSError:
        has_script = True  # It has ended.
    if record and (is_requeued or not has_script):
        await _follow(record, controller, is_requeued, has_script)
    if copying:
        await copying


async def _announce(job: Job, record: JobRecord, why: str, controller: Controller) -> None:
    # First, since the kernel may kill the job at any moment, and its log is then closed.
    with contextlib.suppress(AgentError):
        await controller.run("scontrol", "notify", record.raw_id, why)
    if tag := record.tag:
        field = put_tag(record.tag_field, replace(tag, state=TagState.EVICTED))
        waited_seconds = math.ceil(job.waited_seconds)
        await controller.update_job(record, put_wait(field, waited_seconds) if waited_seconds else field)
    await asyncio.sleep(_NOTICE_SECONDS)


def _copy_error_log(
    job: Job, controller: Controller, enforcer: Cgroups | Processes
) -> asyncio.Task[None] | None:
    """Where Slurm cannot give the second run another. The memory is needed, so it is not waited for.

    Also if it is the output file, since squeue does not show whether --error named that too.
    """
    if controller.release >= _STDERR_UPDATE_RELEASE:
        return None
    script = first_process(enforcer.pids(job).get("batch", ()), "slurmstepd")
    return asyncio.create_task(Outputs(script, STDERR).keep()) if script else None


async def _follow(evicted: JobRecord, controller: Controller, is_requeued: bool, has_script: bool) -> None:
    """Sees that the run ends. Slurm holds a requeued job back for cred_expire, in which it is restored."""
    since = time.monotonic()
    while (seconds := time.monotonic() - since) < _FOLLOW_SECONDS:
        try:
            record = await controller.job(evicted.raw_id)  # A requeue changes its SLUID.
            if record is None or record.state == "CANCELLED":
                return
            if record.state == "RUNNING":
                if record.start_time != evicted.start_time:
                    return
                # The agent beside its script ends that as out of memory. With none there, it must still end.
                if not has_script and seconds >= _BATCH_HOST_SECONDS:
                    await controller.run("scancel", "--state=RUNNING", record.address)
            elif not is_requeued:
                return
            elif record.state in ("PENDING", "EXPEDITING"):
                await _restore(record, controller)
                return
        except AgentError as error:
            log.warning("job %s: it is not yet known how its eviction ended: %s", evicted.raw_id, error)
        await asyncio.sleep(min(max(1, seconds / 5), _MAX_FOLLOW_PAUSE_SECONDS))


async def _restore(record: JobRecord, controller: Controller) -> None:
    # The second run gets logs of its own, so that the first's are kept.
    logs = {key: path for key, path in record.logs.items() if path and not path.startswith("/dev/")}
    if controller.release < _STDERR_UPDATE_RELEASE:
        logs.pop("StdErr", None)
    renamed = [f"{key}={path.removesuffix('.rerun')}.rerun" for key, path in logs.items()]
    if renamed:
        await controller.run("scontrol", "update", f"JobId={record.address}", *renamed)
    tag, booking = record.tag, record.booking
    if tag and booking:
        memory = f"MinMemory{'CPU' if booking.is_per_cpu else 'Node'}={booking.request_mib}"
        restored = replace(tag, held_unit_bytes=booking.request_mib * MIB, state=TagState.RESCUED)
        # In its owner's name, since memory that an admin sets is exempt from QOS and association limits.
        await controller.run("scontrol", f"--uid={record.uid}", "update", f"JobId={record.address}", memory)
        await controller.update_job(record, put_tag(record.tag_field, restored))
