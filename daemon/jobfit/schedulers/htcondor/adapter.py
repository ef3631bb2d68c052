"""HTCondor, as the rest of jobfit sees it. Each method imports what it needs, so `undo` starts quickly."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from jobfit.core.records.site import Site
from jobfit.extras import require
from jobfit.options.terminal import progress_bar
from jobfit.schedulers.htcondor.schedd import schedds_of
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.interface import LiveImport, Queue, Sampler, SamplingLimits, Scheduler, Trial
from jobfit.schedulers.tasks import TaskContext
from jobfit.settings import Settings
from jobfit.setup.check import Check

if TYPE_CHECKING:
    from jobfit.formats.nodes import NodesByPartitions
    from jobfit.store.run_writer import Added


class HTCondorAdapter(Scheduler):
    def start_tasks(self, context: TaskContext) -> None:
        from jobfit.schedulers.htcondor.tasks import HTCondorTasks

        HTCondorTasks(context).start()

    @contextmanager
    def queues(self) -> Iterator[Sequence[Queue]]:
        from jobfit.schedulers.htcondor.queue import ScheddQueue

        schedds = schedds_of(self.settings.of(HTCondorSettings))
        with ExitStack() as stack:
            yield [ScheddQueue(stack.enter_context(schedd), self.settings) for schedd in schedds]

    def find_decision_id(self, job_id: str, partition: str | None) -> str | None:
        from jobfit.schedulers.htcondor.queue import find_decision_id

        return find_decision_id(job_id, partition, self.settings)

    def site(self) -> Site:
        return Site()  # A pool has no billing weights.

    def nodes(self, timeout_seconds: float) -> tuple[str, "NodesByPartitions"]:
        """Every schedd's jobs may run on every machine."""
        from jobfit.schedulers.htcondor.nodes import read_sizes

        own = self.settings.of(HTCondorSettings).model_copy(update={"timeout_seconds": timeout_seconds})
        with ExitStack() as stack:
            schedds = [stack.enter_context(schedd) for schedd in schedds_of(own)]
            return "", read_sizes(schedds[0], frozenset(schedd.name() for schedd in schedds))

    def names(self, kind: str) -> set[str] | None:
        """A schedd stands for a partition, and a job may name any accounting group."""
        if kind != "partition":
            return set() if kind == "qos" else None
        schedds = schedds_of(self.settings.of(HTCondorSettings))
        with ExitStack() as stack:
            return {stack.enter_context(schedd).name() for schedd in schedds}

    def steering_faults(self) -> list[str]:
        faults = [f"gpus.types.{name}: steer is for Slurm" for name in self.settings.gpus.steered]
        for profile, rule in self.settings.profiles.steer.items():
            if not rule.rank:
                faults.append(f"profiles.steer.{profile}: on HTCondor a rule needs a rank")
            elif not _is_expression(rule.rank):
                faults.append(f"profiles.steer.{profile}.rank: {rule.rank!r} is not a ClassAd expression")
        return faults

    def checks(self, trial: Trial) -> list[Check]:
        from jobfit.schedulers.htcondor.doctor import pool_checks

        return pool_checks(self.settings)

    def rehearse(self, trial: Trial, wait_seconds: float, tell: Callable[[str], None]) -> Check:
        from jobfit.schedulers.htcondor.doctor import rehearse_on_pool

        return rehearse_on_pool(self.settings, trial.partition, trial.account, wait_seconds, tell)

    def write_plugin(self, folder: Path, as_json: bool) -> None:
        from jobfit.schedulers.htcondor.setup import write_plugin

        write_plugin(folder, self.settings, as_json)

    def import_history(self, wanted: LiveImport) -> "Added":
        from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd
        from jobfit.schedulers.htcondor.formats.jobs import describe_ad
        from jobfit.schedulers.htcondor.history import import_span
        from jobfit.store.run_writer import Added

        def on_bad_ad(source: str, ad: Ad, fault: BadAd) -> None:
            wanted.on_problem(source, f"{describe_ad(ad)} is skipped: {fault}")

        added, cluster = Added(), wanted.cluster or self.settings.daemon.cluster
        store, schedds = wanted.open_store(), schedds_of(self.settings.of(HTCondorSettings))
        with progress_bar("Reading the schedds' history", len(schedds)) as advance:
            for schedd in schedds:
                with schedd:
                    skip = partial(on_bad_ad, f"schedd {schedd.label}")
                    added.count(import_span(store, schedd, cluster, wanted.span, skip))
                advance(1)
        return added

    def sampler(self, settings: Callable[[], Settings], limits: Callable[[], SamplingLimits]) -> Sampler:
        from jobfit.schedulers.htcondor.sampling import HTCondorSampler

        return HTCondorSampler(settings, limits)


def _is_expression(text: str) -> bool:
    classad = require("classad2", "htcondor")
    try:
        classad.ExprTree(text)
    except classad.ClassAdException:
        return False
    return True
