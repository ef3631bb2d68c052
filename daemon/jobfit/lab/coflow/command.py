"""jobfit coflow"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from jobfit.errors import JobfitError
from jobfit.lab.coflow.comparison import DEFAULT_POLICY, Experiment, PolicyName, TracesByLoad
from jobfit.lab.coflow.fabric import TICK_SHARE, Step
from jobfit.lab.coflow.learned import SHIPPED, Plan, dump_network, load_network, train
from jobfit.lab.coflow.live_commands import copy, serve
from jobfit.lab.coflow.read import CSV_HEADER, read_trace
from jobfit.lab.coflow.report import schedule_frames, score_lines, scores_figure, scores_object
from jobfit.lab.coflow.trace import GIGABIT_BYTES, HOSTS, LOADS, Trace, draw_workload
from jobfit.options.common import JsonOption, split_list
from jobfit.options.groups import CommandApp, OptionGroup
from jobfit.options.outputs import check_outputs
from jobfit.options.terminal import print_json, print_lines, progress_bar
from jobfit.render.export import WRITERS, write_frames
from jobfit.render.figures import check_figure_path, save_figure
from jobfit.render.files import replacing
from jobfit.units import printable

app = CommandApp()

_PLAN = Plan()
_COFLOWS, _SEEDS = 300, 3
_MIN_LOAD, _MAX_LOAD = 0.001, 2


@app.callback()
def coflow_commands() -> None:
    """Schedule whole transfers (coflows), in simulation or between real hosts."""


app.command()(serve)
app.command()(copy)


def _workload_option(help_text: str, low: int, high: int) -> object:
    return typer.Option(min=low, max=high, metavar="N", help=f"With no FILE: {help_text}")


@dataclass(frozen=True, kw_only=True)
class _Traffic(OptionGroup):
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help=f"A coflow-benchmark trace, or a CSV of {CSV_HEADER}."),
    ] = None
    port_gbps: Annotated[float, typer.Option(metavar="RATE", help="Each port's Gbit/s, each way.")] = 1.0
    hosts: Annotated[
        int | None,
        typer.Option(
            min=2, max=100_000, metavar="N", help=f"Ports are 0 to N-1. Default: FILE's, or {HOSTS}."
        ),
    ] = None
    load: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help=f"With no FILE: loads. Default: {','.join(map(str, LOADS))}."),
    ] = None
    coflows: Annotated[int | None, _workload_option(f"in each run. Default: {_COFLOWS}.", 1, 100_000)] = None
    seeds: Annotated[int | None, _workload_option(f"runs at each load. Default: {_SEEDS}.", 1, 1000)] = None
    seed: Annotated[int | None, _workload_option("the first seed. Default: 0.", 0, 2**32)] = None

    def traces(self) -> tuple[TracesByLoad, str]:
        """The traces, and a title that describes them."""
        _check_range("--port-gbps", self.port_gbps, 1e-6, 1e6)
        traces, title = self._read(self.file) if self.file else self._draw()
        return traces, f"{title} at {self.port_gbps:g} Gbit/s"

    def _read(self, file: Path) -> tuple[TracesByLoad, str]:
        if self.load or (self.coflows, self.seeds, self.seed) != (None, None, None):
            raise JobfitError("--load, --coflows, --seeds and --seed shape a workload, so they take no FILE")
        trace = read_trace(file, self.port_gbps * GIGABIT_BYTES, self.hosts)
        counts = f"{len(trace.coflow_names):,} coflows of {len(trace.coflow):,} flows"
        return {None: [trace]}, f"{printable(file.name)}: {counts}, {len(trace.host_names):,} hosts"

    def _draw(self) -> tuple[TracesByLoad, str]:
        coflows, hosts, first_seed = self.coflows or _COFLOWS, self.hosts or HOSTS, self.seed or 0
        seeds = range(first_seed, first_seed + (self.seeds or _SEEDS))
        draw = partial(draw_workload, hosts=hosts, port_bytes_per_second=self.port_gbps * GIGABIT_BYTES)
        traces: TracesByLoad = {
            load: [draw(load, coflows, seed) for seed in seeds] for load in _loads(self.load)
        }
        return traces, f"DeepCS workload: {len(seeds)} x {coflows:,} coflows at each load, {hosts:,} hosts"


@app.command()
def simulate(
    *,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST",
            help=f"Of {', '.join(PolicyName)}. The first is the one in --schedule and atop --json. "
            f"Default: all, with {DEFAULT_POLICY} as that one.",
        ),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A policy from `train`, in place of the shipped one.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="OUT", help="Also draw: .png, .svg or .html.")] = None,
    schedule: Annotated[
        Path | None,
        typer.Option(metavar="OUT", help="Also write the rates by flow: .csv, .json or .parquet."),
    ] = None,
    as_json: JsonOption = False,
    traffic: _Traffic,
    tick: Annotated[
        float,
        typer.Option(
            metavar="SHARE",
            help="In a crowded fabric, a wide coflow's ended flows are replaced every SHARE of its time. "
            "0 is exact, and far slower.",
        ),
    ] = TICK_SHARE,
) -> None:
    """Compare policies on a trace or, with no FILE, on the workload of the DeepCS study.

    Flows are simulated on a non-blocking fabric; packets are not.
    """
    policies, chosen = _policies(policy)
    _check_range("--tick", tick, 0, 0.5)
    if model and PolicyName.LEARNED not in policies:
        raise JobfitError("--model is for the learned policy, which --policy leaves out")
    if schedule and schedule.suffix.lower() not in ("", *WRITERS):
        raise JobfitError(f"{schedule}: a schedule's name ends in {', '.join(WRITERS)}")
    check_figure_path(plot)
    check_outputs([plot, schedule], [traffic.file, model])
    network = load_network(model or SHIPPED)
    traces, title = traffic.traces()

    def write_schedule(trace: Trace, steps: Iterator[Step]) -> None:
        if schedule:
            write_frames(schedule_frames(trace, steps), schedule)

    experiment = Experiment(traces, policies, network, tick)
    with progress_bar("Simulating", experiment.work) as advance:
        scores = experiment.run(advance, chosen, write_schedule)
    if as_json:
        print_json(scores_object(scores, chosen))
    else:
        print_lines(score_lines(scores, title))
    if plot:
        save_figure(scores_figure(scores, title), plot, title)


def _policies(texts: Sequence[str] | None) -> tuple[list[PolicyName], PolicyName]:
    names = split_list(",".join(texts or ()).lower())
    for name in names:
        if name not in list(PolicyName):
            raise JobfitError(f"no policy {name!r}; there are {', '.join(PolicyName)}")
    policies = [PolicyName(name) for name in dict.fromkeys(names)]
    return (policies, policies[0]) if policies else (list(PolicyName), DEFAULT_POLICY)


def _loads(texts: Sequence[str] | None) -> list[float]:
    given = ",".join(texts or ())
    with suppress(ValueError):
        loads = sorted({float(text) for text in split_list(given)} or LOADS)
        if all(_MIN_LOAD <= load <= _MAX_LOAD for load in loads):
            return loads
    raise JobfitError(f"--load {given!r} is not a list such as 0.2,0.8, from {_MIN_LOAD} to {_MAX_LOAD}")


def _check_range(option: str, value: float, low: float, high: float) -> None:
    """Typer's own ranges let nan through."""
    if not low <= value <= high:
        raise JobfitError(f"{option} {value:g} is not from {low:g} to {high:g}")


@app.command("train")
def train_policy(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="OUT.json", help="The policy's file.")],
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Decides the whole run.")] = _PLAN.seed,
    iterations: Annotated[
        int, typer.Option(min=1, metavar="N", help="Updates, of about a second each.")
    ] = _PLAN.iterations,
    hosts: Annotated[
        int, typer.Option(min=2, max=1000, metavar="N", help="Of the workload. The policy runs on any.")
    ] = _PLAN.hosts,
    as_json: JsonOption = False,
) -> None:
    """Learn a policy on the DeepCS workload, by policy gradient. The defaults give the shipped one."""
    plan = Plan(seed=seed, iterations=iterations, hosts=hosts)
    check_outputs([output])
    with replacing(output) as file, progress_bar("Training", iterations) as advance:
        file.write(dump_network(train(plan, advance), asdict(plan)).encode())
    if as_json:
        print_json({"model": str(output), **asdict(plan)})
    else:
        name = printable(str(output))
        print(f"Wrote {name}. `jobfit coflow simulate --model {name}` judges it on other traffic.")
