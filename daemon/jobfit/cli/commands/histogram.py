"""jobfit histogram: how a metric, or an expression of metrics, is spread over jobs."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.cli import history_options as history
from jobfit.cli.common import (
    ConfigOption,
    JsonOption,
    StoreOption,
    check_outputs,
    command_app,
    print_json,
    print_text,
    text_width,
)
from jobfit.cli.job_columns import load_jobs, no_jobs
from jobfit.discovery.histogram import MOST_BINS, Binning, histogram_of, why_left_out
from jobfit.discovery.jobs import Jobs
from jobfit.errors import JobfitError
from jobfit.formats.slurm.values import parse_state
from jobfit.prediction.profile.expressions import Expression, parse_amount, parse_expression
from jobfit.prediction.profile.job_metrics import METRICS, NO_UNIT, SECONDS, SHORTHANDS, Unit
from jobfit.records.run import State
from jobfit.reports.histogram import histogram_data, histogram_figure, histogram_text
from jobfit.reports.rendering.figures import check_figure_path, save_figure
from jobfit.units import printable

app = command_app()

_NAMES = ", ".join([*METRICS, *SHORTHANDS])


@app.command(epilog=f"Metrics: {_NAMES}. sacct's names, such as MaxRSS, work too.")
def histogram(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="EXPRESSION... [FILE]...",
            help="Metrics with + - * / and brackets, such as 'peak_memory / cpus'.",
            show_default=False,
        ),
    ],
    width: Annotated[
        str | None,
        typer.Option("--bin-width", metavar="AMOUNT", help="Such as 4G, 30min or 5%. With --log, a factor."),
    ] = None,
    count: Annotated[
        int | None, typer.Option("--bins", min=1, max=MOST_BINS, help="Or this many bins.")
    ] = None,
    low: Annotated[
        str | None, typer.Option("--min", metavar="AMOUNT", help="Leave out lower values.")
    ] = None,
    high: Annotated[
        str | None, typer.Option("--max", metavar="AMOUNT", help="Leave out higher values.")
    ] = None,
    is_log: Annotated[bool, typer.Option("--log", help="Put the values on a log scale.")] = False,
    log_counts: Annotated[bool, typer.Option("--log-counts", help="Put the counts on a log scale.")] = False,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="In place of the derived title.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="OUT", help="Also draw a .png, .svg or .html file."),
    ] = None,
    as_json: JsonOption = False,
    states: Annotated[
        str | None,
        typer.Option("-s", "--state", metavar="LIST", help="These states, or all. Default: completed."),
    ] = None,
    min_elapsed: Annotated[
        str, typer.Option(metavar="TIME", help="Leave out shorter jobs, which are mostly false starts.")
    ] = "10s",
    start: history.StartOption = None,
    end: history.EndOption = None,
    users: history.UserOption = None,
    accounts: history.AccountOption = None,
    partitions: history.PartitionOption = None,
    job_ids: history.JobOption = None,
    clusters: history.ClusterOption = None,
    qos: Annotated[str | None, typer.Option("-q", "--qos", metavar="LIST", help="Only these QOS.")] = None,
    names: Annotated[
        str | None, typer.Option("--name", metavar="LIST", help="Only jobs of these names.")
    ] = None,
    columns: history.ColumnsOption = None,
    delimiter: history.DelimiterOption = None,
    time_zone: history.TimeZoneOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Count jobs by the value of each expression. With no FILE, the store's jobs."""
    expressions, files = _sorted_out(arguments)
    if title and len(expressions) > 1:
        raise JobfitError("--title is for one expression")
    if width is not None and count:
        raise JobfitError("give --bin-width or --bins, not both")
    binnings = [
        _binning(one.unit or NO_UNIT, low, high, width, count, is_log) for one in expressions.values()
    ]
    shortest_seconds = _amount("--min-elapsed", min_elapsed, SECONDS) or 0
    settings = history.history_settings(config, store, time_zone)
    if output:
        check_figure_path(output)
        check_outputs([output], files)
    wanted = replace(
        history.run_filter(
            settings,
            start=start,
            end=end,
            users=users,
            accounts=accounts,
            partitions=partitions,
            jobs=job_ids,
            clusters=clusters,
        ),
        states=_states(states),
        qos=history.split_list(qos),
        names=history.split_list(names),
    )
    jobs = load_jobs(files, settings, wanted, columns, delimiter)
    if not len(jobs):
        raise JobfitError(no_jobs(wanted))
    jobs, left_out = _counted(jobs, states is None, shortest_seconds)
    drawn = [
        histogram_of(expression, jobs.columns, binning)
        for expression, binning in zip(expressions.values(), binnings, strict=True)
    ]
    drawn = [replace(one, left_out=left_out | one.left_out) for one in drawn]
    if output:
        heading = printable(title or ", ".join(one.title for one in drawn))
        save_figure(histogram_figure(drawn, title, log_counts), output, heading)
    if as_json:
        print_json([histogram_data(text, one, title) for text, one in zip(expressions, drawn, strict=True)])
    else:
        is_unicode = sys.stdout.encoding.lower().startswith("utf")
        print_text(
            "\n\n".join(histogram_text(one, title, log_counts, text_width(), is_unicode) for one in drawn)
        )


