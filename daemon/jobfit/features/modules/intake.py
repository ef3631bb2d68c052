"""Takes in the hook's reports, once each, and holds them folded until they are stored."""

import threading
from collections import Counter

from jobfit.core.events import ModulesLoaded
from jobfit.features.modules.hook_report import Report
from jobfit.features.modules.news import News
from jobfit.features.modules.ownership import CLOCK_SLACK_SECONDS
from jobfit.features.modules.records import ModuleLoad
from jobfit.features.modules.tables import Fold, key_of, rows_of_set
from jobfit.rpc.callers import Refusal, RefusedError

_REPORTS_REMEMBERED = 100_000
# While the store is down. Past this the hook is refused, and turns to rsyslog.
_MOST_ROWS_HELD = 500_000


class Intake:
    """Safe to use from several threads."""

    def __init__(self, rows_per_user: int) -> None:
        self.rows_per_user = rows_per_user
        self._lock = threading.Lock()
        self._fold = Fold()
        self._news = News()
        self._rows_held: Counter[str] = Counter()
        self._all_rows_held = 0
        self._parts_seen: dict[int, int] = {}
        self._parts_seen_earlier: dict[int, int] = {}
        self._loads: Counter[str] = Counter()
        self._refusals: Counter[tuple[str, str]] = Counter()

    def accept(self, report: Report, user: str, true_time: float, via: str) -> None:
        """`user` and `true_time` are not the sender's word. Raises RefusedError."""
        time = report.time_microseconds / 1e6
        if abs(time - true_time) > CLOCK_SLACK_SECONDS:
            raise RefusedError(Refusal.REPLAYED, "its time is not now")
        load = ModuleLoad(user, report.host, time, report.modules, report.raw_job_id, report.array_job_id)
        identity = hash((user, report.host, report.time_microseconds, report.process_id))
        with self._lock:
            seen = self._parts_seen.get(identity) or self._parts_seen_earlier.get(identity, 0)
            if seen & report.parts:
                raise RefusedError(Refusal.REPLAYED)
            if load.modules:
                self._hold(load, can_wait=via == "syslog")
                self._loads[via] += len(load.modules)
            if len(self._parts_seen) >= _REPORTS_REMEMBERED:
                self._parts_seen, self._parts_seen_earlier = {}, self._parts_seen
            self._parts_seen[identity] = seen | report.parts

    def _hold(self, load: ModuleLoad, can_wait: bool) -> None:
        # The log is read only as fast as it is stored, so it needs no bound here.
        if not can_wait and key_of(load) not in self._fold:
            rows = 1 + rows_of_set(load.modules)
            if self._rows_held[load.user] + rows > self.rows_per_user:
                raise RefusedError(Refusal.OVER_QUOTA)
            if self._all_rows_held > _MOST_ROWS_HELD:
                raise RefusedError(Refusal.UNAVAILABLE, "the store is behind")
            self._rows_held[load.user] += rows
            self._all_rows_held += rows
        self._fold.add(load)
        self._news.note(load)

    def refuse(self, via: str, refusal: Refusal, count: int = 1) -> None:
        with self._lock:
            self._refusals[via, refusal.value] += count

    def take_loads(self) -> Fold:
        with self._lock:
            fold, self._fold = self._fold, Fold()
            self._rows_held.clear()
            self._all_rows_held = 0
        return fold

    def take_events(self, now: float, most: int) -> list[ModulesLoaded]:
        with self._lock:
            return self._news.take(now, most)

    def counts(self) -> tuple[dict[str, int], dict[tuple[str, str], int]]:
        """Modules taken in by the way they came, and messages refused by way and cause."""
        with self._lock:
            return dict(self._loads), dict(self._refusals)
