"""Arithmetic on a job's metrics, such as `peak_memory / cpus`. `ast` parses it; it is never run as code."""

import ast
import difflib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from jobfit.arrays import Floats, Mask
from jobfit.core.profile.job_metrics import (
    BYTES,
    JOULES,
    METRICS,
    NO_UNIT,
    SECONDS,
    SHORTHANDS,
    WATTS,
    Unit,
)
from jobfit.errors import JobfitError
from jobfit.units import DAY, HOUR, KIB, MINUTE

Columns = Mapping[str, Floats]  # By the name of a metric.

_MAX_CHARACTERS = 300
_MAX_BRACKETS = 30
_MAX_DEPTH = 60
_SUM, _PRODUCT, _ATOM = range(3)
_OPERATIONS: dict[str, Callable[..., Any]] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_TIMES = "\N{MULTIPLICATION SIGN}"
_TYPOGRAPHY = str.maketrans(_TIMES + "\N{DIVISION SIGN}\N{MINUS SIGN}", "*/-")
_UNITS: dict[str, tuple[float, Unit]] = {
    "%": (0.01, NO_UNIT),
    "b": (1, BYTES),
    # As in Slurm, each of these is a power of 1024.
    **{
        prefix + end: (KIB**power, BYTES)
        for power, prefix in enumerate("kmgtp", start=1)
        for end in ("", "b", "ib")
    },
    **{name: (size, SECONDS) for name, size in {"s": 1, "min": MINUTE, "h": HOUR, "d": DAY}.items()},
    **{
        name: (size, JOULES)
        for name, size in {"j": 1, "kj": 1e3, "mj": 1e6, "wh": 3600, "kwh": 3.6e6}.items()
    },
    **{name: (size, WATTS) for name, size in {"w": 1, "kw": 1e3}.items()},
}
_TOKEN = re.compile(
    r"(?P<clock>(?:[0-9]+:){1,2}[0-9]+)"
    r"|(?P<digits>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
    rf"(?:\s*(?P<unit>%|(?ai:{'|'.join(_UNITS)})\b))?"
    r"|(?P<name>[A-Za-z_][A-Za-z0-9_]*)|[<>=!]=|\S"
)
# As much of a skeleton as alternates operands and operators. Python's own errors do not say where that ends.
_IN_ORDER = re.compile(r"(?:[-(]*x\)*[-+*/<])*[-(]*(?:x\)*)?")
_SYMBOLS: dict[type[ast.operator], str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_SPELLINGS = {
    spelling.lower(): name
    for name, metric in METRICS.items()
    for spelling in (name, metric.field, *metric.sacct_names)
}


@dataclass(frozen=True, slots=True)
class Expression:
    title: str
    unit: Unit | None  # None for a bare number, which takes the unit of what it is added to.
    leaf: str | float | None = None  # A metric's name, or a number.
    operator: str = ""
    operands: tuple["Expression", ...] = ()
    binding: int = _ATOM

    @property
    def metrics(self) -> tuple[str, ...]:
        if isinstance(self.leaf, str):
            return (self.leaf,)
        return tuple(dict.fromkeys(name for operand in self.operands for name in operand.metrics))

    def values(self, columns: Columns) -> Floats:
        """NaN where a metric is unknown, or where something is divided by zero."""
        if isinstance(self.leaf, str):
            return columns[self.leaf]
        if self.leaf is not None:
            return np.asarray(self.leaf)
        left, right = (operand.values(columns) for operand in self.operands)
        with np.errstate(all="ignore"):
            result = _OPERATIONS[self.operator](left, right)
        return np.where(np.isfinite(result), result, np.nan)


@dataclass(frozen=True, slots=True)
class Condition:
    left: Expression
    comparison: str
    right: Expression

    @property
    def metrics(self) -> tuple[str, ...]:
        return (*self.left.metrics, *self.right.metrics)

    def holds(self, columns: Columns) -> Mask:
        """Never where a side is unknown."""
        left, right = self.left.values(columns), self.right.values(columns)
        holds: Mask = _COMPARISONS[self.comparison](left, right) & ~np.isnan(left - right)
        return holds


@lru_cache(maxsize=256)
def parse_expression(text: str) -> Expression:
    with _reading(text):
        (found,), _ = _parse(text, is_condition=False)
        if not found.metrics:
            raise ValueError("it names no metric")
    return found


@lru_cache(maxsize=256)
def parse_condition(text: str) -> Condition:
    with _reading(text):
        (left, right), comparison = _parse(text, is_condition=True)
        if not left.metrics and not right.metrics:
            raise ValueError("it names no metric")
        _common_unit(left, right, "compare")
    return Condition(left, comparison, right)


def parse_amount(text: str, unit: Unit) -> float:
    """A number, bare or with a unit that fits: 4G, 90min, 1:30:00, 10M/s, 50%."""
    with _reading(text):
        (found,), _ = _parse(text, is_condition=False)
        if found.metrics:
            raise ValueError("it is not an amount such as 100, 4G, 90min or 50%")
        if found.unit not in (None, unit):
            raise ValueError(f"it is {_in_unit(found.unit)}, and the values are {_in_unit(unit)}")
    return float(found.values({}))


@contextmanager
def _reading(text: str) -> Iterator[None]:
    if len(text) > _MAX_CHARACTERS or text.count("(") > _MAX_BRACKETS:
        raise JobfitError(f"cannot read {text[:30]!r}...: it is too long")
    try:
        yield
    except ValueError as error:
        raise JobfitError(f"cannot read {text!r}: {error}") from None


def _parse(text: str, is_condition: bool) -> tuple[list[Expression], str]:
    """The one side of an expression or the two of a condition, and the comparison between them.

    Python has no 4G or 1:30:00, so `ast` is given a skeleton with a character for each token, such as
    `x/(x*x)`. A node's column is then the number of its token.
    """
    tokens = list(_TOKEN.finditer(text.translate(_TYPOGRAPHY)))
    skeleton = "".join(
        "x" if token.lastgroup else "<" if token[0] in _COMPARISONS else token[0] for token in tokens
    )

    def expected(what: str, index: int) -> ValueError:
        if index == len(tokens):
            return ValueError(f"{what} is missing at its end")
        token = tokens[index]
        return ValueError(f"{what} should stand at character {token.start() + 1}, not {token[0]!r}")

    end = match.end() if (match := _IN_ORDER.match(skeleton)) else 0
    leaves = {index: _leaf(token) for index, token in enumerate(tokens[:end]) if token.lastgroup}
    comparisons = [index for index in range(end) if skeleton[index] == "<"]
    if len(comparisons) > is_condition:
        raise expected("one of + - * /", comparisons[is_condition])
    if not skeleton[:end].endswith(("x", ")")):
        raise expected("a metric or a number", end)
    if skeleton[:end].count("(") > skeleton[:end].count(")"):
        raise expected("a closing bracket", end)
    if is_condition and not comparisons:
        raise expected("a comparison, such as < or >=,", end)
    if end < len(tokens):
        raise expected("one of + - * /", end)
    try:
        tree = ast.parse(skeleton, mode="eval").body
    except SyntaxError as error:  # A bracket that closes none.
        raise expected("one of + - * /", (error.offset or 1) - 1) from None
    if not is_condition:
        return [_build(tree, leaves)], ""
    if not isinstance(tree, ast.Compare):
        raise expected("a closing bracket", comparisons[0])
    return [_build(side, leaves) for side in (tree.left, *tree.comparators)], tokens[comparisons[0]][0]


def _build(node: ast.expr, leaves: Mapping[int, Expression], depth: int = 0) -> Expression:
    if depth > _MAX_DEPTH:
        raise ValueError("it is nested too deeply")
    if isinstance(node, ast.BinOp):
        left, right = (_build(side, leaves, depth + 1) for side in (node.left, node.right))
        return _combine(left, _SYMBOLS[type(node.op)], right)
    if isinstance(node, ast.UnaryOp):
        inner, minus_one = _build(node.operand, leaves, depth + 1), Expression("-1", None, -1.0)
        return Expression(f"-{_bracketed(inner, _ATOM)}", inner.unit, None, "*", (minus_one, inner))
    return leaves[node.col_offset]


def _combine(left: Expression, operator: str, right: Expression) -> Expression:
    if operator in "+-":
        unit = _common_unit(left, right, "add" if operator == "+" else "subtract")
        title, binding = f"{left.title} {operator} {_bracketed(right, _PRODUCT)}", _SUM
    else:
        product = (left.unit or NO_UNIT).times(right.unit or NO_UNIT, 1 if operator == "*" else -1)
        unit = None if left.unit is None and right.unit is None else product
        title = f"{_bracketed(left, _PRODUCT)} {operator.replace('*', _TIMES)} {_bracketed(right, _ATOM)}"
        binding = _PRODUCT
    if operator == "/" and not right.metrics and right.values({}) == 0:
        raise ValueError("it divides by zero")
    combined = Expression(title, unit, None, operator, (left, right), binding)
    if not combined.metrics and np.isnan(combined.values({})):
        raise ValueError("a number in it is too large")
    return combined


def _common_unit(left: Expression, right: Expression, verb: str) -> Unit | None:
    if None not in (left.unit, right.unit) and left.unit != right.unit:
        sides = " and ".join(f"{side.title} ({_in_unit(side.unit)})" for side in (left, right))
        raise ValueError(f"one cannot {verb} {sides}")
    return right.unit if left.unit is None else left.unit


def _leaf(token: re.Match[str]) -> Expression:
    if token["name"]:
        return _named(token["name"])
    if token["unit"] == "m":
        raise ValueError("write min for minutes, or M for MiB")
    unit: Unit | None = SECONDS
    if token["clock"]:
        value = sum(float(part) * MINUTE**power for power, part in enumerate(token[0].split(":")[::-1]))
    else:
        size, unit = _UNITS[token["unit"].lower()] if token["unit"] else (1, None)
        value = float(token["digits"]) * size
    if not math.isfinite(value):
        raise ValueError("a number in it is too large")
    return Expression("".join(token[0].split()), unit, value)


def _named(spelling: str) -> Expression:
    word = spelling.lower()
    if name := _SPELLINGS.get(word):
        return Expression(METRICS[name].title, METRICS[name].unit, name)
    if word in SHORTHANDS:
        text, title = SHORTHANDS[word]
        return replace(parse_expression(text), title=title, binding=_ATOM)
    if word in _UNITS:  # The s of 10M/s.
        size, unit = _UNITS[word]
        return Expression(spelling, unit, float(size))
    names = [*METRICS, *SHORTHANDS]
    close = difflib.get_close_matches(word, names, 1)
    hint = f"did you mean {close[0]}? " if close else ""
    raise ValueError(f"there is no metric {spelling}; {hint}there are {', '.join(names)}")


def _in_unit(unit: Unit | None) -> str:
    return f"in {unit.symbol}" if unit and unit.symbol else "without a unit"


def _bracketed(expression: Expression, binding: int) -> str:
    return expression.title if expression.binding >= binding else f"({expression.title})"
