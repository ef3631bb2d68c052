"""The kill, its accounting and the rescue under real cgroup v2 enforcement, in a QEMU guest.

Each job asked for 1000 MiB and was cut to 250. cgroup_jobs.py has their scripts.
"""

import json
import subprocess
import sys

import pytest

from jobfit.units import MIB
from testbed import guest
from testbed.slurm import slurm_version

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

# A JVM takes a quarter of its limit for the heap, so 100 MiB fit under 1000 and not under 250.
HOLDER = "class Holder { public static void main(String[] a) { byte[] held = new byte[100 << 20]; } }"


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    if missing := guest.missing():
        pytest.skip(f"the guest needs {', '.join(missing)}: run JOBFIT_SLOW=1 scripts/test -m slow")
    folder = tmp_path_factory.mktemp("guest")
    (folder / "Holder.java").write_text(HOLDER)
    subprocess.run(["javac", "-d", "classes", "Holder.java"], cwd=folder, check=True)
    argv = [
        "scripts/isolated",
        "env",
        "PYTHONPATH=scripts",
        sys.executable,
        "-m",
        "tests.plugins.cgroup_jobs",
    ]
    printed = guest.run_in_guest(argv, folder, timeout_seconds=3000)
    print(printed)
    return json.loads(printed)


def first_attempt(job, step):
    return next(row for row in job["sacct"] if row["JobID"].endswith(f".{step}"))


@pytest.mark.parametrize(
    ("name", "step"),
    [("script", "batch"), ("child", "batch"), ("step", "0"), ("step, then another failure", "0")],
)
def test_a_kill_is_accounted_and_rescued(jobs, name, step):
    job = jobs[name]
    assert (job["state"], job["runs"], ":rescued" in job["note"]) == ("COMPLETED", 2, True)
    killed = first_attempt(job, step)
    assert (killed["State"], killed["ExitCode"]) == ("OUT_OF_MEMORY", "0:125")
    # Only a lower bound. It is not held to the limit, since Slurm 22.05 counts huge pages twice.
    rerun = next(row for row in reversed(job["sacct"]) if row["JobID"] == killed["JobID"])
    assert int(killed["MaxRSS"] or 0) < int(rerun["MaxRSS"])


def test_a_jvm_that_fails_with_no_kill_is_rescued(jobs):
    job = jobs["jvm"]
    assert (job["state"], job["runs"], "exited with code 1" in job["note"]) == ("COMPLETED", 2, True)
    assert first_attempt(job, "batch")["State"] == "FAILED"


def test_page_cache_kills_nothing_but_counts_in_the_peak_from_23_11(jobs):
    job = jobs["page cache"]
    assert (job["state"], job["runs"]) == ("COMPLETED", 1)
    peak_mib = int(first_attempt(job, "batch")["MaxRSS"]) / MIB
    assert peak_mib < 20 if slurm_version() < (23, 11) else peak_mib > 200
