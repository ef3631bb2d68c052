"""Columns as a tabular GAN sees them. A number becomes its mode, one-hot, and its place within that mode."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from jobfit.arrays import Floats, Integers
from jobfit.extras import require

_MOST_MODES = 10
_LEAST_WEIGHT = 0.005
_FITTED_VALUES = 3000
_DEVIATIONS = 4


@dataclass(frozen=True, slots=True)
class Modes:
    """A variational Gaussian mixture. One more mode stands for unknown, where any value is."""

    weights: Floats
    means: Floats
    deviations: Floats
    has_unknown: bool

    @classmethod
    def of(cls, values: Floats, random: np.random.Generator) -> Self:
        known = random.choice(values[~np.isnan(values)], _FITTED_VALUES)
        mixture = require("sklearn.mixture", "deep").BayesianGaussianMixture(
            n_components=min(_MOST_MODES, len(np.unique(known))),
            weight_concentration_prior=1e-3,
            covariance_type="diag",
            covariance_prior=[0.01 * known.var() + 1e-6],
            max_iter=50,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore"):  # That it has not converged: rough modes will do.
            mixture.fit(known[:, None])
        kept = mixture.weights_ > _LEAST_WEIGHT
        return cls(
            mixture.weights_[kept],
            mixture.means_[kept, 0],
            np.sqrt(mixture.covariances_[kept, 0]),
            bool(np.isnan(values).any()),
        )

    @property
    def count(self) -> int:
        return len(self.means) + self.has_unknown

    def encode(self, values: Floats, random: np.random.Generator) -> tuple[Integers, Floats]:
        apart = (np.nan_to_num(values)[:, None] - self.means) / self.deviations
        likelihoods = np.log(self.weights / self.deviations) - apart**2 / 2
        modes = (likelihoods + random.gumbel(size=apart.shape)).argmax(axis=1)
        places = (apart[np.arange(len(values)), modes] / _DEVIATIONS).clip(-0.99, 0.99)
        return np.where(np.isnan(values), len(self.means), modes), np.where(np.isnan(values), 0, places)

    def decode(self, modes: Integers, places: Floats) -> Floats:
        means, deviations = np.append(self.means, np.nan)[modes], np.append(self.deviations, 0)[modes]
        values: Floats = means + places * _DEVIATIONS * deviations
        return values
