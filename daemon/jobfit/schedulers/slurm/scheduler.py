"""A Slurm cluster's queue, site and accounting, through its commands or pyslurm."""

import logging
import math
import time
from collections.abc import Iterator, Sequence

from jobfit.core.records.queue import QueuedJob, Update, with_rebooking
from jobfit.core.records.run import Run
from jobfit.core.records.site import Site
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm import pyslurm_client, squeue
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.edits import Edit, edits_for, refusal, send_edits, single_edit
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.schedulers.slurm.site import read_site

_log = logging.getLogger(__name__)

# An update is judged against limits no older than this.
_SITE_SECONDS = 60
_MAX_BATCH = 100
_REFUSED_BY_HOOK = "the modify hook refused, as for a job that has started or changed (see slurmctld's log)"


class Slurm:
    def __init__(self, settings: SlurmSettings) -> None:
        self._settings = settings
        self._site: Site | None = None
        self._site_time = -math.inf
        self._next_batch_time = -math.inf
        self._controller_version: str | None = None

    def site(self) -> Site:
        self._site = site = read_site(self._settings)
        self._site_time = time.monotonic()
        self._controller_version = site.version
        return site

    def uses_pyslurm(self) -> bool:
        client = self._settings.client
        if client == "commands" or (client == "auto" and pyslurm_client.installed_version() is None):
            return False
        if self._controller_version is None:
            self._controller_version = Configuration.read(self._settings).text("SLURM_VERSION")
        mismatch = pyslurm_client.mismatch(self._controller_version)
        if mismatch and client == "pyslurm":
            raise SchedulerError(f"{mismatch}; set slurm.client to auto or commands")
        return mismatch is None

    def queue(self) -> list[QueuedJob]:
        return list(map(with_rebooking, self._read_queue()))

    def _read_queue(self) -> list[QueuedJob]:
        if self.uses_pyslurm():
            try:
                return pyslurm_client.read_queue(self._settings)
            except pyslurm_client.PyslurmFailed as error:
                # One job whose text is not UTF-8 is enough for that.
                _log.warning("%s; reading the queue with squeue", error)
        return squeue.read_queue(self._settings)

    def ended_runs(self, start_time: int, end_time: int) -> Iterator[Run]:
        # It loads polars, which `jobfit undo` must not wait for.
        from jobfit.schedulers.slurm import accounting

        return accounting.ended_runs(start_time, end_time, self._settings)

    def update(self, updates: Sequence[Update]) -> list[str | None]:
        if not updates:
            return []
        site = self._recent_site()
        results = [refusal(update, site) for update in updates]
        allowed = [index for index, result in enumerate(results) if result is None]
        size = min(math.ceil(self._settings.updates_per_second), _MAX_BATCH)
        for start in range(0, len(allowed), size):
            batch = allowed[start : start + size]
            try:
                outcomes = self._send_updates([updates[index] for index in batch], site)
            except SchedulerError as error:
                if start == 0:
                    raise
                # The caller must still hear of the changes that were made.
                for index in allowed[start:]:
                    results[index] = f"not confirmed: {error}"
                break
            for index, outcome in zip(batch, outcomes, strict=True):
                results[index] = outcome
        return results

    def _recent_site(self) -> Site | None:
        if time.monotonic() - self._site_time > _SITE_SECONDS:
            try:
                self.site()
            except SchedulerError as error:
                # An undo must not have to wait for slurmdbd.
                _log.warning("%s; until limits can be read, jobs are only restored", error)
                self._site, self._site_time = None, time.monotonic()
        return self._site

    def _send_updates(self, updates: list[Update], site: Site | None) -> list[str | None]:
        sequences = [edits_for(update, site) for update in updates]
        results = self._send_in_turn(sequences)
        # A site's own hook may refuse an owner any change of memory. The job must still get its request back.
        for index, update in enumerate(updates):
            if results[index] and len(sequences[index]) > 1 and update.tag.held == update.tag.original:
                (results[index],) = self._send([single_edit(update)])
        return results

    def _send_in_turn(self, sequences: list[list[Edit]]) -> list[str | None]:
        results: list[str | None] = [None] * len(sequences)
        for turn in range(max(map(len, sequences))):
            due = [i for i, edits in enumerate(sequences) if turn < len(edits) and results[i] is None]
            for index, result in zip(due, self._send([sequences[i][turn] for i in due]), strict=True):
                results[index] = result
        return results

    def _send(self, edits: list[Edit]) -> list[str | None]:
        time.sleep(max(0.0, self._next_batch_time - time.monotonic()))
        self._next_batch_time = time.monotonic() + len(edits) / self._settings.updates_per_second
        results: dict[Edit, str | None] = {}
        if self.uses_pyslurm() and (direct := list(filter(pyslurm_client.can_send, edits))):
            try:
                results.update(zip(direct, pyslurm_client.send_edits(direct, self._settings), strict=True))
            except pyslurm_client.PyslurmFailed as error:
                _log.warning("%s; changing jobs with scontrol", error)
        rest = [edit for edit in edits if edit not in results]
        results.update(zip(rest, send_edits(rest, self._settings), strict=True))
        found = (results[edit] for edit in edits)
        return [result and result.replace("Unspecified error", _REFUSED_BY_HOOK) for result in found]
