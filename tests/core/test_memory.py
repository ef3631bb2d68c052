import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.family import group_keys
from jobfit.core.memory import FEATURES, SiblingActivity, predict_memory, train_memory
from jobfit.core.peaks import PeakHistory
from jobfit.core.recent import pack
from jobfit.trees import parse_trees
from jobfit.units import GIB, HOUR
from tests.support.engine_story import Story, request

LIMIT = 64 * GIB


def predict(peaks_bytes, overdue=0, model=None, **changes):
    history, asked = PeakHistory(), request(**changes)
    keys = group_keys(asked)
    for time, peak_bytes in enumerate(peaks_bytes):
        history.add(asked, keys, LIMIT, int(peak_bytes), HOUR, time, time)
    windows = history.find(asked, keys, LIMIT)
    return predict_memory(asked, LIMIT, windows, SiblingActivity(overdue, 0), HOUR, model, max_risk=1)


@given(st.lists(st.integers(1, 2**50), min_size=1, max_size=20), st.integers(0, 10**6))
def test_a_smaller_size_is_never_safer(peaks_bytes, overdue):
    found = predict(peaks_bytes, overdue)
    assert found.sizes_bytes == sorted(found.sizes_bytes, reverse=True)
    assert found.risks == sorted(found.risks) and 0 < found.risks[0] <= found.risks[-1] < 1


@pytest.mark.parametrize("count", [5, 40])
def test_the_mixture_is_about_as_often_wrong_as_it_says(count):
    chance, said, wrong = random.Random(count), 0.0, 0
    for _ in range(300):
        *past, peak = (20 * GIB * chance.lognormvariate(0, 0.3) for _ in range(count + 1))
        found = predict(past)
        said += sum(found.risks)
        wrong += sum(peak > size for size in found.sizes_bytes)
    assert 0.5 < wrong / said < 1.5  # It allows for surprises, and these peaks have none.


def test_small_peaks_do_not_blur_the_upper_of_two_kinds():
    found = predict([GIB, 24 * GIB, GIB] * 20)
    assert (
        max(risk for size, risk in zip(found.sizes_bytes, found.risks, strict=True) if size > 26 * GIB) < 0.05
    )


def test_a_rare_large_job_among_numbered_siblings_is_never_booked_below_its_own_last_peak():
    story = Story()
    large = request(name="sim_900")
    story.end(story.submit(large), 30 * GIB)
    for number in range(60):
        story.end(story.submit(request(name=f"sim_{number}")), 2 * GIB)
    assert story.submit(request(name="sim_61")).memory_bytes < 8 * GIB
    assert story.submit(large).memory_bytes > 30 * GIB


def test_overdue_siblings_widen_the_tail():
    assert predict([30 * GIB] * 3, overdue=30).risks[-1] > 1.5 * predict([30 * GIB] * 3).risks[-1]


def test_the_trees_learn_what_the_mixture_cannot_see():
    past = [2 * GIB] * 5
    outcomes = {"steady": math.log(2 / 64), "surprising": math.log(60 / 64)}
    rows = [predict(past, account=name).features + pack((1, used)) for name, used in outcomes.items()]
    table = np.frombuffer(b"".join(rows * 600), dtype=np.float32).reshape(1200, -1)
    model = parse_trees(train_memory(table), FEATURES)
    steady, surprising = (predict(past, model=model, account=name).risks[-1] for name in outcomes)
    assert 2 * steady < predict(past).risks[-1] < 0.8 < surprising


def test_jobs_that_fill_their_requests_leave_nothing_to_train_on():
    row = predict([LIMIT + GIB] * 5).features + pack((1, 0))
    assert train_memory(np.frombuffer(row * 300, dtype=np.float32).reshape(300, -1)) is None
