"""Starts, stops and restarts the companions. Each has a process, so none can slow or stop a decision."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from jobfit.core.events import Event
from jobfit.daemon import messages
from jobfit.daemon.children import spawn
from jobfit.daemon.companion import FromCompanion, ToCompanion, run_companion
from jobfit.daemon.link import Link
from jobfit.features.forecast.settings import ForecastSettings
from jobfit.features.modules.settings import ModuleSettings
from jobfit.features.running.settings import RunningSettings
from jobfit.metrics import Metric
from jobfit.settings import Settings

_STOP_SECONDS = 5
_LONGEST_RESPAWN_SECONDS = 60


@dataclass(frozen=True, slots=True)
class _Kind:
    name: str
    module: str  # Offers `run(companion)`, and is imported in the child alone.
    is_wanted: Callable[[Settings], bool]


_KINDS = (
    _Kind("modules", "jobfit.features.modules.service", lambda settings: settings.of(ModuleSettings).enabled),
    _Kind(
        "running",
        "jobfit.features.running.service",
        lambda settings: settings.of(RunningSettings).enabled and settings.daemon.scheduler != "none",
    ),
    _Kind(
        "forecast", "jobfit.features.forecast.service", lambda settings: settings.of(ForecastSettings).enabled
    ),
)


class Companions:
    """They run only while this daemon is the one acting."""

    def __init__(self, tell: Callable[[Event], object], note: Callable[[messages.TaskReport], None]) -> None:
        self._keepers = [_Keeper(kind, tell, note) for kind in _KINDS]

    def configure(self, settings: Settings | None) -> None:
        """None stops them all."""
        for keeper in self._keepers:
            keeper.configure(settings)

    def figures(self) -> list[Metric]:
        return [figure for keeper in self._keepers for figure in keeper.figures.values()]

    def wait_until_stopped(self) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        for keeper in self._keepers:
            keeper.is_idle.wait(max(0, deadline - time.monotonic()))


class _Keeper:
    """Keeps one companion running for as long as it is wanted."""

    def __init__(
        self, kind: _Kind, tell: Callable[[Event], object], note: Callable[[messages.TaskReport], None]
    ) -> None:
        self.figures: dict[str, Metric] = {}  # Replaced and never changed, since a scrape may be reading it.
        self.is_idle = threading.Event()
        self.is_idle.set()
        self._kind = kind
        self._tell = tell
        self._note = note
        self._changed = threading.Condition()
        self._settings: Settings | None = None
        self._link: Link[ToCompanion, FromCompanion] | None = None
        threading.Thread(target=self._keep, name=kind.name, daemon=True).start()

    def configure(self, settings: Settings | None) -> None:
        with self._changed:
            self._settings = settings if settings and self._kind.is_wanted(settings) else None
            if self._link:
                self._link.send_now(self._settings or messages.Stop())
            self._changed.notify()

    def _keep(self) -> None:
        pause_seconds = 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._settings is not None)
            started = time.monotonic()
            try:
                error = self._run_once()
            except OSError as failure:
                error = f"its process cannot be started: {failure}"
            self.figures = {}
            self.is_idle.set()
            if error:
                self._note(messages.TaskReport(self._kind.name, time.time(), 0, error))
                has_lasted = time.monotonic() - started > _LONGEST_RESPAWN_SECONDS
                pause_seconds = 1 if has_lasted else min(2 * pause_seconds + 1, _LONGEST_RESPAWN_SECONDS)
                with self._changed:
                    self._changed.wait(pause_seconds)

    def _run_once(self) -> str | None:
        """Why it ended, unless it was told to."""
        with self._changed:
            if self._settings is None:
                return None
            self.is_idle.clear()
            process, connection = spawn(run_companion, self._kind.name, self._kind.module, self._settings)
            self._link = link = Link[ToCompanion, FromCompanion](connection)
        error = None
        for message in link.receive():
            match message:
                case messages.Happened(events):
                    for event in events:
                        self._tell(event)
                case messages.Published(figures):
                    self.figures = self.figures | {figure.name: figure for figure in figures}
                case messages.TaskReport():
                    self._note(message)
                case messages.Unusable():
                    error = message.error
        self._link = None
        link.finish(1)
        process.join()
        connection.close()
        return error or (f"its process ended with code {process.exitcode}" if process.exitcode else None)
