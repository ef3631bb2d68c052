"""jobfit resume"""

from jobfit.cli.common import ConfigOption, JsonOption, SocketOption, command_app
from jobfit.cli.daemon_calls import connect, print_status

app = command_app()


@app.command()
def resume(config: ConfigOption = None, socket: SocketOption = None, as_json: JsonOption = False) -> None:
    """Start cutting and re-fitting again. This also clears the stops that the daemon set itself."""
    with connect(config, socket) as client:
        print_status(client.set_paused(False), as_json)
