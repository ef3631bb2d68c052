"""A feature's network port, kept open across reloads."""

import asyncio
import time
from collections.abc import Callable, Mapping

from jobfit.daemon.feature_process import ProcessContext
from jobfit.daemon.messages import TaskReport
from jobfit.metrics import Metric
from jobfit.rpc.callers import Refusal
from jobfit.rpc.listener import Listener, Method

# A port that is taken fails its task, which is tried again after this long.
LISTEN_AGAIN_SECONDS = 5


def listen(
    context: ProcessContext,
    task: str,
    table: str,
    methods: Callable[[], Mapping[str, Method]],
    on_refusal: Callable[[Refusal], None],
) -> None:
    """Serves at the `listen` of that table of the settings, until it is empty or the process stops."""

    def wanted() -> tuple[str, object]:
        address = "" if context.stopping.is_set() else getattr(context.settings, table).listen
        return address, context.settings.users

    def goes_on() -> bool:
        context.send(TaskReport(task, time.time(), 0, None))
        return wanted() == bound

    while (bound := wanted())[0]:
        listener = Listener(context.settings, methods(), on_refusal)
        asyncio.run(listener.serve(bound[0], f"{table}.listen", goes_on))


def refusals_metric(counts: dict[tuple[str, str], int]) -> Metric:
    return Metric("refused_messages", "Reports and calls refused.", counts, ("at", "cause"), is_counter=True)
