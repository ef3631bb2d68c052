"""What a zone's wall clock reads, for many instants at once. A zone of None is the machine's."""

from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from jobfit.units import DAY, HOUR

WEEK = 7 * DAY
# 1970 began on a Thursday. Add this to a wall clock's reading, and weeks begin on Monday.
FROM_MONDAY_SECONDS = 3 * DAY
QUARTER_SECONDS = HOUR // 4  # Every zone changes its offset on a quarter of an hour.


def zone_named(name: str) -> ZoneInfo | None:
    """None is the machine's zone, as datetime has it."""
    return None if name == "local" else ZoneInfo(name)


def local_datetime(time: int, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(time, UTC).astimezone(zone)


def _offset_seconds(time: int, zone: tzinfo | None) -> int:
    offset = local_datetime(time, zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def wall_seconds(times: NDArray[np.int64], zone: tzinfo | None) -> NDArray[np.int64]:
    """The clock's readings, as seconds since it read 1970."""
    if not len(times):
        return times
    changes = [int(times.min()) // DAY * DAY]
    offsets = [_offset_seconds(changes[0], zone)]
    for day in range(changes[0], int(times.max()) + 1, DAY):
        if (offset := _offset_seconds(day + DAY, zone)) != offsets[-1]:
            quarters = range(day, day + DAY + 1, QUARTER_SECONDS)
            changes.append(next(time for time in quarters if _offset_seconds(time, zone) == offset))
            offsets.append(offset)
    walls: NDArray[np.int64] = times + np.array(offsets)[np.searchsorted(changes, times, "right") - 1]
    return walls


def instants(walls: NDArray[np.int64], zone: tzinfo | None) -> NDArray[np.int64]:
    """When the clock reads so. A reading that it skips or repeats gets an instant within the hour."""
    guesses = walls - (wall_seconds(walls, zone) - walls)
    return walls - (wall_seconds(guesses, zone) - guesses)