def _sorted_out(arguments: list[str]) -> tuple[dict[str, Expression], list[Path]]:
    """What reads as an expression is one. A file of such a name is written ./name."""
    expressions, files = {}, []
    for argument in arguments:
        try:
            expressions.update({text.strip(): parse_expression(text) for text in argument.split(",")})
        except JobfitError:
            if not (os.path.lexists(argument) or re.search(r"^-$|^\.{0,2}/|\w\.[a-z]\w*$", argument)):
                raise
            files.append(Path(argument))
    if not expressions:
        raise JobfitError(
            f"name what to draw, as in `jobfit histogram elapsed FILE`; the metrics are {_NAMES}"
        )
    return expressions, files


def _states(text: str | None) -> tuple[State, ...]:
    words = history.split_list(text)
    try:
        return () if words == ("all",) else tuple(filter(None, map(parse_state, words)))
    except ValueError:
        raise JobfitError(f"--state {text}: give all, or some of {', '.join(State)}") from None


def _amount(flag: str, text: str | None, unit: Unit) -> float | None:
    try:
        return None if text is None else parse_amount(text, unit)
    except JobfitError as error:
        raise JobfitError(f"{flag}: {error}") from None


def _binning(
    unit: Unit, low: str | None, high: str | None, width: str | None, count: int | None, is_log: bool
) -> Binning:
    if is_log and width is not None and not re.fullmatch(r"[0-9.]+", width):
        raise JobfitError(f"--bin-width {width}: with --log it is a factor, such as 2")
    binning = Binning(
        low=_amount("--min", low, unit),
        high=_amount("--max", high, unit),
        width=_amount("--bin-width", width, unit),
        count=count,
        is_log=is_log,
    )
    if binning.width is not None and binning.width <= is_log:
        raise JobfitError(
            f"--bin-width must be above {'1, since with --log it is a factor' if is_log else '0'}"
        )
    if binning.low is not None and binning.high is not None and binning.low >= binning.high:
        raise JobfitError(f"--min {low} is not below --max {high}")
    if is_log and binning.low is not None and binning.low <= 0:
        raise JobfitError("with --log, --min must be above 0")
    return binning


def _counted(jobs: Jobs, only_completed: bool, shortest_seconds: float) -> tuple[Jobs, dict[str, int]]:
    """A job whose state or elapsed time is unknown stays."""
    left_out = {}
    for cause, is_out in (
        ("not_completed", (pl.col("state") != State.COMPLETED.value) & only_completed),
        ("too_short", pl.col("elapsed") < shortest_seconds),
    ):
        kept = jobs.where(~is_out.fill_null(False))
        left_out[cause], jobs = len(jobs) - len(kept), kept
    if not len(jobs):
        raise JobfitError(f"no job is left to draw: {why_left_out(left_out)}")
    return jobs, left_out
