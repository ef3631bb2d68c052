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
from jobfit.core.family import kinship
from jobfit.core.policy.idle import enough_for
from jobfit.core.profile.built_in import PROFILES
from jobfit.core.profile.classifier import NO_PHASES, Setting
from jobfit.core.records.decision import Mode
from jobfit.core.records.run import FAILED_STATES
from jobfit.core.use import busy_cpus
from jobfit.features.profiles.discover import discover
from jobfit.features.profiles.jobs import Jobs
from jobfit.replay.driver import Driver, with_mode
from jobfit.replay.history import peaks_repeat_requests, submit_time, without_peak
from jobfit.settings import Settings

SETTINGS = with_mode(Settings(), Mode.OBSERVE)
BAYES_REFITS = 20
UNKNOWN = -1


class Known(NamedTuple):
    users_last: int
    likes_last: int
    without_trees: int
    ended_jobs: int
    most_busy_cpus: float


class Witness(Engine):
    """Notes each decision at submit, with what the baselines could have known at that moment."""

    def __init__(self, adopted):
        super().__init__(SETTINGS)
        super().handle(events.ProfilesAdopted(0, 0, adopted))
        self.decisions, self.baselines, self.ended = [], [], []
        self.truth, self.runs, self._last = {}, {}, {}

    def handle(self, event):
        actions = super().handle(event)
        if isinstance(event, events.Submitted):
            kin = kinship(event.request)
            of_user = self._last.get(kin.user, UNKNOWN)
            of_like = self._last.get(kin.shape, self._last.get(kin.name, of_user))
            record, like = (
                self.state.learned.profiling.profiles.record,
                self.state.learned.record.find(kin).like,
            )
            bare = record.guess(event.request, kin, (), Setting(0, 0, 0, 0, 0), NO_PHASES, None)
            most_busy = max(like.busy_cpus, default=0) if like else 0
            self.decisions.append(actions[0])
            self.baselines.append(
                Known(of_user, of_like, bare.place if bare else UNKNOWN, len(self.ended), most_busy)
            )
        elif isinstance(event, events.Ended):
            number, place = int(event.run.tag.split(":")[1], 16), self.knowledge.profiler.place_of(event.run)
            self.runs[number] = event.run
            if place is not None:
                self.truth[number] = place
                self.ended.append(number)
                self._last.update(dict.fromkeys(kinship(self.decisions[number].request), place))
        return actions


def naive_bayes(witness, later):
    """Over the job's and the hardware's variables, fitted afresh on all that had ended."""
    requests = [decision.request for decision in witness.decisions]
    rows = [
        [*map(str, (r.user, r.account, r.partition, kinship(r).name, r.cpus, r.nodes, r.gpus))]
        + [str(round(2 * np.log2(amount or 1))) for amount in (r.memory_bytes, r.time_limit_seconds)]
        for r in requests
    ]
    table = OrdinalEncoder(dtype=int).fit_transform(rows)
    guesses = []
    for part in np.array_split(later, BAYES_REFITS):
        known = witness.ended[: witness.baselines[part[0]].ended_jobs]
        model = CategoricalNB(min_categories=table.max(axis=0) + 1)
        guesses += [*model.fit(table[known], [witness.truth[n] for n in known]).predict(table[part])]
    return np.array(guesses)


def measure(name, jobs, built_in):
    runs = sorted(read_trace(name), key=submit_time)[-jobs:]
    if peaks_repeat_requests(runs):
        runs = [without_peak(run) for run in runs]
    half = len(runs) // 2
    earlier = [run for run in runs[:half] if (run.end_time or np.inf) < submit_time(runs[half])]
    adopted = None if built_in else discover(Jobs.of_runs(earlier)).profiles
    names = (*adopted.names, None) if adopted else PROFILES
    witness = Witness(adopted)
    Driver(witness, SETTINGS, lambda retrain: train(replace(retrain, memory=None))).play(runs)

    later = np.array(sorted(number for number in witness.truth if number >= half))
    truth = np.array([witness.truth[number] for number in later])
    decisions = [witness.decisions[number] for number in later]
    guesses = {
        "jobfit": np.array([names.index(d.profile) if d.profile else UNKNOWN for d in decisions]),
        "without trees": np.array([witness.baselines[number].without_trees for number in later]),
        "user's last job": np.array([witness.baselines[number].users_last for number in later]),
        "last job of its like": np.array([witness.baselines[number].likes_last for number in later]),
        "naive Bayes": naive_bayes(witness, later),
    }
    # "Like none of them" is no profile: it earns no score, and naming a profile for such a job is an error.
    named = [place for place in np.unique(truth) if names[place]]
    scores = {who: profiles_f1(truth, guessed, named) for who, guessed in guesses.items()}
    print(f"{name}: {len(later):,} later jobs, {len(named)} profiles; macro-F1", end=" ")
    print(", ".join(f"{who} {score:.3f}" for who, score in scores.items()))
    report_confidence(decisions, guesses["jobfit"] == truth)
    report_advice(witness, half)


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


def report_advice(witness, half):
    jobs = [
        (witness.decisions[n], run, witness.baselines[n].most_busy_cpus)
        for n, run in witness.runs.items()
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
