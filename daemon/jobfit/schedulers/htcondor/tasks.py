"""The worker's tasks on an HTCondor pool. Each schedd has its own, so one that hangs holds up no other."""

import logging
import threading
import time
from collections import Counter

from jobfit.core.events import SiteChanged
from jobfit.core.records.site import Site
from jobfit.errors import JobfitError
from jobfit.metrics import Metric
from jobfit.schedulers.htcondor.configuration import plugin_faults, promise_faults, read_configuration
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd
from jobfit.schedulers.htcondor.formats.jobs import describe_ad
from jobfit.schedulers.htcondor.gate import Gate
from jobfit.schedulers.htcondor.groups import Group
from jobfit.schedulers.htcondor.history import follow
from jobfit.schedulers.htcondor.nodes import count_nodes, read_nodes
from jobfit.schedulers.htcondor.queue import ScheddQueue
from jobfit.schedulers.htcondor.schedd import schedds_of
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.tasks import QueuePace, TaskContext
from jobfit.units import DAY

log = logging.getLogger(__name__)

_MAX_NAMED = 10_000


class HTCondorTasks:
    def __init__(self, context: TaskContext) -> None:
        self.context = context
        self.site = Site(cluster=context.settings().daemon.cluster or "HTCondor")
        self.skipped_ads: Counter[str] = Counter()
        self.history_gaps: Counter[str] = Counter()
        self._schedds = [
            _ScheddTasks(self, at) for at in range(len(schedds_of(context.settings().of(HTCondorSettings))))
        ]

    def start(self) -> None:
        now = time.time()
        self.context.tell([SiteChanged(now, now, self.site)])
        self.publish()
        for schedd in self._schedds:
            schedd.start()
        context = self.context
        any_schedd = schedds_of(context.settings().of(HTCondorSettings))[0]
        context.repeat(
            "nodes",
            lambda: context.report_nodes(count_nodes(read_nodes(any_schedd))),
            lambda: context.settings().daemon.site_seconds,
        )

    def note_read(self) -> None:
        """The engine hears of the schedd that is read furthest. Each guards its own jobs against old news."""
        self.context.note_read(max(schedd.read_up_to for schedd in self._schedds))

    def publish(self) -> None:
        labels = [schedd.label for schedd in self._schedds]
        skipped = Metric(
            "htcondor_skipped_ads",
            "Job ads that were skipped for a missing, undefined or wrongly typed attribute.",
            {label: self.skipped_ads[label] for label in labels},
            ("schedd",),
            is_counter=True,
        )
        gaps = Metric(
            "htcondor_history_gaps",
            "Times that some of a schedd's history was rotated away unread.",
            {label: self.history_gaps[label] for label in labels},
            ("schedd",),
            is_counter=True,
        )
        self.context.publish(skipped, gaps)


class _ScheddTasks:
    def __init__(self, pool: HTCondorTasks, number: int) -> None:
        self._pool = pool
        self._context = context = pool.context
        settings = context.settings()
        # New jobs must not wait behind a long queue or history.
        self._prompt, self._slow = (schedds_of(settings.of(HTCondorSettings))[number] for _ in range(2))
        self.label = self._prompt.label
        self.read_up_to = 0.0
        self._start_time = time.time()
        self._gate = Gate(self._prompt, context, self._skipped)
        self._queue = ScheddQueue(self._slow, settings, self._bad_ad)
        self._pace = QueuePace()
        self._is_checked = threading.Event()
        self._named: set[str] = set()

    def start(self) -> None:
        context, label = self._context, self.label
        context.repeat(f"site {label}", self._check, self._seconds_to_next_check)
        context.repeat(f"gate {label}", self._admit, lambda: self._gate.pause_seconds)
        context.repeat(f"history {label}", self._follow, lambda: context.settings().daemon.accounting_seconds)

    def _seconds_to_next_check(self) -> float:
        return self._context.settings().daemon.site_seconds if self._is_checked.is_set() else 1

    def _check(self) -> None:
        configuration, name = read_configuration(self._prompt), self._prompt.name()
        faults = list(promise_faults(configuration))
        self._queue.keeps_promise = not faults
        if not self._is_checked.is_set():
            opened = self._context.open_decisions
            self._refitter = self._context.new_refitter([key for key in opened if opened[key] == name])
            self._is_checked.set()
            self._context.repeat(f"queue {self.label}", self._keep_queue, lambda: 0)
        if faults := [*faults, *plugin_faults(configuration, self._context.settings())]:
            raise JobfitError(f"schedd {self.label}: {'; '.join(fault.text for fault in faults)}")

    def _admit(self) -> None:
        self._is_checked.wait()
        self._gate.admit(self._may_book)

    def _may_book(self) -> bool:
        settings = self._context.settings()
        stale_seconds = settings.learning.stale_accounting_seconds + settings.daemon.accounting_seconds
        is_fresh = time.time() - max(self.read_up_to, self._start_time) <= stale_seconds
        return is_fresh and self._queue.keeps_promise and self._context.can_audit()

    def _follow(self) -> None:
        settings, now = self._context.settings(), int(time.time())
        first_time = now - int(settings.history.first_read_days * DAY)
        if follow(
            self._context.store, self._slow, settings.daemon.cluster, first_time, now, self._bad_ad
        ).has_gap:
            log.warning(
                "schedd %s: its history was rotated faster than it was read, and some ended jobs are lost; "
                "raise MAX_HISTORY_LOG or MAX_HISTORY_ROTATIONS",
                self.label,
            )
            self._pool.history_gaps[self.label] += 1
            self._pool.publish()
        self.read_up_to = now
        self._pool.note_read()

    def _keep_queue(self) -> None:
        settings = self._context.settings()
        max_refits = self._pace.wait(
            settings.daemon.refit_seconds, settings.of(HTCondorSettings).updates_per_second
        )
        told_up_to = min(self._context.told_up_to(), self.read_up_to)
        self._refitter.look(self._queue, self._pool.site, told_up_to, max_refits)

    def _skipped(self, group: Group, cause: str) -> None:
        self._count(f"job {group.address}", cause, len(group.procs))

    def _bad_ad(self, ad: Ad, fault: BadAd) -> None:
        self._count(describe_ad(ad), str(fault), 1)

    def _count(self, name: str, cause: str, ads: int) -> None:
        """A job that stays in the queue is counted once."""
        line = f"{name[:200]} is skipped: {cause}"
        if line in self._named:
            return
        if len(self._named) >= _MAX_NAMED:
            self._named.clear()
        self._named.add(line)
        log.warning("schedd %s: %s", self.label, line)
        self._pool.skipped_ads[self.label] += ads
        self._pool.publish()
