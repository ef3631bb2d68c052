"""The LSTM of Ishii, Takahashi, Shimomura and Takizawa: 24 hours in, 32 hidden units, 24 hours out."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jobfit.arrays import Floats, Integers
from jobfit.extras import seeded_torch

STEPS = 1500

_WINDOW = 24
_INPUTS = 5  # The value, and the sine and cosine of the time of day and of the year.
_HIDDEN = 32
_BATCH = 64
_YEAR_HOURS = 365.2425 * 24
_STEPS_A_CHECK = 50
_PATIENCE_CHECKS = 10
_LEARNING_RATE = 0.003
_HELD_OUT_SHARE = 0.15


class Series(Protocol):
    """A value for each hour from `first_hour` on. NaN is unknown."""

    @property
    def first_hour(self) -> int: ...
    @property
    def values(self) -> Floats: ...


class _Windows(NamedTuple):
    """Stretches of two days: the first is given, and the second is to be forecast."""

    values: Floats
    first_hours: Integers

    @classmethod
    def of(cls, series: Series) -> "_Windows":
        values = sliding_window_view(series.values, 2 * _WINDOW)
        starts = np.flatnonzero(~np.isnan(values[:, _WINDOW]))
        return cls(values[starts], series.first_hour + starts)

    def part(self, rows: slice | Integers) -> "_Windows":
        return _Windows(self.values[rows], self.first_hours[rows])


def learn_lstm(
    series: Series,
    synthetic: Sequence[Series] = (),
    *,
    absolute_loss: bool = False,
    steps: int = STEPS,
) -> Callable[[Series, Integers, Integers], Floats]:
    """The study's loss is the squared error. Training stops when the latest real hours no longer gain."""
    real = _Windows.of(series)
    split = round(len(real.values) * (1 - _HELD_OUT_SHARE))
    parts = [real.part(slice(split)), *map(_Windows.of, synthetic)]
    training = _Windows(
        np.concatenate([part.values for part in parts]), np.concatenate([part.first_hours for part in parts])
    )
    lstm = _Lstm(series, absolute_loss)
    lstm.train(training, real.part(slice(split, None)), steps)
    return lstm.predict


class _Lstm:
    def __init__(self, series: Series, absolute_loss: bool) -> None:
        self._torch = torch = seeded_torch(0)
        self._mean = float(np.nanmean(series.values))
        self._deviation = float(np.nanstd(series.values)) or 1.0
        self._recurrent = torch.nn.LSTM(_INPUTS, _HIDDEN, batch_first=True)
        self._dense = torch.nn.Linear(_HIDDEN, _WINDOW)
        self._loss = torch.nn.functional.l1_loss if absolute_loss else torch.nn.functional.mse_loss

    def train(self, training: _Windows, held_out: _Windows, steps: int) -> None:
        network = self._torch.nn.ModuleList([self._recurrent, self._dense])
        optimizer = self._torch.optim.Adam(network.parameters(), lr=_LEARNING_RATE)
        random = np.random.default_rng(0)
        errors: list[float] = []
        best = network.state_dict()
        for _ in range(steps // _STEPS_A_CHECK):
            for batch in random.integers(len(training.values), size=(_STEPS_A_CHECK, _BATCH)):
                optimizer.zero_grad()
                self._error(training.part(batch)).backward()
                optimizer.step()
            with self._torch.no_grad():
                errors.append(float(self._error(held_out)))
            if errors[-1] == min(errors):
                best = copy.deepcopy(network.state_dict())
            elif len(errors) - np.argmin(errors) > _PATIENCE_CHECKS:
                break
        network.load_state_dict(best)

    def predict(self, series: Series, origins: Integers, leads: Integers) -> Floats:
        """Beyond a day, it is fed its own forecast."""
        starts, rows = np.unique(origins - _WINDOW, return_inverse=True)
        days = [self._scaled(sliding_window_view(series.values, _WINDOW)[starts])]
        with self._torch.no_grad():
            for day in range(leads.max() // _WINDOW + 1):
                days.append(self._next_day(days[-1], series.first_hour + starts + day * _WINDOW))
        scaled: Floats = self._torch.cat(days[1:], dim=1).double().numpy()[rows, leads]
        return (scaled * self._deviation + self._mean).clip(0)

    def _error(self, windows: _Windows) -> Any:
        scaled = self._scaled(windows.values)
        predicted, actual = self._next_day(scaled[:, :_WINDOW], windows.first_hours), scaled[:, _WINDOW:]
        is_known = self._torch.tensor(~np.isnan(windows.values[:, _WINDOW:]))
        return self._loss(predicted[is_known], actual[is_known])

    def _next_day(self, past: Any, first_hours: Integers) -> Any:
        hours = first_hours[:, None] + np.arange(_WINDOW)
        angles = 2 * np.pi * hours[:, :, None] / [24, _YEAR_HOURS]
        clock = self._tensor(np.concatenate([np.sin(angles), np.cos(angles)], axis=2))
        states, _ = self._recurrent(self._torch.cat([past[:, :, None], clock], dim=2))
        return self._dense(states[:, -1])

    def _scaled(self, values: Floats) -> Any:
        """An unknown hour counts at the mean."""
        return self._tensor(np.nan_to_num((values - self._mean) / self._deviation))

    def _tensor(self, values: Floats) -> Any:
        return self._torch.tensor(values, dtype=self._torch.float32)
