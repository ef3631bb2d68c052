"""Arithmetic on a job's metrics, such as `peak_memory / cpus`. Text is parsed here, and never run as code."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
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

_LONGEST_TEXT = 300  # It also bounds how deep the parser goes.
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
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_TOKEN = re.compile(rf"(?:[0-9]+:){{1,2}}[0-9]+|{_NUMBER}|[A-Za-z_][A-Za-z0-9_]*|[<>=!]=|\S")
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
    parser = _Parser(text)
    found = parser.sum()
    parser.finish(found.metrics)
    return found


@lru_cache(maxsize=256)
def parse_condition(text: str) -> Condition:
    parser = _Parser(text)
    left = parser.sum()
    comparison = parser.take(*_COMPARISONS)
    if not comparison:
        raise parser.expected("a comparison, such as < or >=,")
    found = Condition(left, comparison, parser.sum())
    parser.finish(found.metrics)
    parser.common_unit(left, found.right, "compare")
    return found


def parse_amount(text: str, unit: Unit) -> float:
    """A number, bare or with a unit that fits: 4G, 90min, 1:30:00, 10M/s, 50%."""
    parser = _Parser(text)
    found = parser.sum()
    if found.metrics or parser.next:
        raise parser.error("it is not an amount such as 100, 4G, 90min or 50%")
    if found.unit not in (None, unit):
        raise parser.error(f"it is {_in_unit(found.unit)}, and the values are {_in_unit(unit)}")
    return float(found.values({}))


def _in_unit(unit: Unit | None) -> str:
    return f"in {unit.symbol}" if unit and unit.symbol else "without a unit"


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        if len(text) > _LONGEST_TEXT or text.count("(") > _LONGEST_TEXT // 10:
            raise JobfitError(f"cannot read {text[:30]!r}...: it is too long")
        self._tokens = list(_TOKEN.finditer(text.translate(_TYPOGRAPHY)))[::-1]

    @property
    def next(self) -> str:
        return self._tokens[-1][0] if self._tokens else ""

    def take(self, *choices: str) -> str:
        return self._tokens.pop()[0] if self.next in choices else ""

    def error(self, cause: str) -> JobfitError:
        return JobfitError(f"cannot read {self._text!r}: {cause}")

    def expected(self, what: str) -> JobfitError:
        if not self._tokens:
            return self.error(f"{what} is missing at its end")
        return self.error(
            f"{what} should stand at character {self._tokens[-1].start() + 1}, not {self.next!r}"
        )

    def finish(self, metrics: tuple[str, ...]) -> None:
        if self._tokens:
            raise self.expected("one of + - * /")
        if not metrics:
            raise self.error("it names no metric")

    def sum(self) -> Expression:
        left = self._product()
        while operator := self.take("+", "-"):
            right = self._product()
            unit = self.common_unit(left, right, "add" if operator == "+" else "subtract")
            title = f"{left.title} {operator} {_within(right, _PRODUCT)}"
            left = self._joined(Expression(title, unit, None, operator, (left, right), _SUM))
        return left

    def common_unit(self, left: Expression, right: Expression, verb: str) -> Unit | None:
        if None not in (left.unit, right.unit) and left.unit != right.unit:
            sides = " and ".join(f"{side.title} ({_in_unit(side.unit)})" for side in (left, right))
            raise self.error(f"one cannot {verb} {sides}")
        return right.unit if left.unit is None else left.unit

    def _product(self) -> Expression:
        left = self._atom()
        while operator := self.take("*", "/"):
            right = self._atom()
            unit = (left.unit or NO_UNIT).times(right.unit or NO_UNIT, 1 if operator == "*" else -1)
            is_bare = left.unit is None and right.unit is None
            title = f"{_within(left, _PRODUCT)} {operator.replace('*', _TIMES)} {_within(right, _ATOM)}"
            left = self._joined(
                Expression(title, None if is_bare else unit, None, operator, (left, right), _PRODUCT)
            )
        return left

    def _joined(self, joined: Expression) -> Expression:
        right = joined.operands[1]
        if joined.operator == "/" and not right.metrics and right.values({}) == 0:
            raise self.error("it divides by zero")
        if not joined.metrics and np.isnan(joined.values({})):
            raise self.error("a number in it is too large")
        return joined

    def _atom(self) -> Expression:
        if self.take("-"):
            inner = self._atom()
            minus_one = Expression("-1", None, -1.0)
            return Expression(f"-{_within(inner, _ATOM)}", inner.unit, None, "*", (minus_one, inner))
        if self.take("("):
            inner = self.sum()
            if not self.take(")"):
                raise self.expected("a closing bracket")
            return inner
        if re.match(r"\.?[0-9]", self.next):
            return self._number(self.take(self.next))
        if re.match("[A-Za-z_]", self.next):
            return self._name(self.take(self.next))
        raise self.expected("a metric or a number")

    def _number(self, digits: str) -> Expression:
        unit: Unit | None = None
        if ":" in digits:
            value = sum(float(part) * MINUTE**place for place, part in enumerate(digits.split(":")[::-1]))
            unit = SECONDS
        elif self.next == "m":
            raise self.error("write min for minutes, or M for MiB")
        elif self.next.lower() in _UNITS:
            size, unit = _UNITS[self.next.lower()]
            value, digits = float(digits) * size, digits + self.take(self.next)
        else:
            value = float(digits)
        if not math.isfinite(value):
            raise self.error("a number in it is too large")
        return Expression(digits, unit, value)

    def _name(self, spelling: str) -> Expression:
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
        raise self.error(f"there is no metric {spelling}; {hint}there are {', '.join(names)}")


def _within(expression: Expression, binding: int) -> str:
    return expression.title if expression.binding >= binding else f"({expression.title})"
