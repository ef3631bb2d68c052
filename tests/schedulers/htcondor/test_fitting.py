"""The daemon on a real pool of two schedds, as its users and its admin meet it."""

import json
import re
import signal
from unittest import mock

import pytest

from jobfit.store.audit import was_evicted
from jobfit.store.database import Store
from jobfit.store.decisions import decisions_of
from jobfit.store.runs import RunFilter, find_runs
from testbed.daemon import JOBFIT
from testbed.htcondor import COMPLETED, IDLE
from testbed.htcondor_daemon import ASKED_DISK_KIB, ASKED_MIB, ASKS, evict, fitted, teach
from testbed.isolation import add_user, wait_until
from tests.support.htcondor_pools import needs_users, private_pool

pytestmark = [pytest.mark.htcondor, needs_users]

WAITS = "requirements = TARGET.NeverMatches is true"
SETTINGS = {
    "policy.mode": "enforce",
    "policy.user_modes.bob": "advise",
    "policy.user_modes.carol": "observe",
    "policy.account_modes.untouched": "off",
    # So long that only the daemon lets a job go.
    "htcondor.gate_seconds": 300,
    "profiles.steer.cpu_bound.rank": "TARGET.Fast =?= true",
}


@pytest.fixture(
    scope="module", params=[pytest.param(None, id="newest"), pytest.param("23.9", marks=pytest.mark.slow)]
)
def site(request):
    pool = private_pool(kind=request.param, schedds=("ap1", "ap2"))
    with fitted(pool, SETTINGS) as daemon:
        teach(daemon, "alice", "sim", "sweep", "node")
        for user in ("bob", "carol", "erin", "frank"):
            teach(daemon, user, "sim")
        daemon.start().wait_until_cutting()
        yield pool, daemon


def settled(pool, job_id, schedd=None):
    """Its ad, once the daemon has made its last edit at the gate."""

    def is_done():
        ad = pool.job(job_id, schedd)
        booking = ad.get("JobfitBooking")
        is_gated = ad.get("_condor_RequestMemory") and (booking is None or "Until" in booking)
        return ad if ad.get("JobfitDecision") and not is_gated else None

    return wait_until(is_done, f"job {job_id} to be decided")


def memory(pool, job_id, schedd=None):
    """What it asks of a slot that keeps the promise."""
    return int(
        pool.value(job_id, "JobfitBooking.Memory > 0 is true ? JobfitBooking.Memory : RequestMemory", schedd)
    )


def waiting(pool, *lines, name="sim", schedd=None, **options):
    job_id = pool.submit(*ASKS, WAITS, *lines, name=name, schedd=schedd, **options)
    settled(pool, job_id, schedd)
    return job_id


def test_a_job_is_fitted_and_shows_what_is_expected_of_it(site):
    pool, daemon = site
    job_id = waiting(pool, schedd="ap2")
    ad = pool.job(job_id, "ap2")
    assert 104 < memory(pool, job_id, "ap2") == ad["JobfitDecision"]["AdvisedMemory"] < ASKED_MIB / 4
    assert (ad["RequestMemory"], ad["RequestDisk"]) == (ASKED_MIB, ASKED_DISK_KIB)
    assert ad["JobfitProfile"] == "cpu_bound"
    assert 1500 < int(pool.value(job_id, "JobfitDecision.EstimateSeconds", "ap2")) < 6000
    assert "of memory should do; 1 GiB of disk should do" in ad["JobfitDecision"]["Advice"]
    wait_until(lambda: 'action="fit"} 1.0' in daemon.metrics(), "the audit")
    assert re.search(r"memory 4 GiB to \d+ MiB", daemon.run("explain", job_id, "-r", "ap2@localhost").stdout)


@pytest.mark.parametrize(
    ("line", "modules"),
    [
        ("getenv = LOADEDMODULES", ("gcc/13", "gromacs/2024.1")),
        ("""environment = "NOTE='a b' OLD_LOADEDMODULES=x LOADEDMODULES=R/4.4" """, ("R/4.4",)),
        ("", ()),
    ],
    ids=["getenv", "environment", "neither"],
)
def test_the_modules_that_a_job_inherits_reach_its_decision(site, line, modules):
    pool, daemon = site
    with mock.patch.dict(pool.env, LOADEDMODULES="gromacs/2024.1:gcc/13"):
        decision_id = pool.job(waiting(pool, line, user="carol"))["JobfitDecision"]["Id"]
    with Store.open(daemon.store, create=False) as store:
        decisions = wait_until(lambda: decisions_of(store, decision_id), "the decision to be stored")
    assert decisions[0].request.modules == modules


