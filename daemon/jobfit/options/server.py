"""Asking the daemon over the network, for a user who cannot use its store or its socket."""

import os
from pathlib import Path
from typing import Annotated

import typer

from jobfit.errors import JobfitError
from jobfit.section import split_address
from jobfit.settings import Settings
from jobfit.settings.users import local_address
from jobfit.store.database import is_url

ServerOption = Annotated[
    str | None,
    typer.Option(
        "--server", metavar="HOST:PORT", help="Ask the daemon there, as yourself. Overrides users.server."
    ),
]


def server_to_ask(
    settings: Settings, server: str | None, usual_source: Path | str, *, has_source: bool
) -> str | None:
    """None where the command works on this host: it was given a source here, or may use the usual one."""
    if server:
        if has_source:
            raise JobfitError("--server asks the daemon, so give no file, store or socket with it")
        try:
            split_address(server)
        except ValueError as error:
            raise JobfitError(f"--server: {error}") from None
        return server
    if has_source or os.access(usual_source, os.R_OK | os.W_OK):
        return None
    # Nothing tells whether a database would let this user in, so only a login node's own setting decides.
    local = "" if is_url(str(usual_source)) else local_address(settings.users.listen)
    return settings.users.server or local or None
