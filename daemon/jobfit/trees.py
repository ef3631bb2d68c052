"""LightGBM models as text, and prediction of one row in a few microseconds."""

import ctypes
import hashlib
import importlib.util
import struct
import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobfit.arrays import Floats
from jobfit.errors import JobfitError

# Arguments of LightGBM's C interface.
_RAW_SCORES = (1, 0, -1)  # The kind of prediction, the first round, and no last one.
_FLOAT32, _FLOAT64 = 0, 1
_ROW_MAJOR = 1
_OPTIONS = b"num_threads=1 verbosity=-1"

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
    """Scores are raw: before any sigmoid, softmax or exponential. Not for two threads at once.

    It calls LightGBM's C library. The Python package takes a second or two to import, which a restart
    cannot spare, and spends ten times longer on checks than on a small model's trees.
    """

    def __init__(self, model: str, feature_names: Sequence[str]) -> None:
        # LightGBM's parser can abort the process on damaged text, so it is never shown any.
        checksum, _, text = model.partition("\n")
        if checksum != _checksum(text):
            raise JobfitError("the model is corrupt: its checksum does not match")
        if f"\nfeature_names={' '.join(feature_names)}\n" not in text:
            raise JobfitError("the model was trained on other features than this version uses")

        library = _library(ctypes.CDLL)
        self._booster, self._one_row = ctypes.c_void_p(), ctypes.c_void_p()
        weakref.finalize(self, _free, self._booster, self._one_row).atexit = False
        rounds, classes = ctypes.c_int(), ctypes.c_int()
        _check(library.LGBM_BoosterLoadModelFromString(text.encode(), byref(rounds), byref(self._booster)))
        _check(library.LGBM_BoosterGetNumClasses(self._booster, byref(classes)))
        _check(
            library.LGBM_BoosterPredictForMatSingleRowFastInit(
                self._booster, *_RAW_SCORES, _FLOAT32, len(feature_names), _OPTIONS, byref(self._one_row)
            )
        )
        # PyDLL keeps the interpreter's lock: taking it back from a busy thread would cost more than the call.
        self._predict_row = _library(ctypes.PyDLL).LGBM_BoosterPredictForMatSingleRowFast
        self._row = struct.Struct(f"{len(feature_names)}f")
        self._scores = (ctypes.c_double * classes.value)()
        self._score_count = byref(ctypes.c_int64())

    def predict_one(self, row: Sequence[float]) -> float:
        return self.predict_packed(self._row.pack(*row))

    def predict_packed(self, row: bytes) -> float:
        scores = self._scores
        if len(row) != self._row.size or self._predict_row(self._one_row, row, self._score_count, scores):
            raise JobfitError("LightGBM cannot predict from this row")
        score: float = scores[0]
        return score

    def predict_classes(self, row: bytes) -> list[float]:
        self.predict_packed(row)
        return self._scores[:]

    def predict_many(self, rows: NDArray[Any]) -> Floats:
        """A score for each row, or a row of them where the model has several classes."""
        is_double = rows.dtype == np.float64
        rows = np.ascontiguousarray(rows, np.float64 if is_double else np.float32)
        scores = np.empty((len(rows), len(self._scores)))
        matrix = (rows.ctypes, _FLOAT64 if is_double else _FLOAT32, *rows.shape, _ROW_MAJOR)
        _check(
            _library(ctypes.CDLL).LGBM_BoosterPredictForMat(
                self._booster, *matrix, *_RAW_SCORES, _OPTIONS, self._score_count, scores.ctypes
            )
        )
        return scores if len(self._scores) > 1 else scores.ravel()


@cache
def _library(kind: type[ctypes.CDLL]) -> ctypes.CDLL:
    package = importlib.util.find_spec("lightgbm")
    for folder in (package and package.submodule_search_locations) or ():
        for path in Path(folder).glob("lib/lib_lightgbm.*"):
            return kind(str(path))
    import lightgbm  # Not the wheel's layout: the package knows where else to look.

    return kind(lightgbm.libpath._LIB._name)


def _check(status: int) -> None:
    if status:
        last_error = _library(ctypes.CDLL).LGBM_GetLastError
        last_error.restype = ctypes.c_char_p
        raise JobfitError(f"LightGBM cannot use the model: {last_error().decode(errors='replace').strip()}")


def _free(booster: ctypes.c_void_p, one_row: ctypes.c_void_p) -> None:
    """Either may still be null."""
    _library(ctypes.CDLL).LGBM_FastConfigFree(one_row)
    _library(ctypes.CDLL).LGBM_BoosterFree(booster)


def parse_trees(model: str, feature_names: Sequence[str]) -> Trees:
    """Cached, so that a model parsed ahead of time costs nothing when it is put to use."""
    return _parse_trees(model, tuple(feature_names))


_parse_trees = lru_cache(maxsize=16)(Trees)
