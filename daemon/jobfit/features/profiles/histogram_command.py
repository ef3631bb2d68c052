"""jobfit histogram"""

import os
import re
import sys
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import polars as pl
import typer

from jobfit.core.profile.expressions import Expression, parse_amount, parse_expression
from jobfit.core.profile.job_metrics import METRICS, NO_UNIT, SECONDS, SHORTHANDS, Unit
from jobfit.core.records.run import State
from jobfit.errors import JobfitError
from jobfit.features.profiles.histogram import MAX_BINS, Binning, histogram_of, why_left_out
from jobfit.features.profiles.histogram_report import histogram_data, histogram_figure, histogram_text
from jobfit.features.profiles.jobs import Jobs, load_jobs
from jobfit.history.filters import Filters, NameOption, QosOption, parse_states
from jobfit.history.options import Sources
from jobfit.history.selection import why_no_jobs
from jobfit.options.common import JsonOption, split_list
from jobfit.options.groups import CommandApp, OptionGroup
from jobfit.options.outputs import check_outputs
from jobfit.options.terminal import print_json, text_width
from jobfit.render.figures import check_figure_path, save_figure
from jobfit.units import printable

app = CommandApp()

_NAMES = ", ".join([*METRICS, *SHORTHANDS])
# Standard input, a start such as ./ or an end such as .csv.
_LIKE_A_PATH = re.compile(r"^-$|^\.{0,2}/|\w\.[a-z]\w*$")


@dataclass(frozen=True, kw_only=True)
class Bins(OptionGroup):
    width: Annotated[
        str | None,
        typer.Option("--bin-width", metavar="AMOUNT", help="Such as 4G, 30min or 5%. With --log, a factor."),
    ] = None
    count: Annotated[int | None, typer.Option("--bins", min=1, max=MAX_BINS, help="Or this many bins.")] = (
        None
    )
    low: Annotated[str | None, typer.Option("--min", metavar="AMOUNT", help="Leave out lower values.")] = None
    high: Annotated[str | None, typer.Option("--max", metavar="AMOUNT", help="Leave out higher values.")] = (
        None
    )
    is_log: Annotated[bool, typer.Option("--log", help="Put the values on a log scale.")] = False

    def binning(self, unit: Unit) -> Binning:
        low, high = amount_of("--min", self.low, unit), amount_of("--max", self.high, unit)
        if low is not None and high is not None and low >= high:
            raise JobfitError(f"--min {self.low} is not below --max {self.high}")
        if self.is_log and low is not None and low <= 0:
            raise JobfitError("with --log, --min must be above 0")
        return Binning(low=low, high=high, width=self._width(unit), count=self.count, is_log=self.is_log)

    def _width(self, unit: Unit) -> float | None:
        if self.width is None:
            return None
        if self.count:
            raise JobfitError("give --bin-width or --bins, not both")
        if self.is_log and not re.fullmatch(r"[0-9.]+", self.width):
            raise JobfitError(f"--bin-width {self.width}: with --log it is a factor, such as 2")
        width = amount_of("--bin-width", self.width, unit) or 0
        if self.is_log and width <= 1:
            raise JobfitError("--bin-width must be above 1, since with --log it is a factor")
        if width <= 0:
            raise JobfitError("--bin-width must be above 0")
        return width


def amount_of(flag: str, text: str | None, unit: Unit) -> float | None:
    try:
        return None if text is None else parse_amount(text, unit)
    except JobfitError as error:
        raise JobfitError(f"{flag}: {error}") from None


@dataclass(frozen=True, kw_only=True)
class _Sources(Sources):
    """The files come among the expressions."""

    files: None = field(default=None, init=False)

    def with_files(self, files: list[Path]) -> Sources:
        flags: dict[str, Any] = asdict(self) | {"files": files}
        return Sources(**flags)


@app.command(epilog=f"Metrics: {_NAMES}. sacct's names, such as MaxRSS, work too.")
def histogram(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="EXPRESSION | FILE",
            help="Metrics with + - * / and brackets, such as 'peak_memory / cpus'.",
            show_default=False,
        ),
    ],
    bins: Bins,
    *,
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
    filters: Filters,
    qos: QosOption = None,
    names: NameOption = None,
    fileless: _Sources,
) -> None:
    """Count jobs by the value of each expression. With no FILE, the store's jobs."""
    expressions, files = _split_arguments(arguments)
    if title and len(expressions) > 1:
        raise JobfitError("--title is for one expression")
    binnings = [bins.binning(expression.unit or NO_UNIT) for expression in expressions.values()]
    shortest_seconds = amount_of("--min-elapsed", min_elapsed, SECONDS) or 0
    sources = fileless.with_files(files)
    check_figure_path(output)
    check_outputs([output], sources.inputs())
    wanted = replace(
        filters.run_filter(sources.settings),
        states=parse_states(states),
        qos=split_list(qos),
        names=split_list(names),
    )

    jobs = load_jobs(sources, wanted)
    if not len(jobs):
        raise JobfitError(why_no_jobs(wanted))
    jobs, left_out = _counted(jobs, states is None, shortest_seconds)
    drawn = []
    for expression, binning in zip(expressions.values(), binnings, strict=True):
        found = histogram_of(expression, jobs.columns, binning)
        drawn.append(replace(found, left_out=left_out | found.left_out))

    if output:
        heading = printable(title or ", ".join(one.title for one in drawn))
        save_figure(histogram_figure(drawn, title, log_counts), output, heading)
    if as_json:
        print_json([histogram_data(text, one, title) for text, one in zip(expressions, drawn, strict=True)])
    else:
        is_unicode = sys.stdout.encoding.lower().startswith("utf")
        print("\n\n".join(histogram_text(one, title, log_counts, text_width(), is_unicode) for one in drawn))


def _split_arguments(arguments: list[str]) -> tuple[dict[str, Expression], list[Path]]:
    """What reads as an expression is one. A file of such a name is written ./name."""
    expressions, files = {}, []
    for argument in arguments:
        try:
            expressions.update({text.strip(): parse_expression(text) for text in argument.split(",")})
        except JobfitError:
            if not (os.path.lexists(argument) or _LIKE_A_PATH.search(argument)):
                raise
            files.append(Path(argument))
    if not expressions:
        raise JobfitError(
            f"name what to draw, as in `jobfit histogram elapsed FILE`; the metrics are {_NAMES}"
        )
    return expressions, files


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
