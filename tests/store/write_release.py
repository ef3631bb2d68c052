"""Writes a small store with rows in every table, as SQL: python -m tests.store.write_release > FILE."""

import tempfile
from dataclasses import replace
from datetime import date
from pathlib import Path

import polars as pl

from jobfit.core import events
from jobfit.core.records.profile import Origin, Profile, ProfileSet, Rule
from jobfit.daemon.host import Resumed, stored_form
from jobfit.daemon.journal import FedUpTo, encode
from jobfit.features.mail.sending import note_sent
from jobfit.features.modules.tables import LoadBatch, LoadWriter, LogMark, Module, ModuleLoad
from jobfit.features.running import tables as watched
from jobfit.features.running.learning import Learner
from jobfit.features.running.tables import pack
from jobfit.features.running.usage import SAMPLE_SCHEMA
from jobfit.store.choices import OPTED_OUT, Choice, set_choices
from jobfit.store.database import Store
from jobfit.store.decisions import Claim, add_decisions, claim_decisions
from jobfit.store.journal import append_to_journal, start_state
from jobfit.store.marks import write_marks
from jobfit.store.profiles import adopt_profiles
from jobfit.store.runs import add_runs
from jobfit.units import GIB, HOUR
from tests.support.engine_story import Story


class _JournalledStory(Story):
    def __init__(self):
        self.told = []
        super().__init__()

    def tell(self, kind, *fields, **named):
        self.told.append(kind(self.now, self.now, *fields, **named))
        return super().tell(kind, *fields, **named)


def _add_daemons_work(store):
    """Two jobs are cut: one before the snapshot, which still waits, and one after it, which has ended."""
    story = _JournalledStory().teach()
    story.wait(1)
    decisions = [story.submit()]
    start_state(store, "", *stored_form(Resumed(story.engine, story.settings, 2)))
    taught = [event.run for event in story.told if isinstance(event, events.Ended)]
    story.told.clear()
    decisions.append(story.submit())
    story.wait(HOUR)
    story.end(decisions[1])
    append_to_journal(store, "", [*map(encode, story.told), encode(FedUpTo(3))])
    doubted = replace(taught[1], name="två ord", doubted=frozenset({"cpu_seconds"}))
    add_runs(store, [taught[0], doubted, story.told[-1].run])
    add_decisions(store, "", decisions)
    claim_decisions(
        store, "", [Claim(each.decision_id, str(n), "ada") for n, each in enumerate(decisions, 7)]
    )
    set_choices(store, "", [(Choice(OPTED_OUT, "bo"), True)])
    write_marks(store, "following schedd one: ", {"first_time": story.now})
    return story.now


def _add_module_loads(store, now):
    modules = (Module("gcc", "12", "/apps/gcc/12.lua", False), Module("R", "4.3", "/apps/R/4.3.lua", True))
    fold = LoadBatch()
    for seconds in (0, 60):
        fold.add(ModuleLoad("ada", "n1", now + seconds, modules, "1"))
    LoadWriter(store, "").write(fold, [LogMark("head", "digest", 2)])


def _add_running_jobs(store, now):
    def job(job_id, **fields):
        ids = {"source": "one", "raw_job_id": job_id, "job": job_id, "group": "align", "user": "ada"}
        unknown = dict.fromkeys(("account", "partition", "memory_limit_bytes", "time_limit_seconds"))
        return watched.WatchedJob(time=now, start_time=now - HOUR, cpus=4, **ids, **unknown, **fields)

    def samples(row_id):
        sample = {"id": row_id, "round": 0, "elapsed_seconds": 600, "cpu_seconds": 900, "memory_bytes": GIB}
        return pack(pl.DataFrame([sample], SAMPLE_SCHEMA))

    watched.add_watched(store, "", [job("5"), job("6", end_time=now, state="completed", samples=samples(2))])
    watched.add_round(store, "", 0, now, samples(1), [])
    note_sent(store, "", date(2026, 1, 5), "user", "bo")
    watched.write_zombie_model(store, "", Learner(zombies_since_training=1).as_text())


def dump():
    with tempfile.TemporaryDirectory() as folder, Store.open(str(Path(folder, "db")), create=True) as store:
        now = _add_daemons_work(store)
        _add_module_loads(store, now)
        _add_running_jobs(store, now)
        rules = (Rule(profile=0, conditions=("elapsed < 10min",)), Rule(profile=1))
        profiles = (Profile("short", "Under ten minutes."), Profile("long", "The rest."))
        adopt_profiles(store, "", ProfileSet(origin=Origin.DEFINED, profiles=profiles, rules=rules), now)
        with store.engine.connect() as connection:
            statements = list(connection.connection.iterdump())
    return "\n".join(["-- Written by tests/store/write_release.py. Never edit this.", *statements, ""])


if __name__ == "__main__":
    print(dump(), end="")
