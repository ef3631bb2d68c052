"""The daemons of a primary and a backup controller, and of another cluster, on one real PostgreSQL."""

import signal
import tempfile
from contextlib import ExitStack, closing

import pytest

from jobfit.core.tag import find_tag
from testbed.daemon import PrivateDaemon
from testbed.past import teach
from tests.daemon.live import fit
from tests.support.postgresql import PrivatePostgresql


@pytest.fixture
def server():
    with closing(PrivatePostgresql()) as running:
        yield running


def rules(status):
    return [hold.rule for hold in status.holds]


def test_one_daemon_a_cluster_acts_and_the_backup_takes_over_where_it_stopped(server):
    url = server.new_database()
    with ExitStack() as stack:

        def daemon_of(cluster):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="jobfit-"))
            return stack.enter_context(
                PrivateDaemon(folder, {"daemon.store": url, "daemon.cluster": cluster})
            )

        primary, backup, other = daemon_of("east"), daemon_of("east"), daemon_of("west")
        teach(primary, [("alice", "sim")])
        primary.start()
        other.start(wait=False)
        backup.start(wait=False).wait_for(lambda status: rules(status) == ["standby"], "standby")
        other.wait_for(lambda status: status.ready, "the other cluster's daemon")

        assert fit(backup).tag == ""
        assert "standby" in backup.run("pause", check=False).stderr
        assert find_tag(fit(primary).tag)
        primary.run("pause")
        answer = fit(primary, dry_run=True)
        primary.stop(signal.SIGTERM)

        status = backup.wait_for(lambda status: status.ready, "the backup to take over")
        assert (status.paused, status.open_decisions) == (True, 1)
        assert fit(backup, dry_run=True) == answer
        assert (other.status().paused, other.status().open_decisions) == (False, 0)

        other.stop()
        server.stop()
        backup.wait_for(lambda status: not status.ready, "the daemon to stand down")
        assert fit(backup).tag == ""
        server.start()
        assert backup.wait_for(lambda status: status.ready, "the daemon to recover").open_decisions == 1
