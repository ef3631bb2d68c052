"""LightGBM models as text, and prediction of one row in a few microseconds."""

import ctypes
import hashlib
import struct
import weakref
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobfit.errors import JobfitError

_RAW_SCORE = 1
_FLOAT32 = 0
_REPEATABLE = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "seed": 0, "verbosity": -1}


def fit_trees(
    rows: NDArray[Any],
    labels: NDArray[Any],
    names: Sequence[str],
    params: Mapping[str, object],
    rounds: int,
    weights: NDArray[Any] | None = None,
    prior_scores: NDArray[Any] | None = None,
) -> str:
    """A model as text. With `prior_scores`, it learns what to add to them."""
    import lightgbm  # Slow to load, and most commands never need it.

    rows, labels = np.ascontiguousarray(rows), np.ascontiguousarray(labels)
    if prior_scores is not None:
        prior_scores = np.ascontiguousarray(prior_scores)
    data = lightgbm.Dataset(rows, labels, weight=weights, init_score=prior_scores, feature_name=list(names))
    booster = lightgbm.train({**_REPEATABLE, **params}, data, rounds, keep_training_booster=True)
    text = booster.model_to_string()
    return f"{_checksum(text)}\n{text}"


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


class Trees:
    """Scores are raw: before any sigmoid, softmax or exponential. Not for two threads at once."""

    def __init__(self, model: str, feature_names: Sequence[str]) -> None:
        import lightgbm

        # LightGBM's parser can abort the process on damaged text, so it is never shown any.
        checksum, _, text = model.partition("\n")
        if checksum != _checksum(text):
            raise JobfitError("the model is corrupt: its checksum does not match")
        try:
            self._booster = lightgbm.Booster(model_str=text)
        except lightgbm.basic.LightGBMError as error:
            raise JobfitError(f"the model cannot be read: {error}") from None
        if self._booster.feature_name() != list(feature_names):
            raise JobfitError("the model was trained on other features than this version uses")

        # Booster.predict spends ten times longer on checks than on a small model's trees. PyDLL keeps
        # the interpreter's lock: taking it back from a busy thread would cost far more than the call.
        library = ctypes.PyDLL(lightgbm.libpath._LIB._name)
        self._config = ctypes.c_void_p()
        if library.LGBM_BoosterPredictForMatSingleRowFastInit(
            self._booster._handle,
            _RAW_SCORE,
            0,
            -1,
            _FLOAT32,
            len(feature_names),
            b"num_threads=1 verbosity=-1",
            ctypes.byref(self._config),
        ):
            raise JobfitError("LightGBM cannot predict with this model")
        weakref.finalize(self, library.LGBM_FastConfigFree, self._config)
        self._call = library.LGBM_BoosterPredictForMatSingleRowFast
        self._row = struct.Struct(f"{len(feature_names)}f")
        self._scores = (ctypes.c_double * self._booster.num_model_per_iteration())()
        self._score_count = ctypes.byref(ctypes.c_int64())

    def predict_one(self, row: Sequence[float]) -> float:
        return self.predict_packed(self._row.pack(*row))

    def predict_packed(self, row: bytes) -> float:
        if len(row) != self._row.size or self._call(self._config, row, self._score_count, self._scores):
            raise JobfitError("LightGBM cannot predict from this row")
        score: float = self._scores[0]
        return score

    def predict_classes(self, row: bytes) -> list[float]:
        self.predict_packed(row)
        return self._scores[:]

    def predict_many(self, rows: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(self._booster.predict(np.ascontiguousarray(rows), raw_score=True, num_threads=1))


def parse_trees(model: str, feature_names: Sequence[str]) -> Trees:
    """Cached, so that a model parsed ahead of time costs nothing when it is put to use."""
    return _parse_trees(model, tuple(feature_names))


_parse_trees = lru_cache(maxsize=16)(Trees)
