"""Real faults under a stream of real jobs, each while one waits for memory. The tests are one story."""

import pytest

from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, find_runs
from testbed import faults
from testbed.isolation import is_isolated, wait_until
from tests.support.tagged_jobs import needs_users

pytestmark = [
    pytest.mark.slurm,
    needs_users,
    pytest.mark.skipif(not is_isolated(), reason="a private Slurm needs scripts/isolated"),
]
FAULTS = (*faults.OTHER_FAULTS, *faults.RESTARTING_FAULTS)


@pytest.fixture(scope="module")
def site():
    settings = {"plugin.deadline_milliseconds": 500}
    with faults.running_site(1.5, 30, len(FAULTS), settings) as (cluster, daemon, stream), stream:
        yield cluster, daemon, stream


@pytest.mark.parametrize("fault", FAULTS)
def test_jobs_are_accepted_and_the_daemon_recovers(site, fault):
    cluster, daemon, stream = site
    faults.inflict(fault, cluster, daemon, stream, jobs=4)
    answered = daemon.status().submissions
    daemon.wait_for(lambda status: status.submissions > answered, "the plugin to call again")
    assert stream.refusals == []
    assert "Traceback" not in faults.logs(cluster, daemon)


def test_every_job_ended_as_it_would_have_without_us_and_is_stored_once(site):
    cluster, daemon, stream = site
    stream.wait_for_more(21)
    stream.__exit__()
    counts, wrong = stream.settle()
    assert wrong == []
    assert counts["booked"] > counts["over booking"] >= counts["waited for memory"] > 0

    def last_attempts():
        with Store.open(daemon.store, create=False) as store:
            runs = find_runs(store, RunFilter(clusters=(cluster.name,)))
        return sorted(run.job_id for run in runs if run.state in ("completed", "failed"))

    expected = sorted(job.job_id for job in stream.jobs)
    wait_until(lambda: last_attempts() == expected, "the store to hold each job once")
    total = daemon.json("report")["total"]
    assert (total["jobs_cut"], total["evictions"], total["rescues"]) == (counts["booked"], 0, 0)
    assert total["jobs_over_booking"] > 0 and total["memory_waits"] > 0
