"""jobfit status"""

from typing import Annotated

import typer

from jobfit.cli.common import ConfigOption, JsonOption, SocketOption, command_app
from jobfit.cli.daemon_calls import connect, print_status, wait_while_learning

app = command_app()


@app.command()
def status(
    config: ConfigOption = None,
    socket: SocketOption = None,
    wait: Annotated[bool, typer.Option("--wait", help="First wait until the history is learned.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what the daemon knows and does, and why it is not cutting where it is not."""
    with connect(config, socket) as client:
        if wait:
            wait_while_learning(client)
        print_status(client.status(), as_json)
