"""Sets of task numbers, as in Slurm's 12_[0-99,105] and our 12.[0-99,105] for HTCondor."""

from collections.abc import Iterable

MAX_TASKS = 4_000_001  # The largest MaxArraySize.
Span = tuple[int, int]  # The first and the last.


def spans_of(numbers: Iterable[int]) -> list[Span]:
    spans: list[Span] = []
    for number in sorted(numbers):
        if spans and spans[-1][1] == number - 1:
            spans[-1] = (spans[-1][0], number)
        else:
            spans.append((number, number))
    return spans


def show_spans(spans: Iterable[Span]) -> str:
    """5 for one task, and [0-99,105] for several."""
    listed = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
    return listed if listed.isdecimal() else f"[{listed}]"


def task_ids_in(expression: str) -> list[int]:
    """Of an expression that Slurm or `show_spans` wrote, such as 1-9:2,12."""
    task_ids: list[int] = []
    for item in expression.strip("[]").partition("%")[0].split(","):
        span, _, step = item.partition(":")
        first, _, last = span.partition("-")
        tasks = range(int(first), int(last or first) + 1, int(step or 1))
        if tasks[MAX_TASKS - len(task_ids) :]:
            raise ValueError(f"an array has over {MAX_TASKS:,} tasks")
        task_ids += tasks
    return task_ids
