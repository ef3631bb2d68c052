"""jobfit pause"""

from jobfit.cli.common import ConfigOption, JsonOption, SocketOption, command_app
from jobfit.cli.daemon_calls import connect, print_status

app = command_app()


@app.command()
def pause(config: ConfigOption = None, socket: SocketOption = None, as_json: JsonOption = False) -> None:
    """Stop cutting and re-fitting. Jobs already cut stay so; `jobfit undo` restores them."""
    with connect(config, socket) as client:
        print_status(client.set_paused(True), as_json)
