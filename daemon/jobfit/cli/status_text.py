"""The daemon's status, for the terminal."""

from collections.abc import Iterator
from typing import Literal

from jobfit.render.wording import counted
from jobfit.units import printable, show_bytes, show_seconds
from jobfit.v1.admin_pb2 import StatusResponse


def status_lines(status: StatusResponse, now: float) -> list[str]:
    def ago(then: float) -> str:
        return f"{show_seconds(max(0, now - then))} ago" if then else "never"

    submissions = f"{status.submissions:,} since the start"
    if status.submissions:
        submissions += f"; last {ago(status.last_submission_time)}"
    rows = [
        ("jobfit", f"{status.version}, {status.mode} mode" + (", paused" if status.paused else "")),
        ("cluster", status.cluster or "not read yet"),
        (
            "learned",
            f"{counted(status.runs_learned, 'run')} in {counted(status.families, 'family', 'families')}",
        ),
        ("trained", ago(status.model_trained_time)),
        ("submissions", submissions),
        *_booking_rows(status),
    ]
    rows.extend(("not booking", f"{hold.text} [{hold.rule}]") for hold in status.holds)
    failing = [task for task in status.tasks if task.error]
    rows.extend(
        ("failing", f"{task.name} (last worked {ago(task.last_success_time)}): {task.error}")
        for task in failing
    )
    if status.tasks and not failing:
        rows.append(("background", "all tasks work"))
    return [f"{label:<12} {printable(text)}" for label, text in rows]


def _booking_rows(status: StatusResponse) -> Iterator[tuple[str, str]]:
    if status.booked_runs or status.memory_waits or status.evictions:
        yield (
            "booked",
            f"{counted(status.booked_runs, 'run')} ended since the start; {status.runs_over_booking:,} over "
            f"booking, {status.memory_waits:,} waited for memory, {status.evictions:,} evicted",
        )
    yield "over booking", _against_budget(status.risk_budget, _optional(status, "recent_risk"))
    yield "evicted", _against_budget(status.eviction_budget, _optional(status, "recent_evictions"))
    if not status.HasField("nodes"):
        return
    nodes = status.nodes
    others = {"dead": nodes.dead_agents, "faulty": nodes.faulty_agents, "missing": nodes.without_agent}
    counts = [
        f"{nodes.live_agents:,} live",
        *(f"{count:,} {word}" for word, count in others.items() if count),
    ]
    yield "agents", ", ".join(counts)
    if nodes.live_agents:
        overdraft = (
            f"{show_bytes(nodes.overdraft_bytes)} overdrawn" if nodes.overdraft_bytes else "no overdraft"
        )
        waiting = f"{counted(nodes.jobs_waiting_for_memory, 'job')} waiting for memory"
        yield "nodes", f"{overdraft}, {nodes.closed:,} closed, {waiting}"


def _optional(status: StatusResponse, name: Literal["recent_risk", "recent_evictions"]) -> float | None:
    return float(getattr(status, name)) if status.HasField(name) else None


def _against_budget(budget: float, recent: float | None) -> str:
    return f"budget {budget:.2%}" + ("" if recent is None else f", lately {recent:.2%}")
