"""The ModuleUsageTracking lines that sites' own Lmod hooks write to syslog."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime

from jobfit.features.modules.records import Module, ModuleLoad
from jobfit.formats.reading import MAX_TIME, Reading, quoted
from jobfit.formats.values import has_no_value

_TAG = "ModuleUsageTracking"
_TAGGED = re.compile(rf"{_TAG}(?:\[\d+\])?(?::| [\d-]+ - (?:-|\[.*?\]))?\s+(?=.*\bmodule=)")
_SYSLOG_LINE = re.compile(r"(?:[A-Z][a-z]{2} +\d\d? [\d:]{8}|\d{4}-\d\d-\d\dT[\d:.+Z-]+) \S+ [^\s|]+: ")
# A value runs to the next key, since a path may hold spaces.
_KEY = re.compile(r"(?:^|\s+)([A-Za-z_]+)=")
_JOB_KEYS = ("jobid", "job_id", "job", "slurm_job_id")
_JOB_ID = re.compile(r"(\d{1,10})(_\d+)?(?:\..*)?")
_OF_A_HISTORY = re.compile(r"[|,;{]|JobID")
_MAX_LINE_LENGTH = 4096


def looks_like_module_log(head: str) -> bool:
    """Also a whole syslog, in which the first such line may come much later."""
    for line in head.lstrip().split("\n", 5)[:5]:
        tagged = _TAGGED.search(line)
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
