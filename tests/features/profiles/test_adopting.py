"""A running daemon takes up the profiles that a site adopts."""

import time
from dataclasses import replace

from jobfit.core.records.profile import Origin, Profile, ProfileSet, Rule
from jobfit.store.database import Store
from jobfit.store.decisions import claimed_by
from jobfit.store.profiles import adopt_profiles
from jobfit.store.runs import add_runs
from testbed.daemon import QUICK, PrivateDaemon
from testbed.isolation import wait_until
from testbed.past import past_runs, teach
from tests.daemon.live import fit

OURS = ProfileSet(
    origin=Origin.DEFINED,
    profiles=(Profile("quick", ""), Profile("long", "")),
    rules=(Rule(profile=0, conditions=("elapsed < 1h",)), Rule(profile=1)),
)


def test_an_adopted_set_is_learned_from_the_history_with_its_modules_and_outlasts_a_restart(tmp_path):
    daemon = PrivateDaemon(tmp_path, QUICK)
    teach(daemon, [("alice", "sim")])

    def profiles():
        newcomer = fit(daemon, dry_run=True, user=b"new", modules=b"gromacs/2025")
        return fit(daemon, dry_run=True).profile, newcomer.profile

    with daemon.start(), Store.open(daemon.store, create=False) as store:
        assert profiles() == ("cpu_bound", "")
        tag = fit(daemon, user=b"bob", modules=b"gromacs/2023").tag
        (run,) = past_runs("bob", "sim", count=1, first_id=7)
        add_runs(store, [replace(run, tag=tag, elapsed_seconds=7200, cpu_seconds=1)])
        wait_until(lambda: profiles() == ("cpu_bound", "idle"), "bob's run to be learned")
        wait_until(lambda: claimed_by(store, ["7"], []), "his decision to be stored")

        adopt_profiles(store, "", OURS, time.time())
        wait_until(lambda: profiles() == ("quick", "long"), "the adoption", 240)
        daemon.stop()
        daemon.start()
        wait_until(lambda: profiles() == ("quick", "long"), "the same after a restart", 240)
