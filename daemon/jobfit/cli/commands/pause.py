"""jobfit pause"""

from jobfit.cli.daemon_calls import print_status
from jobfit.cli.options.common import JsonOption
from jobfit.cli.options.daemon import DaemonOptions
from jobfit.cli.options.groups import CommandApp

app = CommandApp()


@app.command()
def pause(daemon: DaemonOptions, as_json: JsonOption = False) -> None:
    """Stop booking and re-fitting. Jobs already booked stay so; `jobfit undo` restores them."""
    with daemon.connect() as client:
        print_status(client.set_paused(True), as_json)
