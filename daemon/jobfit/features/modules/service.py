"""The process that takes in module loads, by gRPC and from the collector's log."""

import itertools
import os
import threading
import time
from functools import partial

from jobfit.daemon.feature_process import ProcessContext
from jobfit.daemon.network import LISTEN_AGAIN_SECONDS, listen, refusals_metric
from jobfit.features.modules.hook_report import parse_load_report
from jobfit.features.modules.intake import Intake
from jobfit.features.modules.load_keeper import LoadKeeper
from jobfit.features.modules.ownership import check_named_jobs
from jobfit.features.modules.settings import ModuleSettings
from jobfit.metrics import Metric
from jobfit.registry import hooks
from jobfit.rpc.callers import Refusal, user_name
from jobfit.rpc.listener import Call, Method
from jobfit.store.database import Store
from jobfit.units import DAY, MINUTE
from jobfit.v1.user_pb2 import SealedReply

# Where cores are short, Fit goes first: the hook has rsyslog to turn to.
_NICENESS = 5
_ROUND_SECONDS = 0.5
_EVENTS_IN_A_ROUND = 50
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

    def serve() -> None:
        with listening:
            methods = partial(_methods, context, store, intake)
            listen(context, "module_listener", "modules", methods, partial(intake.refuse, "grpc"))

    def check_jobs() -> None:
        is_full = next(checks) % _CHECKS_BETWEEN_FULL_ONES == 0
        since_time = time.time() - (_LONGEST_JOB_SECONDS if is_full else _RECENT_SECONDS)
        if wrong := check_named_jobs(store, context.settings.daemon.cluster, since_time):
            intake.refuse("store", Refusal.WRONG_JOB, wrong)

    context.repeat("module_loads", keeper.store_loads, lambda: _ROUND_SECONDS)
    context.repeat("module_news", partial(_tell, context, intake), lambda: _ROUND_SECONDS)
    context.repeat("module_jobs", check_jobs, lambda: context.settings.daemon.accounting_seconds)
    context.repeat("module_listener", serve, lambda: LISTEN_AGAIN_SECONDS)
    context.stopping.wait()
    with listening:  # Until the last call has been taken in.
        keeper.finish()


def _methods(context: ProcessContext, store: Store, intake: Intake) -> dict[str, Method]:
    async def report_loads(call: Call) -> SealedReply:
        now = time.time()
        intake.accept(parse_load_report(call.body), user_name(call.uid, now), now, "grpc")
        return SealedReply()

    methods: dict[str, Method] = {"ReportLoads": report_loads}
    if context.settings.users.listen == context.settings.of(ModuleSettings).listen:
        for user_methods in hooks(lambda each: each.user_methods):
            methods |= user_methods(context, store)
    return methods


def _tell(context: ProcessContext, intake: Intake) -> None:
    loads, refusals = intake.counts()
    context.tell(intake.take_events(time.time(), _EVENTS_IN_A_ROUND))
    context.publish(
        Metric("module_loads", "Modules reported as loaded.", loads, ("via",), is_counter=True),
        refusals_metric(refusals),
    )
