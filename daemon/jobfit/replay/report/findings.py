"""Runs a replay, and gathers all that is reported of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from jobfit.core.records.profile import ProfileSet
from jobfit.core.records.run import Run
from jobfit.formats.nodes import NodesByPartitions
from jobfit.parallel import HERE, Runner
from jobfit.replay.capacity import BRIEF_SCENARIOS, MIN_SIMULATED_JOBS, Capacity, Scenario, simulate_pools
from jobfit.replay.driver import ReplayedJob, replay
from jobfit.replay.estimates import (
    Accuracy,
    Backfilling,
    Estimates,
    Order,
    accuracy,
    backfilling,
    mean_of_last_two,
)
from jobfit.replay.pools import Source, find_pools
from jobfit.replay.report.caveats import assumptions, gaps
from jobfit.replay.report.gains import Gains, find_gains
from jobfit.replay.report.memory import Gain, MemoryFindings, find_memory, gain_of
from jobfit.settings import Settings

BUDGETS = (0.001, 0.005, 0.01, 0.02, 0.05)
_PERTURBED_RUNS = 8
# A brief report simulates no more jobs than this in perturbed runs.
_BRIEF_PERTURBED_JOBS = 250_000

# Starts a step with a name and a total, and returns what to tell how much of it is done.
Progress = Callable[[str, int], Callable[[int], None]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    nodes: NodesByPartitions = field(default_factory=dict)  # With none, they are inferred.
    source: Source = Source.GIVEN
    processors: int | None = None
    order: Order = Order.PRIORITY
    profiles: ProfileSet | None = None  # Those that the store has adopted.
    in_full: bool = False  # Also what takes further replays.


@dataclass(frozen=True, slots=True)
class Estimator:
    accuracy: Accuracy | None
    backfilling: Backfilling | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    options: Options
    jobs: Sequence[ReplayedJob]
    users: int
    submit_span: tuple[int, int] | None
    risk_budget: float
    memory: MemoryFindings | None
    budgets: dict[float, Gain] = field(default_factory=dict)
    estimators: dict[str, Estimator]  # By "requests", "last_two" and "jobfit". Empty with no estimates.
    capacity: Capacity | None
    gains: Gains | None
    gaps: list[str]
    assumptions: list[str]


def find(
    runs: Sequence[Run],
    settings: Settings,
    options: Options,
    progress: Progress = lambda name, total: lambda done: None,
    runner: Runner = HERE,
) -> Findings:
    jobs = replay(runs, settings, progress("Replaying", len(runs)), options.profiles)
    memory = find_memory(jobs, settings)
    budgets = {}
    if options.in_full and memory and memory.gain.fitted.cut_jobs:
        others = sorted({*BUDGETS} - {settings.sizing.risk_budget})
        tell = progress("Replaying at other budgets", len(others))
        budgets = {settings.sizing.risk_budget: memory.gain}
        for budget, gain in zip(others, runner.map(_gain_at, (runs, settings), others), strict=True):
            budgets[budget] = gain
            tell(len(budgets) - 1)
    pools = find_pools(jobs, options.nodes, options.source) if memory else []
    is_brief = not (options.in_full or (options.nodes and options.source is Source.GIVEN))
    scenarios = BRIEF_SCENARIOS if is_brief else tuple(Scenario)
    tell = progress("Simulating nodes", len(scenarios))
    capacity = simulate_pools(jobs, pools, settings.agent.max_wait_seconds, scenarios, tell)
    if capacity and capacity.jobs < MIN_SIMULATED_JOBS:
        capacity = None
    estimators = _estimators(jobs, settings, options, progress)
    submit_times = [run.submit_time for run in runs if run.submit_time is not None]
    return Findings(
        options=options,
        jobs=jobs,
        users=len({run.user for run in runs} - {None}),
        submit_span=(min(submit_times), max(submit_times)) if submit_times else None,
        risk_budget=settings.sizing.risk_budget,
        memory=memory,
        budgets=dict(sorted(budgets.items())),
        estimators=estimators,
        capacity=capacity,
        gains=find_gains(jobs, pools, capacity, settings),
        gaps=gaps(runs, jobs, memory, pools, capacity),
        assumptions=assumptions(settings, memory, capacity, any(e.backfilling for e in estimators.values())),
    )


def _gain_at(history: tuple[Sequence[Run], Settings], budget: float) -> Gain:
    runs, settings = history
    sizing = settings.sizing.model_copy(update={"risk_budget": budget})
    return gain_of(replay(runs, settings.model_copy(update={"sizing": sizing})))


def _estimators(
    jobs: Sequence[ReplayedJob], settings: Settings, options: Options, progress: Progress
) -> dict[str, Estimator]:
    runs = [job.run for job in jobs]
    ours = [job.estimate_seconds for job in jobs]
    if not any(ours):
        return {}
    candidates: dict[str, Estimates] = {
        "requests": [run.time_limit_seconds for run in runs],
        "last_two": mean_of_last_two(runs, settings.daemon.accounting_seconds),
        "jobfit": ours,
    }
    affordable_runs = _BRIEF_PERTURBED_JOBS // len(runs)
    perturbed_runs = _PERTURBED_RUNS if options.in_full else min(_PERTURBED_RUNS, affordable_runs)
    if perturbed_runs == 1:  # It would show no spread.
        perturbed_runs = 0
    tell = progress("Judging runtime estimates", len(candidates))
    estimators = {}
    for name, estimates in candidates.items():
        simulated = None
        if options.processors:
            simulated = backfilling(runs, estimates, options.processors, options.order, perturbed_runs)
        # All are judged on the jobs that jobfit has an estimate for.
        compared = [estimate if own else None for estimate, own in zip(estimates, ours, strict=True)]
        estimators[name] = Estimator(accuracy(runs, compared), simulated)
        tell(len(estimators))
    return estimators if estimators["jobfit"].accuracy else {}
