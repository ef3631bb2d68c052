"""Replays jobs whose memory is known over time, so that the engine can rebook them while they run."""

import heapq
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from jobfit.core import events
from jobfit.core.engine.engine import Engine
from jobfit.core.records.decision import Decision, Mode
from jobfit.core.records.request import Memory, MemoryKind, Request
from jobfit.core.records.run import PeakKind, Run, State
from jobfit.core.records.site import Site
from jobfit.core.tag import Tag, TagState
from jobfit.replay.driver import with_mode
from jobfit.settings import Settings


@dataclass(slots=True, kw_only=True)
class SampledJob:
    """A job of one node, which starts as it is submitted and has no time limit."""

    user: str
    name: str
    start_time: int
    request_bytes: int
    ages_seconds: Sequence[float]  # Of its samples, rising. The last is its end.
    used_bytes: Sequence[int]

    def measurements(self, after_seconds: int) -> Iterator[tuple[int, int, int]]:
        """As the agent takes them: its age, its peak by then, and its peak at half that age."""
        peaks_bytes = [0, *accumulate(self.used_bytes, max)]
        age = after_seconds
        while 0 < age < self.ages_seconds[-1]:
            peak, earlier = (peaks_bytes[bisect_right(self.ages_seconds, each)] for each in (age, age / 2))
            yield age, peak, earlier
            age *= 2


# A job's booking from each age on, in seconds and bytes. The first is from its start.
Bookings = list[tuple[float, int]]


@dataclass(frozen=True, slots=True, kw_only=True)
class RebookingScore:
    """As for any booking, a job's peak is taken to last its whole run."""

    rebooked_share: float
    won_back_share: float
    overdraft_share: float
    over_booking_share: float


def replay_rebooking(jobs: Sequence[SampledJob], settings: Settings) -> list[Bookings]:
    """Every job as if enforced. The engine hears of each measurement and each end only when it happens."""
    settings = with_mode(settings, Mode.ENFORCE)
    engine = Engine(settings)
    engine.handle(events.SiteChanged(0, 0, Site()))
    bookings: list[Bookings] = [[] for _ in jobs]
    lives = [_life(engine, f"{n:016x}", job, bookings[n], settings) for n, job in enumerate(jobs)]
    agenda = sorted((float(job.start_time), number) for number, job in enumerate(jobs))
    while agenda:
        now, number = heapq.heappop(agenda)
        engine.handle(events.AccountingRead(now - settings.daemon.accounting_seconds, now))
        if (next_time := next(lives[number], None)) is not None:
            heapq.heappush(agenda, (next_time, number))
    return bookings


def _life(
    engine: Engine, job_id: str, job: SampledJob, bookings: Bookings, settings: Settings
) -> Iterator[float]:
    """Yields each time at which it goes on."""
    start, asked = job.start_time, Memory(MemoryKind.PER_NODE, job.request_bytes)
    request = Request(user=job.user, name=job.name, memory=asked)
    # It starts with its request. That is made up from its peak, which the sizing at submit would learn.
    engine.handle(events.Submitted(start, start, job_id, request))
    held = asked
    engine.handle(events.Started(start, start, job_id, held))
    bookings.append((0, held.unit_bytes))

    for age, peak, earlier in job.measurements(settings.agent.rebook_after_seconds):
        yield (now := start + age)
        measured = events.Measured(now, now, job_id, job_id, held, held.unit_bytes, age, peak, earlier)
        if resize := _resize(engine, measured):
            held = resize
            bookings.append((age, held.unit_bytes))
            break

    elapsed = int(job.ages_seconds[-1])
    yield (learned := start + elapsed + settings.daemon.accounting_seconds)
    run = Run(
        raw_job_id=job_id,
        job_id=job_id,
        user=job.user,
        name=job.name,
        tag=str(Tag(job_id, asked, held.unit_bytes, 0, TagState.KEPT if held == asked else TagState.CUT)),
        state=State.COMPLETED,
        submit_time=start,
        start_time=start,
        end_time=start + elapsed,
        elapsed_seconds=elapsed,
        requested_memory_bytes=held.unit_bytes,
        peak_memory_bytes=max(job.used_bytes),
        peak_kind=PeakKind.MEASURED,
    )
    engine.handle(events.Ended(start + elapsed, learned, run))


def _resize(engine: Engine, event: events.Measured) -> Memory | None:
    return next((each.resize for each in engine.handle(event) if isinstance(each, Decision)), None)


def score_rebooking(jobs: Sequence[SampledJob], bookings: Sequence[Bookings]) -> RebookingScore:
    requested = used = booked = overdraft = 0.0
    for job, own in zip(jobs, bookings, strict=True):
        peak_bytes, end = min(max(job.used_bytes), job.request_bytes), job.ages_seconds[-1]
        requested += job.request_bytes * end
        used += peak_bytes * end
        for (since, size_bytes), (until, _) in zip(own, [*own[1:], (end, 0)], strict=True):
            booked += size_bytes * (until - since)
            overdraft += max(0, peak_bytes - size_bytes) * (until - since)
    over = sum(
        own[-1][1] < min(max(job.used_bytes), job.request_bytes)
        for job, own in zip(jobs, bookings, strict=True)
    )
    return RebookingScore(
        rebooked_share=sum(len(own) > 1 for own in bookings) / len(jobs),
        won_back_share=(requested - booked - overdraft) / (requested - used),
        overdraft_share=overdraft / booked,
        over_booking_share=over / len(jobs),
    )
