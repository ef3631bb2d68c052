"""What the commands that talk to the daemon share."""

import time
from pathlib import Path

from rich.console import Console

from jobfit.cli.common import print_json
from jobfit.reports.status import status_lines
from jobfit.rpc.client import Client
from jobfit.rpc.plain import plain
from jobfit.settings import load_settings
from jobfit.v1.admin_pb2 import StatusResponse

_LEARNING_SECONDS = 300


def connect(config: Path | None, socket: Path | None) -> Client:
    # With --socket the file is not read, so a fault in it cannot stand in the way of `pause`.
    return Client(socket or load_settings(config).daemon.socket)


def wait_while_learning(client: Client) -> None:
    def learning() -> bool:
        return any(hold.rule == "learning" for hold in client.status().holds)

    if learning():
        deadline = time.monotonic() + _LEARNING_SECONDS
        with Console(stderr=True).status("The daemon is learning the history"):
            while learning() and time.monotonic() < deadline:
                time.sleep(0.2)


def print_status(status: StatusResponse, as_json: bool) -> None:
    if as_json:
        print_json(plain(status))
    else:
        print("\n".join(status_lines(status, time.time())))
