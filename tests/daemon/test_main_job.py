"""From a real history to a real sbatch."""

import re

from jobfit.core.tag import TagState
from jobfit.units import GIB, MIB
from tests.daemon.live import start_cluster, tag_of

USER = "user022"
OPTIONS = ("--job-name=wcej_wfgi7.wdgh", "-c4", "--mem=8G", "--time=1-0")


def test_an_oversized_job_of_a_kind_seen_on_mason_is_fitted(start_slurm, shared):
    history = shared("data/history/mason.sacct.gz")
    cluster, daemon = start_cluster(start_slurm, users=(USER,))
    daemon.run("import", history)
    with daemon.start():
        daemon.wait_until_cutting()
        submitted = cluster.run("sbatch", "--parsable", *OPTIONS, "--wrap=sleep 60", user=USER)
        job_id = submitted.stdout.strip()
        job = cluster.wait_for(job_id, "RUNNING")
        explanation = daemon.run("explain", job_id).stdout
        decision = daemon.json("explain", job_id)["decisions"][0]

    (line,) = submitted.stderr.splitlines()
    assert re.search(r"jobfit: booked [\d.]+ \w+; the job may still use all its 8 GiB", line)
    tag = tag_of(cluster, job_id)
    assert (tag.state, tag.original.unit_bytes) == (TagState.CUT, 8 * GIB)
    assert tag.held_unit_bytes == decision["resize"]["unit_bytes"] < 4 * GIB
    assert job["MinMemoryNode"] in (f"{tag.held_unit_bytes // MIB}M", f"{tag.held_unit_bytes / GIB:g}G")
    assert job["TimeLimit"] == "1-00:00:00"
    assert decision["profile"] in line
    assert decision["estimate_seconds"] > 0
    assert "Earlier jobs that this rests on" in explanation
    assert all(precedent["job_id"] in explanation for precedent in decision["precedents"])