def test_a_job_waits_at_the_gate_until_a_frozen_daemon_lets_it_go(site):
    pool, daemon = site
    daemon.send(signal.SIGSTOP)
    try:
        gated = pool.submit(*ASKS, name="node")
        # A later job that no gate holds shows that a negotiation has passed this one over.
        assert pool.wait_for(pool.submit(user="carol"))["JobStatus"] == COMPLETED
        assert pool.job(gated)["JobStatus"] == IDLE
    finally:
        daemon.send(signal.SIGCONT)
    assert pool.wait_for(gated)["MemoryProvisioned"] <= ASKED_MIB / 4


def test_a_profile_s_rank_is_set_unless_the_job_has_its_own(site):
    pool, _ = site
    assert "Fast" in pool.job(waiting(pool))["Rank"]
    assert pool.job(waiting(pool, "rank = Mips"))["Rank"] == "/Expr(Mips)/"


@pytest.mark.parametrize(("user", "is_advised"), [("bob", True), ("carol", False)])
def test_advise_and_observe_hold_nothing_back_and_change_nothing(site, user, is_advised):
    pool, _ = site
    ad = pool.job(waiting(pool, user=user))
    assert ad["RequestMemory"] == ASKED_MIB > ad["JobfitDecision"]["AdvisedMemory"]
    assert ("Advice" in ad["JobfitDecision"]) == is_advised
    assert "JobCoolDownExpiration" not in ad and "jobfit" not in ad["Requirements"].lower()


def test_a_user_opts_out_for_one_job_or_for_good(site):
    pool, _ = site
    job_ids = [waiting(pool, line, user="erin") for line in ('+Jobfit = "off"', "")]
    assert [memory(pool, job_id) < ASKED_MIB for job_id in job_ids] == [False, True]
    job_ids += [waiting(pool, line, user="erin") for line in ('+Jobfit = "never"', "")]
    wait_until(lambda: {memory(pool, job_id) for job_id in job_ids} == {ASKED_MIB}, "all to be restored")
    assert memory(pool, waiting(pool, '+Jobfit = "on"', user="erin")) < ASKED_MIB


@pytest.mark.parametrize(
    "line",
    [
        "+Jobfit = no",
        "+Jobfit = 0",
        """environment = "A=1 JOBFIT=False" """,
        "environment = A=1;JOBFIT=off",
        '+Jobfit = "on"\nenvironment = "JOBFIT=off"',
    ],
)
def test_any_opt_out_wins(site, line):
    pool, _ = site
    assert memory(pool, waiting(pool, line)) == ASKED_MIB


def test_an_opt_out_in_the_environment_of_a_later_job_of_a_cluster_counts(site):
    pool, _ = site
    first = waiting(pool, "words = on,off", 'environment = "JOBFIT=$CHOICE(Process, words)"', count=2)
    second = f"{first.partition('.')[0]}.1"
    settled(pool, second)
    assert memory(pool, second) == ASKED_MIB


def test_a_job_in_mode_off_is_passed_over_in_silence(site):
    pool, daemon = site
    ad = pool.job(waiting(pool, "accounting_group = untouched"))
    assert (dict(ad["JobfitDecision"]), ad.get("JobfitProfile")) == ({"Skipped": "its mode is off"}, None)
    assert "is off" not in daemon.log()


def test_an_expression_is_fitted_for_as_long_as_it_asks_for_no_more(site):
    pool, _ = site
    job_id = waiting(
        pool, "+Scale = 2", "request_memory = ifThenElse(MemoryUsage > 0 is true, 1, 2048 * Scale)"
    )
    assert memory(pool, job_id) < ASKED_MIB
    pool.run("condor_qedit", job_id, "Scale", "3", user="alice")
    wait_until(lambda: memory(pool, job_id) == 6144, "its booking to be taken back")


@pytest.mark.parametrize(
    "line",
    [
        "requirements = Memory >= 4000 && TARGET.NeverMatches",
        "+Roomy = TARGET.Memory > 4000\nrequirements = Roomy && TARGET.NeverMatches",
        'requirements = regexp("\\d", Name) && TARGET.NeverMatches',
        "periodic_hold = MemoryUsage > MemoryProvisioned",
        "arguments = -Xmx$$(Memory)m",
        'environment = "HEAP=$$([TARGET.Memory/2])"',
        "+WantDocker = true",
    ],
)
def test_a_job_that_needs_its_whole_slot_is_only_advised(site, line):
    pool, _ = site
    job_id = waiting(pool, line, name="node")
    assert memory(pool, job_id) == ASKED_MIB > pool.job(job_id)["JobfitDecision"]["AdvisedMemory"]
    pool.run("condor_rm", job_id)  # A schedd offers only so many of a user's jobs at once.


