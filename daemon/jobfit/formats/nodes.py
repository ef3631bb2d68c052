"""A cluster's node sizes, from saved `sinfo` output or from the short form COUNTxCORES:MEMORY."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from jobfit.errors import JobfitError
from jobfit.formats.reading import quoted
from jobfit.formats.spreadsheet import TOTAL, whole_number
from jobfit.formats.values import MAX_HOSTS, count_hosts, expand_hosts
from jobfit.units import GIB, MIB, TIB

SINFO_COMMAND = 'sinfo -N -o "%N %c %m %R"'

_MAX_LINES = 500_000
_MAX_HOSTS_LISTED = 1_000_000  # A node is listed once for each of its partitions.
_MAX_CPUS = 1_000_000
_MAX_BYTES = 1024 * TIB
_LONG_LAYOUT_COLUMN = "AVAIL_FE"
_UNITS = {"m": MIB, "": MIB, "g": GIB, "t": TIB}
_SHORT_FORM = re.compile(r"([0-9]{1,9})x([0-9]{1,9}):([0-9]{1,12}(?:\.[0-9]+)?)(?:([mgt])(?:i?b)?)?")


class NodeGroup(NamedTuple):
    nodes: int
    cpus: int  # Each node's, as is the memory.
    memory_bytes: int


# By the partitions that the nodes are in: none, where that is not known.
NodesByPartitions = dict[frozenset[str], list[NodeGroup]]
# One node's partitions, cores and memory.
Node = tuple[frozenset[str], int, int]


def grouped(nodes: Counter[Node]) -> NodesByPartitions:
    groups: NodesByPartitions = {}
    for (partitions, *size), count in nodes.items():
        groups.setdefault(partitions, []).append(NodeGroup(count, *size))
    return groups


def joined_by_size(lists: Iterable[Iterable[NodeGroup]]) -> tuple[NodeGroup, ...]:
    counts: Counter[tuple[int, int]] = Counter()
    for groups in lists:
        for group in groups:
            counts[group.cpus, group.memory_bytes] += group.nodes
    return tuple(NodeGroup(nodes, *size) for size, nodes in sorted(counts.items()))


def parse_node_groups(text: str) -> list[NodeGroup]:
    groups = []
    for part in text.split(","):
        if not (match := _SHORT_FORM.fullmatch(part.strip().lower())):
            raise JobfitError(f"{part!r} is not COUNTxCORES:MEMORY, such as 16x32:512G")
        groups.append(NodeGroup(int(match[1]), int(match[2]), int(float(match[3]) * _UNITS[match[4] or ""])))
    return _checked(groups, repr(text))


def read_sinfo(
    lines: Iterable[str], source: str, on_note: Callable[[str], None] = lambda note: None
) -> NodesByPartitions:
    """Any layout with CPUS and MEMORY columns. A node that is in several partitions counts once."""
    advice = f"save the output of `{SINFO_COMMAND}`"
    columns: list[str] = []
    named: dict[str, tuple[int, int]] = {}
    partitions_of: defaultdict[str, set[str]] = defaultdict(set)
    sizes: Counter[Node] = Counter()
    separator, hosts_left = None, _MAX_HOSTS_LISTED
    for number, line in enumerate(lines, start=1):
        if number > _MAX_LINES:
            raise JobfitError(f"{source} has over {_MAX_LINES:,} lines; {advice}")
        if not line.strip():
            continue
        if "MEMORY" in line.upper() and "CPUS" in line.upper():
            mark = next((mark for mark in "|;\t," if mark in line), None)
            if {"CPUS", "MEMORY"} <= set(headings := _fields(line.upper(), mark)):
                columns, separator = headings, mark
                continue
        fields = _fields(line, separator or ("|" if "|" in line else None))
        if not any(fields) or re.match(TOTAL, next(filter(None, fields))):
            continue
        if not columns and len(fields) in (3, 4) and all(re.fullmatch(r"[0-9]+\+?", f) for f in fields[1:3]):
            # From `sinfo -h`.
            columns = ["NODES" if fields[0].isdigit() else "NODELIST", "CPUS", "MEMORY", "PARTITION"]
        if not columns or line.startswith("CLUSTER:"):
            continue
        row = dict(zip(columns, fields, strict=False))
        try:
            if row.get("NODES") == "0":  # A partition with no nodes.
                continue
            size = _number(row, "CPUS"), _number(row, "MEMORY") * MIB
            partitions = frozenset(row.get("PARTITION", "").removesuffix("*").split())
            if hosts := row.get("HOSTNAMES") or row.get("NODELIST"):
                if (hosts_left := hosts_left - _count(hosts)) < 0:
                    raise ValueError(f"over {_MAX_HOSTS_LISTED:,} nodes are listed")
                for host in expand_hosts(hosts):
                    named[host] = size
                    partitions_of[host] |= partitions
            else:
                sizes[partitions, *size] += _number(row, "NODES")
        except ValueError as error:
            raise JobfitError(f"{source}, line {number}: {error}; {advice}") from None
    sizes.update((frozenset(partitions_of[host]), *size) for host, size in named.items())
    if not sizes:
        raise JobfitError(f"{source} lists no nodes with their CPUS and MEMORY; {advice}")
    if _LONG_LAYOUT_COLUMN in columns and any(size_bytes >= 100_000 * MIB for *_, size_bytes in sizes):
        on_note(
            f"{source}: `sinfo -l` prints six digits of MEMORY, so 1 TiB reads as 102 GiB. If in doubt, "
            f"{advice}"
        )
    groups = grouped(sizes)
    _checked(list(joined_by_size(groups.values())), source)
    return groups


def _fields(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    if '"' in line:  # A spreadsheet quotes, and sinfo does not.
        with suppress(csv.Error):
            return [field.strip() for field in next(csv.reader([line], delimiter=separator))]
    return [field.strip() for field in line.split(separator)]


def _count(hosts: str) -> int:
    try:
        return count_hosts(hosts)
    except ValueError as error:
        raise ValueError(f"{quoted(hosts)} {error}") from None


def _number(row: dict[str, str], column: str) -> int:
    text = whole_number(row.get(column, ""))
    if re.fullmatch(r"[0-9]+\+", text):
        raise ValueError(f"{column} {text} stands for nodes of several sizes")
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise ValueError(f"{column} {quoted(text)} is not a number" if text else f"no {column}")
    return int(text)


def _checked(groups: list[NodeGroup], source: str) -> list[NodeGroup]:
    if sum(group.nodes for group in groups) > MAX_HOSTS:
        raise JobfitError(f"{source}: more than {MAX_HOSTS:,} nodes")
    for group in groups:
        if not (group.nodes and 0 < group.cpus <= _MAX_CPUS and 0 < group.memory_bytes <= _MAX_BYTES):
            raise JobfitError(f"{source}: a count, a number of cores or a memory size is 0 or far too large")
        if group.memory_bytes == MIB:
            raise JobfitError(f"{source}: a node has 1 MiB, Slurm's stand-in where RealMemory is not set")
    return groups
