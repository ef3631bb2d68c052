"""Modules on a real cluster: what they tell of a new user's job, and what users may ask from a login node."""

import json
import os
from types import SimpleNamespace

import pytest

from jobfit.core.records.profile import Origin, Profile, ProfileSet, Rule
from jobfit.errors import JobfitError
from jobfit.features.modules.queries import LoadFilter, count_loads
from jobfit.rpc.sealed import ask_daemon
from jobfit.settings import load_settings
from jobfit.store.database import Store
from jobfit.store.decisions import decisions_of
from jobfit.store.profiles import adopt_profiles
from jobfit.v1.fit_pb2 import FitRequest, FitResponse
from jobfit.v1.user_pb2 import ExplainRequest, ExplainResponse
from testbed.daemon import JOBFIT, PrivateDaemon
from testbed.isolation import as_user, free_port, is_isolated, wait_until
from testbed.lmod import PrivateLmod
from testbed.past import OPTIONS, teach
from testbed.slurm import hog
from tests.daemon.live import ENFORCE, start_cluster, tag_of

pytestmark = pytest.mark.skipif(not is_isolated() or os.getuid() != 0, reason="needs root, for several users")

# The built-in profiles call any run of a few seconds short, so the site has two of its own.
PROFILES = ProfileSet(
    origin=Origin.DEFINED,
    profiles=(Profile("hungry", ""), Profile("light", "")),
    rules=(
        Rule(profile=0, conditions=("peak_memory > 60MiB",)),
        Rule(profile=1, conditions=("elapsed > 0s",)),
    ),
)
PROGRAMS = {"assembler": (hog(120, 4), "hungry"), "plotter": ("sleep 2", "light")}
NEWCOMERS = [f"new{number}" for number in range(7)]
# Every job has the same name and request, and the same commands.
SAME = ("--job-name=job", "--mem=500", "--time=5")


@pytest.fixture(scope="module")
def site(start_slurm):
    address = f"127.0.0.1:{free_port()}"
    settings = {**ENFORCE, "policy.mode": "observe", "modules.listen": address}
    cluster, daemon = start_cluster(start_slurm, settings, users=("alice", "bob", *NEWCOMERS))
    munge = str(cluster.folder / "munge.sock")
    daemon.configure({"modules.munge_socket": munge})
    lmod = PrivateLmod(cluster.folder / "lmod", "--daemon", address, "--munge-socket", munge, "--no-syslog")
    lmod.set_deadline(60_000)
    lmod.add("gcc/12")
    for name, (command, _) in PROGRAMS.items():
        lmod.add(f"{name}/1.0", f'depends_on("gcc")\nsetenv("WORK", [[{command}]])')
        cluster.write(f"{name}.env", f"module load {name}\n")
    teach(daemon, [("bob", "sim")])
    with Store.open(daemon.store, create=True) as store:
        adopt_profiles(store, "", PROFILES, 1)
    (cluster.folder / "login").mkdir()
    login = PrivateDaemon(
        cluster.folder / "login", {"modules.server": address, "modules.munge_socket": munge}
    )
    site = SimpleNamespace(cluster=cluster, daemon=daemon, lmod=lmod, login_config=login.config)
    with daemon.start():
        wait_until(lambda: 'task="module_listener"' in daemon.metrics(), "the listener")
        learned = daemon.status().runs_learned
        # Her scripts do not say what they load, so all that is learned comes through the hook.
        site.jobs = {name: submit(site, "alice", hidden(site, name), "--array=1-2") for name in PROGRAMS}
        daemon.wait_for(lambda status: status.runs_learned == learned + 4, "alice's runs to be learned")
        wait_until(lambda: 'loads_total{via="grpc"} 8.0' in daemon.metrics(), "her loads to be told")
        yield site


def hidden(site, name):
    return f". {site.cluster.folder}/{name}.env"


