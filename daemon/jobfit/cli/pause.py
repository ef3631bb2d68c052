"""jobfit pause"""

from jobfit.options.common import JsonOption
from jobfit.options.daemon import DaemonOptions
from jobfit.options.daemon_calls import print_status
from jobfit.options.groups import CommandApp

app = CommandApp()


@app.command()
def pause(daemon: DaemonOptions, as_json: JsonOption = False) -> None:
    """Stop booking and re-fitting. Jobs already booked stay so; `jobfit undo` restores them."""
    with daemon.connect() as client:
        print_status(client.set_paused(True), as_json)
