"""Goal: discovery on 100,000 jobs at least 10 times as fast as the same sweep with scikit-learn's DBSCAN.

    python -m benchmarks.discovery_speed [--trace NAME] [--timed N]

scikit-learn gets epsilon and the values of MinPts for nothing, and the same sampled silhouette. Its time
hardly depends on MinPts, so only `--timed` of the values are run, and stand for the rest. It lists every
pair of neighbours, which takes several GiB. Each of its groupings is checked against ours.
"""

import argparse
import sys
import time

import numpy as np
from sklearn.cluster import DBSCAN

from benchmarks.profile_quality import trace_jobs
from jobfit.core.profile.match import coordinates
from jobfit.features.profiles.clustering import SILHOUETTE_JOBS, distances_among, sample_indices, silhouette
from jobfit.features.profiles.discover import Method, discover
from jobfit.features.profiles.jobs import Jobs

GOAL = 10
JOBS = 100_000


def timed(work, *arguments):
    began = time.process_time()
    return work(*arguments), time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", default="hpc2n")
    parser.add_argument("--timed", type=int, default=3)
    arguments = parser.parse_args()
    jobs = trace_jobs(arguments.trace)
    jobs = Jobs(jobs.where(jobs.has_run).frame.head(JOBS))
    found, ours = timed(discover, jobs, Method.DBSCAN)
    default = timed(discover, jobs)[1]
    grouping = found.grouping
    points = coordinates(grouping.axes, jobs.columns)
    scored = sample_indices(len(points), SILHOUETTE_JOBS)
    distances = distances_among(points[scored])

    def peer(min_points):
        labels = DBSCAN(eps=grouping.epsilon, min_samples=min_points).fit(points).labels_
        return labels, silhouette(distances, labels[scored])

    seconds = []
    for place in np.unique(np.linspace(0, len(grouping.trials) - 1, arguments.timed).round().astype(int)):
        trial = grouping.trials[place]
        (labels, separation), took = timed(peer, trial.setting)
        seconds.append(took)
        print(
            f"MinPts {trial.setting}: {took:.1f} s, silhouette {separation:.3f} to our {trial.silhouette:.3f}"
        )
        if (labels.max() + 1, np.mean(labels < 0)) != (trial.groups, trial.noise_share):
            sys.exit(f"scikit-learn finds other groups or other noise than {trial}")
    theirs = np.mean(seconds) * len(grouping.trials)
    print(f"{len(jobs):,} jobs, {len(grouping.trials)} values of MinPts: scikit-learn {theirs:.0f} s of CPU")
    print(f"--method dbscan {ours:.1f} s: {theirs / ours:.0f} times as fast")
    print(f"the default {default:.1f} s: {theirs / default:.0f} times as fast")
    sys.exit(bool(theirs / max(ours, default) < GOAL))


if __name__ == "__main__":
    main()
