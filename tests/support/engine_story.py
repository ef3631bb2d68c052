"""Tells an engine what a cluster would, one step at a time."""

import itertools
from dataclasses import replace

from jobfit.core import events
from jobfit.core.engine.engine import Engine
from jobfit.core.engine.training import Retrain
from jobfit.core.records.request import Memory, MemoryKind, Request
from jobfit.core.records.run import Run, State
from jobfit.core.records.site import Site
from jobfit.core.tag import Tag, TagState
from jobfit.settings import Settings
from jobfit.units import GIB, HOUR

ASKED = Memory(MemoryKind.PER_NODE, 64 * GIB)


def request(**changes):
    return replace(
        Request(user="ada", name="align_7", cpus=4, memory=ASKED, time_limit_seconds=8 * HOUR), **changes
    )


def rules(reasons):
    return {reason.rule for reason in reasons}


class Story:
    def __init__(self, site=None, mode="enforce", **sizing):
        self.settings = Settings.model_validate({"policy": {"mode": mode}, "sizing": sizing})
        self.engine = Engine(self.settings)
        self.now = 1_700_000_000
        self.retrains = []
        self._numbers = itertools.count(1)
        self.tell(events.SiteChanged, site or Site())

    def tell(self, kind, *fields, **named):
        actions = self.engine.handle(kind(self.now, self.now, *fields, **named))
        self.retrains += [action for action in actions if isinstance(action, Retrain)]
        return actions

    def wait(self, seconds):
        self.now += seconds
        self.tell(events.AccountingRead)

    def run(self, asked, peak_bytes, **changes):
        number = str(next(self._numbers))
        run = Run(
            raw_job_id=number,
            job_id=number,
            user=asked.user,
            name=asked.name,
            comment=asked.comment,
            state=State.COMPLETED,
            submit_time=self.now - HOUR,
            start_time=self.now - HOUR,
            end_time=self.now,
            elapsed_seconds=HOUR,
            time_limit_seconds=asked.time_limit_seconds,
            nodes=asked.nodes,
            cpus=asked.cpus,
            cpu_seconds=asked.cpus * HOUR,
            requested_memory_bytes=asked.memory_bytes,
            memory_kind=asked.memory and asked.memory.kind,
            peak_memory_bytes=peak_bytes and int(peak_bytes),
        )
        return replace(run, **changes)

    def teach(self, count=30, peak_bytes=2 * GIB, asked=None, **changes):
        """As an import does: runs with no tag."""
        for number in range(count):
            peak = peak_bytes and peak_bytes * (1 + number % 5 / 100)
            self.tell(events.Ended, self.run(asked or request(), peak, **changes))
        return self

    def submit(self, asked=None, claimed=True):
        decision_id = f"{next(self._numbers):016x}"
        (decision,) = self.tell(events.Submitted, decision_id, asked or request())
        if claimed:
            self.tell(events.Claimed, decision_id, decision_id)
        return decision

    def refit(self, decision, **named):
        return self.tell(events.Waiting, decision.decision_id, **named)[0]

    def end(self, decision, peak_bytes=2 * GIB, tag_state=None, **changes):
        asked = decision.request
        tag_state = tag_state or (TagState.CUT if decision.resize else TagState.KEPT)
        held = decision.resize if tag_state in (TagState.CUT, TagState.EVICTED) else asked.memory
        fields = {
            "job_id": decision.decision_id,
            "tag": str(Tag(decision.decision_id, asked.memory, held.unit_bytes, 0, tag_state)),
            "requested_memory_bytes": held.job_bytes(asked.nodes, asked.cpus),
        }
        self.tell(events.Ended, self.run(asked, peak_bytes, **fields | changes))

    def evict(self, decision, peak_bytes=10 * GIB, **changes):
        self.end(decision, peak_bytes, TagState.EVICTED, state=State.OUT_OF_MEMORY, **changes)

    def rerun(self, decision, peak_bytes, **changes):
        self.end(decision, peak_bytes, TagState.RESCUED, **changes)
