"""The daemon's status, for the terminal."""

from jobfit.reports.rendering.wording import counted
from jobfit.units import printable, show_seconds
from jobfit.v1.admin_pb2 import StatusResponse


def status_lines(status: StatusResponse, now: float) -> list[str]:
    def ago(then: float) -> str:
        return f"{show_seconds(max(0, now - then))} ago" if then else "never"

    risk = f"budget {status.risk_budget:.2%}"
    if status.HasField("recent_risk"):
        risk += f", lately {status.recent_risk:.2%}"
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
        ("cut too far", risk),
    ]
    if status.missed_rescues:
        rows.append(("missed", f"{counted(status.missed_rescues, 'rescue')}; `jobfit audit` lists them"))
    rows.extend(("not cutting", f"{hold.text} [{hold.rule}]") for hold in status.holds)
    failing = [task for task in status.tasks if task.error]
    rows.extend(
        ("failing", f"{task.name} (last worked {ago(task.last_success_time)}): {task.error}")
        for task in failing
    )
    if status.tasks and not failing:
        rows.append(("background", "all tasks work"))
    return [f"{label:<12} {printable(text)}" for label, text in rows]
