"""A job's decisions in plain words."""

from collections.abc import Iterator

from jobfit.core.records.booking import booking_of
from jobfit.core.records.change import Action, Change
from jobfit.core.records.decision import Decision, Mode, Precedent, Reason
from jobfit.core.records.run import Run
from jobfit.core.tag import TagState, find_tag
from jobfit.render.wording import counted, show_energy, show_memory, show_profile, show_time
from jobfit.units import printable, show_bytes, show_seconds

_MAX_RUNS_LISTED = 20  # An array may have thousands.
_ACTION_WORDS = {
    Action.FIT: "fitted at submit",
    Action.REFIT: "re-fitted while it waited",
    Action.REBOOK: "rebooked while it ran",
    Action.LEAVE: "left alone from now on",
    Action.UNDO: "restored by an admin",
    Action.MEMORY_WAIT: "over its booking in a shortage",
    Action.EVICT: "evicted: it was over its booking, and its node ran short",
    Action.RESCUE: "requeued as first requested",
    Action.RESCUE_MISSED: "its rescue was missed",
    Action.RESCUE_LATE: "requeued as first requested, by the daemon",
    Action.ZOMBIE_NOTIFY: "notice sent",
    Action.ZOMBIE_HOLD: "held as a zombie",
    Action.ZOMBIE_CANCEL: "cancelled as a zombie",
    Action.MEMORY_WARNING: "notice sent",
}


def explanation_lines(
    job_id: str, decisions: list[Decision], changes: list[Change], runs: list[Run]
) -> list[str]:
    first = decisions[0]
    last = next((each for each in reversed(decisions) if not each.running_job_id), first)
    running = {each.running_job_id: each for each in decisions if each.running_job_id}
    request = first.request
    limit = show_seconds(request.time_limit_seconds) if request.time_limit_seconds else "no time limit"
    memory = show_memory(request.memory) if request.memory else "no set memory"
    lines = [
        f'Job {job_id}, "{request.name}" of {request.user}, was submitted at {show_time(first.time)}.',
        f"It asked for {counted(request.cpus, 'CPU')}, {memory} and {limit}.",
        "",
        *_decision_lines(first),
    ]
    if last is not first:
        lines += ["", f"Decided again at {show_time(last.time)}, while it waited:", *_decision_lines(last)]
    if last.precedents:
        lines += [
            "",
            "Earlier jobs that this rests on:",
            *(f"  {_describe_run(run)}" for run in last.precedents),
        ]
    for each in [running[job_id]] if job_id in running else list(running.values())[-_MAX_RUNS_LISTED:]:
        heading = f"Decided at {show_time(each.time)}, while {each.running_job_id} ran:"
        lines += ["", heading, *_running_lines(each)]
    if changes:
        lines += ["", "What was done:"]
        lines += [
            f"  {show_time(change.time)}  {change.job_id}  {describe_change(change)}" for change in changes
        ]
    if ended := [run for run in runs if run.end_time]:
        lines += ["", "How it went:", *(f"  {_describe_ending(run)}" for run in ended[-_MAX_RUNS_LISTED:])]
    return [printable(line) for line in lines]


def audit_lines(changes: list[Change]) -> list[str]:
    lines = [
        f"{show_time(change.time)}  {change.job_id:<12} {change.user:<12} {describe_change(change)}"
        for change in changes
    ]
    return list(map(printable, lines)) or ["No job was changed."]


def describe_change(change: Change) -> str:
    parts = [_ACTION_WORDS[change.action]]
    before, after = find_tag(change.tag_before), find_tag(change.tag_after)
    if change.action is Action.EVICT and after and after.state is TagState.RESCUED:
        parts.append(_ACTION_WORDS[Action.RESCUE])
    if before and after:
        if before.held and after.held and before.held != after.held:
            parts.append(f"memory {show_memory(before.held)} to {show_memory(after.held)}")
        if before.soft_limit_minutes != after.soft_limit_minutes:
            parts.append(
                f"soft limit {after.soft_limit_minutes} min" if after.soft_limit_minutes else "no soft limit"
            )
    return "; ".join(filter(None, (*parts, change.detail)))


