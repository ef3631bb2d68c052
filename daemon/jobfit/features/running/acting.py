"""What is done about a suspect: a notice, a grace period, a second look, and only then a hold or a cancel."""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from jobfit.core.policy.modes import configured_mode
from jobfit.core.records.change import Action, Change
from jobfit.core.records.request import Trait
from jobfit.core.scripts import text_traits
from jobfit.errors import JobfitError
from jobfit.features.running.idle_gpus import are_all_idle
from jobfit.features.running.memory_trend import describe_warning
from jobfit.features.running.rule import has_moved
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.suspects import Suspect
from jobfit.features.running.tables import WatchedJob, save_watched
from jobfit.schedulers.interface import FromAgents, RunningJob, Sampler, SchedulerError, Stop
from jobfit.settings import Settings
from jobfit.settings.policy import Mode, PolicySettings
from jobfit.store.audit import count_changes, record_changes
from jobfit.store.choices import OPTED_OUT, PAUSED, Choice, read_choices
from jobfit.store.database import Store
from jobfit.store.decisions import decisions_of
from jobfit.units import HOUR, show_seconds

# Such a job may be idle for good reason, so a notice is sent and it is left running.
_SPARED = {
    Trait.OPTED_OUT: "its user opted out",
    Trait.INTERACTIVE: "it is interactive",
    Trait.NOTEBOOK: "it is a notebook or a desktop",
    Trait.PILOT: "it is a pilot or a worker",
    Trait.SUBMITS_JOBS: "it submits other jobs",
}
_STOPS: dict[Stop, tuple[Action, str]] = {
    "hold": (Action.ZOMBIE_HOLD, "held"),
    "cancel": (Action.ZOMBIE_CANCEL, "cancelled"),
}
# The `stop_result` of a job that was really stopped.
STOPPED = frozenset(outcome for _, outcome in _STOPS.values())
# Each notice may take seconds, and the next round must not wait for them. The rest are sent then.
_MAX_NOTICES_IN_A_ROUND = 50
_MAX_FAILURES_IN_A_ROUND = 3
NOTICE_TIMEOUT_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Case:
    watched: WatchedJob
    job: RunningJob
    suspect: Suspect
    is_still: bool  # As opposed to trickling.


def _is_exempt(job: RunningJob, settings: RunningSettings, policy: PolicySettings) -> bool:
    return (
        configured_mode(job, policy) is Mode.OFF
        or job.user in settings.exempt_users
        or job.account in settings.exempt_accounts
        or job.partition in settings.exempt_partitions
        or bool(settings.exempt_names and re.search(settings.exempt_names, job.name))
    )


def _why_spared(case: Case, traits: frozenset[Trait]) -> str | None:
    if case.suspect.found_by == "model":
        return "it is only predicted to hang"
    if case.suspect.kind == "idle_gpu":
        if case.suspect.idle_gpus != case.suspect.gpus:
            return "it uses some of its GPUs"
    elif case.suspect.spin_seconds:
        return "it keeps its CPUs busy, perhaps with work that looks like waiting"
    elif not case.is_still:
        return "it uses a little CPU, perhaps for I/O that is not counted"
    return next((reason for trait, reason in _SPARED.items() if trait in traits), None)


