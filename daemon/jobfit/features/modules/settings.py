"""How module loads reach the daemon, and how users on other hosts do."""

from pathlib import Path

from pydantic import Field

from jobfit.section import AddressOrEmpty, Section, split_address


class ModuleSettings(Section):
    """How module loads reach the daemon, and how users on other hosts do."""

    listen: AddressOrEmpty = ""
    """HOST:PORT for the Lmod hook and for users' advise, explain and jobs, such as 0.0.0.0:9818. Every call
    needs a munge credential. Empty turns it off."""
    log: str = ""
    """The file that the rsyslog collector writes, such as /var/log/jobfit/modules.log. Empty: none."""
    server: AddressOrEmpty = ""
    """On a login node, the HOST:PORT at which the daemon listens."""
    daemon_user: str = ""
    """On a login node, the name or uid that the daemon runs as. Nobody else can then open what users send."""
    munge_socket: Path = Path("/run/munge/munge.socket.2")
    """The socket of this host's munged."""
    rows_per_user_per_day: int = Field(default=100_000, ge=10)
    """The most that one user's loads may add to the store. Repeats add nothing, and are always counted."""

    @property
    def enabled(self) -> bool:
        return bool(self.listen or self.log)

    @property
    def own_address(self) -> str | None:
        """Where a caller on the daemon's host reaches the listener."""
        if not self.listen:
            return None
        host, port = split_address(self.listen)
        return f"localhost:{port}" if host in ("0.0.0.0", "::") else self.listen
