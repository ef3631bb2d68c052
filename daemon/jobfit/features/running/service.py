"""The process that takes agents' samples, asks the scheduler for the rest, and acts on zombies."""

import asyncio
import math
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from jobfit.agent.sampling.reports import KEEP_SECONDS
from jobfit.core.records.change import Action
from jobfit.daemon.children import BACKGROUND_NICENESS
from jobfit.daemon.feature_process import ProcessContext
from jobfit.daemon.messages import TaskReport
from jobfit.daemon.network import LISTEN_AGAIN_SECONDS, refusals_metric
from jobfit.errors import JobfitError
from jobfit.features.running.from_agents import Endings, fill
from jobfit.features.running.intake import Inbox, Intake
from jobfit.features.running.rule import EXCUSES
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.tables import last_round_time
from jobfit.features.running.watch import Round, Watch
from jobfit.metrics import Metric
from jobfit.schedulers.interface import FromAgents, RunningJob, scheduler_of
from jobfit.store.database import Store
from jobfit.store.runs import add_runs

_ACTIONS = (Action.ZOMBIE_NOTIFY, Action.ZOMBIE_HOLD, Action.ZOMBIE_CANCEL, Action.MEMORY_WARNING)
# An agent's sample is of use for this many of its intervals. Those that it has kept arrive within as many.
_FRESH_SAMPLES = 2.5
_ENDINGS_SECONDS = 1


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
        self.inbox = Inbox(lambda: self._round_seconds)
        self.endings = Endings(self.inbox, self._cluster)
        self._from_agents_count = 0
        self._has_waited = False

    @property
    def _round_seconds(self) -> float:
        return self._context.settings.of(RunningSettings).sample_seconds

    @property
    def _fresh_seconds(self) -> float:
        return _FRESH_SAMPLES * self._context.settings.agent.sample_seconds

    def _from_agents(self, jobs: Sequence[RunningJob]) -> list[RunningJob]:
        records = self.inbox.latest(time.time() - self._fresh_seconds, math.inf)
        others = fill(jobs, records, self._round_seconds)
        self._from_agents_count = len(jobs) - len(others)
        return others

    def _missed_rounds(self, last_time: float) -> Iterator[tuple[float, FromAgents]]:
        seconds, now = self._round_seconds, time.time()
        for stretch in range(int(max(last_time, now - KEEP_SECONDS) // seconds) + 1, int(now // seconds)):
            if records := self.inbox.latest(stretch * seconds, (stretch + 1) * seconds):
                yield (stretch + 1) * seconds, partial(fill, records=records, round_seconds=seconds)

    def seconds_to_wait(self) -> float:
        """Never less than a tenth of the interval, so that a slow scheduler is not asked without a break."""
        interval = self._context.settings.of(RunningSettings).sample_seconds
        return max(interval / 10, self._started + interval - time.monotonic())

    def work(self) -> None:
        if self._context.settings.agent.listen and not self._has_waited:
            # Rounds are stored in order, so what agents have kept for us must arrive first.
            self._has_waited = not self._context.stopping.wait(self._fresh_seconds)
        self._started, started_time = time.monotonic(), time.time()
        self.inbox.drop_samples(started_time - KEEP_SECONDS)  # The scheduler may be away for days.
        sweep = self._sampler.sweep(self._from_agents)
        from_agents_count = self._from_agents_count
        if self._context.stopping.is_set():
            return
        # One that raises half-way is dropped, and the next starts from the store.
        watch, self._watch = self._watch, None
        if watch is None:
            watch = Watch(self._store, self._cluster, self._sampler, from_agents=self._from_agents)
            self.endings.expect(watch.open_jobs)
        last_time = last_round_time(self._store, [self._cluster])
        if last_time and started_time - last_time > 2 * self._round_seconds:
            watch.make_up(sweep, self._missed_rounds(last_time))
        self.inbox.drop_samples(started_time - self._fresh_seconds)
        result = watch.take(sweep, self._context.settings)
        self._watch = watch
        self.endings.expect(watch.open_jobs)
        self._context.publish(
            Metric("running_jobs_from_agents", "Those that their nodes' agents sampled.", from_agents_count)
        )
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
            Metric("idle_gpus", "Those of suspects.", sum(suspect.idle_gpus or 0 for suspect in suspects)),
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


def _listen(context: ProcessContext, intake: Intake) -> None:
    """Until agent.listen is empty or the process stops."""

    def wanted() -> tuple[str, object]:
        return "" if context.stopping.is_set() else context.settings.agent.listen, context.settings.users

    def goes_on() -> bool:
        context.send(TaskReport("agent_listener", time.time(), 0, None))
        context.publish(refusals_metric({("agents", cause.value): n for cause, n in intake.refusals.items()}))
        return wanted() == bound

    while (bound := wanted())[0]:
        asyncio.run(intake.serve(context.settings, goes_on))


def run(context: ProcessContext) -> None:
    # A round over a large cluster takes seconds of CPU, and Fit must not wait for it.
    os.nice(BACKGROUND_NICENESS)
    with Store.open(context.settings.daemon.store, create=False) as store:
        watcher = _Watcher(context, store)
        context.repeat("sampling", watcher.work, watcher.seconds_to_wait)
        intake = Intake(watcher.inbox)
        context.repeat("agent_listener", partial(_listen, context, intake), lambda: LISTEN_AGAIN_SECONDS)
        context.repeat(
            "peaks", lambda: add_runs(store, watcher.endings.take_runs()), lambda: _ENDINGS_SECONDS
        )
        context.stopping.wait()
