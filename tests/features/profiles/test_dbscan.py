"""Our DBSCAN, against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.cluster import DBSCAN

from jobfit.features.profiles.clustering import distances_among
from jobfit.features.profiles.dbscan import PointSet, with_borders


def cloud_of(seed):
    """Heavy tails, a whole-number axis and twins, as jobs have."""
    random = np.random.default_rng(seed)
    points = random.lognormal(0, 1.2, (900, 1 + seed % 4)).round(2)
    points[:, 0] += random.choice([0, 1, 4], len(points))
    return np.vstack([points, points[random.integers(40, size=300)]])


@pytest.mark.parametrize("seed", range(8))
def test_the_sweep_finds_the_cores_groups_and_noise_of_dbscan(seed):
    points = cloud_of(seed)
    cloud = PointSet(points)
    epsilon = cloud.epsilon() / (1 + seed // 4)
    for min_points, core_groups in cloud.groups(epsilon, [2, 3, 5, 12, 30, 2000][: 3 + seed % 4]):
        theirs = DBSCAN(eps=epsilon, min_samples=min_points).fit(points)
        ours = with_borders(cloud.points, core_groups, epsilon)[cloud.point_of_job]
        cores = theirs.core_sample_indices_
        assert np.flatnonzero(core_groups[cloud.point_of_job] >= 0).tolist() == cores.tolist()
        assert ((ours < 0) == (theirs.labels_ < 0)).all()
        assert metrics.adjusted_rand_score(ours[cores], theirs.labels_[cores]) == 1


@pytest.mark.parametrize("seed", range(4))
def test_epsilon_and_min_points_are_those_that_95_percent_of_jobs_meet(seed):
    points = cloud_of(seed)
    distances, cloud = distances_among(points), PointSet(points)
    epsilon = cloud.epsilon()
    assert epsilon == pytest.approx(np.quantile(np.sort(distances)[:, 1], 0.95))
    radii = [epsilon * multiple for multiple in range(1, 31)]
    counted = [np.sort((distances <= radius).sum(axis=1) - 1)[len(points) // 20] for radius in radii]
    assert cloud.min_points(radii) == counted
    assert cloud.min_points(radii[17:23]) == counted[17:23]


def test_epsilon_is_not_zero_where_every_job_has_a_twin():
    assert PointSet(np.repeat(cloud_of(1), 2, axis=0)).epsilon() > 0
