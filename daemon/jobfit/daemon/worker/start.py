"""Where the worker begins. It is apart, so that neither process loads the other's libraries."""

from multiprocessing.connection import Connection
from typing import Any

from jobfit.daemon.link import Link
from jobfit.settings import Settings


def run_worker(connection: "Connection[Any, Any]", settings: Settings) -> None:
    from jobfit.daemon.worker.process import Worker

    Worker(Link(connection), settings).run()
