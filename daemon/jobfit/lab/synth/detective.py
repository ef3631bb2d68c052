"""A classifier that tells synthetic rows from real ones."""

import numpy as np

from jobfit.arrays import Floats
from jobfit.core.trees import Trees, fit_trees

_PARAMS = {"objective": "binary", "num_leaves": 31, "learning_rate": 0.1}
_ROUNDS = 100


class Detective:
    def __init__(self, real: Floats, synthetic: Floats) -> None:
        names = [f"column_{number}" for number in range(real.shape[1])]
        labels = np.repeat([0, 1], [len(real), len(synthetic)])
        self._trees = Trees(fit_trees(np.vstack([real, synthetic]), labels, names, _PARAMS, _ROUNDS), names)

    def suspicion(self, rows: Floats) -> Floats:
        """The logarithm of the odds that each is synthetic."""
        return self._trees.predict_many(rows)


def area_under_curve(lower: Floats, higher: Floats) -> float:
    """How often one of `higher` is above one of `lower`. A half is chance."""
    lower = np.sort(lower)
    below = np.searchsorted(lower, higher) + np.searchsorted(lower, higher, "right")
    return float(below.mean() / 2 / len(lower))