class Responder:
    """Acts for one round. `faults` holds what went wrong, and `done` counts the audit entries."""

    def __init__(
        self,
        store: Store,
        sampler: Sampler,
        settings: Settings,
        clock: Callable[[], float],
        failed: Counter[int],
        from_agents: FromAgents,
    ) -> None:
        """`failed` counts each job's undelivered notices across rounds, so that none blocks the rest."""
        self._store = store
        self._sampler = sampler
        self._settings = settings
        self._clock = clock
        self._failed = failed
        self._from_agents = from_agents
        self._cluster = settings.daemon.cluster
        self._choices = read_choices(store, self._cluster)
        self._notices = 0
        self.faults: list[str] = []
        self.done: Counter[Action] = Counter()

    def handle(self, cases: Sequence[Case]) -> None:
        for case in sorted(cases, key=lambda case: self._failed[case.watched.id]):
            case.suspect.status = self._advance(case)

    def warn_of_memory(self, watched: WatchedJob, job: RunningJob, warning: Mapping[str, object]) -> None:
        """Once for a run."""
        running, text = self._settings.of(RunningSettings), describe_warning(warning)
        if running.action != "report" and not _is_exempt(job, running, self._settings.policy):
            if not self._notify(watched, {"event": "memory", "text": text, **warning}):
                return
            self._audit(job, Action.MEMORY_WARNING, text)
        watched.memory_warning_time = self._clock()
        self._save(watched)

    def _advance(self, case: Case) -> str:
        """The job's status, after whatever was due."""
        watched, job, running = case.watched, case.job, self._settings.of(RunningSettings)
        if watched.stop_result:
            return watched.stop_result
        if running.action == "report":
            return "reported"
        if _is_exempt(job, running, self._settings.policy):
            return "exempt"
        spared = _why_spared(case, self._traits(job))
        stop = None if running.action == "notify" or spared else running.action
        event = "likely_zombie" if case.suspect.found_by == "model" else "zombie"
        # A job is stopped only as a notice has said that it would be.
        if watched.notice != (stop or event) or watched.notice_time is None:
            return "notified" if self._announce(case, event, stop) else "not yet notified"
        if stop is None:
            return f"notified; left running, since {spared}" if running.action != "notify" else "notified"
        if self._clock() < watched.notice_time + running.grace_seconds:
            return "notified"
        return self._stop(case, stop)

    def _announce(self, case: Case, event: str, stop: Stop | None) -> bool:
        grace_seconds = self._settings.of(RunningSettings).grace_seconds
        text = f"Job {case.job.job} of {case.job.user} {finding(case.suspect)}."
        if stop:
            remedy = "uses a GPU" if case.suspect.kind == "idle_gpu" else "makes progress"
            text += f" It will be {_STOPS[stop][1]} in {show_seconds(grace_seconds)} unless it {remedy}."
        details = {"action": stop, "action_time": self._clock() + grace_seconds if stop else None}
        if not self._notify(case.watched, {**_evidence(case), "event": event, "text": text, **details}):
            return False
        case.watched.notice, case.watched.notice_time = stop or event, self._clock()
        self._save(case.watched)
        self._audit(case.job, Action.ZOMBIE_NOTIFY, text)
        return True

    def _stop(self, case: Case, stop: Stop) -> str:
        # Read afresh, since the sweep and the notices before this one may have taken a while.
        self._choices = read_choices(self._store, self._cluster)
        if PAUSED in self._choices:
            return "notified; jobfit is paused"
        if self._stops_in_the_last_hour() >= self._settings.of(RunningSettings).actions_per_hour:
            return "notified; waits for actions_per_hour"
        again = self._look_again(case.job)
        is_about_gpus = case.suspect.kind == "idle_gpu"
        if again is None or (not are_all_idle(again) if is_about_gpus else has_moved(case.job, again)):
            return "notified; a second look did not confirm it"
        if spared := _why_spared(case, self._traits(again)):
            return f"notified; left running, since {spared}"
        case.watched.stop_result = result = self._send_stop(case, again, stop)
        self._save(case.watched)
        if result in STOPPED:
            text = f"Job {case.job.job} of {case.job.user} was {result}: it {finding(case.suspect)}."
            self._notify(case.watched, {**_evidence(case), "event": result, "text": text}, is_last=True)
        return result

    def _stops_in_the_last_hour(self) -> int:
        actions = [action for action, _ in _STOPS.values()]
        return count_changes(self._store, self._cluster, actions, self._clock() - HOUR)

    def _look_again(self, job: RunningJob) -> RunningJob | None:
        try:
            return self._sampler.look_again(job, self._from_agents)
        except SchedulerError as error:
            self.faults.append(str(error))
            return None

    def _send_stop(self, case: Case, job: RunningJob, stop: Stop) -> str:
        """What came of it, in words."""
        action, outcome = _STOPS[stop]
        try:
            refusal = self._sampler.stop(job, stop)
        except SchedulerError as error:
            # It may have been done, so it is logged, counts against the cap, and is not tried again.
            self.faults.append(str(error))
            doubt = f"{stop} not confirmed: {error}"
            self._audit(job, action, doubt)
            return doubt
        if refusal is not None:
            return f"{stop} refused: {refusal}"
        self._audit(job, action, f"it {finding(case.suspect)}")
        return outcome

    def _traits(self, job: RunningJob) -> frozenset[Trait]:
        traits = job.traits | text_traits(job.name, job.comment, None, self._settings.patterns)
        if Choice(OPTED_OUT, job.user) in self._choices:
            traits |= {Trait.OPTED_OUT}
        # Only the plugin saw the script.
        decisions = decisions_of(self._store, job.decision_id) if job.decision_id else []
        return traits.union(*(decision.request.traits for decision in decisions))

    def _notify(self, watched: WatchedJob, notice: Mapping[str, object], is_last: bool = False) -> bool:
        is_over_limit = (
            self._notices >= _MAX_NOTICES_IN_A_ROUND or len(self.faults) >= _MAX_FAILURES_IN_A_ROUND
        )
        if is_over_limit and not is_last:
            return False
        self._notices += 1
        try:
            deliver(
                {"time": self._clock(), "source": watched.source, **notice},
                self._settings.of(RunningSettings),
            )
        except NoticeError as error:
            self.faults.append(str(error))
            self._failed[watched.id] += 1
            return False
        return True

    def _save(self, watched: WatchedJob) -> None:
        save_watched(self._store, [watched], self._clock())

    def _audit(self, job: RunningJob, action: Action, detail: str) -> None:
        change = Change(
            time=self._clock(),
            action=action,
            job_id=job.job,
            decision_id=job.decision_id or "",
            user=job.user,
            detail=detail,
        )
        record_changes(self._store, self._cluster, [change])
        self.done[action] += 1


