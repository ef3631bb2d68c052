"""Policies run on the same traffic, and scored."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from jobfit.arrays import Floats
from jobfit.lab.coflow.fabric import Fabric, Policy, Step
from jobfit.lab.coflow.learned import Learned, Network
from jobfit.lab.coflow.policies import Fair, ShortestFlowFirst, Sincronia, Varys
from jobfit.lab.coflow.trace import Trace, lower_bound_seconds

# A file's trace has no load.
TracesByLoad = dict[float | None, list[Trace]]


class PolicyName(StrEnum):
    FAIR = "fair"
    PFABRIC = "pfabric"
    VARYS = "varys"
    SINCRONIA = "sincronia"
    LEARNED = "learned"


DEFAULT_POLICY = PolicyName.LEARNED


_PUBLISHED: dict[PolicyName, Callable[[], Policy]] = {
    PolicyName.FAIR: Fair,
    PolicyName.PFABRIC: ShortestFlowFirst,
    PolicyName.VARYS: Varys,
    PolicyName.SINCRONIA: Sincronia,
}


def new_policy(name: PolicyName, trace: Trace, network: Network) -> Policy:
    return Learned(network, len(trace.coflow_names)) if name is PolicyName.LEARNED else _PUBLISHED[name]()


def steps_with_progress(fabric: Fabric, policy: Policy, advance: Callable[[int], None]) -> Iterator[Step]:
    """Advances by 100 in all, as the bytes are delivered."""
    total, sent, shown = float(fabric.remaining.sum()), 0.0, 0
    for step in fabric.run(policy):
        yield step
        sent += float(step.rates.shares @ step.sending_seconds)
        if (percent := int(100 * sent / total)) > shown:
            advance(percent - shown)
            shown = percent
    advance(100 - shown)


@dataclass(frozen=True, slots=True)
class Estimate:
    """A mean over seeds, and half the width of its 95% interval. One trace gives no interval."""

    value: float
    margin: float | None

    @staticmethod
    def of(samples: Floats) -> "Estimate":
        if len(samples) == 1:
            return Estimate(float(samples[0]), None)
        from scipy.special import stdtrit  # Slow to load, and a trace does not need it.

        error = samples.std(ddof=1) / np.sqrt(len(samples))
        return Estimate(float(samples.mean()), float(stdtrit(len(samples) - 1, 0.975) * error))


@dataclass(frozen=True, slots=True, kw_only=True)
class Score:
    """Of one policy at one load. A ratio is unknown if its baseline was not run, or took no time."""

    load: float | None
    policy: PolicyName
    mean_completion_seconds: Estimate
    p95_completion_seconds: Estimate
    gain_over_fair: Estimate | None
    gain_over_varys: Estimate | None
    lower_bound_seconds: Estimate
    ratio_to_lower_bound: Estimate | None
    completion_seconds: Floats  # Of every coflow of every seed.


def score(
    load: float | None, traces: Sequence[Trace], completions: Mapping[PolicyName, Sequence[Floats]]
) -> list[Score]:
    """`completions` holds each coflow's time, by policy and trace. Gains are paired by trace."""
    bounds = np.array([lower_bound_seconds(trace) for trace in traces])
    means = {name: np.array([run.mean() for run in runs]) for name, runs in completions.items()}

    def gain(name: PolicyName, baseline: PolicyName) -> Estimate | None:
        is_known = baseline in means and means[baseline].all()
        return Estimate.of(1 - means[name] / means[baseline]) if is_known else None

    return [
        Score(
            load=load,
            policy=name,
            mean_completion_seconds=Estimate.of(means[name]),
            p95_completion_seconds=Estimate.of(np.array([np.percentile(run, 95) for run in runs])),
            gain_over_fair=gain(name, PolicyName.FAIR),
            gain_over_varys=gain(name, PolicyName.VARYS),
            lower_bound_seconds=Estimate.of(bounds),
            ratio_to_lower_bound=Estimate.of(means[name] / bounds) if bounds.all() else None,
            completion_seconds=np.concatenate(runs),
        )
        for name, runs in completions.items()
    ]


@dataclass(frozen=True, slots=True)
class Experiment:
    traces: TracesByLoad
    policies: Sequence[PolicyName]
    network: Network
    tick_share: float

    @property
    def work(self) -> int:
        """How far `run` advances in all: by percent of each simulation."""
        return 100 * len(self.policies) * sum(map(len, self.traces.values()))

    def run(
        self,
        advance: Callable[[int], None],
        watched: PolicyName,
        watch: Callable[[Trace, Iterator[Step]], None],
    ) -> list[Score]:
        """`watch` may read the steps of one simulation: the watched policy's first at the last load."""
        watched_trace = list(self.traces.values())[-1][0]

        def simulate(policy: PolicyName, trace: Trace) -> Floats:
            fabric = Fabric(trace, self.tick_share)
            steps = steps_with_progress(fabric, new_policy(policy, trace, self.network), advance)
            if policy is watched and trace is watched_trace:
                watch(trace, steps)
            for _ in steps:
                pass
            return fabric.completion_seconds()

        scores = []
        for load, traces in self.traces.items():
            completions = {policy: [simulate(policy, trace) for trace in traces] for policy in self.policies}
            scores += score(load, traces, completions)
        return scores