def _decision_lines(decision: Decision) -> Iterator[str]:
    estimate = f"about {show_seconds(decision.estimate_seconds)}" if decision.estimate_seconds else "unknown"
    if decision.soft_limit_seconds:
        estimate += f", set as a soft limit of {show_seconds(decision.soft_limit_seconds)}"
    yield f"  profile  {show_profile(decision.profile, decision.profile_confidence)}"
    yield f"  runtime  {estimate}"
    yield f"  memory   {_memory_text(decision)}"
    if decision.disk_grant_bytes:
        size = show_bytes(decision.disk_grant_bytes)
        text = (
            f"set to {size}" if decision.disk_resize_bytes else f"left as requested, though {size} should do"
        )
        yield f"  disk     {text}"
    if decision.energy_joules:
        yield f"  energy   about {show_energy(decision.energy_joules)}"
    yield from _reason_lines("because", decision.reasons)
    yield from _reason_lines("warning", decision.warnings)
    yield from _reason_lines("advice", decision.advice)
    yield from _reason_lines("exempt", decision.exemptions)
    if decision.mode is Mode.ENFORCE:
        yield from _reason_lines("paused", decision.holds)


def _running_lines(decision: Decision) -> Iterator[str]:
    text = _memory_text(decision).replace("left as requested", "left as it is")
    yield f"  memory   {'to be re' if decision.resize else ''}{text}"
    yield from _reason_lines("because", decision.reasons)
    yield from _reason_lines("exempt", decision.exemptions)
    yield from _reason_lines("paused", decision.holds)


def _memory_text(decision: Decision) -> str:
    asked, resize = decision.request.memory, decision.resize
    if asked and resize:
        if resize.unit_bytes > asked.unit_bytes:
            return f"raised to {show_memory(resize)}"
        if decision.is_booking:
            return f"booked {show_memory(resize)}; the job may still use all its {show_memory(asked)}"
        return f"cut to {show_memory(resize)}; if it fails, it is rerun as requested"
    if decision.grant is None:
        return "left as requested"
    text = f"left as requested, though {show_memory(decision.grant)} should do"
    if decision.mode is not Mode.ENFORCE:
        return f"{text}: the mode is {decision.mode}"
    return f"{text}: it is in the control group" if decision.control_group else text


def _reason_lines(label: str, reasons: tuple[Reason, ...]) -> Iterator[str]:
    return (f"  {label:<8} {reason.text} [{reason.rule}]" for reason in reasons)


def _describe_ending(run: Run) -> str:
    parts = [_describe_run(run)]
    if booking := booking_of(run):
        booked = show_bytes(booking.booked_bytes)
        if booking.overdraft_bytes:
            parts.append(f"{show_bytes(booking.overdraft_bytes)} over its booking of {booked}")
        else:
            parts.append(f"booked {booked}" if booking.overdraft_bytes is None else f"within its {booked}")
    if (tag := find_tag(run.tag)) and tag.state is TagState.EVICTED:
        parts.append("evicted")
    return "; ".join(parts)


def _describe_run(run: Precedent | Run) -> str:
    peak = f"peak {show_bytes(run.peak_memory_bytes)}" if run.peak_memory_bytes else "peak unknown"
    elapsed = f"ran {show_seconds(run.elapsed_seconds)}" if run.elapsed_seconds is not None else ""
    if isinstance(run, Run) and run.energy_joules:
        elapsed += f", took {show_energy(run.energy_joules)}"
    ended = show_time(run.end_time) if run.end_time else "?"
    return f"{run.job_id:<10} {ended}  {run.state or '?':<13} {peak:<15} {elapsed}".rstrip()
