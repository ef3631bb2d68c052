"""A page as plain text and numbers. It is made beside the store, and rendered as the user who asked."""

from dataclasses import dataclass, field

from pydantic import TypeAdapter

from jobfit.render.sections import Section

DAYS = (1, 7, 30, 90)


@dataclass(frozen=True, slots=True)
class Edit:
    title: str
    why: str
    lines: list[str]


@dataclass(frozen=True, slots=True)
class Chart:
    """Points and levels are in percent of its width and height."""

    top: str
    end: str
    points: list[tuple[float, float]]
    levels: dict[str, tuple[float, str]]  # By colour, each with its label.


@dataclass(frozen=True, slots=True)
class Part:
    section: Section
    links: list[str] = field(default_factory=list)  # The job of each row of its table.
    edits: list[Edit] = field(default_factory=list)
    chart: Chart | None = None
    text: str = ""  # Laid out already.


@dataclass(slots=True)
class Page:
    title: str
    summary: str
    figures: list[tuple[str, str]] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    status: int = 200
    # What the viewer may go on to.
    accounts: tuple[str, ...] = ()
    is_admin: bool = False


PAGE = TypeAdapter(Page)
