"""Reading a trace: the coflow benchmark's text format, or a CSV of flows."""

import csv
import itertools
import math
import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jobfit.errors import JobfitError
from jobfit.formats.reading import Problem, quoted
from jobfit.formats.source import open_text
from jobfit.lab.coflow.trace import GIGABIT_BYTES, MEGABYTE, Trace

MAX_FLOWS = 20_000_000
_SIZE_RANGE_BYTES = (1e-3, 1e18)
_MAX_SECONDS = 1e11
_LINES_ABOVE_HEADER = 20
_DELIMITERS = ",;\t|"
# The spellings of each column, the usual one first. Those of a quantity give its unit.
_COLUMNS: dict[str, dict[str, float]] = {
    "coflow": {"coflow": 1, "coflow_id": 1},
    "arrival": {"arrival_seconds": 1, "arrival_s": 1, "arrival_ms": 1e-3},
    "source": {"source": 1, "src": 1, "sender": 1},
    "destination": {"destination": 1, "dst": 1, "receiver": 1},
    "size": {"size_bytes": 1, "bytes": 1, "size_mb": MEGABYTE, "megabytes": MEGABYTE},
}
CSV_HEADER = ",".join(next(iter(spellings)) for spellings in _COLUMNS.values())
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_IN_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}((\s[0-9]{3})+|(,[0-9]{3}){2,}|(\.[0-9]{3}){2,})")
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")


class _BadLineError(Exception):
    """The cause, to which the reader adds the place."""


