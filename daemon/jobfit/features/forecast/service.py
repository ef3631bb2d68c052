"""The process that exports the forecast. It only waits: a child does each hour's work, and then ends."""

import logging
import time

from jobfit.daemon.children import BACKGROUND_NICENESS, run_in_child
from jobfit.daemon.feature_process import ProcessContext
from jobfit.metrics import Metric
from jobfit.settings import Settings
from jobfit.units import HOUR, MINUTE

log = logging.getLogger(__name__)

# Accounting has by then reported the hour that is over.
_PAST_THE_HOUR_SECONDS = 2 * MINUTE
# A new daemon is still reading its first history.
_RETRY_SECONDS = 5 * MINUTE


class _Exporter:
    def __init__(self, context: ProcessContext) -> None:
        self._context = context
        self._figures: list[Metric] = []
        self._start_time: int | None = None
        self._has_said_why = False

    def refresh(self) -> None:
        self._start_time = None
        result = run_in_child(BACKGROUND_NICENESS, _forecast, self._context.settings, int(time.time()))
        if isinstance(result, str):
            # No fault: the history has only to grow.
            if not self._has_said_why:
                log.info("no forecast yet: %s", result)
            self._has_said_why = True
            self._figures = [Metric(old.name, old.meaning, {}, old.labels) for old in self._figures]
        else:
            self._start_time, self._figures = result
        self._context.publish(*self._figures)

    def seconds_to_wait(self) -> float:
        if self._start_time is None:
            return _RETRY_SECONDS
        return (self._start_time + _PAST_THE_HOUR_SECONDS - time.time()) % HOUR


def run(context: ProcessContext) -> None:
    exporter = _Exporter(context)
    context.repeat("demand", exporter.refresh, exporter.seconds_to_wait)
    context.stopping.wait()


def _forecast(settings: Settings, now: int) -> tuple[int, list[Metric]] | str:
    from jobfit.features.forecast.metrics import (
        forecast_figures,  # Its libraries load in the child alone.
    )

    return forecast_figures(settings, now)
