"""Goal: the rescue epilog adds under 10 ms to a job that succeeded.

It is run as slurmctld runs it, for a cut job that has completed on a real cluster, in turns with an epilog
that does nothing.
"""

import argparse
import resource
import statistics
import subprocess
import time

from jobfit.settings import Settings
from jobfit.setup.plugin_files import write_plugin_files
from testbed.isolation import isolate
from testbed.slurm import PrivateSlurm


def milliseconds(epilog, job_id):
    """On the clock, and of CPU."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(epilog, env={"SLURM_JOB_ID": job_id, "SLURM_JOB_DERIVED_EC": "0"}, check=True)
    ended, after = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    return (ended - started) * 1000, (
        after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    ) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    rounds = range(parser.parse_args().rounds)
    isolate()
    with PrivateSlurm() as cluster:
        ours = write_plugin_files(cluster.folder, Settings()).epilog
        empty = cluster.write("empty", "#!/bin/sh\n", 0o755)
        cluster.sbatch("--hold", "--array=1-1000")
        job_id = cluster.sbatch("--hold", "--mem=50", user="alice")
        cluster.scontrol("update", f"JobId={job_id}", f"AdminComment=jobfit1:{1:016x}:n400:50:t0:cut")
        cluster.scontrol("release", job_id)
        cluster.wait_for(job_id, "COMPLETED")
        pairs = [(milliseconds(ours, job_id), milliseconds(empty, job_id)) for _ in rounds]

    for column, kind in enumerate(("on the clock", "of CPU")):
        with_ours, without = (statistics.median(pair[side][column] for pair in pairs) for side in (0, 1))
        print(
            f"median {kind}: {with_ours:.1f} ms against {without:.1f} ms for an empty epilog, "
            f"so {with_ours - without:.1f} ms added (goal 10)"
        )


if __name__ == "__main__":
    main()
