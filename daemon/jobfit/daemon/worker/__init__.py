"""The daemon's worker process: every call to the store and to the scheduler is made here."""

from multiprocessing.connection import Connection
from typing import Any

from jobfit.daemon.children import Link
from jobfit.settings import Settings


def run_worker(connection: "Connection[Any, Any]", settings: Settings) -> None:
    from jobfit.daemon.worker.process import Worker  # Only the child loads the store's libraries.

    Worker(Link(connection), settings).run()
