"""Our scores, against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from jobfit.features.profiles.clustering import agreement, distances_among, macro_f1, silhouette


def test_the_scores_are_the_usual_ones():
    points = np.random.default_rng(2).lognormal(0, 1.2, (300, 3)).round(2)
    one, other = (
        np.digitize(points[:, 0], [1, 3, 5]) - 1,
        np.digitize(points[:, 0] + points[:, 1], [2, 4, 6]) - 1,
    )
    assert macro_f1(one, other) == pytest.approx(metrics.f1_score(one, other, average="macro"))
    one[0] = 9
    assert silhouette(distances_among(points), one) == pytest.approx(metrics.silhouette_score(points, one))
    assert agreement(one, other) == pytest.approx(metrics.adjusted_rand_score(one, other))


def test_agreement_needs_no_table_of_every_pair_of_groups():
    one = np.arange(400_000) // 2  # That table would take 300 GiB.
    other = np.where(one < 150_000, one, -1 - np.arange(len(one)))
    assert agreement(one, other) == pytest.approx(6 / 7)
