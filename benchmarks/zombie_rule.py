"""The zombie rule on real samples with planted hangs, beside "over 2 hours, under 10 CPU minutes".

Each round cuts every job at a random moment, as a look at a running cluster would, and plants hangs that
began at most an hour before. Any flag on another job counts as false, and precision is given both with and
without the jobs that are flagged in the untouched series.
"""

import argparse
from collections import Counter, defaultdict

import numpy as np
import polars as pl

from benchmarks.support.usage_traces import TRACES, plant_hang, read_rows
from jobfit.features.running.rule import assess, is_flagged, was_ever_flagged
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.usage import usage_of_rows
from jobfit.units import HOUR, MINUTE

HUNG_SHARE = 0.001
# Each is planted in turn: minutes since the hang, and the share of one core that goes on being used.
KINDS = {"60 min": (60, 0), "45 min": (45, 0), "15 min": (15, 0), "60 min, trickle": (60, 0.003)}
# More are planted than 1 in 1,000, for a steadier recall. Precision is worked out at 1 in 1,000.
PLANTED_OF_A_KIND = 10
ELAPSED = pl.col("elapsed_seconds")


def flags(rows):
    jobs = assess(usage_of_rows(rows), RunningSettings())
    simple = jobs.filter(ELAPSED > 2 * HOUR, pl.col("cpu_seconds") < 10 * MINUTE)
    return {"rule": set(jobs.filter(is_flagged())["job"]), "simple": set(simple["job"])}


def one_look(rows, spans, random):
    """The rows, and the kind of hang planted in each job that has one."""
    first, last = spans["first"].to_numpy(), spans["last"].to_numpy()
    # A trace that is itself a look at a running cluster is left as it is.
    is_look = np.median(first) > HOUR
    cuts = spans.with_columns(cut=last if is_look else random.uniform(first, last))
    hosts = cuts.filter(pl.col("samples") >= 10, pl.col("last") - pl.col("first") >= 1.2 * HOUR * is_look)
    hosts = hosts.sample(PLANTED_OF_A_KIND * len(KINDS), seed=int(random.integers(2**31)), shuffle=True)
    by_job = rows.filter(pl.col("job").is_in(hosts["job"].implode())).partition_by("job", as_dict=True)
    kinds, planted = {}, []
    for number, (job, cut) in enumerate(hosts.select("job", "cut").iter_rows()):
        kinds[job] = kind = list(KINDS)[number % len(KINDS)]
        minutes, trickle = KINDS[kind]
        hang = cut - minutes * MINUTE * is_look
        planted.append(plant_hang(by_job[job,], hang, hang + minutes * MINUTE, trickle))
    others = rows.join(cuts.join(hosts, "job", "anti").select("job", "cut"), "job", maintain_order="left")
    return pl.concat([others.filter(pl.col("cut") >= ELAPSED).drop("cut"), *planted]), kinds


def measure(name, rounds, seed):
    rows = read_rows(name)
    spans = rows.group_by("job", maintain_order=True).agg(
        first=ELAPSED.min(), last=ELAPSED.max(), samples=pl.len()
    )
    untouched = flags(rows)
    random = np.random.default_rng(seed)
    counts = defaultdict(Counter)
    for _ in range(rounds):
        look, kinds = one_look(rows, spans, random)
        for method, flagged in flags(look).items():
            counts[method].update(kind for job, kind in kinds.items() if job in flagged)
            counts[method]["all"] += len(flagged - set(kinds))
            counts[method]["new"] += len(flagged - set(kinds) - untouched["rule"])
    healthy = rounds * (spans.height - PLANTED_OF_A_KIND * len(KINDS))
    ever = assess(usage_of_rows(rows), RunningSettings()).filter(was_ever_flagged(), ~is_flagged())
    print(
        f"{name}: of {spans.height:,} untouched jobs, the rule flags {len(untouched['rule'])} and the simple "
        f"rule {len(untouched['simple'])}; {ever.height} came back from a pause that the rule would flag"
    )
    for method, count in counts.items():
        recalls = {kind: count[kind] / (rounds * PLANTED_OF_A_KIND) for kind in KINDS}
        found = HUNG_SHARE * recalls["60 min"]
        new, every = (found / (found + count[key] / healthy or 1) for key in ("new", "all"))
        print(f"  {method}: precision {new:.2f} ({count['new']} false flags in {healthy:,})", end=", ")
        print(f"or {every:.2f} if the rule's untouched flags are false")
        print("    recall:", "; ".join(f"{kind} {recall:.2f}" for kind, recall in recalls.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", default=TRACES)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.traces:
        measure(name, options.rounds, options.seed)


if __name__ == "__main__":
    main()
