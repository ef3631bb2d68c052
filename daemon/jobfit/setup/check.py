"""One finding about a site, for the daemon and for `doctor`."""

from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    OK = "ok"
    NOTE = "note"  # Works, with a loss or a catch that the admin should know of.
    FAULT = "fault"


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    verdict: Severity
    text: str
    mend: str | None = None

    @property
    def is_fault(self) -> bool:
        return self.verdict is Severity.FAULT