def _evidence(case: Case) -> dict[str, object]:
    return {name: value for name, value in asdict(case.suspect).items() if name not in ("status", "excuse")}


def finding(suspect: Suspect) -> str:
    if suspect.found_by == "model":
        return "began like jobs that went on to hang"
    if suspect.kind == "idle_gpu":
        which = (
            f"{suspect.idle_gpus:g} of its {suspect.gpus:g} GPUs" if (suspect.gpus or 0) > 1 else "its GPU"
        )
        return f"has left {which} idle for {show_seconds(suspect.gpu_idle_seconds or 0)}"
    return f"has made no progress for {show_seconds(suspect.quiet_seconds)}"


class NoticeError(JobfitError):
    pass


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    """A redirected POST arrives as an empty GET, and would pass for delivered."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def deliver(notice: Mapping[str, object], settings: RunningSettings) -> None:
    """Raises unless every way that is set has taken it."""
    body = json.dumps(notice).encode()
    if settings.webhook:
        _post(settings.webhook, body)
    if settings.notify_command:
        _run(settings.notify_command, body + b"\n")


def _post(url: str, body: bytes) -> None:
    # The URL is often a secret, so no message repeats it.
    request = urllib.request.Request(url, body, {"Content-Type": "application/json", "User-Agent": "jobfit"})
    try:
        urllib.request.build_opener(_NoRedirect).open(request, timeout=NOTICE_TIMEOUT_SECONDS).close()
    except urllib.error.HTTPError as error:
        error.close()
        raise NoticeError(f"running.webhook answered with status {error.code}") from None
    except (OSError, http.client.HTTPException) as error:
        raise NoticeError(f"running.webhook cannot be reached: {getattr(error, 'reason', error)}") from None


def _run(argv: Sequence[str], body: bytes) -> None:
    try:
        process = subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True)
    except OSError as error:
        raise NoticeError(f"running.notify_command cannot be run: {argv[0]}: {error.strerror}") from None
    with process:
        try:
            process.communicate(body, NOTICE_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise NoticeError(f"running.notify_command did not end in {NOTICE_TIMEOUT_SECONDS:g} s") from None
    if process.returncode:
        raise NoticeError(f"running.notify_command exited with status {process.returncode}")
