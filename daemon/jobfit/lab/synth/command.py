"""jobfit synth"""

import gzip
import math
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Annotated, Literal, cast

import polars as pl
import typer

from jobfit.errors import JobfitError
from jobfit.extras import require
from jobfit.formats.local_time import zone_named
from jobfit.history.options import Workload
from jobfit.history.selection import site_zone, submitted_frames, swf_header
from jobfit.lab.synth import comparison, report
from jobfit.lab.synth.gan import STEPS, GanGenerator
from jobfit.lab.synth.output import Format, Pseudonyms, Writer
from jobfit.lab.synth.table import Calendar, job_table
from jobfit.lab.synth.workload import BurstGenerator, Generator, Plan, parts, plan_workload, private_seed
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.outputs import check_outputs
from jobfit.options.terminal import print_json, progress_bar, tell
from jobfit.render.figures import check_figure_path, save_figure
from jobfit.render.files import replacing

app = CommandApp()

# A load that misses what was asked by more than this share is worth a remark.
_LOAD_TOLERANCE = 0.1


@app.command()
def synth(
    *,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="OUT", help="Such as OUT.swf or OUT.sacct.gz. Default: standard output."
        ),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="How many. Default: as many as the history has.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same jobs.")] = 0,
    load: Annotated[
        float, typer.Option(help="As a multiple of the history's: at 1.5, half as much again.")
    ] = 1,
    form: Annotated[
        Format | None, typer.Option("--format", help="Default: swf if OUT is named so, and else sacct.")
    ] = None,
    generator_name: Annotated[
        Literal["bursts", "gan"], typer.Option("--generator", help="gan needs the extra `deep`.")
    ] = "bursts",
    picture: Annotated[
        Path | None,
        typer.Option("--report", metavar="OUT", help="Also draw synthetic beside real: .png, .svg or .html."),
    ] = None,
    as_json: JsonOption = False,
    history: Workload,
) -> None:
    """Write synthetic jobs like those of a history, or else of the store, and set them beside the real ones.

    No real name is written, but the jobs are not anonymous: read docs/synth.md before you share them.
    """
    output = None if output == Path("-") else output
    if as_json and not output:
        raise JobfitError("--json prints the comparison, so the jobs need a file: give -o OUT")
    if not 0 < load < math.inf:
        raise JobfitError(f"--load {load:g} is not a multiple above 0, such as 0.5 or 2")
    check_outputs([output, picture], history.inputs())
    check_figure_path(picture)
    if picture and jobs is not None and jobs < comparison.MIN_COMPARED_JOBS:
        raise JobfitError(f"--report needs {comparison.MIN_COMPARED_JOBS} synthetic jobs or more")
    if generator_name == "gan":
        require("torch", "deep")

    real = job_table(submitted_frames(history))
    header = swf_header(history.files)
    calendar = Calendar.of(real, site_zone(history, header))
    plan = plan_workload(real.height, calendar, jobs or real.height, load)
    if abs(plan.load / load - 1) > _LOAD_TOLERANCE:
        tell(
            f"the load comes to {plan.load:.2g}, since the jobs are spread over whole days; ask for more jobs"
        )
    seed = private_seed(real, seed)
    generator = (
        _trained_gan(real, calendar, seed) if generator_name == "gan" else BurstGenerator(real, calendar)
    )
    zone = zone_named(history.settings.history.time_zone)
    writer = Writer(form or _form_named_by(output), Pseudonyms(real, seed), calendar, zone)
    first_part = _write(generator, plan, seed, writer, header.processors, output)

    found = None
    if (output or picture) and plan.jobs >= comparison.MIN_COMPARED_JOBS:
        found = comparison.compare(real, first_part, calendar)
    if picture and found:
        figure = report.comparison_figure(real, first_part, found, calendar)
        save_figure(figure, picture, "Synthetic jobs beside real ones")
    if as_json:
        print_json(report.summary(plan, found))
    elif output:
        print(report.comparison_text(plan, found))


def _trained_gan(real: pl.DataFrame, calendar: Calendar, seed: int) -> Generator:
    with progress_bar("Training the GAN", STEPS) as advance:
        return GanGenerator(real, calendar, seed, advance)


def _form_named_by(output: Path | None) -> Format:
    return Format.SWF if output and output.name.lower().removesuffix(".gz").endswith(".swf") else Format.SACCT


def _write(
    generator: Generator, plan: Plan, seed: int, writer: Writer, processors: int | None, output: Path | None
) -> pl.DataFrame:
    """Gives the first part: all the jobs, up to about a million."""
    kept = []
    with ExitStack() as stack:
        file = stack.enter_context(replacing(output)) if output else sys.stdout.buffer
        if output and output.suffix.lower() == ".gz":
            # With no name or date inside, so that a seed gives the same bytes.
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 3, file, mtime=0)))
        advance = stack.enter_context(progress_bar("Writing", plan.jobs))
        file.write(writer.header(plan.jobs, processors))
        written = 0
        for part in parts(generator, plan, seed):
            if not written:
                kept.append(part)
            for count, text in writer.text(part, first_id=written + 1):
                file.write(text)
                advance(count)
            written += part.height
    return kept[0]
