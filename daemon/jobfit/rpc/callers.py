"""Who sent a message from another host, and why one is refused."""

import pwd
from enum import StrEnum
from functools import lru_cache

from jobfit.units import HOUR


class Refusal(StrEnum):
    MALFORMED = "malformed"
    OVERSIZED = "oversized"
    REPLAYED = "replayed"
    UNAUTHENTICATED = "unauthenticated"
    OVER_QUOTA = "over_quota"
    WRONG_JOB = "wrong_job"  # A module load is kept, as outside any job.
    UNAVAILABLE = "unavailable"


class RefusedError(Exception):
    def __init__(self, refusal: Refusal, detail: str = "") -> None:
        super().__init__(detail or refusal.value)
        self.refusal = refusal


def user_name(uid: int, now: float) -> str:
    """As the job_submit plugin names a user."""
    return _user_name(uid, int(now // HOUR))


@lru_cache(maxsize=16_384)
def _user_name(uid: int, hour: int) -> str:
    """`hour` only makes the cache expire."""
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return str(uid)
