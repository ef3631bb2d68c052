"""The process that samples running jobs and acts on zombies."""

import os
import time
from collections import Counter

from jobfit.core.records.change import Action
from jobfit.daemon.children import BACKGROUND_NICENESS
from jobfit.daemon.feature_process import ProcessContext
from jobfit.errors import JobfitError
from jobfit.features.running.rule import EXCUSES
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.watch import Round, Watch
from jobfit.metrics import Metric
from jobfit.schedulers.interface import scheduler_of
from jobfit.store.database import Store

_ACTIONS = (Action.ZOMBIE_NOTIFY, Action.ZOMBIE_HOLD, Action.ZOMBIE_CANCEL, Action.MEMORY_WARNING)


class _Watcher:
    def __init__(self, context: ProcessContext, store: Store) -> None:
        self._context = context
        self._store = store
        self._cluster = context.settings.daemon.cluster
        self._sampler = scheduler_of(context.settings).sampler(
            lambda: context.settings, lambda: context.settings.of(RunningSettings)
        )
        self._watch: Watch | None = None
        self._actions = Counter(dict.fromkeys(_ACTIONS, 0))
        self._started = 0.0

    def seconds_to_wait(self) -> float:
        """Never less than a tenth of the interval, so that a slow scheduler is not asked without a break."""
        interval = self._context.settings.of(RunningSettings).sample_seconds
        return max(interval / 10, self._started + interval - time.monotonic())

    def work(self) -> None:
        self._started = time.monotonic()
        sweep = self._sampler.sweep()
        if self._context.stopping.is_set():
            return
        # One that raises half-way is dropped, and the next starts from the store.
        watch, self._watch = self._watch or Watch(self._store, self._cluster, self._sampler), None
        result = watch.take(sweep, self._context.settings)
        self._watch = watch
        self._actions.update(result.actions)
        self._publish(result, watch)
        if result.faults:
            raise JobfitError(result.faults[0])

    def _publish(self, result: Round, watch: Watch) -> None:
        suspects = [suspect for suspect in result.suspects if not suspect.excuse]
        found = {method: sum(s.found_by == method for s in suspects) for method in ("rule", "model")}
        excused = {excuse: sum(s.excuse == excuse for s in result.suspects) for excuse in EXCUSES}
        precisions = {method: watch.learner.precision(method) for method in found}
        self._context.publish(
            Metric("running_jobs", "Running and suspended jobs.", result.jobs),
            Metric("running_jobs_sampled", "Those whose use the last round read.", result.sampled),
            Metric("zombies", "Suspects.", found, ("found_by",)),
            Metric("zombies_excused", "Quiet jobs that are no suspects.", excused, ("excuse",)),
            Metric(
                "zombie_core_hours_at_stake",
                "What suspects will hold until their time limits.",
                sum(suspect.core_hours_at_stake for suspect in suspects),
            ),
            Metric(
                "zombie_precision",
                "The share of the latest flags that fresh outcomes bore out.",
                {method: share for method, share in precisions.items() if share is not None},
                ("found_by",),
            ),
            Metric(
                "zombie_model_in_use",
                "1 while the model is as precise as the rule.",
                watch.learner.model_leads,
            ),
            Metric("memory_warnings", "Jobs whose memory is set to reach its limit.", result.memory_warnings),
            Metric(
                "running_actions",
                "Notices, holds and cancels.",
                {str(action): count for action, count in self._actions.items()},
                ("action",),
                is_counter=True,
            ),
        )


def run(context: ProcessContext) -> None:
    # A round over a large cluster takes seconds of CPU, and Fit must not wait for it.
    os.nice(BACKGROUND_NICENESS)
    with Store.open(context.settings.daemon.store, create=False) as store:
        watcher = _Watcher(context, store)
        context.repeat("sampling", watcher.work, watcher.seconds_to_wait)
        context.stopping.wait()
