"""The worker's tasks on a Slurm cluster: its configuration, its agents, its accounting and its queue."""

import threading
import time
from collections import Counter
from collections.abc import Iterable

from jobfit.core.events import SiteChanged
from jobfit.core.records.site import Site
from jobfit.daemon.messages import NodesRead
from jobfit.daemon.worker.queue_pace import QueuePace
from jobfit.daemon.worker.workplace import Workplace
from jobfit.schedulers.slurm.agents import read_agents, with_agent_faults
from jobfit.schedulers.slurm.follow import catch_up
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.units import MIB


class SlurmTasks:
    def __init__(self, place: Workplace, open_decision_ids: Iterable[str]) -> None:
        self._place = place
        self._pace = QueuePace()
        self._keeper = place.new_keeper(open_decision_ids)
        self._configured = place.settings().of(SlurmSettings)
        self._slurm = Slurm(self._configured)
        self._site: Site | None = None
        self._changing_site = threading.Lock()
        self._site_good_until = 0.0
        self._accounting_read_up_to = 0.0

    def start(self) -> None:
        place = self._place
        place.repeat("site", self._read_site, lambda: place.settings().daemon.site_seconds)
        place.repeat("queue", self._keep_queue, lambda: 0)

    @property
    def _scheduler(self) -> Slurm:
        if (configured := self._place.settings().of(SlurmSettings)) is not self._configured:
            self._configured, self._slurm = configured, Slurm(configured)
        return self._slurm

    def _read_site(self) -> None:
        place = self._place
        site, first = self._scheduler.site(), self._site is None
        self._site_good_until = time.time() + 2 * place.settings().daemon.site_seconds
        self._note_read()
        with self._changing_site:
            self._change_site(site)
        if first:
            place.repeat("agents", self._read_agents, self._seconds_between_agents)
            place.repeat(
                "accounting",
                lambda: self._read_accounting(site.cluster),
                lambda: place.settings().daemon.accounting_seconds,
            )

    def _change_site(self, site: Site) -> None:
        if site != self._site:
            self._site = site
            now = time.time()
            self._place.line.tell([SiteChanged(now, now, site)])
            self._pace.look_wanted.set()  # Waiting jobs may be owed their requests.

    def _seconds_between_agents(self) -> float:
        settings = self._place.settings()
        return min(settings.daemon.site_seconds, settings.agent.heartbeat_seconds / 2)

    def _read_agents(self) -> None:
        """More often than the rest of the site, and also while slurmdbd is down."""
        agents = read_agents(self._place.settings().of(SlurmSettings))
        with self._changing_site:
            if self._site:
                self._change_site(with_agent_faults(self._site, agents))
        counts = Counter[str](agent.status for agent in agents)
        live = [agent.heartbeat for agent in agents if agent.heartbeat and agent.status == "live"]
        self._place.line.send(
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
            read_up_to = catch_up(self._place.store, self._scheduler, cluster, now, self._place.settings())
            self._accounting_read_up_to = read_up_to
            self._note_read()

    def _note_read(self) -> None:
        # The engine stops changing jobs when its news is old, and that goes for the site's configuration too.
        self._place.note_read(min(self._accounting_read_up_to, self._site_good_until))

    def _keep_queue(self) -> None:
        settings, feed = self._place.settings(), self._place.feed
        most_refits = self._pace.wait(
            settings.daemon.refit_seconds, settings.of(SlurmSettings).updates_per_second
        )
        self._keeper.keep(self._scheduler, self._site, feed.told_up_to, most_refits)
        if self._keeper.is_behind:
            self._pace.look_wanted.set()
        if self._keeper.completed_job_id:
            feed.expect(self._keeper.completed_job_id)
