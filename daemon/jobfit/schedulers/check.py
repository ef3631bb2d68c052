"""One finding about a site, for the daemon and for `doctor`."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    OK = "ok"
    NOTE = "note"  # Works, with a loss or a catch that the admin should know of.
    FAULT = "fault"


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    verdict: Verdict
    text: str
    mend: str | None = None

    @property
    def is_fault(self) -> bool:
        return self.verdict is Verdict.FAULT
