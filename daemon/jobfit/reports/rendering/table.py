"""Rows of text in aligned columns."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len

from jobfit.units import printable


def aligned(rows: Sequence[Sequence[str]], left: Collection[int]) -> list[str]:
    """Columns that are not numbered in `left` go to the right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(number: int, cell: str) -> str:
        padding = " " * (widths[number] - cell_len(cell))
        return cell + padding if number in left else padding + cell

    return ["  ".join(padded(number, cell) for number, cell in enumerate(row)).rstrip() for row in cells]
