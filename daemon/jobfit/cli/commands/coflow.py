"""`jobfit coflow`: simulate and learn the scheduling of network transfers."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from jobfit.cli.common import JsonOption, check_outputs, command_app, print_json, print_text, source_name
from jobfit.cli.history_options import progress_bar, split_list
from jobfit.coflow import training
from jobfit.coflow.comparison import DEFAULT_POLICY, PolicyName, Score, new_policy, score, steps_with_progress
from jobfit.coflow.fabric import TICK_SHARE, Fabric, Step
from jobfit.coflow.network import SHIPPED, dump_network, load_network
from jobfit.coflow.presentation import MODEL_NOTE, draw, score_fields, score_rows
from jobfit.coflow.read import CSV_HEADER, read_trace
from jobfit.coflow.schedule import schedule_frames
from jobfit.coflow.trace import GIGABIT_BYTES, Floats, Trace
from jobfit.coflow.workload import HOSTS, LOADS, draw_workload
from jobfit.errors import JobfitError
from jobfit.reports.rendering.export import WRITERS, replacing
from jobfit.reports.rendering.figures import check_figure_path, new_figure, save_figure, use_log_scale
from jobfit.reports.rendering.table import aligned
from jobfit.units import printable

app = command_app()
_PLAN = training.Plan()
_COFLOWS, _SEEDS = 300, 3


@app.callback()
def coflow_commands() -> None:
    """See what scheduling whole transfers (coflows) would gain. Nothing on the network is changed."""


def _workload_option(help_text: str, least: int, most: int) -> object:
    return typer.Option(min=least, max=most, metavar="N", help=f"With no FILE: {help_text}")


@app.command()
def simulate(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help=f"A coflow-benchmark trace, or a CSV of {CSV_HEADER}."),
    ] = None,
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
    port_gbps: Annotated[float, typer.Option(metavar="RATE", help="Each port's Gbit/s, each way.")] = 1.0,
    hosts: Annotated[
        int | None,
        typer.Option(
            min=2, max=100_000, metavar="N", help=f"Ports are 0 to N-1. Default: FILE's, or {HOSTS}."
        ),
    ] = None,
    load: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help=f"With no FILE: loads. Default: {','.join(map(str, LOADS))}."),
    ] = None,
    coflows: Annotated[int | None, _workload_option(f"in each run. Default: {_COFLOWS}.", 1, 100_000)] = None,
    seeds: Annotated[int | None, _workload_option(f"runs at each load. Default: {_SEEDS}.", 1, 1000)] = None,
    seed: Annotated[int | None, _workload_option("the first seed. Default: 0.", 0, 2**32)] = None,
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
    _check_range("--port-gbps", port_gbps, 1e-6, 1e6)
    _check_range("--tick", tick, 0, 0.5)
    _check_outputs(plot, schedule, [file, model])
    if model and PolicyName.LEARNED not in policies:
        raise JobfitError("--model is for the learned policy, which --policy leaves out")
    network, speed = load_network(model or SHIPPED), port_gbps * GIGABIT_BYTES

    traffic: dict[float | None, list[Trace]]
    if file:
        if load or (coflows, seeds, seed) != (None, None, None):
            raise JobfitError("--load, --coflows, --seeds and --seed shape a workload, so they take no FILE")
        traffic = {None: [trace := read_trace(file, speed, hosts)]}
        counts = f"{len(trace.coflow_names):,} coflows of {len(trace.coflow):,} flows"
        title = f"{printable(source_name([file]))}: {counts}, {len(trace.host_names):,} hosts"
    else:
        coflows, hosts, seeds, seed = coflows or _COFLOWS, hosts or HOSTS, seeds or _SEEDS, seed or 0
        traffic = {
            one: [
                draw_workload(one, coflows, seed + run, hosts=hosts, port_bytes_per_second=speed)
                for run in range(seeds)
            ]
            for one in _loads(load)
        }
        title = f"DeepCS workload: {seeds} x {coflows:,} coflows at each load, {hosts:,} hosts"
    title += f" at {port_gbps:g} Gbit/s"

    last_traces = list(traffic.values())[-1]
    scores: list[Score] = []
    with ExitStack() as stack:
        output = stack.enter_context(replacing(schedule)) if schedule else None
        runs = len(traffic) * len(last_traces) * len(policies)
        advance = stack.enter_context(progress_bar("Simulating", 100 * runs))

        def run(name: PolicyName, trace: Trace) -> Floats:
            fabric = Fabric(trace, tick)
            steps: Iterator[Step] = steps_with_progress(fabric, new_policy(name, trace, network), advance)
            if schedule and output and name is chosen and trace is last_traces[0]:
                WRITERS[schedule.suffix.lower() or ".csv"](schedule_frames(trace, steps), output)
            deque(steps, maxlen=0)
            return fabric.completion_seconds()

        for one, traces in traffic.items():
            scores += score(one, traces, {name: [run(name, trace) for trace in traces] for name in policies})

    _show(scores, chosen, title, as_json)
    if plot:
        figure = new_figure(11, 4.2)
        draw(figure, scores, title, use_log_scale)
        save_figure(figure, plot, title)


def _policies(texts: Sequence[str] | None) -> tuple[list[PolicyName], PolicyName]:
    names = split_list(",".join(texts or ()).lower())
    for name in names:
        if name not in list(PolicyName):
            raise JobfitError(f"no policy {name!r}; there are {', '.join(PolicyName)}")
    policies = [PolicyName(name) for name in dict.fromkeys(names)]
    return (policies, policies[0]) if policies else (list(PolicyName), DEFAULT_POLICY)


def _loads(texts: Sequence[str] | None) -> list[float]:
    with suppress(ValueError):
        loads = sorted({float(text) for text in split_list(",".join(texts or ()))} or LOADS)
        if all(0.001 <= load <= 2 for load in loads):
            return loads
    raise JobfitError(f"--load {','.join(texts or ())!r} is not a list such as 0.2,0.8, from 0.001 to 2")


def _check_range(option: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise JobfitError(f"{option} {value:g} is not from {least:g} to {most:g}")


def _check_outputs(plot: Path | None, schedule: Path | None, inputs: Sequence[Path | None]) -> None:
    if plot:
        check_figure_path(plot)
    if schedule and schedule.suffix.lower() not in ("", *WRITERS):
        raise JobfitError(f"{schedule}: a schedule's name ends in {', '.join(WRITERS)}")
    check_outputs([path for path in (plot, schedule) if path], [path for path in inputs if path])


def _show(scores: Sequence[Score], chosen: PolicyName, title: str, as_json: bool) -> None:
    if as_json:
        headline = [one for one in scores if one.policy is chosen][-1]
        print_json({**score_fields(headline), "results": list(map(score_fields, scores))})
        return
    print_text("\n".join([title, "", *aligned(score_rows(scores), left=[0]), ""]))
    has_margins = scores[0].mean_completion_seconds.margin is not None
    print_text("No schedule's mean is below the bound." + " ± is a 95% interval over seeds." * has_margins)
    print(MODEL_NOTE)


@app.command()
def train(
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
    plan = training.Plan(seed=seed, iterations=iterations, hosts=hosts)
    check_outputs([output], [])
    with replacing(output) as file, progress_bar("Training", iterations) as advance:
        file.write(dump_network(training.train(plan, advance), asdict(plan)).encode())
    if as_json:
        print_json({"model": str(output), **asdict(plan)})
    else:
        name = printable(str(output))
        print(f"Wrote {name}. `jobfit coflow simulate --model {name}` judges it on other traffic.")
