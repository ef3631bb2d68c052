"""Every policy run on every trace."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from jobfit.arrays import Floats
from jobfit.lab.coflow.comparison import PolicyName, Score, new_policy, score, steps_with_progress
from jobfit.lab.coflow.fabric import Fabric, Step
from jobfit.lab.coflow.network import Network
from jobfit.lab.coflow.trace import Trace

# A file's trace has no load.
TracesByLoad = dict[float | None, list[Trace]]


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
