"""When to look at a queue, and how many re-fits a look may make."""

import math
import threading
import time
from dataclasses import dataclass, field

# However often a look is wanted, the scheduler is asked no more often than this.
_SHORTEST_QUEUE_GAP_SECONDS = 2


@dataclass(slots=True)
class QueuePace:
    look_wanted: threading.Event = field(default_factory=threading.Event)
    _next_refit: float | None = None

    def wait(self, refit_seconds: float, updates_per_second: float) -> int:
        """Until the next look. Gives the re-fits that it may make: none, where it was asked for early."""
        self._next_refit = self._next_refit or time.monotonic() + refit_seconds
        time.sleep(min(_SHORTEST_QUEUE_GAP_SECONDS, refit_seconds))
        self.look_wanted.wait(max(0, min(refit_seconds, self._next_refit - time.monotonic())))
        self.look_wanted.clear()
        if time.monotonic() < self._next_refit:
            return 0
        self._next_refit = time.monotonic() + refit_seconds
        return math.ceil(updates_per_second * refit_seconds)