def test_a_large_cluster_is_one_decision(site):
    pool, _ = site
    cluster = waiting(pool, "arguments = $(Process)", name="sweep", count=300).partition(".")[0]
    printed = pool.run("condor_q", cluster, "-af", "JobfitDecision.Id", "JobfitBooking").stdout
    lines = printed.splitlines()
    assert len(lines) == 300 and len(set(lines)) == 1
    assert "undefined" not in lines[0]
    pool.run("condor_rm", cluster)


def test_late_jobs_and_dag_nodes_are_fitted_and_run(site):
    pool, _ = site
    pool.remove_all()
    first = pool.submit(*ASKS, "request_memory = 409$(Process)", "max_materialize = 1", name="sim", count=2)
    pool.write("work/node.sub", "\n".join([f"executable = {pool.script('true')}", *ASKS, "queue\n"]))
    pool.write("work/one.dag", "JOB node node.sub\n")
    dag = re.search(r"cluster (\d+)", pool.run("condor_submit_dag", "one.dag", user="alice").stdout)[1]
    late = [pool.wait_for(first[:-1] + proc) for proc in "01"]
    assert [ad["JobfitBooking"]["Request"] for ad in late] == [4090, 4091]
    assert pool.wait_for(f"{dag}.0")["ExitCode"] == 0
    (node,) = wait_until(
        lambda: pool.ads("-constraint", f"DAGManJobId == {dag}", tool="condor_history"), "it"
    )
    assert all(ad["MemoryProvisioned"] <= ASKED_MIB / 4 for ad in (*late, node))


def test_a_user_can_neither_forge_nor_edit_our_attributes(site):
    pool, _ = site
    forged = [
        '+JobfitDecision = [Id = "0123456789abcdef"]',
        "+JobfitBooking = [Memory = 1; Request = 99999]",
        '+JobfitProfile = "tiny"',
        "+_condor_RequestMemory = 1",
        "+JobfitEvicted = true",
    ]
    job_id = waiting(pool, *forged)
    ad = pool.job(job_id)
    assert ad["JobfitDecision"]["Id"] != "0123456789abcdef" and not ad.get("JobfitEvicted")
    assert ad.get("JobfitProfile") != "tiny" and ad["JobfitBooking"]["Request"] == ASKED_MIB
    assert 104 < memory(pool, job_id) < ASKED_MIB and "JobfitPromise" in ad["_condor_RequestMemory"]
    advised = pool.job(waiting(pool, *forged, "+JobFactoryId = 1", user="bob"))
    assert not (advised.get("JobfitBooking") or advised.get("_condor_RequestMemory"))
    for name in (
        "JobfitDecision",
        "JobfitBooking",
        "JobfitProfile",
        "_condor_RequestMemory",
        "JobfitEvicted",
    ):
        assert pool.run("condor_qedit", job_id, name, "1", user="alice", check=False).returncode, name


def test_a_job_s_own_attributes_do_not_fill_in_an_empty_booking(site):
    pool, _ = site
    forged = ("+Memory = 100", f"+Request = {ASKED_MIB}", '+Schedd = "ap1@localhost"')
    assert (
        pool.wait_for(pool.submit(*ASKS, *forged, "+Jobfit = 0", user="grace"))["MemoryProvisioned"]
        == ASKED_MIB
    )


def test_a_copy_of_a_booked_job_runs(site):
    pool, _ = site
    ad = pool.job(waiting(pool, name="node"))
    requirements = ad["Requirements"][6:-2].replace("TARGET.NeverMatches", "true")
    lines = [
        f"+Requirements = {requirements}",
        f"+_condor_RequestMemory = {ad['_condor_RequestMemory'][6:-2]}",
    ]
    assert pool.wait_for(pool.submit(*ASKS, *lines, user="bob"))["MemoryProvisioned"] == ASKED_MIB


def test_a_bad_ad_is_skipped_counted_named_and_let_go(site):
    pool, daemon = site
    wrong = pool.submit(*ASKS, "+JobBatchName = 7")
    undefined = pool.submit("request_memory = NoSuchAttribute")
    assert pool.wait_for(wrong)["JobStatus"] == COMPLETED
    assert settled(pool, undefined)["JobfitDecision"] == {"Skipped": "RequestMemory is undefined"}
    counted = 'jobfit_htcondor_skipped_ads_total{schedd="ap1@localhost"} 2.0'
    wait_until(lambda: counted in daemon.metrics(), "both to be counted")
    assert f"job {wrong} is skipped: JobBatchName is not text" in daemon.log()


