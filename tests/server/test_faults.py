"""Real faults under a steady stream of real jobs. The tests are one story, told in order."""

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


@pytest.fixture(scope="module")
def site():
    settings = {"plugin.deadline_milliseconds": 500}
    with faults.running_site(1.5, 30, settings) as (cluster, daemon, stream), stream:
        yield cluster, daemon, stream


@pytest.mark.parametrize("fault", [*faults.OTHER_FAULTS, *faults.RESTARTING_FAULTS])
def test_jobs_are_accepted_and_the_daemon_recovers(site, fault):
    cluster, daemon, stream = site
    stream.during = fault.__name__
    with fault(cluster, daemon):
        stream.wait_for_more(4)
    faults.wait_for_recovery(daemon)
    answered = daemon.status().submissions
    daemon.wait_for(lambda status: status.submissions > answered, "the plugin to call again")
    assert stream.refusals == []
    assert "Traceback" not in daemon.log()


def test_every_job_ended_as_it_would_have_without_us_and_is_stored_once(site):
    cluster, daemon, stream = site
    stream.wait_for_more(21)
    stream.__exit__()
    counts, wrong = stream.settle()
    assert wrong == []
    assert counts["cut"] > 0
    assert counts["grows and was rescued"] > 0

    def last_attempts():
        with Store.open(daemon.store, create=False) as store:
            runs = find_runs(store, RunFilter(clusters=(cluster.name,)))
        return sorted(run.job_id for run in runs if run.state in ("completed", "failed"))

    expected = sorted(job.job_id for job in stream.jobs)
    wait_until(lambda: last_attempts() == expected, "the store to hold each job once")
    assert daemon.json("report")["total"]["rescues"] == counts["rescued"]
