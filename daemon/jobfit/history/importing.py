"""Importing from a scheduler's own records."""

from collections.abc import Callable
from functools import partial

from jobfit.formats.reading import Problem
from jobfit.history.files import Problems
from jobfit.options.terminal import progress_bar
from jobfit.schedulers.htcondor.follow import import_span
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd
from jobfit.schedulers.htcondor.formats.jobs import describe_ad
from jobfit.schedulers.htcondor.schedd import schedds_of
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.slurm.accounting import ended_runs
from jobfit.schedulers.slurm.backfill import backfill
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.run_writer import Added


def import_schedds(
    store: Store, settings: Settings, span: tuple[int, int], cluster: str | None, problems: Problems
) -> Added:
    def on_bad_ad(source: str, ad: Ad, fault: BadAd) -> None:
        problems.add(Problem(source, None, f"{describe_ad(ad)} is skipped: {fault}"))

    added, cluster = Added(), cluster or settings.daemon.cluster
    schedds = schedds_of(settings.of(HTCondorSettings))
    with progress_bar("Reading the schedds' history", len(schedds)) as advance:
        for schedd in schedds:
            with schedd:
                source = f"schedd {schedd.label}"
                added.count(import_span(store, schedd, cluster, span, partial(on_bad_ad, source)))
            advance(1)
    problems.tell_of_the_rest()
    return added


def import_slurm(
    open_store: Callable[[], Store],
    settings: Settings,
    span: tuple[int, int],
    cluster: str | None,
    again: bool,
) -> Added:
    """The store is opened once Slurm has answered, so that a host without it is left no empty one."""
    name = cluster or Configuration.read(settings.of(SlurmSettings)).text("ClusterName")
    read = partial(ended_runs, settings=settings.of(SlurmSettings), cluster=cluster)
    start_time, end_time = span
    with progress_bar("Reading Slurm's accounting", end_time - start_time) as advance:
        return backfill(open_store(), read, name, span, settings.history, again=again, on_progress=advance)
