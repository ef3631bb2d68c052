"""How much scratch disk a job needs. HTCondor samples it rarely, so the margin is wide."""

from dataclasses import dataclass, field

from jobfit.core.family import Kinship
from jobfit.core.recent import Recent
from jobfit.core.records.decision import Reason
from jobfit.core.records.request import Request
from jobfit.core.records.run import FAILED_STATES, Run, State
from jobfit.units import GIB, show_bytes

_MOST_FAMILIES = 20_000
_WINDOW = 100
_LEAST_SUCCESSES = 10
# Siblings fail together, so a large cluster waits until enough of its like have succeeded.
_TASKS_PER_SUCCESS = 2
_MARGIN = 2
_LEAST_BYTES = GIB


@dataclass(slots=True)
class _Family:
    peaks_bytes: list[int] = field(default_factory=list)
    successes: int = 0  # Since the last failure that a cut may have caused.


@dataclass(slots=True)
class DiskRecord:
    families: Recent[_Family] = field(default_factory=lambda: Recent(_MOST_FAMILIES))

    def add_run(self, kin: Kinship, request: Request, run: Run) -> None:
        if not request.disk_bytes or request.disk_bytes < 2 * _LEAST_BYTES:
            return
        family = self.families.touch(_key(kin, request.disk_bytes), _Family)
        if run.peak_disk_bytes:
            family.peaks_bytes = [*family.peaks_bytes[1 - _WINDOW :], run.peak_disk_bytes]
            family.successes += run.state is State.COMPLETED
        # A file that filled the disk may be gone by the time that it is measured.
        if run.state in FAILED_STATES or run.state is State.REQUEUED:
            family.successes = 0

    def fit(self, kin: Kinship, asked_bytes: int, tasks: int = 1) -> tuple[int, Reason] | None:
        """At most half of what was asked, and a power of two GiB, so that like jobs share an autocluster."""
        family = self.families.get(_key(kin, asked_bytes))
        if family is None or family.successes < max(_LEAST_SUCCESSES, tasks / _TASKS_PER_SUCCESS):
            return None
        highest_bytes = max(family.peaks_bytes)
        size_bytes = max(_LEAST_BYTES, 1 << (_MARGIN * highest_bytes - 1).bit_length())
        if 2 * size_bytes > asked_bytes:
            return None
        text = f"{len(family.peaks_bytes)} like jobs used at most {show_bytes(highest_bytes)} of disk"
        return size_bytes, Reason("disk", text)


def _key(kin: Kinship, asked_bytes: int) -> str:
    """A user who asks for another amount knows of a change."""
    return f"{kin.name}|{asked_bytes // GIB}"
