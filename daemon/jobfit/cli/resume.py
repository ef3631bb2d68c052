"""jobfit resume"""

from jobfit.options.common import JsonOption
from jobfit.options.daemon import DaemonOptions
from jobfit.options.daemon_calls import print_status
from jobfit.options.groups import CommandApp

app = CommandApp()


@app.command()
def resume(daemon: DaemonOptions, as_json: JsonOption = False) -> None:
    """Start booking and re-fitting again. This also clears the stops that the daemon set itself."""
    with daemon.connect() as client:
        print_status(client.set_paused(False), as_json)
