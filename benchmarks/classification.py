"""Goal: on jobs later than those that the profiles were discovered from, the profile given at submit beats
"as this user's last job" and naive Bayes in macro-F1, with a confidence that comes true.

    python -m benchmarks.classification [--jobs N] [--built-in] [TRACE...]
"""

import argparse
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.naive_bayes import CategoricalNB
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.support.traces import read_trace
from jobfit.core import events
from jobfit.core.engine.engine import Engine
from jobfit.core.engine.training import train
from jobfit.core.family import group_keys
from jobfit.core.groups import busy_cpus
from jobfit.core.policy.advice import enough_for
from jobfit.core.profile.built_in import PROFILES
from jobfit.core.profile.classifier import Context
from jobfit.core.records.decision import Mode
from jobfit.core.records.run import FAILED_STATES
from jobfit.features.profiles.discover import discover
from jobfit.features.profiles.jobs import Jobs
from jobfit.replay.driver import Driver, peaks_repeat_requests, submit_time, with_mode, without_peak
from jobfit.settings import Settings

SETTINGS = with_mode(Settings(), Mode.OBSERVE)
BAYES_REFITS = 20
UNKNOWN = -1


class Known(NamedTuple):
    users_last: int
    familys_last: int
    without_trees: int
    ended_jobs: int
    max_busy_cpus: float


class RecordingEngine(Engine):
    """Notes each decision at submit, with what the baselines could have known at that moment."""

    def __init__(self, adopted):
        super().__init__(SETTINGS)
        super().handle(events.ProfilesAdopted(0, 0, adopted))
        self.decisions, self.baselines, self.ended = [], [], []
        self.truth, self.runs, self._last = {}, {}, {}

    def handle(self, event):
        actions = super().handle(event)
        if isinstance(event, events.Submitted):
            keys = group_keys(event.request)
            of_user = self._last.get(keys.user, UNKNOWN)
            of_family = self._last.get(keys.shape, self._last.get(keys.name, of_user))
            classifier, group = (
                self.state.predictor.profiler.model.classifier,
                self.state.predictor.history.find(keys).same_name,
            )
            bare = classifier.guess(event.request, keys, (), Context(0, 0, 0, 0, 0), None)
            max_busy = max(group.busy_cpus, default=0) if group else 0
            self.decisions.append(actions[0])
            self.baselines.append(
                Known(of_user, of_family, bare.label if bare else UNKNOWN, len(self.ended), max_busy)
            )
        elif isinstance(event, events.Ended):
            number, place = int(event.run.tag.split(":")[1], 16), self.predictor.profiler.label_of(event.run)
            self.runs[number] = event.run
            if place is not None:
                self.truth[number] = place
                self.ended.append(number)
                self._last.update(dict.fromkeys(group_keys(self.decisions[number].request), place))
        return actions


def naive_bayes(engine, later):
    """Over the job's and the hardware's variables, fitted afresh on all that had ended."""
    requests = [decision.request for decision in engine.decisions]
    rows = [
        [*map(str, (r.user, r.account, r.partition, group_keys(r).name, r.cpus, r.nodes, r.gpus))]
        + [str(round(2 * np.log2(amount or 1))) for amount in (r.memory_bytes, r.time_limit_seconds)]
        for r in requests
    ]
    table = OrdinalEncoder(dtype=int).fit_transform(rows)
    guesses = []
    for part in np.array_split(later, BAYES_REFITS):
        known = engine.ended[: engine.baselines[part[0]].ended_jobs]
        model = CategoricalNB(min_categories=table.max(axis=0) + 1)
        guesses += [*model.fit(table[known], [engine.truth[n] for n in known]).predict(table[part])]
    return np.array(guesses)


def measure(name, jobs, built_in):
    runs = sorted(read_trace(name), key=submit_time)[-jobs:]
    if peaks_repeat_requests(runs):
        runs = [without_peak(run) for run in runs]
    half = len(runs) // 2
    earlier = [run for run in runs[:half] if (run.end_time or np.inf) < submit_time(runs[half])]
    adopted = None if built_in else discover(Jobs.of_runs(earlier)).profiles
    names = (*adopted.names, None) if adopted else PROFILES
    engine = RecordingEngine(adopted)
    Driver(engine, SETTINGS, lambda retrain: train(replace(retrain, memory=None))).play(runs)

    later = np.array(sorted(number for number in engine.truth if number >= half))
    truth = np.array([engine.truth[number] for number in later])
    decisions = [engine.decisions[number] for number in later]
    guesses = {
        "jobfit": np.array([names.index(d.profile) if d.profile else UNKNOWN for d in decisions]),
        "without trees": np.array([engine.baselines[number].without_trees for number in later]),
        "user's last job": np.array([engine.baselines[number].users_last for number in later]),
        "last job of its family": np.array([engine.baselines[number].familys_last for number in later]),
        "naive Bayes": naive_bayes(engine, later),
    }
    # "Like none of them" is no profile: it earns no score, and naming a profile for such a job is an error.
    named = [place for place in np.unique(truth) if names[place]]
    scores = {who: profiles_f1(truth, guessed, named) for who, guessed in guesses.items()}
    print(f"{name}: {len(later):,} later jobs, {len(named)} profiles; macro-F1", end=" ")
    print(", ".join(f"{who} {score:.3f}" for who, score in scores.items()))
    report_confidence(decisions, guesses["jobfit"] == truth)
    report_advice(engine, half)


def profiles_f1(truth, guesses, places):
    return np.mean(
        [
            2 * np.sum((truth == p) & (guesses == p)) / (np.sum(truth == p) + np.sum(guesses == p))
            for p in places
        ]
    )


def report_confidence(decisions, is_right):
    stated = np.array([decision.profile_confidence or np.nan for decision in decisions])
    is_right, stated = is_right[~np.isnan(stated)], stated[~np.isnan(stated)]
    error = np.abs(np.bincount((stated * 10).astype(int), stated - is_right)).sum() / len(stated)
    sure = stated >= SETTINGS.profiles.least_confidence
    print(
        f"  expected calibration error {error:.3f}; sure enough to steer {sure.sum() / len(decisions):.0%}, "
        f"stated {stated[sure].mean():.1%}, right {is_right[sure].mean():.1%}"
    )


def report_advice(engine, half):
    jobs = [
        (engine.decisions[n], run, engine.baselines[n].max_busy_cpus)
        for n, run in engine.runs.items()
        if n >= half
    ]
    failed = np.array([run.state in FAILED_STATES for _, run, _ in jobs])
    warned = np.array([any(w.rule == "likely_to_fail" for w in decision.warnings) for decision, _, _ in jobs])
    if warned.any():
        print(
            f"  {warned.sum():,} were told they may fail: {failed[warned].mean():.0%} did, "
            f"and {failed[~warned].mean():.0%} of the rest"
        )
    held = [
        busy <= enough_for(most) * 1.02
        for decision, run, most in jobs
        if decision.advice and (busy := busy_cpus(run)) is not None
    ]
    if held:
        print(
            f"  {len(held):,} were advised of idle CPUs: {np.mean(held):.0%} kept no more busy than advised"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", default=["mason", "sandia-ross", "hpc2n"])
    parser.add_argument("--jobs", type=int, default=30_000, help="the last so many of each trace")
    parser.add_argument("--built-in", action="store_true", help="the five built-in profiles")
    options = parser.parse_args()
    for trace in options.traces:
        measure(trace, options.jobs, options.built_in)
