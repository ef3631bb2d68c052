"""The process that takes in module loads, by gRPC and from the collector's log, and answers users."""

import asyncio
import itertools
import os
import threading
import time
from functools import partial
from pathlib import Path

from jobfit.daemon.feature_process import ProcessContext
from jobfit.daemon.messages import TaskReport
from jobfit.features.modules.hook_report import Refusal
from jobfit.features.modules.intake import Intake
from jobfit.features.modules.load_keeper import LoadKeeper
from jobfit.features.modules.ownership import check_named_jobs
from jobfit.features.modules.settings import ModuleSettings
from jobfit.features.users.answers import Answers
from jobfit.features.users.service import serve
from jobfit.metrics import Metric
from jobfit.store.database import Store
from jobfit.units import DAY, MINUTE

# Where cores are short, Fit goes first: the hook has rsyslog to turn to.
_NICENESS = 5
_ROUND_SECONDS = 0.5
_EVENTS_IN_A_ROUND = 50
_LISTEN_AGAIN_SECONDS = 5
# Most jobs are known within a minute of their loads. One that carries no tag is known only when it has ended.
_RECENT_SECONDS = 10 * MINUTE
_LONGEST_JOB_SECONDS = 60 * DAY
_CHECKS_BETWEEN_FULL_ONES = 30


def run(context: ProcessContext) -> None:
    os.nice(_NICENESS)
    store = Store.open(context.settings.daemon.store, create=True)
    intake = Intake(context.settings.of(ModuleSettings).rows_per_user_per_day)
    keeper = LoadKeeper(context, store, intake)
    listening, checks = threading.Lock(), itertools.count()

    def listen() -> None:
        with listening:
            _listen(context, store, intake)

    def check_jobs() -> None:
        is_full = next(checks) % _CHECKS_BETWEEN_FULL_ONES == 0
        since_time = time.time() - (_LONGEST_JOB_SECONDS if is_full else _RECENT_SECONDS)
        if wrong := check_named_jobs(store, context.settings.daemon.cluster, since_time):
            intake.refuse("store", Refusal.WRONG_JOB, wrong)

    context.repeat("module_loads", keeper.store_loads, lambda: _ROUND_SECONDS)
    context.repeat("module_news", partial(_tell, context, intake), lambda: _ROUND_SECONDS)
    context.repeat("module_jobs", check_jobs, lambda: context.settings.daemon.accounting_seconds)
    context.repeat("module_listener", listen, lambda: _LISTEN_AGAIN_SECONDS)
    context.stopping.wait()
    with listening:  # Until the last call has been taken in.
        keeper.finish()


def _listen(context: ProcessContext, store: Store, intake: Intake) -> None:
    """A port that is taken fails this task alone, and the log is still read."""

    def address() -> tuple[str, Path] | None:
        settings = context.settings.of(ModuleSettings)
        is_wanted = settings.listen and not context.stopping.is_set()
        return (settings.listen, settings.munge_socket) if is_wanted else None

    def report_success() -> None:
        context.send(TaskReport("module_listener", time.time(), 0, None))

    answers = Answers(store, lambda: context.settings)
    while bound := address():
        asyncio.run(serve(*bound, intake, answers, report_success, lambda: address() == bound))


def _tell(context: ProcessContext, intake: Intake) -> None:
    loads, refusals = intake.counts()
    context.tell(intake.take_events(time.time(), _EVENTS_IN_A_ROUND))
    context.publish(
        Metric("module_loads", "Modules reported as loaded.", loads, ("via",), is_counter=True),
        Metric("refused_messages", "Reports and calls refused.", refusals, ("at", "cause"), is_counter=True),
    )
