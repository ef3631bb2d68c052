from dataclasses import replace

import polars as pl
import pytest

from jobfit.core.records.booking import booking_of
from jobfit.core.records.change import Action
from jobfit.core.records.run import Run, State
from jobfit.core.records.site import Partition, Site
from jobfit.core.tag import TagState
from jobfit.features.report import outcomes
from jobfit.features.report.text import cost_lines
from jobfit.formats.run_frame import frames_of
from jobfit.history.sizes import with_sizes
from jobfit.units import GIB, HOUR
from tests.support.tagged_jobs import new_tag, per_node

NODES = Partition(largest_node_bytes=64 * GIB, largest_node_cpus=16, billing_per_gib=0.25)
SITE = Site(partitions={"main": NODES})


def run(tag, held_gib, hours, state=State.COMPLETED, wait=60, **fields):
    return Run(
        raw_job_id=tag.decision_id,
        job_id=tag.decision_id,
        tag=str(tag),
        partition="main",
        state=state,
        submit_time=0,
        start_time=wait,
        end_time=wait + hours * HOUR,
        elapsed_seconds=hours * HOUR,
        nodes=1,
        cpus=2,
        requested_memory_bytes=held_gib * GIB,
        **fields,
    )


def tally(runs, arms, audited, site):
    actions = [(*job, action.value) for job, found in audited.items() for action in found]
    schema = dict.fromkeys(("decision_id", "job_id", "action"), pl.String)
    sizes = with_sizes(next(frames_of(runs)), pl.DataFrame(actions, schema, orient="row"))
    arm = pl.col("decision_id").replace_strict(arms, default=None, return_dtype=pl.String)
    return outcomes.tally(sizes.with_columns(arm=arm), site)[0]


def cut_tag():
    return new_tag(per_node(32 * 1024), 4 * 1024)


def test_bookings_solved_by_hand():
    within, over, fails, evicted, requeued, unmeasured = (cut_tag() for _ in range(6))
    runs = [
        run(within, 4, 10, peak_memory_bytes=3 * GIB),
        run(over, 4, 2, peak_memory_bytes=16 * GIB),
        # Its own failure, over its request. The peak counts only up to that.
        run(fails, 4, 1, State.OUT_OF_MEMORY, peak_memory_bytes=40 * GIB),
        run(replace(evicted, state=TagState.EVICTED), 4, 3, State.OUT_OF_MEMORY, peak_memory_bytes=6 * GIB),
        run(requeued.restored(TagState.RESCUED), 4, 1, State.REQUEUED, peak_memory_bytes=5 * GIB),
        run(requeued.restored(TagState.RESCUED), 32, 5, peak_memory_bytes=20 * GIB),
        run(unmeasured, 4, 1),
    ]
    audited = {
        (over.decision_id, over.decision_id): {Action.MEMORY_WAIT},
        (requeued.decision_id, requeued.decision_id): {Action.MEMORY_WAIT, Action.EVICT},
    }
    total = tally(runs, {}, audited, SITE)

    assert (total.jobs_cut, total.jobs_over_booking, total.jobs_with_no_peak) == (6, 4, 1)
    assert (total.memory_waits, total.evictions, total.rescues, total.failed_unrescued) == (2, 2, 0, 0)
    assert (total.booked_gib_hours, total.overdraft_gib_hours) == (4 * 18, 12 * 2 + 28 + 2 * 3 + 1)
    assert total.won.memory_gib_hours == 28 * 10 + 16 * 2 + 0 - 6 * 3 - 5 + 28
    assert total.won.billing_hours == 7 * (10 + 2 + 1 + 1) - 3 * (3 + 1)
    assert total.evictions_charged.core_hours == 8

    printed = " ".join(cost_lines(total, peaks_include_cache=True))
    assert "Over booking: 4 jobs. Overdraft: 59 GiB-hours, 81.9% of those booked." in printed
    assert "Waited for memory: 2 jobs. Evicted: 2, at a loss of 8 core-hours." in printed
    assert "page cache" in printed and "rerun" not in printed.lower()


@pytest.mark.parametrize(
    "fields, overdraft_gib",
    [
        ({"peak_memory_bytes": 7 * GIB, "peak_node_memory_bytes": 6 * GIB}, 2),
        ({"peak_memory_bytes": 12 * GIB, "peak_node_memory_bytes": 6 * GIB}, 4),
        ({"peak_memory_bytes": 7 * GIB, "peak_node_memory_bytes": 4 * GIB}, 0),
        ({"peak_memory_bytes": 99 * GIB, "doubted": frozenset({"peak_memory_bytes"})}, None),
    ],
)
def test_the_overdraft_of_a_job_on_two_nodes(fields, overdraft_gib):
    booking = booking_of(replace(run(cut_tag(), 8, 1, **fields), nodes=2))
    assert (booking.requested_bytes, booking.booked_bytes) == (64 * GIB, 8 * GIB)
    assert booking.overdraft_bytes == (overdraft_gib and overdraft_gib * GIB)


@pytest.mark.parametrize("state", [TagState.KEPT, TagState.UNDONE])
def test_a_job_that_its_user_made_smaller_was_not_booked(state):
    assert booking_of(run(cut_tag().restored(state), 4, 1)) is None


def test_hard_cuts_solved_by_hand():
    fits, grows, control, pending = cut_tag(), cut_tag(), cut_tag().restored(TagState.KEPT), cut_tag()
    runs = [
        run(fits, 4, 10),
        run(grows, 4, 1, State.REQUEUED),
        run(grows.restored(TagState.RESCUED), 32, 5, wait=120),
        run(control, 32, 3, State.FAILED, wait=600),
        run(pending, 4, 1, State.REQUEUED),
    ]
    arms = {fits.decision_id: "enforced", grows.decision_id: "enforced", control.decision_id: "control"}
    total = tally(runs, arms, {}, SITE)

    assert (total.jobs_cut, total.rescues, total.rescues_failed_again) == (2, 1, 0)
    assert total.won.memory_gib_hours == 28 * 10 - 4
    assert total.won.node_hours == pytest.approx((1 / 2 - 1 / 8) * 10 - 1 / 8)
    assert total.won.billing_hours == pytest.approx(7 * 10 - 3)
    assert (total.rescues_charged.core_hours, total.rescues_charged.billing_hours) == (2, 3)
    assert (total.enforced.mean_wait_seconds, total.enforced.failure_rate) == (120, 0)
    assert (total.control.mean_wait_seconds, total.control.failure_rate) == (600, 1)
    by_dearest = tally(runs[:1], {}, {}, replace(SITE, billing_is_max=True))
    assert by_dearest.won.billing_hours == 60


def test_a_cut_job_that_failed_unrescued_wins_nothing_and_is_called_out():
    tag = cut_tag()
    failed = run(tag, 4, 2, State.FAILED)
    total = tally([failed], {}, {(tag.decision_id, failed.job_id): [Action.RESCUE_MISSED]}, Site())
    assert (total.won.memory_gib_hours, total.won.node_hours, total.failed_unrescued) == (-8, None, 1)

    assert "NO rerun" in " ".join(cost_lines(total, peaks_include_cache=False))