class _Lines:
    """Those that hold something, with the number of the last one given."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = enumerate(lines, 1)
        self.number = 1

    def __iter__(self) -> Iterator[str]:
        for number, line in self._lines:
            if line.strip().strip(_DELIMITERS + '" ') and not re.match(r"\s*#(\s|$)", line):
                self.number = number
                yield line + "\n"


class _Flows:
    """Collects flows. With `ports`, a host is a number below it; without, any name."""

    def __init__(self, ports: int | None) -> None:
        self.ports = ports
        self.coflows: dict[str, int] = {}
        self._hosts: dict[str, int] = {}
        self._indices = array("q")  # Coflow, source and destination of each flow in turn.
        self._quantities = array("d")  # Its size and its arrival.

    def host(self, text: str) -> int:
        is_number = re.fullmatch(r"[0-9]{1,18}(\.0)?", text)
        name = str(int(text.removesuffix(".0"))) if is_number else text
        if self.ports is not None and not (is_number and int(name) < self.ports):
            raise _BadLineError(f"unknown port {quoted(text)}; the ports are 0 to {self.ports - 1}")
        if re.fullmatch(r"-[0-9.]*", text):
            raise _BadLineError(f"unknown port {quoted(text)}; a port is a host's name or a number from 0")
        return self._hosts.setdefault(name, len(self._hosts))

    def make_room(self, flows: int) -> None:
        if len(self._quantities) // 2 + flows > MAX_FLOWS:
            raise _BadLineError(f"the trace is over the limit of {MAX_FLOWS:,} flows; split it")

    def add(self, coflow: str, source: int, destination: int, size_bytes: float, arrival: float) -> None:
        self._indices.extend((self.coflows.setdefault(coflow, len(self.coflows)), source, destination))
        self._quantities.extend((size_bytes, arrival))

    def trace(self, port_bytes_per_second: float) -> Trace:
        if not self.coflows:
            raise _BadLineError("no flow follows the header")
        coflow, source, destination = np.array(self._indices, np.intp).reshape(-1, 3).T.copy()
        size_bytes, arrival_seconds = np.array(self._quantities).reshape(-1, 2).T.copy()
        return Trace(
            host_names=list(self._hosts),
            coflow_names=list(self.coflows),
            coflow=coflow,
            source=source,
            destination=destination,
            size_bytes=size_bytes,
            arrival_seconds=arrival_seconds,
            port_bytes_per_second=port_bytes_per_second,
        )


def read_trace(path: Path, port_bytes_per_second: float = GIGABIT_BYTES, hosts: int | None = None) -> Trace:
    """With `hosts`, ports must be numbers below it. The first fault refuses the whole trace."""
    with open_text(path) as text:
        lines = _Lines(text.lines())
        try:
            return _read_either(lines, hosts).trace(port_bytes_per_second)
        except (_BadLineError, csv.Error) as error:
            raise JobfitError(str(Problem(text.name, lines.number, str(error)))) from None


def _read_either(lines: _Lines, hosts: int | None) -> _Flows:
    first_number = None
    for line in itertools.islice(lines, _LINES_ABOVE_HEADER):
        first_number = first_number or lines.number
        if counts := re.fullmatch(r"\s*([0-9]{1,18})\s+([0-9]{1,18})\s*", line):
            ports = int(counts[1])
            return _read_benchmark(lines, ports if hosts is None else min(hosts, ports), int(counts[2]))
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = ["_".join(re.findall(r"[^\W_]+", cell.lower())) for cell in cells]
            known_columns = sum(any(name in spellings for name in names) for spellings in _COLUMNS.values())
            if known_columns > 1:
                return _read_csv(lines, delimiter, names, hosts)
    lines.number = first_number or 1
    raise _BadLineError(f"expected the counts 'PORTS COFLOWS', or a CSV header such as {CSV_HEADER}")


def _read_benchmark(lines: _Lines, ports: int, coflows: int) -> _Flows:
    """A line is `id arrival_ms mappers port... reducers port:megabytes...`."""
    if not ports:
        raise _BadLineError("the fabric has no ports")
    flows, header_number = _Flows(ports), lines.number
    for line in lines:
        words = iter(line.split())
        name = next(words)
        if name in flows.coflows:
            raise _BadLineError(f"coflow {quoted(name)} is listed twice")
        if len(flows.coflows) == coflows:
            raise _BadLineError(f"more coflows than the {coflows} that line {header_number} declares")
        arrival = _arrival_seconds(next(words, ""), 1e-3)
        mappers = [flows.host(word) for word in _counted(words, "mappers")]
        for word in _counted(words, "reducers"):
            port, colon, megabytes = word.partition(":")
            if not colon:
                raise _BadLineError(f"reducer {quoted(word)} is not PORT:MEGABYTES")
            reducer, size_bytes = flows.host(port), _size_bytes(megabytes, MEGABYTE) / len(mappers)
            flows.make_room(len(mappers))
            for mapper in mappers:
                flows.add(name, mapper, reducer, size_bytes, arrival)
        if extra := next(words, ""):
            raise _BadLineError(f"{quoted(extra)} follows the last of the reducers that the line counts")
    if len(flows.coflows) < coflows:
        lines.number = header_number
        raise _BadLineError(f"{coflows} coflows are declared, but the file ends after {len(flows.coflows)}")
    return flows


def _counted(words: Iterator[str], what: str) -> list[str]:
    """A count, and that many words."""
    count = next(words, "")
    if not count:
        raise _BadLineError(f"the line ends before the number of {what}")
    if not re.fullmatch(r"[0-9]{1,9}", count) or not int(count):
        raise _BadLineError(f"the number of {what}, {quoted(count)}, is not a whole number above 0")
    taken = list(itertools.islice(words, int(count)))
    if len(taken) < int(count):
        raise _BadLineError(f"the line ends after {len(taken)} of its {count} {what}")
    return taken


def _read_csv(lines: _Lines, delimiter: str, names: list[str], hosts: int | None) -> _Flows:
    indices, units = [], {}
    for column, spellings in _COLUMNS.items():
        found = [index for index, name in enumerate(names) if name in spellings]
        if len(found) != 1:
            amount = "more than one column" if found else "no column"
            raise _BadLineError(f"the header has {amount} named {' or '.join(spellings)}")
        indices += found
        units[column] = spellings[names[found[0]]]

    flows = _Flows(hosts)
    for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
        if len(row) <= max(indices) or any(cell.strip() for cell in row[len(names) :]):
            raise _BadLineError(f"the row has {len(row)} values, and the header {len(names)}")
        cells = [row[index].strip() for index in indices]
        if not all(cells):
            raise _BadLineError(f"the {list(_COLUMNS)[cells.index('')]} is empty")
        name, arrival, source, destination, size = cells
        if _IN_THOUSANDS.fullmatch(size):
            size = re.sub(r"\D", "", size)
        # Spreadsheets use semicolons where the comma is the decimal mark.
        if delimiter == ";":
            if units["size"] == 1 and _MAYBE_THOUSANDS.fullmatch(size):
                raise _BadLineError(f"size {quoted(size)} may be thousands; write bytes as plain digits")
            arrival, size = arrival.replace(",", "."), size.replace(",", ".")
        flows.make_room(1)
        flows.add(
            name,
            flows.host(source),
            flows.host(destination),
            _size_bytes(size, units["size"]),
            _arrival_seconds(arrival, units["arrival"]),
        )
    return flows


def _quantity(text: str, what: str) -> float:
    if not text:
        raise _BadLineError(f"the {what} is missing")
    if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
        raise _BadLineError(f"{what} {quoted(text)} is not a plain number such as 1500 or 2.5")
    if value < 0:
        raise _BadLineError(f"{what} {quoted(text)} is negative")
    return value


def _size_bytes(text: str, unit_bytes: float) -> float:
    size_bytes = _quantity(text, "size") * unit_bytes
    low, high = _SIZE_RANGE_BYTES
    if size_bytes and not low <= size_bytes <= high:
        raise _BadLineError(f"size {quoted(text)} is neither 0 nor from {low:g} to {high:g} bytes")
    return size_bytes


def _arrival_seconds(text: str, unit_seconds: float) -> float:
    seconds = _quantity(text, "arrival time") * unit_seconds
    if seconds > _MAX_SECONDS:
        raise _BadLineError(f"arrival time {quoted(text)} is over {_MAX_SECONDS:g} s; check its unit")
    return seconds
