"""Rows whose free text holds the delimiter. sacct does not quote, so the other columns must tell."""

import math
import re
from collections.abc import Sequence

from jobfit.schedulers.slurm.formats import sacct_columns as columns

_MAX_SURPLUS_DELIMITERS = 2000
# Costs of a way to read a row. Only their order matters.
_MISFIT = 100.0
_UNUSUAL_START = 2.0
_EMPTY_SIDE = 0.5  # Text seldom starts or ends with the delimiter; an empty neighbour is far more common.
_TRES_ITEM = re.compile(r"[a-z][\w/:.-]*=[\w:.+-]*")
_WORD = r"[A-Za-z_]{7,15}|None"  # Unknown, UNLIMITED, Partition_Limit.
_SHAPES = {
    name: re.compile(shape)
    for names, shape in (
        (("JobID", "JobIDRaw"), r"\d\S*"),
        (("State",), r"[A-Z_]+( by \d+)?\+?"),
        (("ExitCode",), r"(\d+:\d+)?"),
        (("ReqMem",), r"([\d.]+[KMGTP]?[cn?]?)?"),
        (columns.TIMES, rf"\d[\dT :+Z-]{{8,}}|{_WORD}|"),
        (columns.DURATIONS, rf"[\d:.-]*|{_WORD}"),
        ((*columns.COUNTS, *columns.SIZES), rf"([\d.]+[KMGTP]?)?|{_WORD}"),
        (columns.TRES, r"([a-z]\S*=\S*)?"),
        (columns.NAMES, r"[^/=]*"),
    )
    for name in names
}
# Hints that settle which of two texts near each other held the delimiter.
_USUAL_STARTS = {
    **dict.fromkeys(columns.NAMES, re.compile(r"\S*")),
    "SubmitLine": re.compile(r"\S*(sbatch|srun|salloc|scrontab)\b.*|", re.DOTALL),
    "WorkDir": re.compile(r"/.*|", re.DOTALL),
}
_COST_OF_HOLDING = dict.fromkeys((*columns.FREE_TEXT, *columns.UNREAD_FREE_TEXT), 1.2) | {
    "JobName": 1.0,
    "SubmitLine": 1.0,
    "Constraints": 1.1,
}
_HOLD_COMMAS = dict.fromkeys(("NodeList", "Partition", "JobID"), 1.15)

# Each column that takes more than one piece, with how many more.
_Joins = tuple[tuple[int, int], ...]


def is_free_text(name: str | None) -> bool:
    return name in _COST_OF_HOLDING


def fit_to_columns(pieces: list[str], names: Sequence[str | None], delimiter: str) -> list[str] | None:
    """The likeliest way to join the pieces into one value a column, or None if no way makes sense."""
    holding = _COST_OF_HOLDING
    if delimiter == ",":
        pieces = _join_tres(pieces)
        holding = holding | _HOLD_COMMAS
    surplus = len(pieces) - len(names)
    if not 0 <= surplus <= _MAX_SURPLUS_DELIMITERS:
        return None
    # By the count of surplus pieces used up so far: the least cost, and the joins that reach it.
    best: dict[int, tuple[float, _Joins]] = {0: (0.0, ())}
    for column, name in enumerate(names):
        best = {
            used: (total, joins)
            for used, (cost, joins) in best.items()
            if (total := cost + _cost_of_starting(name, pieces[column + used])) < _MISFIT
        }
        if not best:
            return None
        if name in holding:
            for used in range(min(best) + 1, surplus + 1):
                cost, joins = best[used - 1]
                has_empty_side = not (pieces[column + used] and pieces[column + used - 1])
                cost += (holding[name] + _EMPTY_SIDE * has_empty_side) / surplus
                if cost < best.get(used, (math.inf,))[0]:
                    best[used] = cost, _with_one_more(joins, column)
    if surplus not in best:
        return None
    for column, count in best[surplus][1]:
        pieces[column : column + count + 1] = [delimiter.join(pieces[column : column + count + 1])]
    return pieces


def _with_one_more(joins: _Joins, column: int) -> _Joins:
    if joins and joins[-1][0] == column:
        return (*joins[:-1], (column, joins[-1][1] + 1))
    return (*joins, (column, 1))


def _cost_of_starting(name: str | None, piece: str) -> float:
    if name in _SHAPES and not _SHAPES[name].fullmatch(piece.strip()):
        return _MISFIT
    return _UNUSUAL_START if name in _USUAL_STARTS and not _USUAL_STARTS[name].fullmatch(piece) else 0


def _join_tres(pieces: list[str]) -> list[str]:
    """Slurm sorts the items of a list, so the next list starts where the order breaks."""
    joined: list[str] = []
    previous_name = None
    for piece in pieces:
        name = piece.partition("=")[0] + "=" if _TRES_ITEM.fullmatch(piece) else None
        if name and previous_name and name > previous_name:
            joined[-1] += f",{piece}"
        else:
            joined.append(piece)
        previous_name = name
    return joined
