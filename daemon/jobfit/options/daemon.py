"""Calling the daemon on this host, through its socket."""

import getpass
import os
import time
from dataclasses import dataclass

from jobfit.errors import JobfitError
from jobfit.options.common import ConfigOption, SocketOption
from jobfit.options.groups import OptionGroup
from jobfit.options.terminal import spinner
from jobfit.rpc.client import Client
from jobfit.settings import load_settings


@dataclass(frozen=True, kw_only=True)
class DaemonOptions(OptionGroup):
    config: ConfigOption = None
    socket: SocketOption = None

    def connect(self) -> Client:
        # With --socket the file is not read, so a fault in it cannot stand in the way of `pause`.
        return Client(self.socket or load_settings(self.config).daemon.socket)


_MAX_LEARNING_SECONDS = 300
_POLL_SECONDS = 0.2


def wait_while_learning(client: Client) -> None:
    def is_learning() -> bool:
        return any(hold.rule == "learning" for hold in client.status().holds)

    if is_learning():
        deadline = time.monotonic() + _MAX_LEARNING_SECONDS
        with spinner("The daemon is learning the history"):
            while is_learning() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)


def own_user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # As in a container with no entry for its user.
        raise JobfitError(f"user {os.getuid()} has no name on this host; set USER to one") from None