def test_waiting_jobs_are_fitted_again_once_similar_jobs_have_run(site):
    pool, daemon = site
    first = waiting(pool, user="dave", name="fresh", count=3)
    edited = first[:-1] + "2"
    assert memory(pool, first) > ASKED_MIB / 4  # At most a guess, from other users' jobs.
    pool.run("condor_qedit", edited, "RequestMemory", "5000", user="dave")
    teach(daemon, "dave", "fresh")
    wait_until(lambda: memory(pool, first) < ASKED_MIB / 4, "the re-fit")
    assert memory(pool, first[:-1] + "1") < ASKED_MIB and memory(pool, edited) == 5000


def test_an_eviction_and_a_saving_are_recorded_and_reported(site):
    pool, daemon = site
    modest = pool.submit(*ASKS, name="sim", user="frank", script="sleep 1")
    until_evicted = f"grep -q '^Memory = {ASKED_MIB}' $_CONDOR_MACHINE_AD || sleep 900"
    greedy = pool.submit(*ASKS, name="sim", user="frank", script=until_evicted)
    slot_mib = pool.wait_for(modest)["MemoryProvisioned"]
    evict(pool, greedy)
    assert (pool.wait_for(greedy)["ExitCode"], pool.job(greedy)["NumJobStarts"]) == (0, 2)

    def stored():
        with Store.open(daemon.store, create=False) as store:
            runs = find_runs(store, RunFilter(users=("frank",), job_ids=(modest, greedy)))
            is_audited = was_evicted(store, pool.job(greedy)["JobfitDecision"]["Id"], greedy)
        return runs if len(runs) == 3 and is_audited else None

    runs = {(run.job_id, run.state): run for run in wait_until(stored, "the three runs")}
    saved, lost = runs[modest, "completed"], runs[greedy, "requeued"]
    assert saved.provisioned_memory_bytes == slot_mib << 20 > saved.requested_memory_bytes
    total = daemon.json("report", "-u", "frank")["total"]
    assert (total["jobs_cut"], total["evictions"], total["rescues"]) == (2, 1, 0)
    won_mib_seconds = (ASKED_MIB - slot_mib) * saved.elapsed_seconds
    won_mib_seconds -= (lost.requested_memory_bytes >> 20) * lost.elapsed_seconds
    assert total["won"]["memory_gib_hours"] == pytest.approx(won_mib_seconds / 1024 / 3600, abs=1e-4)
    assert "evicted: it was over its booking" in daemon.run("explain", greedy, "-r", "ap1@localhost").stdout


def test_doctor_finds_no_fault_and_rehearses_an_overdraft(site):
    pool, daemon = site
    # Root cannot submit. The capability only lets the user reach a Python in root's home.
    as_jobfit = [f"--reuid={add_user('jobfit').pw_uid}", "--regid=users", "--clear-groups"]
    as_jobfit += ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    doctor = [JOBFIT, "doctor", "--rehearse", "--json"]
    result = pool.run("setpriv", *as_jobfit, *doctor, env=daemon.env, check=False)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert report["faults"] == 0, [check["text"] for check in report["checks"]]
    assert (
        report["checks"][-1]["verdict"] == "ok"
        and "twice its booking, and completed" in report["checks"][-1]["text"]
    )


def test_undo_restores_every_schedd_and_a_pause_holds_no_job_back(site):
    pool, daemon = site
    pool.remove_all()
    booked = {schedd: waiting(pool, name="sweep", schedd=schedd, count=2) for schedd in pool.schedds}
    assert all(memory(pool, job_id, schedd) < ASKED_MIB for schedd, job_id in booked.items())

    (one,) = daemon.json("undo", "-r", "ap2@localhost", "-j", booked["ap2"], "--no-pause")["jobs"]
    assert (one["job_id"], one["schedd"], one["disk_restored"]) == (booked["ap2"], "ap2@localhost", False)
    assert "Restored 3 waiting jobs" in daemon.run("undo").stdout
    assert memory(pool, waiting(pool, name="sweep")) == ASKED_MIB
    for schedd in pool.schedds:
        sizes = pool.run("condor_q", "-all", "-af", "JobfitBooking.Memory", schedd=schedd).stdout
        assert set(sizes.split()) == {"0"}
    daemon.run("resume")
