"""Importing the ModuleUsageTracking lines that sites' own Lmod hooks write to syslog.

A log that was imported before, or has grown, counts once.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice

from jobfit.features.modules.ownership import job_at, known_jobs
from jobfit.features.modules.tables import LoadBatch, LoadWriter, LogMark, Module, ModuleLoad, log_sizes
from jobfit.formats.reading import MAX_TIME, NotHistoryError, Reading, quoted
from jobfit.formats.source import Text
from jobfit.formats.values import has_no_value
from jobfit.store.database import Store

_TAG = "ModuleUsageTracking"
_TAGGED = re.compile(rf"{_TAG}(?:\[\d+\])?(?::| [\d-]+ - (?:-|\[.*?\]))?\s+(?=.*\bmodule=)")
_SYSLOG_LINE = re.compile(r"(?:[A-Z][a-z]{2} +\d\d? [\d:]{8}|\d{4}-\d\d-\d\dT[\d:.+Z-]+) \S+ [^\s|]+: ")
# A value runs to the next key, since a path may hold spaces.
_KEY = re.compile(r"(?:^|\s+)([A-Za-z_]+)=")
_JOB_KEYS = ("jobid", "job_id", "job", "slurm_job_id")
_JOB_ID = re.compile(r"(\d{1,10})(_\d+)?(?:\..*)?")
_OF_A_HISTORY = re.compile(r"[|,;{]|JobID")
_MAX_LINE_LENGTH = 4096
# Part of the stored format: a later import finds the same blocks.
_LOADS_IN_A_BLOCK = 20_000


def looks_like_module_log(head: str) -> bool:
    """Also a whole syslog, in which the first such line may come much later."""
    for line in head.lstrip().split("\n", 5)[:5]:
        tagged = _TAGGED.search(line, 0, _MAX_LINE_LENGTH)
        if _SYSLOG_LINE.match(line) or (tagged and not _OF_A_HISTORY.search(line, 0, tagged.start())):
            return True
        # A log may start with half a line, but after a history's header the tag is some job's name.
        if _OF_A_HISTORY.search(line):
            break
    return False


def read_module_log(lines: Iterable[str], reading: Reading) -> Iterator[tuple[str, ModuleLoad]]:
    """Each load, after its fields as written. Other programs' lines are passed over."""
    for number, line in enumerate(lines, start=1):
        before, is_tagged, after = line.partition(_TAG)
        if not is_tagged:
            continue
        try:
            load = _load(before, after)
        except ValueError as error:
            reading.report(number, str(error))
        else:
            reading.rows += 1
            yield after.strip(), load


def _load(before: str, after: str) -> ModuleLoad:
    if len(after) > _MAX_LINE_LENGTH:
        raise ValueError(f"it is over {_MAX_LINE_LENGTH} characters long")
    # rsyslog folds equal lines into "message repeated 2 times: [ ...]".
    _, *parts = _KEY.split(after.strip().removesuffix("]") if "message repeated" in after else after.strip())
    fields = {key.lower(): value for key, value in zip(parts[::2], parts[1::2], strict=True)}
    fields = {key: value for key, value in fields.items() if value.strip("/") not in ("", "nil")}
    for needed in ("user", "module"):
        if needed not in fields:
            raise ValueError(f"it names no {needed}")
    raw_job_id = _raw_job_id(next((fields[key] for key in _JOB_KEYS if key in fields), ""))
    name, _, version = fields["module"].rpartition("/")
    header = before.split()
    return ModuleLoad(
        user=fields["user"],
        host=fields.get("host") or (header[-1] if header else ""),
        time=_time(fields.get("time"), header),
        modules=(Module(name or version, version if name else "", fields.get("path", ""), None),),
        raw_job_id=raw_job_id,
    )


def _raw_job_id(stated: str) -> str | None:
    if has_no_value(stated) or stated == "0":
        return None
    if not (match := _JOB_ID.fullmatch(stated)):
        raise ValueError(f"the job id {quoted(stated)} is not a number")
    return match[1]


def _time(stated: str | None, header: list[str]) -> float:
    """syslog's traditional stamp has no year and no zone, so only a full one can stand in for the field."""
    try:
        if stated is not None:
            seconds = float(stated.replace(",", "."))
        else:
            stamp = datetime.fromisoformat(header[0] if header else "")
            seconds = stamp.timestamp() if stamp.tzinfo else -1
    except (ValueError, OverflowError):
        seconds = -1
    if not 0 < seconds < MAX_TIME:
        raise ValueError(
            f"the time {quoted(stated)} is not in seconds since 1970" if stated else "it has no time"
        )
    return seconds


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
        batch = _batch_of(store, self._cluster, [load for _, load in block[known:]])
        LoadWriter(store, self._cluster).write(batch, [LogMark(head, _digest(lines), len(lines))])
        self.new += len(block) - known
        self.unchanged += known


def _batch_of(store: Store, cluster: str, loads: list[ModuleLoad]) -> LoadBatch:
    """These logs give a task's own id, so only accounting can tell that it is an array's."""
    jobs = known_jobs(store, cluster, {load.raw_job_id for load in loads if load.raw_job_id})
    batch = LoadBatch()
    for load in loads:
        job = job_at(jobs[load.raw_job_id], load.time) if load.raw_job_id in jobs else None
        batch.add(load._replace(array_job_id=job.whole_job_id) if job and job.user == load.user else load)
    return batch


def _digest(lines: list[str]) -> str:
    return hashlib.blake2b("\n".join(lines).encode(errors="replace"), digest_size=16).hexdigest()
