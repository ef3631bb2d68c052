"""A ClassAd, with as much of its language as resource requests use. Undefined is None."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, Self

from jobfit.schedulers.htcondor.formats.classad_syntax import Tree, parse

# References can multiply: twenty attributes that each name the last twice take a million steps.
_MAX_STEPS = 2000
_CHARACTERS_LIKE_A_STEP = 100
# Times, counts, MiB and KiB alike. What is made of them still fits a 64-bit column.
_MAX_NUMBER = 2**42


class BadAd(ValueError):
    """An attribute is missing, undefined or of the wrong type."""


class Unevaluable(BadAd):
    """An expression is in error, or needs more of the language than is here."""


class Source(str):
    """An attribute's text as `-long` prints it: an expression, which may be a mere literal."""


class Ad:
    """Names are not case-sensitive. An accessor gives None for what is undefined."""

    __slots__ = ("values",)

    def __init__(self, values: dict[str, Any]) -> None:
        """`values` has names in lower case, and values as `-json` gives them, or as a Source."""
        self.values = values

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return cls({name.lower(): value for name, value in values.items()})

    def changed(self, **values: Any) -> "Ad":
        return Ad(self.values | {name.lower(): value for name, value in values.items()})

    def source(self, name: str) -> str:
        """The text of an attribute that is an expression, in lower case. Else empty."""
        return (_source_of(self.values.get(name.lower())) or "").lower()

    def value(self, name: str) -> Any:
        raw = self.values.get(name.lower())
        if raw is None or type(raw) is int:
            return raw
        try:
            return _Evaluation(self).resolve(raw)
        except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
            raise Unevaluable(f"{name} cannot be evaluated: {str(error)[:80]}") from None

    def real(self, name: str) -> float | None:
        value: float | None = self._typed(name, (int, float), "a number")
        if value is not None and not abs(value) < _MAX_NUMBER:
            raise BadAd(f"{name} is out of range")
        return value

    def number(self, name: str) -> int | None:
        value = self.real(name)
        return None if value is None else math.ceil(value)

    def text(self, name: str) -> str | None:
        value: str | None = self._typed(name, (str,), "text")
        # JSON can hold half a surrogate pair or a NUL, and no database can.
        return value and value.encode(errors="replace").decode().replace("\0", "\ufffd")

    def flag(self, name: str) -> bool:
        return bool(self._typed(name, (bool, int), "true or false"))

    def record(self, name: str) -> "Ad":
        """Empty where the attribute is anything else."""
        value = self.value(name)
        return value if isinstance(value, Ad) else Ad({})

    def _typed(self, name: str, kinds: tuple[type, ...], wanted: str) -> Any:
        value = self.value(name)
        if value is not None and type(value) not in kinds:
            raise BadAd(f"{name} is not {wanted}")
        return value


def _source_of(raw: Any) -> str | None:
    if isinstance(raw, Source):
        return raw
    is_expression = isinstance(raw, str) and raw.startswith("/Expr(") and raw.endswith(")/")
    return raw.removeprefix("/Expr(").removesuffix(")/") if is_expression else None


def _quantize(value: float, steps: float | list[float]) -> float:
    steps = steps if isinstance(steps, list) else [steps]
    return next((step for step in steps if step >= value), math.ceil(value / steps[-1]) * steps[-1])


def _power(base: float, exponent: float) -> float:
    result = math.pow(base, exponent)
    return int(result) if type(base) is type(exponent) is int and exponent >= 0 else result


def _divide(left: float, right: float) -> float:
    return int(left / right) if isinstance(left, int) and isinstance(right, int) else left / right


def _remainder(left: float, right: float) -> float:
    return left - right * int(left / right)


def _folded(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": _remainder,
}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# Each is undefined where an argument is.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": lambda value: int(float(value)),
    "real": float,
    "floor": math.floor,
    "ceiling": math.ceil,
    "round": lambda value: round(value),
    "pow": _power,
    "quantize": _quantize,
    "max": lambda values: max((value for value in values if value is not None), default=None),
    "min": lambda values: min((value for value in values if value is not None), default=None),
    "sum": lambda values: sum(value for value in values if value is not None),
    "size": len,
    "member": lambda value, values: _folded(value) in map(_folded, values),
}
_TYPE_TESTS = {"isundefined": type(None), "isinteger": int, "isreal": float, "isstring": str}


