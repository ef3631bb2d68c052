"""Hours of watching in moments: the store and the notices are real, the scheduler and the clock are not."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import polars as pl
import pytest
from pydantic import ValidationError

from jobfit.core.records.request import Trait
from jobfit.core.records.run import Run, State
from jobfit.features.running import acting, learning, tables
from jobfit.features.running.predictor import load_learner
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.tables import find_watched, write_zombie_model
from jobfit.features.running.watch import Watch
from jobfit.schedulers.interface import RunningJob, SchedulerError, Sweep
from jobfit.settings import Settings
from jobfit.store.audit import find_changes
from jobfit.store.choices import PAUSED, set_choices
from jobfit.store.copy import copy_store
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, add_runs
from jobfit.store.upkeep import erase_user
from jobfit.units import GIB, MIB

ROUND_SECONDS = 600


class Site:
    may_be_stale = False

    def __init__(self, store, folder):
        self.store, self.now, self.jobs, self.cores, self.stopped = store, 1_800_000_000, {}, {}, []
        self.inbox = folder / "notices"
        self.inbox.touch()
        self.policy = {}
        self.running = {"notify_command": ["sh", "-c", 'cat >> "$0"', str(self.inbox)], "grace_seconds": 1200}
        self.restart()

    def restart(self):
        self.watch = Watch(self.store, "", self, lambda: self.now)

    def start(self, job_id, cores=1, **fields):
        self.cores[job_id] = cores
        self.jobs[job_id] = RunningJob(
            **{"user": "alice", "name": job_id, "cpus": 1, "cpu_seconds": 0, "io_bytes": 0} | fields,
            source="c",
            raw_job_id=job_id,
            job=job_id,
            start_time=self.now,
            elapsed_seconds=0,
        )

    def end(self, job_id, state):
        job = self.jobs.pop(job_id)
        ids = {"raw_job_id": job_id, "job_id": job_id, "user": job.user}
        return Run(
            **ids, state=state, submit_time=job.start_time, start_time=job.start_time, end_time=self.now
        )

    def wait(self, rounds, sweep=None, **running):
        """Gives each suspect's status after the last."""
        self.running |= running
        for _ in range(rounds):
            jobs = [replace(job, elapsed_seconds=self.now - job.start_time) for job in self.jobs.values()]
            self.round = self.watch.take(
                sweep or Sweep(jobs), Settings(running=self.running, policy=self.policy)
            )
            self.now += ROUND_SECONDS
            for job in self.jobs.values():
                job.cpu_seconds += self.cores[job.job] * ROUND_SECONDS
        return {suspect.job: suspect.excuse or suspect.status for suspect in self.round.suspects}

    def hang(self, *job_ids, **fields):
        """They are suspects from the next round on."""
        self.start("busy")
        for job_id in job_ids:
            self.start(job_id, **fields)
        self.wait(2)
        self.cores |= dict.fromkeys(job_ids, 0)
        assert self.wait(3) == {}

    def look_again(self, job, from_agents):
        return replace(self.jobs[job.job], elapsed_seconds=job.elapsed_seconds)

    def stop(self, job, how):
        self.stopped.append((job.job, how))
        del self.jobs[job.job]

    def notices(self):
        return [json.loads(line) for line in self.inbox.read_text().splitlines()]

    def audit(self):
        return [(change.job_id, str(change.action)) for change in find_changes(self.store, RunFilter())]


@pytest.fixture
def site(tmp_path):
    with Store.open(str(tmp_path / "jobfit.db"), create=True) as opened:
        yield Site(opened, tmp_path)


def test_the_default_only_reports(site):
    site.hang("a")
    assert site.wait(5) == {"a": "reported"}
    assert site.notices() == site.audit() == site.stopped == []


def test_a_notice_a_grace_period_and_then_a_cancel_through_restarts(store, tmp_path):
    site = Site(store, tmp_path)
    site.hang("a")
    for status in ("notified", "notified", "cancelled"):
        site.restart()
        assert site.wait(1, action="cancel") == {"a": status}
    assert site.audit() == [("a", "zombie_notify"), ("a", "zombie_cancel")]
    first, last = site.notices()
    assert (first["event"], first["action"], first["action_time"]) == ("zombie", "cancel", last["time"])
    assert (last["event"], last["quiet_seconds"]) == ("cancelled", 3000)
    site.wait(1)
    with Store.open(str(tmp_path / "copy.db"), create=True) as copy:
        copy_store(store, copy)
        assert tables.stored_usage(copy, ()).jobs["job"].to_list() == ["busy", "a"]
    erase_user(store, "alice")
    assert find_watched(store, ()) == []


