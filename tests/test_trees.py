import subprocess
import sys

import lightgbm
import numpy as np
import pytest

from jobfit.errors import JobfitError
from jobfit.trees import Trees, fit_trees

NAMES = ("a", "b", "c")
ROWS = np.random.default_rng(0).normal(size=(300, len(NAMES)))
ROWS[::7, 1] = np.nan
LABELS = np.digitize(ROWS[:, 0], [-0.5, 0.5])
REGRESSION = {"objective": "regression"}


def fitted(params):
    return fit_trees(ROWS, LABELS, NAMES, params, 5)


@pytest.mark.parametrize(
    "params", [REGRESSION, {"objective": "multiclass", "num_class": 3}], ids=["one", "three"]
)
def test_scores_are_lightgbms_own(params):
    model = fitted(params)
    trees, booster = Trees(model, NAMES), lightgbm.Booster(model_str=model.partition("\n")[2])
    single = ROWS.astype(np.float32)
    for rows in (ROWS, single, np.asfortranarray(ROWS)[::2], np.arange(9).reshape(3, 3)):
        np.testing.assert_array_equal(trees.predict_many(rows), booster.predict(rows, raw_score=True))
    assert trees.predict_classes(single[0].tobytes()) == list(trees.predict_many(single[:1]).ravel())
    assert len(trees.predict_many(ROWS[:0])) == 0


def test_other_features_are_refused():
    model = fitted(REGRESSION)
    with pytest.raises(JobfitError, match="other features"):
        Trees(model, NAMES[:2])
    with pytest.raises(JobfitError, match="number of features"):
        Trees(model, NAMES).predict_many(ROWS[:, :2])


def test_a_model_is_used_without_the_python_package_and_prints_nothing():
    code = (
        "import sys; from jobfit.trees import Trees\n"
        "Trees(sys.stdin.read(), 'abc').predict_one([0, 0, 0])\n"
        "assert 'lightgbm' not in sys.modules"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], input=fitted(REGRESSION), capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
