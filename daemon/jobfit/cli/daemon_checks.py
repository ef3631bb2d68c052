"""Whether the daemon answers, and is well."""

import time
from collections.abc import Callable, Iterator

from jobfit.errors import JobfitError
from jobfit.rpc.client import Client
from jobfit.schedulers.interface import scheduler_of
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity
from jobfit.v1.admin_pb2 import StatusResponse

# The other holds end by themselves, or are the admin's own wish.
_BROKEN_HOLDS = ("no_promise", "site_unknown", "tag_field")
# These fail while the scheduler restarts. On HTCondor a schedd's name follows.
_SCHEDULER_TASKS = ("site", "queue", "accounting", "gate", "history")
_LOOK_SECONDS = 10  # Ample for one reading of the scheduler's configuration.
_MOST_PATIENCE_SECONDS = 70  # Enough under the default settings.
_POLL_SECONDS = 1


def daemon_checks(settings: Settings, *, is_rest_sound: bool, tell: Callable[[str], None]) -> list[Check]:
    """A fault that the daemon alone sees may date from before a restart, so it gets time to look again."""
    patience_seconds = min(settings.daemon.site_seconds + _LOOK_SECONDS, _MOST_PATIENCE_SECONDS)
    deadline = time.monotonic() + patience_seconds
    try:
        with Client(settings.daemon.socket) as client:
            status = client.status()
            while is_rest_sound and _blames_scheduler(status) and time.monotonic() < deadline:
                tell(f"waiting up to {patience_seconds:.0f} s for the daemon to look again")
                time.sleep(_POLL_SECONDS)
                status = client.status()
    except JobfitError as error:
        cause, _, step = str(error).rpartition("; ")
        if not cause:
            return [Check("daemon", Severity.FAULT, str(error), "Restart the daemon.")]
        return [Check("daemon", Severity.FAULT, cause, f"{step[:1].upper()}{step[1:]}.")]
    return list(_health(status, settings))


def _blames_scheduler(status: StatusResponse) -> bool:
    has_failing_task = any(task.error and task.name.split()[0] in _SCHEDULER_TASKS for task in status.tasks)
    return has_failing_task or any(hold.rule in _BROKEN_HOLDS for hold in status.holds)


def _health(status: StatusResponse, settings: Settings) -> Iterator[Check]:
    yield Check("daemon", Severity.OK, f"jobfit {status.version} answers, in {status.mode} mode")
    if status.tag_field != scheduler_of(settings).tag_field:
        text = f"the daemon looks for tags in {status.tag_field}, and this configuration says otherwise"
        yield Check(
            "daemon", Severity.FAULT, text, "Give doctor the daemon's --config, or restart the daemon."
        )
    for task in status.tasks:
        if task.error:
            text = f"the daemon's {task.name} task is failing: {task.error}"
            yield Check("daemon", Severity.FAULT, text, "Mend that cause; the daemon tries again by itself.")
    for fault in status.faults:
        yield Check("daemon", Severity.FAULT, fault.text, "Put that right, and reload the daemon.")
    for hold in status.holds:
        # The daemon judges with its own rights and PATH, which need not be ours.
        if hold.rule in _BROKEN_HOLDS:
            mend = "Run doctor as the daemon's user. The daemon looks again by itself."
            yield Check("daemon", Severity.FAULT, f"the daemon only advises: {hold.text}", mend)
        elif hold.rule != "no_agent":  # The check of agents says more.
            yield Check("daemon", Severity.NOTE, f"fitting is held back: {hold.text}")