def test_idle_gpus_get_a_zombie_s_notice_and_only_a_job_that_uses_none_is_stopped(site):
    site.start("none", gpus=4, idle_gpus=4)
    site.start("some", gpus=4, idle_gpus=3)
    site.start("wakes", gpus=1, idle_gpus=1)
    site.start("exempt", gpus=1, idle_gpus=1, account="ops")
    site.start("notebook", gpus=1, idle_gpus=1, traits=frozenset({Trait.NOTEBOOK}))
    assert set(site.wait(8).values()) == {"reported"}
    site.wait(1, action="cancel", exempt_accounts=["ops"])
    site.jobs["wakes"].idle_gpus = 0
    assert site.wait(3)["some"] == "notified; left running, since it uses some of its GPUs"
    assert site.stopped == [("none", "cancel")]
    texts = {notice["job"]: notice["text"] for notice in reversed(site.notices())}
    assert texts.keys() == {"none", "some", "wakes", "notebook"}
    assert "has left 4 of its 4 GPUs idle" in texts["none"]


def test_a_finished_sibling_s_habit_of_loading_outlives_a_restart(site):
    site.start("first", name="train", gpus=1, idle_gpus=1)
    site.wait(12)
    site.jobs["first"].idle_gpus = 0
    site.wait(2)
    site.end("first", State.COMPLETED)
    site.start("second", name="train", gpus=1, idle_gpus=1)
    site.wait(1)
    site.restart()
    assert site.wait(11) == {"second": "usual_gpu_pause"}
    assert site.wait(9) == {"second": "reported"}


def test_progress_in_the_grace_period_calls_it_off(site):
    site.hang("a")
    site.wait(1, action="hold")
    site.jobs["a"].io_bytes += GIB
    assert site.wait(4) == {}
    # It has come back from one pause, so it is allowed a longer one, and then a whole grace period.
    assert site.wait(3) == {"a": "notified"}
    assert site.stopped == []


def test_an_earlier_notice_that_threatened_nothing_starts_no_grace_period(site):
    site.hang("a")
    site.wait(4, action="notify")
    assert site.wait(2, action="cancel") == {"a": "notified"}
    assert [notice["action"] for notice in site.notices()] == [None, "cancel"]


@pytest.mark.parametrize(
    "change", [{"cpu_seconds": 5000}, {"cpu_seconds": None}, {"suspended": True}], ids=str
)
def test_the_second_look_has_the_last_word(site, change):
    site.hang("a")
    site.look_again = lambda job, _: replace(job, **change)
    assert site.wait(3, action="cancel") == {"a": "notified; a second look did not confirm it"}
    assert site.stopped == []


def test_an_opt_out_that_only_the_second_look_sees_saves_the_job(site):
    site.hang("a")
    site.look_again = lambda job, _: replace(job, traits=frozenset({Trait.OPTED_OUT}))
    assert site.wait(3, action="cancel") == {"a": "notified; left running, since its user opted out"}
    assert site.stopped == []


def test_a_job_that_was_held_is_learned_from_as_a_zombie(site, monkeypatch):
    taught = []
    monkeypatch.setattr(learning, "train", lambda outcomes: taught.extend(outcomes.is_zombie))
    site.hang("a")
    held = site.jobs["a"]
    assert site.wait(3, action="hold") == {"a": "held"}
    site.jobs["a"] = held
    add_runs(site.store, [site.end("a", State.REQUEUED)])
    site.watch.learner.zombies_since_training = 100
    site.wait(1)
    assert taught == [True]


def test_nothing_is_stopped_until_a_notice_was_delivered(site):
    site.hang("a")
    assert site.wait(4, action="cancel", notify_command=["false"]) == {"a": "not yet notified"}
    assert site.round.faults == ["running.notify_command exited with status 1"]
    assert site.audit() == site.stopped == []


def test_exempt_jobs_are_left_in_peace_and_spared_ones_only_told(site):
    kinds = {
        "user": {"user": "bob"},
        "account": {"account": "vip"},
        "partition": {"partition": "long"},
        "keep-me": {},
        "mode-off": {"qos": "sacred"},
        "jupyter": {},
        "shell": {"traits": frozenset({Trait.INTERACTIVE})},
    }
    for name, fields in kinds.items():
        site.start(name, 0, **fields)
    for number in range(10):
        site.start(f"busy{number}")
    site.policy = {"qos_modes": {"sacred": "off"}}
    exemptions = {"exempt_users": ["bob"], "exempt_accounts": ["vip"], "exempt_partitions": ["long"]}
    found = site.wait(8, action="cancel", exempt_names="^keep", **exemptions)
    assert found == dict.fromkeys(list(kinds)[:5], "exempt") | {
        "jupyter": "notified; left running, since it is a notebook or a desktop",
        "shell": "notified; left running, since it is interactive",
    }
    assert site.stopped == []


