"""Importing sites' own logs of module loads. A log that was imported before, or has grown, counts once."""

import hashlib
from collections.abc import Callable
from itertools import islice

from jobfit.features.modules.ownership import job_at, known_jobs
from jobfit.features.modules.records import ModuleLoad
from jobfit.features.modules.site_log import looks_like_module_log, read_module_log
from jobfit.features.modules.tables import Fold, LoadWriter, LogMark, log_sizes
from jobfit.formats.reading import NotHistoryError, Reading
from jobfit.formats.source import Text
from jobfit.store.database import Store

# Part of the stored format: a later import finds the same blocks.
_LOADS_IN_A_BLOCK = 20_000


class ModuleLogImporter:
    what = "module load"

    def __init__(self, open_store: Callable[[], Store], cluster: str) -> None:
        """The store is opened at the first load, so that a log with none leaves no empty store behind."""
        self.new = 0
        self.unchanged = 0
        self._open_store = open_store
        self._cluster = cluster

    @staticmethod
    def refusal(head: str) -> str | None:
        return "is a syslog, not jobs; `jobfit modules` reads those" if looks_like_module_log(head) else None

    def read(self, text: Text, reading: Reading) -> None:
        loads = read_module_log(text.lines(), reading)
        while block := list(islice(loads, _LOADS_IN_A_BLOCK)):
            self._add(block)
        if reading.problems and not reading.rows:
            raise reading.error(None, f"no module load in it could be read: {reading.first_cause}")
        if not reading.rows:
            raise NotHistoryError(f"{text.name} is a syslog with no ModuleUsageTracking lines")

    def _add(self, block: list[tuple[str, ModuleLoad]]) -> None:
        store, lines = self._open_store(), [line for line, _ in block]
        head = _digest([self._cluster, lines[0]])
        sizes = log_sizes(store, head).items()
        known = max((size for digest, size in sizes if _digest(lines[:size]) == digest), default=0)
        fold = _folded(store, self._cluster, [load for _, load in block[known:]])
        LoadWriter(store, self._cluster).write(fold, [LogMark(head, _digest(lines), len(lines))])
        self.new += len(block) - known
        self.unchanged += known


def _folded(store: Store, cluster: str, loads: list[ModuleLoad]) -> Fold:
    """These logs give a task's own id, so only accounting can tell that it is an array's."""
    jobs = known_jobs(store, cluster, {load.raw_job_id for load in loads if load.raw_job_id})
    fold = Fold()
    for load in loads:
        job = job_at(jobs[load.raw_job_id], load.time) if load.raw_job_id in jobs else None
        fold.add(load._replace(array_job_id=job.whole_job_id) if job and job.user == load.user else load)
    return fold


def _digest(lines: list[str]) -> str:
    return hashlib.blake2b("\n".join(lines).encode(errors="replace"), digest_size=16).hexdigest()
