"""What the commands about running jobs share: files of samples, and filters."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.cli.history_options import progress_bar, split_list, tell
from jobfit.errors import JobfitError
from jobfit.formats.reading import Problem
from jobfit.formats.samples import read_samples
from jobfit.formats.source import files_in
from jobfit.running.usage import Usage, usage_of_rows

SamplesArgument = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[SAMPLES.csv]...",
        help="Files or folders of samples, or - for standard input. Default: what the daemon has stored.",
        show_default=False,
    ),
]
GroupOption = Annotated[
    str | None, typer.Option("--group", metavar="LIST", help="Only these groups of like jobs.")
]
_PROBLEMS_SHOWN = 20


def read_usage(sources: Sequence[Path]) -> Usage:
    files = [path for source in sources for path in files_in(source)]
    problems = 0

    def on_problem(problem: Problem) -> None:
        nonlocal problems
        problems += 1
        if problems <= _PROBLEMS_SHOWN:
            tell(problem)

    total_bytes = sum(path.stat().st_size for path in files) if all(map(Path.is_file, files)) else None
    with progress_bar("Reading", total_bytes) as advance:
        frames = [read_samples(path, on_problem, advance) for path in files]
    if problems > _PROBLEMS_SHOWN:
        tell(f"and {problems - _PROBLEMS_SHOWN:,} more lines or values could not be read")
    if not frames or (problems and not any(frame["cpu_seconds"].count() for frame in frames)):
        raise JobfitError(f"no sample could be read from {', '.join(map(str, sources))}")
    return usage_of_rows(pl.concat(frames))


def job_filter(*, jobs: str | None, **choices: str | None) -> pl.Expr:
    """`choices` are by column. An array's or an HTCondor cluster's id stands for all its jobs."""
    conditions = [pl.col(name).is_in(split_list(text)) for name, text in choices.items() if text]
    if jobs:
        whole = pl.col("job").str.replace(r"[_.+][0-9]+$", "")
        conditions.append(pl.col("job").is_in(split_list(jobs)) | whole.is_in(split_list(jobs)))
    return pl.all_horizontal(pl.col("job").is_not_null(), *conditions).fill_null(False)
