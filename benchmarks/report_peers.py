"""Goal: the sums of `jobfit report` agree with seff and sreport, on real jobs of a private Slurm.

python -m benchmarks.report_peers --seff COMMAND
"""

import argparse
import json
import shlex
import time
from collections import Counter

from jobfit.units import HOUR, KIB
from testbed.daemon import JOBFIT
from testbed.isolation import isolate, wait_until
from testbed.slurm import PrivateSlurm, hog

_SPIN = "perl -e '1 while (times)[0] < 2'"
JOBS = (
    ("alice", ["-c2", "--mem=1000"], f"{hog(300, 4)}; {_SPIN}"),
    ("alice", ["-c1", "--mem=2000"], f"srun {hog(200, 4)}; {_SPIN}"),
    ("bob", ["-n3", "--mem-per-cpu=500"], f"srun {hog(150, 4)}; {_SPIN}"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seff", default="seff", type=shlex.split)
    arguments = parser.parse_args()
    isolate()
    with PrivateSlurm() as cluster:
        start = int(time.time()) // HOUR * HOUR
        ids = [cluster.sbatch(*options, script=script, user=user) for user, options, script in JOBS]
        store = ["--store", str(cluster.folder / "jobfit.db")]

        def reported() -> list | None:
            cluster.run(JOBFIT, "import", "--slurm", "-S", "now-1hour", *store)
            report = json.loads(cluster.run(JOBFIT, "report", "--json", *store).stdout)
            return report["rows"] if report["sum"]["jobs"] == len(ids) else None

        for job_id in ids:
            cluster.wait_for(job_id, "COMPLETED")
        rows, theirs = wait_until(reported, "accounting", 300), Counter()
        for job_id in ids:
            names, values = (
                line.split() for line in cluster.run(*arguments.seff, "-d", job_id).stdout.splitlines()[:2]
            )
            job = dict(zip(reversed(names), reversed(values), strict=False))  # ArrayJobID is blank.
            seconds = int(job["Walltime"])
            theirs[job["User"], "idle_core_hours"] += int(job["Ncpus"]) * seconds - int(job["Cput"])
            unused_gib = (float(job["Reqmem"]) - float(job["Mem"])) / KIB**2
            theirs[job["User"], "wasted_memory_gib_hours"] += unused_gib * seconds
        span = [time.strftime("%Y-%m-%dT%H:%M", time.localtime(each)) for each in (start, start + 2 * HOUR)]
        cluster.run("sacctmgr", "-i", "rollup", *span)
        query = ["cluster", "UserUtilizationByAccount", f"start={span[0]}", f"end={span[1]}"]
        printed = cluster.run(
            "sreport", "-nP", "-t", "seconds", "-T", "cpu,mem", *query, "format=Login,TresName,Used"
        )
        for user, kind, used in (line.split("|") for line in printed.stdout.splitlines()):
            field, unit = ("core_hours", 1) if kind == "cpu" else ("requested_memory_gib_hours", KIB)
            theirs[user, field] += int(used) / unit
        print("| user | field, in seconds | jobfit | seff or sreport |")
        for (user, field), value in sorted(theirs.items()):
            (ours,) = (row[field] * HOUR for row in rows if row["name"] == user)
            print(f"| {user} | {field} | {ours:.2f} | {value:.2f} |")


if __name__ == "__main__":
    main()
