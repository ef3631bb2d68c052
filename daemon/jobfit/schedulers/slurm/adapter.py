"""Slurm, as the rest of jobfit sees it. Each method imports what it needs, so that `undo` starts quickly."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from jobfit.core.records.site import Site
from jobfit.options.terminal import progress_bar
from jobfit.schedulers.interface import (
    LiveImport,
    OverdrawnNode,
    Queue,
    Role,
    Sampler,
    SamplingLimits,
    Scheduler,
    SchedulerError,
    Trial,
)
from jobfit.schedulers.slurm.settings import PluginSettings, SlurmSettings
from jobfit.schedulers.tasks import TaskContext
from jobfit.settings import Settings
from jobfit.setup.check import Check
from jobfit.units import MIB
from jobfit.v1.fit_pb2 import FitRequest

if TYPE_CHECKING:
    from jobfit.formats.nodes import NodesByPartitions
    from jobfit.store.run_writer import Added

log = logging.getLogger(__name__)


class SlurmAdapter(Scheduler):
    @property
    def tag_field(self) -> str:
        return self.settings.of(SlurmSettings).tag_field

    @property
    def submit_deadline_seconds(self) -> float:
        return self.settings.of(PluginSettings).deadline_milliseconds / 1000

    def start_tasks(self, context: TaskContext) -> None:
        from jobfit.schedulers.slurm.tasks import SlurmTasks

        SlurmTasks(context).start()

    @contextmanager
    def queues(self) -> Iterator[Sequence[Queue]]:
        from jobfit.schedulers.slurm.scheduler import Slurm

        yield [Slurm(self.settings.of(SlurmSettings))]

    def find_decision_id(self, job_id: str, partition: str | None) -> str | None:
        with suppress(SchedulerError), self.queues() as (queue,):
            for job in queue.queue():
                if job.tag and job_id.partition("_")[0] in (job.job_id, job.array_job_id):
                    return job.tag.decision_id
        return None

    def site(self) -> Site:
        from jobfit.schedulers.slurm.site import read_site

        return read_site(self.settings.of(SlurmSettings))

    def nodes(self, timeout_seconds: float) -> tuple[str, "NodesByPartitions"]:
        from jobfit.schedulers.slurm.site import read_nodes

        return read_nodes(
            self.settings.of(SlurmSettings).model_copy(update={"timeout_seconds": timeout_seconds})
        )

    def names(self, kind: str) -> set[str] | None:
        from jobfit.schedulers.slurm.commands import show_records
        from jobfit.schedulers.slurm.configuration import Configuration
        from jobfit.schedulers.slurm.limits import show_rows

        slurm = self.settings.of(SlurmSettings)
        if kind == "partition":
            return {fields["PartitionName"] for fields in show_records("partition", "PartitionName", slurm)}
        configuration = Configuration.read(slurm)
        if not configuration.has_accounting:
            return set() if kind == "qos" else None
        if kind == "qos":
            return {row["Name"] for row in show_rows("qos", ("Name",), slurm)}
        own = [f"cluster={configuration.text('ClusterName')}"]
        return {row["Account"] for row in show_rows("association", ("Account",), slurm, own)}

    def roles(self, user: str | None = None) -> dict[str, Role]:
        from jobfit.schedulers.slurm.limits import show_rows

        where = ["withcoord", *([f"name={user}"] if user else [])]
        rows = show_rows(
            "user", ("User", "AdminLevel", "Coordinators"), self.settings.of(SlurmSettings), where
        )
        return {
            row["User"]: Role(
                row["AdminLevel"] in ("Operator", "Administrator"),
                tuple(filter(None, row["Coordinators"].split(","))),
            )
            for row in rows
        }

    def overdrawn_nodes(self) -> list[OverdrawnNode] | None:
        from jobfit.schedulers.slurm.agents import read_agents

        return [
            OverdrawnNode(agent.node, beat.overdraft_mib * MIB, beat.waiting_jobs, agent.is_closed)
            for agent in read_agents(self.settings.of(SlurmSettings))
            if agent.status == "live" and (beat := agent.heartbeat)
            if beat.overdraft_mib or beat.waiting_jobs or agent.is_closed
        ]

    def steering_faults(self) -> list[str]:
        from jobfit.core.policy.gpus import unreal_gpu_types
        from jobfit.core.policy.steering import unreal_targets

        rules = self.settings.profiles.steer
        if ranked := [profile for profile, rule in rules.items() if rule.rank]:
            return [f"profiles.steer.{profile}: a rank is for HTCondor" for profile in ranked]
        try:
            site = self.site()
            return unreal_targets(self.settings, site) + unreal_gpu_types(self.settings.gpus, site)
        except SchedulerError as error:  # The daemon must start while the controller is down.
            log.warning("the steering rules were not checked, and a wrong one steers nothing: %s", error)
            return []

    def checks(self, trial: Trial) -> list[Check]:
        from jobfit.schedulers.slurm.doctor.cluster import slurm_checks

        return slurm_checks(self.settings, _sbatch_options(trial))

    def rehearse(self, trial: Trial, wait_seconds: float, tell: Callable[[str], None]) -> Check:
        from jobfit.schedulers.slurm.doctor.rehearsal import rehearse_on_slurm

        return rehearse_on_slurm(self.settings.of(SlurmSettings), _sbatch_options(trial), wait_seconds, tell)

    def write_plugin(self, folder: Path, as_json: bool) -> None:
        from jobfit.schedulers.slurm.setup.command import write_plugin

        write_plugin(folder, self.settings, as_json)

    def import_history(self, wanted: LiveImport) -> "Added":
        from jobfit.schedulers.slurm.accounting import ended_runs
        from jobfit.schedulers.slurm.configuration import Configuration
        from jobfit.schedulers.slurm.follow import import_span

        slurm, span = self.settings.of(SlurmSettings), wanted.span
        name = wanted.cluster or Configuration.read(slurm).text("ClusterName")
        read = partial(ended_runs, settings=slurm, cluster=wanted.cluster)
        with progress_bar("Reading Slurm's accounting", span[1] - span[0]) as advance:
            store, history = wanted.open_store(), self.settings.history
            return import_span(store, read, name, span, history, again=wanted.again, on_progress=advance)

    def sampler(self, settings: Callable[[], Settings], limits: Callable[[], SamplingLimits]) -> Sampler:
        from jobfit.schedulers.slurm.sampling import SlurmSampler

        return SlurmSampler(settings, limits)

    def is_batch_script(self, path: Path) -> bool:
        from jobfit.schedulers.slurm.batch_script import read_batch_script

        return read_batch_script(path) is not None

    def script_request(
        self, path: Path | None, environment: Mapping[bytes, bytes], flags: Mapping[str, object]
    ) -> FitRequest:
        from jobfit.schedulers.slurm.batch_script import apply_flags, read_script, script_request

        request = script_request(path, read_script(path) if path else b"", environment)
        apply_flags(request, flags)
        return request


def _sbatch_options(trial: Trial) -> list[str]:
    named = {"partition": trial.partition, "account": trial.account, "qos": trial.qos}
    return [f"--{option}={value}" for option, value in named.items() if value]
