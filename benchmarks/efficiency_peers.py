"""Goal: `jobfit jobs` shows the efficiency that seff and reportseff do, on real jobs of a private Slurm.

python -m benchmarks.efficiency_peers --seff COMMAND --reportseff COMMAND
"""

import argparse
import json
import re
import shlex
import shutil

from testbed.daemon import JOBFIT
from testbed.isolation import isolate, wait_until
from testbed.slurm import PrivateSlurm, hog

_SPIN = "perl -e '1 while (times)[0] < 4'"
_FIRST_TASK_IS_HEAVY = shlex.quote(f"[ $SLURM_PROCID = 0 ] && exec {hog(400, 4)}; sleep 4")
JOBS = {
    "one process": (["-c2"], hog(300, 4)),
    "steps in turn": ([], f"srun {hog(200, 4)}; srun {hog(400, 4)}"),
    "four equal tasks": (["-n4"], f"srun {hog(150, 4)}"),
    "two unequal tasks": (["-n2"], f"srun sh -c {_FIRST_TASK_IS_HEAVY}"),
    "two steps at once": (["-n2"], f"srun --exact -n1 --mem=450 {hog(300, 5)} & " * 2 + "wait"),
}


def _percent(label: str, text: str) -> str:
    found = re.search(rf"{label} Efficiency: ([0-9.]+)%", text)
    return f"{float(found[1]):.1f}" if found else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seff", default="seff", type=shlex.split)
    parser.add_argument("--reportseff", default="reportseff", type=shlex.split)
    arguments = parser.parse_args()
    for command in (arguments.seff, arguments.reportseff):
        if not shutil.which(command[0]):
            print(f"Skipped: {command[0]} is not installed.")
            return
    isolate()
    with PrivateSlurm() as cluster:
        ids = {
            kind: cluster.sbatch("--mem=1000", "-t5", *options, script=f"{script}; {_SPIN}")
            for kind, (options, script) in JOBS.items()
        }
        store = ["--store", str(cluster.folder / "jobfit.db")]

        def all_imported() -> dict | None:
            cluster.run(JOBFIT, "import", "--slurm", "-S", "now-1hour", *store)
            jobs = json.loads(cluster.run(JOBFIT, "jobs", "--json", *store).stdout)
            return {job["job_id"]: job for job in jobs} if len(jobs) == len(ids) else None

        ours = wait_until(all_imported, "the jobs to end", 300)
        print("| job | CPU %: jobfit, seff, reportseff | memory %: the same | time %: jobfit, reportseff |")
        for kind, job_id in ids.items():
            seff = cluster.run(*arguments.seff, job_id).stdout
            report = cluster.run(*arguments.reportseff, "-p", "--format=CPUEff,MemEff,TimeEff", job_id).stdout
            theirs = report.splitlines()[-1].replace("%", "").split("|")
            cpu, memory, time = (
                f"{100 * ours[job_id][f'{what}_efficiency']:.1f}" for what in ("cpu", "memory", "time")
            )
            print(
                f"| {kind} | {cpu}, {_percent('CPU', seff)}, {theirs[0]} "
                f"| {memory}, {_percent('Memory', seff)}, {theirs[1]} | {time}, {theirs[2]} |"
            )


if __name__ == "__main__":
    main()
