"""The LSTM of Ishii, Takahashi, Shimomura and Takizawa: 24 hours in, 32 hidden units, 24 hours out."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jobfit.extras import require
from jobfit.forecast.demand import Floats, Integers, Predict, Series

STEPS = 1500

_WINDOW = 24
_HIDDEN = 32
_BATCH = 64
_YEAR_HOURS = 365.2425 * 24
_STEPS_A_CHECK = 50
_PATIENCE = 10
_HELD_OUT_SHARE = 0.15


def learn_lstm(
    series: Series,
    synthetic: Sequence[Series] = (),
    *,
    absolute_loss: bool = False,
    steps: int = STEPS,
    advance: Callable[[int], None] = lambda steps: None,
) -> Predict:
    """The study's loss is the squared error. Training stops when the latest real hours no longer gain."""
    torch = require("torch", "deep")
    torch.set_num_threads(1)  # The network is too small to gain from more.
    torch.manual_seed(0)
    mean, spread = float(np.nanmean(series.values)), float(np.nanstd(series.values)) or 1.0
    recurrent = torch.nn.LSTM(5, _HIDDEN, batch_first=True)
    dense = torch.nn.Linear(_HIDDEN, _WINDOW)
    network = torch.nn.ModuleList([recurrent, dense])
    loss = torch.nn.functional.l1_loss if absolute_loss else torch.nn.functional.mse_loss

    def next_day(past: Any, first_hours: Integers) -> Any:
        angles = 2 * np.pi * (first_hours[:, None] + np.arange(_WINDOW))[:, :, None] / [24, _YEAR_HOURS]
        clock = torch.tensor(np.concatenate([np.sin(angles), np.cos(angles)], axis=2), dtype=torch.float32)
        return dense(recurrent(torch.cat([past[:, :, None], clock], dim=2))[0][:, -1])

    def error(windows: Floats, first_hours: Integers) -> Any:
        scaled = torch.tensor(np.nan_to_num((windows - mean) / spread), dtype=torch.float32)
        is_known = torch.tensor(~np.isnan(windows[:, _WINDOW:]))
        return loss(next_day(scaled[:, :_WINDOW], first_hours)[is_known], scaled[:, _WINDOW:][is_known])

    windows, hours = _windows(series)
    split = round(len(hours) * (1 - _HELD_OUT_SHARE))
    held_out = windows[split:], hours[split:]
    parts = [(windows[:split], hours[:split]), *map(_windows, synthetic)]
    windows, hours = np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    optimizer = torch.optim.Adam(network.parameters(), lr=0.003)
    chance = np.random.default_rng(0)
    errors: list[float] = []
    best = network.state_dict()
    for _ in range(steps // _STEPS_A_CHECK):
        for batch in chance.integers(len(hours), size=(_STEPS_A_CHECK, _BATCH)):
            optimizer.zero_grad()
            error(windows[batch], hours[batch]).backward()
            optimizer.step()
        advance(_STEPS_A_CHECK)
        with torch.no_grad():
            errors.append(float(error(*held_out)))
        if errors[-1] == min(errors):
            best = copy.deepcopy(network.state_dict())
        elif len(errors) - np.argmin(errors) > _PATIENCE:
            break
    network.load_state_dict(best)

    def predict(series: Series, origins: Integers, leads: Integers) -> Floats:
        """Beyond a day, it is fed its own forecast."""
        starts, rows = np.unique(origins - _WINDOW, return_inverse=True)
        past = sliding_window_view(np.nan_to_num((series.values - mean) / spread), _WINDOW)[starts]
        days = [torch.tensor(past, dtype=torch.float32)]
        with torch.no_grad():
            for day in range(leads.max() // _WINDOW + 1):
                days.append(next_day(days[-1], series.first_hour + starts + day * _WINDOW))
        values: Floats = torch.cat(days[1:], dim=1).double().numpy()[rows, leads] * spread + mean
        return values.clip(0)

    return predict


def _windows(series: Series) -> tuple[Floats, Integers]:
    windows = sliding_window_view(series.values, 2 * _WINDOW)
    starts = np.flatnonzero(~np.isnan(windows[:, _WINDOW]))
    return windows[starts], series.first_hour + starts
