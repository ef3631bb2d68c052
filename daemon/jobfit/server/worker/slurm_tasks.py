"""The worker's tasks on a Slurm cluster: its configuration, its accounting and its queue."""

import time
from collections.abc import Iterable

from jobfit.events import SiteChanged
from jobfit.history.follow import catch_up
from jobfit.records.site import Site
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.server.worker.queue_pace import QueuePace
from jobfit.server.worker.workplace import Workplace


class SlurmTasks:
    def __init__(self, place: Workplace, open_decision_ids: Iterable[str], pace: QueuePace) -> None:
        self._place = place
        self._pace = pace
        self._keeper = place.new_keeper(open_decision_ids)
        self._configured = place.settings().slurm
        self._slurm = Slurm(self._configured)
        self._site: Site | None = None
        self._site_good_until = 0.0
        self._accounting_read_up_to = 0.0

    def start(self) -> None:
        place = self._place
        place.repeat("site", self._read_site, lambda: place.settings().daemon.site_seconds)
        place.repeat("queue", self._keep_queue, lambda: 0)

    @property
    def _scheduler(self) -> Slurm:
        if (configured := self._place.settings().slurm) is not self._configured:
            self._configured, self._slurm = configured, Slurm(configured)
        return self._slurm

    def _read_site(self) -> None:
        place = self._place
        site, first = self._scheduler.site(), self._site is None
        self._site_good_until = time.time() + 2 * place.settings().daemon.site_seconds
        self._note_read()
        if site != self._site:
            self._site = site
            now = time.time()
            place.line.tell([SiteChanged(now, now, site)])
        if first:
            place.repeat(
                "accounting",
                lambda: self._read_accounting(site.cluster),
                lambda: place.settings().daemon.accounting_seconds,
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
        most_refits = self._pace.wait(settings.daemon.refit_seconds, settings.slurm.updates_per_second)
        self._keeper.keep(self._scheduler, self._site, feed.told_up_to, most_refits)
        if self._keeper.completed_job_id:
            feed.expect(self._keeper.completed_job_id)
