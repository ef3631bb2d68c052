"""Small histories, and ways to read them, for the tests of formats, the store and their commands."""

import contextlib
import io
import sys
from dataclasses import dataclass
from pathlib import Path

from jobfit.cli import main
from jobfit.core.records.run import Run, State
from jobfit.errors import JobfitError
from jobfit.formats.run_frame import runs_in
from jobfit.history.files import read_frames
from jobfit.settings.history import HistorySettings

JOBFIT = str(Path(sys.executable).with_name("jobfit"))
TEN_O_CLOCK = 1740823200  # 2025-03-01T10:00:00 in UTC.
_FIRST = "2025-03-01T10:00:00|2025-03-01T10:00:00|2025-03-01T11:00:00"
_SECOND = "2025-03-02T10:00:00|2025-03-02T10:01:00|2025-03-02T10:02:00"
DUMP = f"""\
JobID|User|JobName|State|AllocCPUS|AllocTRES|MaxRSS|TotalCPU|Timelimit|Submit|Start|End
1|ann|align|COMPLETED|2|cpu=2,mem=8G,node=1||01:30:00|04:00:00|{_FIRST}
1.batch||batch|COMPLETED|2|cpu=2,mem=8G,node=1|2097152K|01:30:00||{_FIRST}
2_7|bo|två ord|FAILED|1|cpu=1,mem=1G,node=1||00:30.500|00:10:00|{_SECOND}
2_7.batch||batch|FAILED|1|cpu=1,mem=1G,node=1|512M|00:30.500||{_SECOND}
"""


@dataclass
class Read:
    runs: list
    problems: list
    notes: list


def read_path(path, zone="UTC", **options):
    read = Read([], [], [])
    settings = HistorySettings(time_zone=zone)
    for frame in read_frames(path, settings, read.problems.append, on_note=read.notes.append, **options):
        read.runs += runs_in(frame)
    return read


def read_content(folder, content, **options):
    path = folder / "history"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_path(path, **options)


def a_run(job_id="1", **fields):
    usual = {
        "submit_time": TEN_O_CLOCK,
        "end_time": TEN_O_CLOCK + 60,
        "state": State.COMPLETED,
        "user": "ann",
    }
    return Run(job_id=job_id, **{"raw_job_id": job_id} | usual | fields)


def jobfit(*arguments):
    """What a command prints, run in this process to spare its start-up. Its error is raised."""
    output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="", write_through=True)
    with contextlib.redirect_stdout(output):
        try:
            status = main.run(list(map(str, arguments)))
        except SystemExit as ended:
            status = ended.code
    if status:
        raise JobfitError(f"exit status {status}")
    return output.buffer.getvalue().decode()
