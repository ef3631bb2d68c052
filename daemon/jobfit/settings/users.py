"""How users on other hosts reach the daemon."""

from pathlib import Path
from typing import Any

from jobfit.section import AddressOrEmpty, Section, split_address


class UserSettings(Section):
    """How users on other hosts reach the daemon, for advise, explain and jobs."""

    listen: AddressOrEmpty = ""
    """HOST:PORT at which the daemon answers users, such as 0.0.0.0:9818. munge or Slurm's sackd proves who
    calls. Empty turns it off. Where this key is left out and modules.listen is set, that address is used."""
    server: AddressOrEmpty = ""
    """On a login node, the HOST:PORT at which the daemon listens."""
    daemon_user: str = ""
    """On a login node, the name or uid that the daemon runs as. Nobody else can then open what users send.
    It is required under auth/slurm."""
    munge_socket: Path = Path("/run/munge/munge.socket.2")
    """The socket of this host's munged."""


def local_address(listen: str) -> str:
    """Where a caller on the daemon's host reaches a listener. Empty if that is off."""
    if not listen:
        return ""
    host, port = split_address(listen)
    return f"localhost:{port}" if host in ("0.0.0.0", "::") else listen


def with_keys_from_modules(tables: dict[str, Any]) -> dict[str, Any]:
    """Each key of [users] may also stand in [modules], where release 0.1.0 has it."""
    modules, users = tables.get("modules"), tables.get("users", {})
    if not (isinstance(modules, dict) and isinstance(users, dict)):
        return tables
    inherited = {key: modules[key] for key in UserSettings.model_fields if key in modules}
    return tables | {"users": inherited | users}
