"""Running jobs on HTCondor: one query to each schedd, for the few attributes that tell of use."""

import time
from collections.abc import Callable

from jobfit.schedulers.htcondor.formats import jobs as ads
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd
from jobfit.schedulers.htcondor.groups import constraint_of
from jobfit.schedulers.htcondor.requests import TRAIT_ATTRIBUTES, VANILLA, changeable_traits
from jobfit.schedulers.htcondor.schedd import schedds_of
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.interface import (
    FromAgents,
    RunKey,
    RunningJob,
    SamplingLimits,
    SchedulerError,
    Stop,
    Sweep,
)
from jobfit.settings import Settings
from jobfit.units import KIB, MIB

_PARALLEL = 11
# Other universes, such as DAGMan's and the grid's, hold no slot here or report no use.
_HOLDS_A_SLOT = (
    f"member(JobStatus, {{{ads.RUNNING}, {ads.TRANSFERRING}, {ads.SUSPENDED}}}) "
    f"&& member(JobUniverse, {{{VANILLA}, {_PARALLEL}}})"
)
_TRANSFERS = ("TransferringInput", "TransferringOutput", "TransferQueued")
_BYTES_OF_IO = {
    "BlockReadKbytes": KIB,
    "BlockWriteKbytes": KIB,
    "NetworkInputMb": 1e6,
    "NetworkOutputMb": 1e6,
}
_ATTRIBUTES = (
    *(*ads.ID_ATTRIBUTES, *ads.NAME_ATTRIBUTES, *ads.LIMIT_ATTRIBUTES, *_TRANSFERS, *_BYTES_OF_IO),
    *("JobStatus", "JobCurrentStartDate", "ServerTime", "AcctGroup", "JobfitDecision"),
    *("CpusProvisioned", "GPUsProvisioned", "MemoryProvisioned", "CurrentHosts", "TotalSuspensions"),
    *("RemoteUserCpu", "RemoteSysCpu", "ResidentSetSize_RAW", "DiskUsage_RAW", "GPUsAverageUsage"),
    *("StatsLifetimeStarter", "JobfitBooking", "RemoteHost", "QDate", *TRAIT_ATTRIBUTES),
)
# A starter is silent once its clock has stood for this many times as long as values may be stale.
_SILENCE = 1.5


class HTCondorSampler:
    may_be_stale = True

    def __init__(self, settings: Callable[[], Settings], limits: Callable[[], SamplingLimits]) -> None:
        self._limits = limits
        self._schedds = {schedd.label: schedd for schedd in schedds_of(settings().of(HTCondorSettings))}
        # For each run: its starter's clock, and when that was first seen.
        self._heard: dict[RunKey, tuple[int | None, float]] = {}

    def sweep(self, from_agents: FromAgents = list) -> Sweep:
        sweep = Sweep()
        for source in self._schedds:
            try:
                sweep.jobs += self._query(source, _HOLDS_A_SLOT)
            except SchedulerError as error:
                sweep.unreachable.add(source)
                sweep.faults.append(str(error))
        from_agents(sweep.jobs)
        keys = {job.key for job in sweep.jobs}
        self._heard = {
            key: at for key, at in self._heard.items() if key in keys or key[0] in sweep.unreachable
        }
        return sweep

    def look_again(self, job: RunningJob, from_agents: FromAgents = list) -> RunningJob | None:
        same = self._query(job.source, _this_run(job))
        from_agents(same)
        return next(iter(same), None)

    def stop(self, job: RunningJob, how: Stop) -> str | None:
        action = "Hold" if how == "hold" else "Remove"
        done = self._schedds[job.source].act(action, _this_run(job), "jobfit: it stopped making progress")
        return None if done else "it has ended, or the daemon is no queue superuser"

    def close(self) -> None:
        for schedd in self._schedds.values():
            schedd.close()

    def _query(self, source: str, constraint: str) -> list[RunningJob]:
        jobs = []
        for ad in self._schedds[source].query(constraint, _ATTRIBUTES):
            try:
                job = _job(source, ad)
                if not self._is_silent(job, ad.number("StatsLifetimeStarter")):
                    _fill(job, ad)
            except BadAd:
                continue  # Its owner can write any of these. Such a job is not watched.
            jobs.append(job)
        return jobs

    def _is_silent(self, job: RunningJob, starter_seconds: int | None) -> bool:
        """A job whose machine has lost touch stays running in the queue, with its last values."""
        now = time.monotonic()
        before, since = self._heard.get(job.key, (None, now))
        if starter_seconds is None or starter_seconds != before:
            self._heard[job.key] = (starter_seconds, now)
            return False
        return now - since > _SILENCE * self._limits().stale_seconds


def _this_run(job: RunningJob) -> str:
    return (
        f"{constraint_of(job.job)} && JobStatus == {ads.RUNNING} && JobCurrentStartDate == {job.start_time}"
    )


def _job(source: str, ad: Ad) -> RunningJob:
    ids, start_time = ads.job_ids(ad), ads.required(ad, "JobCurrentStartDate")
    # A booked job may use all that it asked for.
    memory_mib = (
        max(ad.number("MemoryProvisioned") or 0, ad.record("JobfitBooking").number("Request") or 0) or None
    )
    slot, _, machine = (ad.text("RemoteHost") or "").partition("@")
    return RunningJob(
        source=source,
        raw_job_id=ids.raw_job_id,
        job=ids.job_id,
        start_time=start_time,
        user=ads.owner_of(ad),
        account=ad.text("AcctGroup"),
        partition=ids.schedd,
        name=ads.job_name(ad),
        decision_id=ad.record("JobfitDecision").text("Id"),
        traits=frozenset(changeable_traits(ad)),
        cpus=ad.number("CpusProvisioned"),
        gpus=ad.number("GPUsProvisioned") or 0,
        nodes=ad.number("CurrentHosts") or 1,
        # The parallel universe names only its first machine.
        hosts=(machine.rpartition("@")[2].partition(".")[0],)
        if (ad.number("CurrentHosts") or 1) == 1
        else (),
        slot=slot,
        submit_time=ad.number("QDate"),
        memory_limit_bytes=memory_mib and memory_mib * MIB,
        time_limit_seconds=ads.time_limit_seconds(ad),
        elapsed_seconds=max(0, (ad.number("ServerTime") or time.time()) - start_time),
        # While its files are moved or wait to be, it cannot work.
        suspended=ad.number("JobStatus") != ads.RUNNING or any(map(ad.flag, _TRANSFERS)),
    )


def _fill(job: RunningJob, ad: Ad) -> None:
    if (user_seconds := ad.real("RemoteUserCpu")) is not None:
        job.cpu_seconds = user_seconds + (ad.real("RemoteSysCpu") or 0)
    job.memory_bytes = (ad.number("ResidentSetSize_RAW") or 0) * KIB or None
    job.disk_bytes = (ad.number("DiskUsage_RAW") or 0) * KIB or None
    # Without cgroups these stay at 0.
    job.io_bytes = sum((ad.real(name) or 0) * unit for name, unit in _BYTES_OF_IO.items()) or None
    if (busy_gpus := ad.real("GPUsAverageUsage")) is not None:
        job.gpu_utilization = min(1, busy_gpus / max(1, job.gpus))
    # A suspension between two samples starts the count of quiet time anew.
    job.nodes_seen, job.steps = 1, ad.number("TotalSuspensions")
