"""What every reader shares: where to report trouble, and the limits on input."""

from collections.abc import Callable
from dataclasses import dataclass, field

from jobfit.errors import JobfitError
from jobfit.units import DAY, MIB, TIB

MAX_LINE_BYTES = 16 * MIB
MAX_JSON_JOB_BYTES = 256 * MIB
MAX_JSON_DEPTH = 64
MAX_COLUMNS = 1000
MAX_LINES_IN_A_ROW = 5000
MAX_STEPS = 1_000_000
MAX_TEXT_BYTES = TIB
MAX_EXPANSION = 300
MAX_BLANK_LINES = 2_000_000  # A spreadsheet may save a million empty rows.
# Above any real value, and low enough for every count and size to fit a 64-bit integer.
MAX_NUMBER = 2**62
MAX_TIME = 2**33  # In the year 2242. A time in milliseconds is far later.
MAX_JOB_SECONDS = 10 * 365 * DAY
LINES_BEFORE_HEADER = 50  # Room for a prompt, a title or remarks.
_QUOTED_CHARACTERS = 40
# Trouble is slow to report, so a file that holds little else is given up.
_MAX_PROBLEMS_BEYOND_ROWS = 10_000
_MAX_SKIPS_BEYOND_ROWS = 100_000


class NotHistoryError(JobfitError):
    """The file is of no kind that we read, as opposed to a damaged one of a known kind."""


class DamagedError(JobfitError):
    """The file breaks off. What came before that is sound."""


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that could not be read. The rest of the source is."""

    source: str
    line: int | None
    cause: str

    def __str__(self) -> str:
        place = self.source if self.line is None else f"{self.source}, line {self.line}"
        return f"{place}: {self.cause}"


@dataclass(slots=True)
class Notation:
    """How a file writes numbers and dates, once one of its values has shown it."""

    decimal_mark: str | None = None
    is_day_first: bool | None = None


@dataclass(slots=True, kw_only=True)
class Reading:
    """One pass over one source."""

    source: str
    on_problem: Callable[[Problem], None]
    on_note: Callable[[str], None] = lambda note: None
    time_zone: str = "local"
    columns: tuple[str, ...] = ()  # For a file with no header.
    delimiter: str | None = None
    tag_columns: tuple[str, ...] = ("AdminComment", "Comment")  # Comment is the user's to write.
    rows: int = 0  # Those that could be read.
    problems: int = 0
    skips: int = 0
    first_cause: str = ""
    notation: Notation = field(default_factory=Notation)
    notes: set[str] = field(default_factory=set)

    def note(self, remark: str) -> None:
        """Of the source as a whole, and told once."""
        if remark not in self.notes:
            self.notes.add(remark)
            self.on_note(f"{self.source}: {remark}")

    def report(self, line: int | None, cause: str) -> None:
        self.problems += 1
        self.first_cause = self.first_cause or cause
        if self.problems > self.rows + _MAX_PROBLEMS_BEYOND_ROWS:
            raise self.error(line, f"{cause}; gave up, since most of the file is unreadable")
        self.on_problem(Problem(self.source, line, cause))

    def skip(self, line: int) -> None:
        """A line that is no row and no fault, such as a comment."""
        self.skips += 1
        if self.skips > 100 * self.rows + _MAX_SKIPS_BEYOND_ROWS:
            raise self.error(line, "gave up, since the file holds little but comments and empty rows")

    def error(self, line: int | None, cause: str) -> JobfitError:
        return JobfitError(str(Problem(self.source, line, cause)))


def quoted(value: str) -> str:
    return repr(value if len(value) <= _QUOTED_CHARACTERS else value[:_QUOTED_CHARACTERS] + "...")
