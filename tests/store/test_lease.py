import subprocess
import sys

from jobfit.store.database import Store
from jobfit.store.lease import Lease
from testbed.isolation import wait_until

HOLDER = """
import sys
from jobfit.store.database import Store
from jobfit.store.lease import Lease
lease = Lease(Store.open(sys.argv[1], create=False), "daemon")
print(lease.acquire(), flush=True)
sys.stdin.read()
"""


def test_one_holds_a_name_at_a_time(store):
    first, second, other = Lease(store, "daemon"), Lease(store, "daemon"), Lease(store, "daemon-a/b")
    assert [lease.acquire() for lease in (first, second, other, first)] == [True, False, True, True]
    first.release()
    assert [second.acquire(), first.acquire()] == [True, False]
    for lease in (first, second, other):
        lease.release()


def test_the_death_of_its_holder_frees_it(store, location):
    lease = Lease(store, "daemon")
    argv = [sys.executable, "-c", HOLDER, location]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "True\n"
        assert not lease.acquire()
        holder.kill()
    wait_until(lease.acquire, "the lease")
    lease.release()


def test_a_holder_learns_that_its_lock_file_was_replaced(tmp_path):
    with Store.open(str(tmp_path / "db"), create=True) as store:
        first, second = Lease(store, "daemon"), Lease(store, "daemon")
        assert first.acquire()
        (tmp_path / "db.daemon.lock").unlink()
        assert [second.acquire(), first.acquire()] == [True, False]
        second.release()


def test_a_holder_learns_that_the_server_restarted(postgresql):
    with Store.open(postgresql.new_database(), create=True) as store:
        first, second = Lease(store, "daemon"), Lease(store, "daemon")
        assert first.acquire()
        postgresql.stop()
        postgresql.start()
        assert [second.acquire(), first.acquire(), first.acquire()] == [True, False, False]
        first.release()
        second.release()
