"""Brings the engine the profiles that the site adopts, with what the stored history teaches about them."""

import logging
import time
from collections.abc import Callable

from jobfit.core.events import Event, ProfilesAdopted
from jobfit.core.profile.built_in import PROFILES
from jobfit.core.records.profile import ProfileSet
from jobfit.daemon.children import BACKGROUND_NICENESS, run_in_child
from jobfit.schedulers.tasks import TaskContext
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.decisions import claimed_by
from jobfit.store.profiles import adopted_profiles, adoption_time
from jobfit.store.runs import latest_ended

log = logging.getLogger(__name__)

# Reading a stored decision is slow, and a module's habits rest on its latest runs.
_RUNS_WITH_MODULES = 20_000
_CHECK_SECONDS = 5


def start(context: TaskContext) -> None:
    watch = ProfileWatch(context.store, context.profiles, context.tell)
    context.repeat(
        "profiles",
        lambda: watch.keep(context.settings()),
        lambda: min(_CHECK_SECONDS, context.settings().daemon.accounting_seconds),
    )


class ProfileWatch:
    def __init__(self, store: Store, in_use: ProfileSet | None, tell: Callable[[list[Event]], None]) -> None:
        self._store = store
        self._in_use = in_use
        self._tell = tell
        self._seen_time: float | None = -1.0
        self._unmatched: list[str] = []

    def keep(self, settings: Settings) -> None:
        """The engine goes on with the old profiles until the new ones are learned."""
        cluster = settings.daemon.cluster
        if (adopted_time := adoption_time(self._store, cluster)) != self._seen_time:
            adopted = adopted_profiles(self._store, cluster)
            if adopted != self._in_use:
                learned = run_in_child(BACKGROUND_NICENESS, _learn, settings, adopted)
                now = time.time()
                self._tell([ProfilesAdopted(now, now, adopted, learned)])
                self._in_use = adopted
                log.info("jobs are now classified as %s", ", ".join(self._names()))
            self._seen_time = adopted_time
        unmatched = sorted(set(settings.profiles.steer) - set(self._names()))
        if unmatched and unmatched != self._unmatched:
            log.warning("profiles.steer has rules for profiles that are not in use: %s", ", ".join(unmatched))
        self._unmatched = unmatched

    def _names(self) -> tuple[str, ...]:
        return self._in_use.names if self._in_use else PROFILES


def _learn(settings: Settings, adopted: ProfileSet | None) -> str:
    from jobfit.replay.driver import learn_history

    cluster = settings.daemon.cluster
    with Store.open(settings.daemon.store, create=False) as store:
        runs, _ = latest_ended(store, cluster or None, settings.learning.history_runs)
        tagged = [run for run in runs if run.tag][-_RUNS_WITH_MODULES:]
        job_ids = {run.array_job_id or run.job_id for run in tagged}
        decision_of = dict(claimed_by(store, job_ids, [cluster] if cluster else []))
    engine = learn_history(runs, settings, adopted)
    # Accounting has no modules, but our own decisions have.
    profiler = engine.predictor.profiler
    for run in tagged:
        decision, place = decision_of.get(run.array_job_id or run.job_id), profiler.label_of(run)
        if decision and decision.request.user == run.user and place is not None:
            profiler.learn_modules(decision.request, place)
    return engine.state.predictor.profiler.model.to_json()
