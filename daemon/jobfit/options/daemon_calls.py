"""What the commands that call the daemon share."""

import getpass
import os
import time

from jobfit.cli.status_text import status_lines
from jobfit.errors import JobfitError
from jobfit.options.terminal import print_json, print_lines, spinner
from jobfit.rpc.client import Client
from jobfit.rpc.plain import plain
from jobfit.v1.admin_pb2 import StatusResponse

_LONGEST_LEARNING_SECONDS = 300
_POLL_SECONDS = 0.2


def wait_while_learning(client: Client) -> None:
    def is_learning() -> bool:
        return any(hold.rule == "learning" for hold in client.status().holds)

    if is_learning():
        deadline = time.monotonic() + _LONGEST_LEARNING_SECONDS
        with spinner("The daemon is learning the history"):
            while is_learning() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)


def print_status(status: StatusResponse, as_json: bool) -> None:
    if as_json:
        print_json(plain(status))
    else:
        print_lines(status_lines(status, time.time()))


def own_user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # As in a container with no entry for its user.
        raise JobfitError(f"user {os.getuid()} has no name on this host; set USER to one") from None
