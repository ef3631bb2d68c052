"""Rows of text in aligned columns. Every table for a terminal is made here."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import starmap

from rich.cells import cell_len

from jobfit.units import printable


def aligned(rows: Sequence[Sequence[str]], left: Collection[int]) -> list[str]:
    """Columns that are not numbered in `left` go to the right."""
    return Columns(left).lines(rows)


def table_by_name(
    title: str, headings: tuple[Sequence[str], Sequence[str]], figures: Mapping[str, Sequence[str]]
) -> list[str]:
    """A row of figures for each name, under headings of two lines."""
    above, below = headings
    rows = [(name or "(none)", *cells) for name, cells in figures.items()]
    return aligned([("", *above), (title, *below), *rows], left=[0])


class Columns:
    """For a table that is printed in batches: a column widens when a later batch needs it."""

    def __init__(self, left: Collection[int]) -> None:
        self._left = left
        self._widths: defaultdict[int, int] = defaultdict(int)

    def lines(self, rows: Sequence[Sequence[str]]) -> list[str]:
        cells = [list(map(printable, row)) for row in rows]
        for number, column in enumerate(zip(*cells, strict=True)):
            self._widths[number] = max(self._widths[number], *map(cell_len, column))
        return ["  ".join(starmap(self._padded, enumerate(row))).rstrip() for row in cells]

    def _padded(self, number: int, cell: str) -> str:
        padding = " " * (self._widths[number] - cell_len(cell))
        return cell + padding if number in self._left else padding + cell
