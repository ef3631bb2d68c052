"""The log that jobcomp/filetxt writes, one line of Key=value for each job, as sacct's rows."""

import re
from collections.abc import Iterator

import polars as pl

from jobfit.formats.columns import row_frames
from jobfit.formats.reading import LINES_BEFORE_HEADER, Reading, quoted
from jobfit.formats.source import Text
from jobfit.formats.values import NO_NODES, NO_VAL

# Name and WorkDir are the user's and may hold anything, so the keys round them are matched as a whole.
_HEAD = re.compile(r"JobId=(?P<JobIDRaw>\d+) UserId=(?P<User>[^\s(]*)\(\d+\) GroupId=[^()]*\(\d+\) Name=")
_MIDDLE = re.compile(
    r" JobState=(?P<State>\S+) Partition=(?P<Partition>\S*) TimeLimit=(?P<TimelimitRaw>\S+)"
    r" StartTime=(?P<Start>\S+) EndTime=(?P<End>\S+) NodeList=(?P<NodeList>\S*) NodeCnt=(?P<NNodes>\d+)"
    r"(?: ProcCnt=(?P<AllocCPUS>\d+))?"
)
_LATER_KEYS = {
    "Tres": "AllocTRES",
    "Account": "Account",
    "QOS": "QOS",
    "Cluster": "Cluster",
    "SubmitTime": "Submit",
    "ExitCode": "ExitCode",
}
_COLUMNS = ("JobID", "JobName", *_HEAD.groupindex, *_MIDDLE.groupindex, *_LATER_KEYS.values())
_MAX_LINES_IN_A_RECORD = 100


def looks_like_jobcomp(head: str) -> bool:
    return any(_HEAD.match(line) for line in head.split("\n", LINES_BEFORE_HEADER)[:LINES_BEFORE_HEADER])


def read_rows(text: Text, reading: Reading) -> Iterator[pl.DataFrame]:
    return row_frames(_rows(text, reading), _COLUMNS)


def _rows(text: Text, reading: Reading) -> Iterator[tuple[int, dict[str, str | None]]]:
    for number, record in _records(text):
        head = _HEAD.match(record)
        middles = list(_MIDDLE.finditer(record))
        if head is None or len(middles) != 1 or middles[0].start() < head.end():
            reading.report(number, f"{quoted(record)} is not one whole job completion record")
            continue
        reading.rows += 1
        yield number, _row(record, head, middles[0])


def _row(record: str, head: re.Match[str], middle: re.Match[str]) -> dict[str, str | None]:
    tail = record[middle.end() :]
    after_work_dir = tail[max(0, tail.rfind(" ReservationName=")) :]
    later = dict(re.findall(r" (\w+)=(\S*)", after_work_dir))
    stated = head.groupdict() | middle.groupdict()
    stated |= {column: later.get(key) for key, column in _LATER_KEYS.items()}
    row = {column: None if value in ("unknown", "(null)") else value for column, value in stated.items()}
    row["JobName"] = record[head.end() : middle.start()]
    row["JobID"] = _job_id(later)
    if row["State"] == "PENDING":  # An attempt is logged after its job is back in the queue.
        row["State"] = "REQUEUED"
    if row["NodeList"] is None:
        row["NodeList"] = NO_NODES
    return row


def _job_id(keys: dict[str, str]) -> str | None:
    """None where it is the raw id."""
    task = keys.get("ArrayTaskId", "")
    if keys.get("ArrayJobId") and task.isdigit() and task != str(NO_VAL):
        return f"{keys['ArrayJobId']}_{task}"
    if keys.get("HetJobId") and keys.get("HetJobOffset"):
        return f"{keys['HetJobId']}+{keys['HetJobOffset']}"
    return None


def _records(text: Text) -> Iterator[tuple[int, str]]:
    """A newline in a name spreads a record over several lines."""
    first, lines = 0, list[str]()
    for number, line in enumerate(text.lines(), start=1):
        is_whole = bool(lines) and " ExitCode=" in lines[-1]
        if lines and (is_whole or _HEAD.match(line) or len(lines) >= _MAX_LINES_IN_A_RECORD):
            yield first, "\n".join(lines)
            lines = []
        if lines or line.strip():
            first = first if lines else number
            lines.append(line)
    if lines:
        yield first, "\n".join(lines)
