"""An admin's pause and users' opt-outs. Each is in force at once, and is acknowledged once it is stored."""

import threading
from collections.abc import Callable

from jobfit.daemon.messages import Choice, ChoicesRead, OptedOut, Paused


class Choices:
    """What the store says, with our own choices on top until it says them too."""

    def __init__(self, send_now: Callable[[Choice], None]) -> None:
        self._send_now = send_now
        self._changed = threading.Condition()
        self._stored: ChoicesRead | None = None
        self._unstored_pause: bool | None = None
        self._unstored_users: dict[str, bool] = {}
        self._untold_users: set[str] = set()

    @property
    def paused(self) -> bool:
        with self._changed:
            if self._unstored_pause is not None:
                return self._unstored_pause
            return bool(self._stored and self._stored.paused)

    @property
    def is_pause_stored(self) -> bool:
        return self._unstored_pause is None

    @property
    def opted_out_users(self) -> int:
        return len(self._stored.opted_out_users) if self._stored else 0

    def has_opted_out(self, user: str) -> bool:
        with self._changed:
            return self._unstored_users.get(user, bool(self._stored and user in self._stored.opted_out_users))

    def set_paused(self, paused: bool) -> None:
        with self._changed:
            self._unstored_pause = paused
            self._send_now(Paused(paused))

    def set_opted_out(self, user: str, opted_out: bool) -> bool:
        """True if the user has yet to be told that this holds."""
        with self._changed:
            if self._stored is None or opted_out != self.has_opted_out(user):
                self._unstored_users[user] = opted_out
                self._untold_users.add(user)
                self._send_now(OptedOut(user, opted_out))
            return user in self._untold_users

    def wait_for_pause(self, timeout_seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.is_pause_stored, timeout_seconds)

    def acknowledge(self, user: str, timeout_seconds: float) -> bool:
        """False if the user's choice was not stored in that time."""
        with self._changed:
            is_stored = self._changed.wait_for(lambda: user not in self._unstored_users, timeout_seconds)
            if is_stored:
                self._untold_users.discard(user)
            return is_stored

    def note_stored(self, stored: ChoicesRead) -> None:
        with self._changed:
            self._stored = stored
            if self._unstored_pause == stored.paused:
                self._unstored_pause = None
            self._unstored_users = {
                user: opted_out
                for user, opted_out in self._unstored_users.items()
                if opted_out != (user in stored.opted_out_users)
            }
            self._changed.notify_all()

    def send_again(self) -> None:
        """To a new worker."""
        with self._changed:
            if self._unstored_pause is not None:
                self._send_now(Paused(self._unstored_pause))
            for user, opted_out in self._unstored_users.items():
                self._send_now(OptedOut(user, opted_out))

    def forget_pause(self) -> None:
        """On standby, where the daemon that acts has the last word."""
        with self._changed:
            self._unstored_pause = None
