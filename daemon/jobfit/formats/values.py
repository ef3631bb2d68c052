"""Single values as Slurm spells them. Each parser gives None for "no value" and ValueError for garbage."""

import itertools
import re

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import State
from jobfit.formats.reading import MAX_NUMBER
from jobfit.units import DAY, HOUR, KIB, MIB, MINUTE

NO_VAL = 0xFFFFFFFE  # Slurm's "unset" in a field of 32 bits. One more is its "infinite".
NO_NODES = "None assigned"  # The node list of a job that never started.
MAX_HOSTS = 200_000
_MAX_RANGES = 500_000
_MAX_HOST_NAME_LENGTH = 255
_HOST = re.compile(r"(?:[^,\[\]]++|\[[0-9,-]++\])++")
_BRACKETS = re.compile(r"(\[[^\]]*\])")
_NO_VALUE = frozenset(
    {"", "unknown", "none", "none assigned", "n/a", "na", "nan", "null", "(null)", "-", "invalid"}
    | {"unlimited", "infinite", "partition_limit", "not_set"}
)
SIZE_UNITS = {letter: KIB**power for power, letter in enumerate("KMGTP", start=1)}
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?(?:E[+-]?\d{1,2})?) ?(?:([KMGTP])(?:I?B)?)?", re.ASCII)
_DURATION = re.compile(r"(?:(\d{1,9})-)?(\d{1,12})(?::(\d{1,2}))?(?::(\d{1,2}))?(\.\d{1,9})?", re.ASCII)
_ARRAY_RANGE = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::(\d{1,10}))?)?", re.ASCII)
# 7696487 is the number that some releases before 20.11 print for "gpu".
_GRES_GPUS = re.compile(
    r"(?:^|[,:/])(?:gpu|7696487)(?::[^,:=(]{1,64}){0,2}?(?:[:=](\d{1,6}))?(?:\([^()]*\))?(?=,|$)", re.ASCII
)
_STATE_CODES = {
    "PD": State.PENDING, "R": State.RUNNING, "S": State.SUSPENDED, "CD": State.COMPLETED,
    "CA": State.CANCELLED, "F": State.FAILED, "TO": State.TIMEOUT, "OOM": State.OUT_OF_MEMORY,
    "NF": State.NODE_FAIL, "BF": State.BOOT_FAIL, "PR": State.PREEMPTED, "DL": State.DEADLINE,
    "RQ": State.REQUEUED, "RS": State.RESIZING, "RV": State.REVOKED,
}  # fmt: skip
_STATES = {state.upper(): state for state in State} | {
    **dict.fromkeys(("COMPLETING", "CONFIGURING", "SIGNALING", "STAGE_OUT"), State.RUNNING),
    **dict.fromkeys(("REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT"), State.REQUEUED),
    "RESV_DEL_HOLD": State.PENDING,
    "STOPPED": State.SUSPENDED,
}
# Before 17.11 this bit marked a request as per CPU, and upgraded databases still print it.
_OLD_PER_CPU_FLAG_BYTES = 0x80000000 * MIB


def has_no_value(text: str) -> bool:
    return text.strip().lower() in _NO_VALUE


def parse_duration_seconds(text: str, bare_unit_seconds: int = MINUTE) -> float | None:
    """Any of M, M:S[.mmm], H:M:S, D-H, D-H:M and D-H:M:S. None for UNLIMITED and other words."""
    if has_no_value(text):
        return None
    match = _DURATION.fullmatch(text.strip())
    if match is None:
        raise ValueError("is not a duration such as 1-12:00:00")
    days, first, second, third, fraction = match.groups()
    if days is None and second is None:
        return float(first + (fraction or "")) * bare_unit_seconds
    if days is None and third is None:
        whole = int(first) * MINUTE + int(second)
    else:
        whole = int(days or 0) * DAY + int(first) * HOUR + int(second or 0) * MINUTE + int(third or 0)
    return whole + float(fraction or 0)


def parse_size_bytes(text: str, bare_unit_bytes: int = MIB) -> int | None:
    """4G, 62.50G, 4000M. Requests with no letter are in MiB; for usage, pass 1."""
    if has_no_value(text):
        return None
    match = _SIZE.fullmatch(text.strip().upper())
    if match is None:
        raise ValueError("is not a size such as 4000M")
    size_bytes = int(float(match[1]) * SIZE_UNITS.get(match[2], bare_unit_bytes))
    # Slurm prints its own "unset", which is 2**64 - 2, as if it were a size.
    return size_bytes if size_bytes < MAX_NUMBER else None


def parse_count(text: str) -> int | None:
    """A whole number. sacct shortens 2048 to 2K."""
    try:
        return parse_size_bytes(text, 1)
    except ValueError:
        raise ValueError("is not a count") from None


def parse_joules(text: str) -> float | None:
    """Alone among sacct's figures, energy is shortened in thousands."""
    if parse_count(text) is None:
        return None
    number, unit = re.split(r" ?(?=[KMGTP]|$)", text.strip().upper(), maxsplit=1)
    return float(number) * 1000.0 ** " KMGTP".index(unit[:1])


