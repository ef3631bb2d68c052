"""Lets one reply stand for the next like jobs of a burst, so that the controller does not wait for each.

FitResponse.repeats in fit.proto has the terms. The plugin holds every field of two requests equal, but for
the digits in their names, scripts and arguments. Here no reply stands where a digit could matter.
"""

import re
import time
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from jobfit.core.engine.engine import Engine
from jobfit.core.family import name_family
from jobfit.core.recent import Recent
from jobfit.core.records.decision import Decision, Mode
from jobfit.settings import Settings
from jobfit.settings.policy import PatternSettings

STANDS_SECONDS = 0.5
# A burst is so many jobs of a family in a row that were treated the same, with no longer gap than that.
MIN_BURST_JOBS = 16
_MAX_REPEATS = 50
_MAX_KEPT = 2000

_DIGIT = re.compile("[0-9]")
_SPEAKS_TO_JOBFIT = re.compile(rb"jobfit[ \t=:]")  # JOBFIT=0 opts out, and JOBFIT=1 does not.
_DECISION_ID = re.compile("[0-9a-f]{16}")


class Numbers(NamedTuple):
    """The parts of a request in which a repeat may differ from the first job."""

    name: str
    arguments_digest: str | None


@dataclass(slots=True)
class _Burst:
    treatment: object
    first_numbers: Numbers
    is_sweep: bool = False  # Its jobs differ in their numbers.
    jobs: int = 0
    last_time: float = 0.0

    def add(self, numbers: Numbers, now: float) -> None:
        self.jobs, self.last_time = self.jobs + 1, now
        self.is_sweep |= numbers != self.first_numbers


@dataclass(slots=True)
class _Offer:
    decision: Decision
    burst: _Burst
    unused: int  # Bit n is set until the nth repeat is recorded.


class Bursts:
    """Not for two threads at once, except to wait."""

    def __init__(self) -> None:
        self._bursts: Recent[_Burst] = Recent(_MAX_KEPT)  # By family.
        self._offers: Recent[_Offer] = Recent(_MAX_KEPT)  # By decision id, without its last byte.
        self._lapse_time = 0.0

    def offer(self, decision: Decision, script: bytes, engine: Engine, settings: Settings) -> int:
        """How many more jobs may get this decision.

        Never more than have had it already, since the engine may grow careful as a family's bookings add up.
        """
        now, numbers = time.monotonic(), Numbers(decision.request.name, decision.request.arguments_digest)
        treatment = decision.resize, decision.soft_limit_seconds, decision.placement
        burst = self._bursts.get(decision.family)
        if burst is None or burst.treatment != treatment or now - burst.last_time > 2 * STANDS_SECONDS:
            burst = _Burst(treatment, numbers)
        burst.add(numbers, now)
        self._bursts.put(decision.family, burst)
        if burst.jobs < MIN_BURST_JOBS or not _may_stand(decision, script, settings):
            return 0
        # The engine knows a job by its exact name once that has run, or been evicted.
        decision_id = decision.decision_id
        # The next job may be the first with other arguments, and this booking be for a smaller problem.
        may_differ = burst.is_sweep or (decision.resize and numbers.arguments_digest)
        if (may_differ and engine.has_run_before(decision_id)) or engine.awaits_next_try(decision_id):
            return 0
        repeats = min(burst.jobs, _MAX_REPEATS)
        self._offers.put(decision_id[:-2], _Offer(decision, burst, (2 << repeats) - 2))
        self._lapse_time = now + STANDS_SECONDS
        return repeats

    def take(self, decision_id: str, numbers: Numbers | None) -> tuple[str, Decision] | None:
        """The first job's decision id, and the decision as a repeat got it. Once, if it was offered."""
        offer = self._offers.get(decision_id[:-2])
        if offer is None or not _DECISION_ID.fullmatch(decision_id):
            return None
        first = offer.decision
        bit = 1 << (int(decision_id, 16) - int(first.decision_id, 16)) % 256
        if not offer.unused & bit:
            return None
        offer.unused ^= bit
        numbers = numbers or Numbers(first.request.name, None)
        offer.burst.add(numbers, time.monotonic())
        request = replace(first.request, name=numbers.name, arguments_digest=numbers.arguments_digest)
        return first.decision_id, replace(first, decision_id=decision_id, request=request)

    def wait_until_lapsed(self) -> None:
        """After this, no job gets a reply that was given before it."""
        time.sleep(max(0, self._lapse_time - time.monotonic()))


def _may_stand(decision: Decision, script: bytes, settings: Settings) -> bool:
    request = decision.request
    # Each job is drawn into the control group by itself.
    is_drawn = decision.mode is Mode.ENFORCE and settings.policy.enforce_share < 1
    return not (
        is_drawn
        or _DIGIT.search(name_family(request.name, request.comment))
        or _SPEAKS_TO_JOBFIT.search(script.lower())
        or _names_a_digit(settings.patterns)
    )


@lru_cache(maxsize=1)
def _names_a_digit(patterns: PatternSettings) -> bool:
    return any(_DIGIT.search(pattern) for _, listed in patterns for pattern in listed)
