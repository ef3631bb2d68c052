"""Delivering a notice to the site's command and webhook."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any

from jobfit.errors import JobfitError
from jobfit.features.running.settings import RunningSettings

TIMEOUT_SECONDS = 10.0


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
        urllib.request.build_opener(_NoRedirect).open(request, timeout=TIMEOUT_SECONDS).close()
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
            process.communicate(body, TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise NoticeError(f"running.notify_command did not end in {TIMEOUT_SECONDS:g} s") from None
    if process.returncode:
        raise NoticeError(f"running.notify_command exited with status {process.returncode}")
