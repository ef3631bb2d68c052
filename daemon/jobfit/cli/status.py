"""jobfit status"""

from typing import Annotated

import typer

from jobfit.options.common import JsonOption
from jobfit.options.daemon import DaemonOptions
from jobfit.options.daemon_calls import print_status, wait_while_learning
from jobfit.options.groups import CommandApp

app = CommandApp()


@app.command()
def status(
    daemon: DaemonOptions,
    wait: Annotated[bool, typer.Option("--wait", help="First wait until the history is learned.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what the daemon knows and does, and why it is not booking where it is not."""
    with daemon.connect() as client:
        if wait:
            wait_while_learning(client)
        print_status(client.status(), as_json)