def parse_memory_request(text: str) -> tuple[int | None, MemoryKind | None]:
    """ReqMem: bytes per CPU, per node or, with no kind, for the whole job. Zero asks for whole nodes."""
    text = text.strip()
    if has_no_value(text) or text.endswith("?"):  # sacct prints 0? or 16? for a record with no request.
        return None, None
    kind = {"c": MemoryKind.PER_CPU, "n": MemoryKind.PER_NODE}.get(text[-1].lower())
    size_bytes = parse_size_bytes(text[:-1] if kind else text)
    if size_bytes and size_bytes >= _OLD_PER_CPU_FLAG_BYTES and kind:
        size_bytes, kind = size_bytes - _OLD_PER_CPU_FLAG_BYTES, MemoryKind.PER_CPU
    return (size_bytes, kind) if size_bytes else (None, None)


def parse_tres(text: str) -> dict[str, str]:
    """`cpu=4,mem=8G,gres/gpu=1` as names and unparsed values."""
    if has_no_value(text):
        return {}
    items = text.strip().split(",")
    if items[-1].endswith("+"):  # The aligned table cut it short.
        items.pop()
    if not all("=" in item for item in items if item):
        raise ValueError("is not a list such as cpu=4,mem=8G")
    return dict(item.split("=", 1) for item in items if item)


def count_gpus(tres: dict[str, str]) -> int:
    """Slurm lists GPUs in all and again by type, or by type alone."""
    if "gres/gpu" in tres:
        return parse_count(tres["gres/gpu"]) or 0
    return sum(parse_count(count) or 0 for name, count in tres.items() if name.startswith("gres/gpu:"))


def count_gres_gpus(text: str) -> int:
    """In a list such as `gres:gpu:a100:2,gres/gpu=1`. A type may be a number too, as in gpu:3090:2."""
    return sum(int(count or 1) for count in _GRES_GPUS.findall(text))


def parse_state(text: str) -> State | None:
    """Also `CANCELLED by 5001`, the code `CA`, and the aligned table's `OUT_OF_ME+`."""
    if has_no_value(text):
        return None
    word = text.split()[0].upper()
    if word.endswith("+"):
        # RE+ could be any of three.
        fitting = [state for state in State if state.upper().startswith(word[:-1])]
        fitting = fitting or [state for name, state in _STATES.items() if name.startswith(word[:-1])]
        state = fitting[0] if len(set(fitting)) == 1 else None
    else:
        state = _STATES.get(word) or _STATE_CODES.get(word)
    if state is None:
        raise ValueError("is not a job state")
    return state


def parse_exit_code(text: str) -> tuple[int | None, int | None]:
    """`code:signal`."""
    if has_no_value(text):
        return None, None
    match = re.fullmatch(r"(\d{1,10})(?::(\d{1,3}))?", text.strip(), re.ASCII)
    if match is None:
        raise ValueError("is not an exit code such as 1:0")
    return int(match[1]), int(match[2]) if match[2] else None


def parse_array(expression: str) -> tuple[int, int | None]:
    """The count of tasks and the throttle in `1-9:2,20%4`, with or without brackets."""
    ranges, has_throttle, throttle = expression.strip().strip("[]").partition("%")
    tasks = 0
    if ranges.count(",") >= _MAX_RANGES:
        raise ValueError(f"is not a list of at most {_MAX_RANGES:,} ranges")
    for part in ranges.split(","):
        match = _ARRAY_RANGE.fullmatch(part)
        if match is None or int(match[3] or 1) == 0 or int(match[2] or match[1]) < int(match[1]):
            raise ValueError("is not an array such as 1-100%10")
        tasks += (int(match[2] or match[1]) - int(match[1])) // int(match[3] or 1) + 1
    return tasks, (parse_count(throttle) or None) if has_throttle else None


def count_hosts(text: str) -> int:
    """Without expanding the list, so that one that is too long costs nothing."""
    if has_no_value(text):
        return 0
    if _HOST.sub("", text).strip(","):
        raise ValueError("is not a list of nodes such as n[01-16],big")
    hosts = 0
    for name in _HOST.finditer(text.strip()):
        count, length = 1, 0
        for part in _BRACKETS.split(name[0], _MAX_HOST_NAME_LENGTH):
            is_range = part.startswith("[")
            count *= parse_array(part)[0] if is_range else 1
            length += max(map(len, re.split(r"[-,\[\]]", part))) if is_range else len(part)
            if hosts + count > MAX_HOSTS:
                raise ValueError(f"names more nodes than the limit of {MAX_HOSTS:,}")
        if length > _MAX_HOST_NAME_LENGTH:
            raise ValueError(
                f"is not a list of nodes: a name is over {_MAX_HOST_NAME_LENGTH} characters long"
            )
        hosts += count
    return hosts


def expand_hosts(text: str) -> list[str]:
    """`a[01-02],b` as a01, a02 and b."""
    hosts: list[str] = []
    for name in _HOST.findall(text.strip()) if count_hosts(text) else ():
        parts = [_expand_range(part) if part.startswith("[") else [part] for part in _BRACKETS.split(name)]
        hosts += map("".join, itertools.product(*filter(any, parts)))
    return hosts


def _expand_range(bracketed: str) -> list[str]:
    names: list[str] = []
    for part in bracketed[1:-1].split(","):
        first, _, last = part.partition("-")
        names += (str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1))
    return names
