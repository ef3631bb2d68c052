from dataclasses import replace

import pytest

from jobfit.control.outcomes import finished_jobs, tally
from jobfit.records.run import Run, State
from jobfit.records.site import Partition, Site
from jobfit.reports.enforcement import enforcement_lines
from jobfit.tag import TagState
from jobfit.units import GIB, HOUR
from tests.support.tagged_jobs import new_tag, per_node

NODES = Partition(largest_node_bytes=64 * GIB, largest_node_cpus=16, billing_per_gib=0.25)
SITE = Site(partitions={"main": NODES})


def run(tag, held_gib, hours, state=State.COMPLETED, wait=60):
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
    )


def cut_tag():
    return new_tag(per_node(32 * 1024), 4 * 1024)


def test_a_case_solved_by_hand():
    fits, grows, control, pending = cut_tag(), cut_tag(), cut_tag().restored(TagState.KEPT), cut_tag()
    runs = [
        run(fits, 4, 10),
        run(grows, 4, 1, State.REQUEUED),
        run(grows.restored(TagState.RESCUED), 32, 5, wait=120),
        run(control, 32, 3, State.FAILED, wait=600),
        run(pending, 4, 1, State.REQUEUED),
    ]
    arms = {fits.decision_id: "enforced", grows.decision_id: "enforced", control.decision_id: "control"}
    total = tally(finished_jobs(runs), arms, SITE)

    assert (total.jobs_cut, total.rescues, total.rescues_failed_again) == (2, 1, 0)
    assert total.won.memory_gib_hours == 28 * 10 - 4
    assert total.won.node_hours == pytest.approx((1 / 2 - 1 / 8) * 10 - 1 / 8)
    assert total.won.billing_hours == pytest.approx(7 * 10 - 3)
    assert (total.rescues_charged.core_hours, total.rescues_charged.billing_hours) == (2, 3)
    assert (total.enforced.mean_wait_seconds, total.enforced.failure_rate) == (120, 0)
    assert (total.control.mean_wait_seconds, total.control.failure_rate) == (600, 1)
    assert tally(finished_jobs(runs[:1]), {}, replace(SITE, billing_is_max=True)).won.billing_hours == 60


def test_a_cut_job_that_failed_unrescued_wins_nothing_and_is_called_out():
    total = tally(finished_jobs([run(cut_tag(), 4, 2, State.FAILED)]), {}, Site())
    assert (total.won.memory_gib_hours, total.won.node_hours, total.failed_unrescued) == (-8, None, 1)

    printed = "\n".join(enforcement_lines(total, {"user": {"[bold]\x1b[2J": total}}))
    assert "NOT rerun" in printed
    assert "[bold]\\x1b[2J" in printed
