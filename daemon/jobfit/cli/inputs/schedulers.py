"""Importing from a scheduler's own records."""

from collections.abc import Callable
from functools import partial

from jobfit.cli.inputs.files import Problems
from jobfit.cli.terminal import progress_bar
from jobfit.formats.htcondor.classad import Ad, BadAd
from jobfit.formats.htcondor.jobs import describe_ad
from jobfit.formats.reading import Problem
from jobfit.history.backfill import backfill
from jobfit.history.schedd import import_span
from jobfit.schedulers.htcondor.schedd import schedds_of
from jobfit.schedulers.slurm.accounting import ended_runs
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.run_writer import Added


def import_schedds(
    store: Store, settings: Settings, span: tuple[int, int], cluster: str | None, problems: Problems
) -> Added:
    def on_bad_ad(source: str, ad: Ad, fault: BadAd) -> None:
        problems.add(Problem(source, None, f"{describe_ad(ad)} is skipped: {fault}"))

    added, cluster = Added(), cluster or settings.daemon.cluster
    schedds = schedds_of(settings.htcondor)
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
    name = cluster or Configuration.read(settings.slurm).text("ClusterName")
    read = partial(ended_runs, settings=settings.slurm, cluster=cluster)
    start_time, end_time = span
    with progress_bar("Reading Slurm's accounting", end_time - start_time) as advance:
        return backfill(open_store(), read, name, span, settings.history, again=again, on_progress=advance)