def test_a_pause_and_the_hourly_cap_hold_actions_back(site):
    site.hang("a", "b")
    set_choices(site.store, "", [(PAUSED, True)])
    assert set(site.wait(3, action="hold", actions_per_hour=1).values()) == {"notified; jobfit is paused"}
    set_choices(site.store, "", [(PAUSED, False)])
    site.wait(1)
    site.restart()
    assert site.wait(5) == {"b": "notified; waits for actions_per_hour"}
    site.wait(1)
    assert site.stopped == [("a", "hold"), ("b", "hold")]


def test_a_cancel_that_times_out_is_logged_and_not_repeated(site):
    def time_out(job, how):
        raise SchedulerError("no answer")

    site.hang("a")
    site.stop = time_out
    assert site.wait(5, action="cancel") == {"a": "cancel not confirmed: no answer"}
    assert site.audit() == [("a", "zombie_notify"), ("a", "zombie_cancel")]


def test_time_in_which_nothing_was_sampled_is_not_quiet_time(site):
    site.start("a")
    site.wait(10)
    site.cores["a"] = 0
    site.wait(1)
    assert site.wait(8, Sweep(unreachable={"c"})) == {}
    assert site.wait(1) == {}
    site.now += 100 * ROUND_SECONDS
    assert site.wait(1) == {}
    assert site.wait(1) == {"a": "reported"}


def test_old_samples_are_thinned_and_a_late_hang_is_found_as_soon(site, monkeypatch):
    monkeypatch.setattr(tables, "_RECENT_ROUNDS", 6)
    site.start("a")
    site.wait(50)
    rounds = tables.stored_usage(site.store, ()).samples["round"].to_list()
    assert rounds == [0, 8, 16, 24, 28, 32, 36, 38, 40, 42, *range(44, 50)]
    site.cores["a"] = 0
    assert site.wait(4) == {"a": "reported"}


def test_memory_is_warned_of_once_and_before_the_limit(site):
    site.start("a", memory_limit_bytes=1500 * MIB, memory_bytes=0)
    for _ in range(14):
        site.jobs["a"].memory_bytes += 100 * MIB
        site.wait(1, action="notify")
    (notice,) = site.notices()
    assert notice["event"] == "memory"
    assert notice["seconds_to_limit"] == pytest.approx(
        (1500 * MIB - notice["memory_bytes"]) / (100 * MIB) * 600
    )


def test_outcomes_teach_a_model_whose_suspects_are_never_stopped(site, monkeypatch):
    monkeypatch.setattr(learning, "MIN_ZOMBIES", 15)
    for batch in range(2):
        rates = {f"{batch}-{number}": 1 if number % 6 else 0.4 for number in range(120)}
        for job_id, cores in rates.items():
            site.start(job_id, cores)
        site.wait(6)
        site.cores |= {job_id: 0 for job_id, cores in rates.items() if cores < 1}
        site.wait(4)
        add_runs(
            site.store, [site.end(i, State.COMPLETED if site.cores[i] else State.TIMEOUT) for i in rates]
        )
        site.wait(1)
        assert site.watch.learner.model_leads == (batch == 1)
    site.restart()
    site.start("doomed", 0.4)
    site.start("fine")
    found = site.wait(10, action="cancel")
    assert found == {"doomed": "notified; left running, since it is only predicted to hang"}
    assert tables.stored_usage(site.store, ()).jobs.select(pl.col("went_flat").sum()).item() == 40
    write_zombie_model(site.store, "", site.watch.learner.as_text().replace("leaf_value", "damaged"))
    assert load_learner(site.store, "").model is None


@pytest.mark.parametrize("status", [204, 302, 500])
def test_a_webhook_must_accept_the_notice(status, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        settings = RunningSettings(webhook=f"http://127.0.0.1:{server.server_port}/secret")
        if status == 204:
            acting.deliver({"job": "1"}, settings)
        else:
            with pytest.raises(acting.NoticeError, match=f"^running.webhook answered with status {status}$"):
                acting.deliver({"job": "1"}, settings)
    assert received == [{"job": "1"}]


def test_a_command_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(acting, "NOTICE_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(acting.NoticeError, match="did not end"):
        acting.deliver({}, RunningSettings(notify_command=["sleep", "600"]))


@pytest.mark.parametrize(
    "bad", [{"action": "cancel"}, {"webhook": "ftp://127.0.0.1"}, {"exempt_names": "("}], ids=str
)
def test_settings_that_cannot_work_are_refused(bad):
    with pytest.raises(ValidationError):
        RunningSettings(**bad)
