"""The real traces, read in place from $JOBFIT_SHARED/data/history. docs/results.md credits them."""

import os
import sys
from pathlib import Path

from jobfit.formats.run_frame import runs_in
from jobfit.history.files import read_frames
from jobfit.settings import Settings

HISTORY = Path(
    os.environ.get("JOBFIT_SHARED", Path(__file__).resolve().parents[3] / "shared"), "data/history"
)
WITH_MEMORY = ("mason", "nextflow-rnaseq", "nextflow-mag", "nextflow-eager", "nextflow-iwd")
SIZED_TRACES = (*WITH_MEMORY, "lanl-first-half")


def read_trace(name):
    path = next(HISTORY.glob(f"{name}.*"), None)
    if path is None:
        print(f"skipped: {HISTORY} has no {name}, and real data is not part of the project")
        sys.exit(0)
    return runs_in_file(path)


def runs_in_file(path):
    return [run for frame in read_frames(path, Settings().history, print) for run in runs_in(frame)]