class _Evaluation:
    """An error of the language is an exception here. There is no machine, so TARGET's are undefined."""

    def __init__(self, ad: Ad) -> None:
        self._ad = ad
        self._steps = 0

    def resolve(self, raw: Any) -> Any:
        if (source := _source_of(raw)) is not None:
            if source.isascii() and source.isdigit() and len(source) < 19:
                return int(source)
            if isinstance(raw, Source) and len(source) > 1 and source[0] == source[-1] == '"':
                inner = source[1:-1]  # `-long` escapes a quote, and nothing else.
                if '"' not in inner.replace('\\"', ""):
                    return inner.replace('\\"', '"')
            return self._evaluate(parse(str(source)))
        if isinstance(raw, tuple):
            return self._evaluate(raw)
        if isinstance(raw, list | dict):
            self._count_steps(len(raw))
        if isinstance(raw, list):
            return [self.resolve(item) for item in raw]
        return Ad.from_json(raw) if isinstance(raw, dict) else raw

    def _count_steps(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise ValueError(f"it takes over {_MAX_STEPS:,} steps")

    def _look_up(self, ad: Ad, name: str) -> Any:
        raw = ad.values.get(name)
        if isinstance(raw, str):
            self._count_steps(len(raw) // _CHARACTERS_LIKE_A_STEP)
        return self.resolve(raw)

    def _evaluate(self, tree: Tree) -> Any:
        self._count_steps(1)
        match tree:
            case ("value", value):
                return value
            case ("name", "error"):
                raise ValueError("it is an error")
            case ("name", name):
                return self._look_up(self._ad, name)
            case ("record", fields):
                return Ad(fields)
            case ("list", *items):
                return [self._evaluate(item) for item in items]
            case ("select", record, name):
                inner = self._evaluate(record)
                return self._look_up(inner, name) if isinstance(inner, Ad) else None
            case ("call", name, *arguments):
                return self._call(name, arguments)
            case ("!", operand):
                truth = self._truth(operand)
                return None if truth is None else not truth
            case ("?:", first, second):
                value = self._evaluate(first)
                return self._evaluate(second) if value is None else value
            case (("&&" | "||") as mark, left, right):
                deciding = mark == "||"
                if (one := self._truth(left)) is deciding or (other := self._truth(right)) is deciding:
                    return deciding
                return None if None in (one, other) else not deciding
        return _operate(tree[0], self._evaluate(tree[1]), self._evaluate(tree[2]))

    def _truth(self, tree: Tree) -> bool | None:
        value = self._evaluate(tree)
        if not isinstance(value, int | float | None):
            raise TypeError("a condition is not true or false")
        return None if value is None else bool(value)

    def _call(self, name: str, arguments: list[Tree]) -> Any:
        if name == "ifthenelse":
            condition, chosen, otherwise = arguments
            truth = self._truth(condition)
            return None if truth is None else self._evaluate(chosen if truth else otherwise)
        values = [self._evaluate(argument) for argument in arguments]
        if name in _TYPE_TESTS:
            return type(values[0]) is _TYPE_TESTS[name]
        if name not in _FUNCTIONS:
            raise ValueError(f"jobfit does not know the function {name}")
        return None if None in values else _FUNCTIONS[name](*values)


def _operate(mark: str, left: Any, right: Any) -> Any:
    if mark in ("=?=", "=!="):
        return (type(left) is type(right) and left == right) == (mark == "=?=")
    if left is None or right is None:
        return None
    if mark == "index" and isinstance(left, list) and right >= 0:
        return left[right]
    if mark in _COMPARISONS and isinstance(left, str) and isinstance(right, str):
        return _COMPARISONS[mark](left.lower(), right.lower())
    if not isinstance(left, int | float) or not isinstance(right, int | float) or mark == "index":
        raise TypeError(f"the operands of {mark} do not fit")
    return (_COMPARISONS.get(mark) or _ARITHMETIC[mark])(left, right)
