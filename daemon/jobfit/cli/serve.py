"""jobfit serve"""

import os
from pathlib import Path
from typing import Annotated

import typer

from jobfit.core.records.decision import Mode
from jobfit.options.common import ConfigOption, SocketOption, StoreOption
from jobfit.options.groups import CommandApp
from jobfit.schedulers.interface import check_steering
from jobfit.settings import Settings, load_settings

app = CommandApp()


@app.command()
def serve(
    config: ConfigOption = None,
    store: StoreOption = None,
    socket: SocketOption = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Overrides daemon.metrics.")
    ] = None,
    mode: Annotated[Mode | None, typer.Option(help="Overrides policy.mode.")] = None,
) -> None:
    """Run the daemon. SIGHUP reloads the configuration, and SIGTERM stops it."""
    # It shares a machine with slurmctld, so no library may take every core. They read these at import.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
        os.environ.setdefault(variable, "1")
    # Its children enter the folder by name, which fails after `runuser -u slurm` from root's home.
    if not os.access(Path.cwd(), os.X_OK):
        os.chdir("/")
    from jobfit.daemon.children import run_in_child
    from jobfit.daemon.process import Daemon

    flags = {"daemon.store": store, "daemon.socket": socket, "daemon.metrics": metrics, "policy.mode": mode}

    def load() -> Settings:
        settings = load_settings(config, flags)
        # That reads the whole cluster, which the process that answers Fit must not do.
        return run_in_child(0, check_steering, settings) if settings.profiles.steer else settings

    Daemon(load).run()
