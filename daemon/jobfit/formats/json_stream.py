"""The items of a JSON document's `jobs` list, one at a time, so that a file of any size can be read."""

import json
import re
from collections.abc import Iterator
from typing import Any

from jobfit.formats.reading import MAX_JSON_DEPTH, MAX_JSON_JOB_BYTES, NotHistoryError, Reading, quoted
from jobfit.formats.source import Text
from jobfit.units import show_bytes

_SPACE = re.compile(r"\s*")
# sacct has printed control characters in names unescaped.
_DECODER = json.JSONDecoder(strict=False)
# A fault this near the end of what has been read may only be a word, number or escape that was cut.
_MAX_TOKEN_LENGTH = 32


class JobStream:
    """Reads documents one after another, as `sacct --json >> file` leaves them, or a bare list of jobs."""

    def __init__(self, text: Text, reading: Reading) -> None:
        self._pieces = text.pieces()
        self._reading = reading
        self._buffer = ""
        self._at = 0
        self._line = 1

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        while mark := self._peek():
            yield from self._list() if mark == "[" else self._document()

    def objects(self) -> Iterator[tuple[int, Any]]:
        """For text in which each object is a job, in lists or not."""
        while mark := self._peek():
            yield from self._list() if mark == "[" else [(self._line, self._value())]

    def _document(self) -> Iterator[tuple[int, Any]]:
        has_jobs = False
        for _ in self._members("{", "}"):
            key = self._value()
            self._expect(":")
            if key == "jobs" and self._peek() == "[":
                has_jobs = True
                yield from self._list()
                continue
            line, value = self._line, self._value()
            if key == "errors" and value:
                self._reading.report(line, f"Slurm reported an error: {json.dumps(value)[:300]}")
        if not has_jobs:
            raise NotHistoryError(
                f'{self._reading.source} is JSON, but has no list of "jobs" as sacct --json has'
            )

    def _list(self) -> Iterator[tuple[int, Any]]:
        for _ in self._members("[", "]"):
            self._peek()
            yield self._line, self._value()

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        while self._peek() != closing:
            yield
            if self._peek() != closing:
                self._expect(",")
        self._expect(closing)

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = (
                    error.msg.startswith("Unterminated") or len(self._buffer) - error.pos < _MAX_TOKEN_LENGTH
                )
                line = self._line + self._buffer.count("\n", self._at, error.pos)
                if may_be_cut and self._read_more():
                    continue
                hint = "; the file may be truncated" if may_be_cut else ""
                raise self._reading.error(
                    line, f"not valid JSON: {error.msg.removesuffix(' at')}{hint}"
                ) from None
            except MemoryError:
                raise self._reading.error(self._line, "one job does not fit in memory") from None
            except RecursionError:
                raise self._too_deep() from None
            except ValueError:
                raise self._reading.error(
                    self._line, "a number in the JSON has thousands of digits"
                ) from None
            if len(self._buffer) - end >= _MAX_TOKEN_LENGTH or not self._read_more():
                break
        if _is_deeper(value, MAX_JSON_DEPTH):
            raise self._too_deep()
        self._advance(end)
        return value

    def _too_deep(self) -> Exception:
        return self._reading.error(self._line, f"JSON is nested deeper than the limit of {MAX_JSON_DEPTH}")

    def _expect(self, mark: str) -> None:
        found = self._peek()
        if found != mark:
            cause = f"{mark!r} is expected before {quoted(self._buffer[self._at : self._at + 20])}"
            raise self._reading.error(
                self._line, f"not valid JSON: {cause if found else 'the file is truncated'}"
            )
        self._at += 1

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _advance(self, end: int) -> None:
        self._line += self._buffer.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long value is parsed a few times and not once for each piece."""
        held = len(self._buffer) - self._at
        if held > MAX_JSON_JOB_BYTES:
            raise self._reading.error(
                self._line, f"one job is over the limit of {show_bytes(MAX_JSON_JOB_BYTES)}"
            )
        pieces, size = [], 0
        for piece in self._pieces:
            pieces.append(piece)
            size += len(piece)
            if size >= held or held + size > MAX_JSON_JOB_BYTES:
                break
        if pieces:
            self._buffer, self._at = "".join([self._buffer[self._at :], *pieces]), 0
        return bool(pieces)


def _is_deeper(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        members = (
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list)
        )
        level = [member for group in members for member in group if isinstance(member, dict | list)]
        if not level:
            return False
    return True
