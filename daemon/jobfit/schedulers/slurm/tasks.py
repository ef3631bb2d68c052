"""The worker's tasks on a Slurm cluster: its configuration, its agents, its accounting and its queue."""

import threading
import time
from collections import Counter

from jobfit.core.events import SiteChanged
from jobfit.core.records.site import Site
from jobfit.schedulers.slurm.agents import read_agents, with_agent_faults
from jobfit.schedulers.slurm.follow import catch_up
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.schedulers.tasks import NodesRead, QueuePace, TaskContext
from jobfit.units import MIB


class SlurmTasks:
    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._pace = QueuePace()
        self._refitter = context.new_refitter(context.open_decisions)
        self._configured = context.settings().of(SlurmSettings)
        self._slurm = Slurm(self._configured)
        self._site: Site | None = None
        self._changing_site = threading.Lock()
        self._site_good_until = 0.0
        self._accounting_read_up_to = 0.0

    def start(self) -> None:
        context = self._context
        context.repeat("site", self._read_site, lambda: context.settings().daemon.site_seconds)
        context.repeat("queue", self._keep_queue, lambda: 0)

    @property
    def _scheduler(self) -> Slurm:
        if (configured := self._context.settings().of(SlurmSettings)) is not self._configured:
            self._configured, self._slurm = configured, Slurm(configured)
        return self._slurm

    def _read_site(self) -> None:
        context = self._context
        site, first = self._scheduler.site(), self._site is None
        self._site_good_until = time.time() + 2 * context.settings().daemon.site_seconds
        self._note_read()
        with self._changing_site:
            self._change_site(site)
        if first:
            context.repeat("agents", self._read_agents, self._seconds_between_agents)
            context.repeat(
                "accounting",
                lambda: self._read_accounting(site.cluster),
                lambda: context.settings().daemon.accounting_seconds,
            )

    def _change_site(self, site: Site) -> None:
        if site != self._site:
            self._site = site
            now = time.time()
            self._context.tell([SiteChanged(now, now, site)])
            self._pace.look_wanted.set()  # Waiting jobs may be owed their requests.

    def _seconds_between_agents(self) -> float:
        settings = self._context.settings()
        return min(settings.daemon.site_seconds, settings.agent.heartbeat_seconds / 2)

    def _read_agents(self) -> None:
        """More often than the rest of the site, and also while slurmdbd is down."""
        agents = read_agents(self._context.settings().of(SlurmSettings))
        with self._changing_site:
            if self._site:
                self._change_site(with_agent_faults(self._site, agents))
        counts = Counter[str](agent.status for agent in agents)
        live = [agent.heartbeat for agent in agents if agent.heartbeat and agent.status == "live"]
        self._context.report_nodes(
            NodesRead(
                agents={status: counts[status] for status in ("live", "dead", "faulty", "none")},
                closed_nodes=sum(agent.is_closed for agent in agents),
                overdraft_bytes=sum(heartbeat.overdraft_mib for heartbeat in live) * MIB,
                waiting_jobs=sum(heartbeat.waiting_jobs for heartbeat in live),
            )
        )

    def _read_accounting(self, cluster: str) -> None:
        now, read_up_to = int(time.time()), 0
        while read_up_to < now:
            read_up_to = catch_up(
                self._context.store, self._scheduler, cluster, now, self._context.settings()
            )
            self._accounting_read_up_to = read_up_to
            self._note_read()

    def _note_read(self) -> None:
        # The engine stops changing jobs when its news is old, and that goes for the site's configuration too.
        self._context.note_read(min(self._accounting_read_up_to, self._site_good_until))

    def _keep_queue(self) -> None:
        settings = self._context.settings()
        max_refits = self._pace.wait(
            settings.daemon.refit_seconds, settings.of(SlurmSettings).updates_per_second
        )
        self._refitter.look(self._scheduler, self._site, self._context.told_up_to(), max_refits)
        if self._refitter.is_behind:
            self._pace.look_wanted.set()
        if self._refitter.completed_job_id:
            self._context.expect_run(self._refitter.completed_job_id)