def submit(site, user, loading, *options, **env):
    script = f'{site.lmod.prelude}{loading}\neval "$WORK"'
    return site.cluster.sbatch(*SAME, *options, script=script, user=user, env=site.lmod.env | env)


def first_profile(site, user, loading, **env):
    tag = tag_of(site.cluster, submit(site, user, loading, "--hold", **env))
    with Store.open(site.daemon.store, create=False) as store:
        return wait_until(lambda: decisions_of(store, tag.decision_id), "the decision")[0].profile


def on_login_node(site, user, *arguments):
    setpriv, *become = as_user(user)
    # The checkout and its Python may be in root's home.
    may_read = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
    argv = (setpriv, *may_read, *become, JOBFIT, *arguments, "--config", site.login_config)
    return site.cluster.run(*argv, check=False)


def test_a_new_users_first_job_gets_its_profile_from_its_modules_alone(site):
    users = iter(NEWCOMERS)
    for name, (_, profile) in PROGRAMS.items():
        assert first_profile(site, next(users), "", LOADEDMODULES=f"gcc/12:{name}/2.0") == profile
        assert first_profile(site, next(users), f"module load {name}") == profile
        assert first_profile(site, next(users), hidden(site, name)) == profile
    assert first_profile(site, next(users), "") is None


def test_an_arrays_loads_are_its_owners_and_give_each_module_its_cost(site):
    def jobs_of_gcc():
        with Store.open(site.daemon.store, create=False) as store:
            found = count_loads(store, ["job_id", "user"], LoadFilter(modules=("gcc",)))
        return set(found.select("job_id", "user", "loads").iter_rows())

    wait_until(lambda: jobs_of_gcc() == {(job, "alice", 2) for job in site.jobs.values()}, "the jobs' loads")
    usage = {row["module"]: row for row in site.daemon.json("modules", "--usage")}
    assert {module: row["runs"] for module, row in usage.items()} == {
        "gcc/12": 4,
        "assembler/1.0": 2,
        "plotter/1.0": 2,
    }
    assert (usage["assembler/1.0"]["profile"], usage["plotter/1.0"]["profile"]) == ("hungry", "light")
    assert 0.2 < usage["assembler/1.0"]["memory_efficiency"] < 0.5


def test_users_on_a_login_node_see_their_own_and_no_more(site):
    job_id = site.jobs["assembler"]
    listed = json.loads(on_login_node(site, "alice", "jobs", "--json").stdout)
    assert [job["user"] for job in listed] == ["alice"] * 4
    assert '"job" of alice, was submitted' in on_login_node(site, "alice", "explain", job_id).stdout
    assert "you have no such job" in on_login_node(site, "bob", "explain", job_id).stderr

    script = site.cluster.write("sim", f"#!/bin/sh\n#SBATCH {' '.join(OPTIONS)}\n./simulate\n")
    suggested, *notes = on_login_node(site, "bob", "advise", script).stdout.splitlines()
    assert 100 < int(suggested.removeprefix("#SBATCH --mem=").removesuffix("M")) < 1000
    assert all(note.startswith("# ") for note in notes)
    assert "this family" not in on_login_node(site, "alice", "advise", script).stdout


def test_naming_another_user_or_their_decision_gains_nothing(site):
    settings = load_settings(site.login_config)
    job_id, submissions = site.jobs["plotter"], site.daemon.status().submissions
    theirs = ExplainRequest(job_id=job_id, decision_id=tag_of(site.cluster, job_id).decision_id)
    with pytest.raises(JobfitError, match="you have no such job"):
        ask_daemon(settings, settings.users.server, "Explain", theirs, ExplainResponse)
    as_bob = FitRequest(user=b"bob", name=b"sim", dry_run=False)
    response = ask_daemon(settings, settings.users.server, "Advise", as_bob, FitResponse)
    assert (response.tag, response.decision.family.partition("/")[0]) == ("", "root")
    assert site.daemon.status().submissions == submissions
