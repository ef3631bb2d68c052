"""How module loads reach the daemon."""

from pydantic import Field

from jobfit.section import AddressOrEmpty, Section


class ModuleSettings(Section):
    """How module loads reach the daemon."""

    retired_keys = frozenset({"server", "daemon_user", "munge_socket"})  # [users] reads them.

    listen: AddressOrEmpty = ""
    """HOST:PORT for the Lmod hook, such as 0.0.0.0:9818. Every report needs a munge credential. It may be the
    same as users.listen. Empty turns it off."""
    log: str = ""
    """The file that the rsyslog collector writes, such as /var/log/jobfit/modules.log. Empty: none."""
    rows_per_user_per_day: int = Field(default=100_000, ge=10)
    """The most that one user's loads may add to the store. Repeats add nothing, and are always counted."""

    @property
    def enabled(self) -> bool:
        return bool(self.listen or self.log)
