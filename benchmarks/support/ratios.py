"""Throughput against a baseline, from short blocks that took turns."""

import numpy as np


def throughput_ratio(baseline_seconds, seconds) -> dict[str, float]:
    """Of the total times, with a 95% interval from resampling whole rounds."""
    pairs = np.column_stack((baseline_seconds, seconds))
    totals = pairs[np.random.default_rng(0).integers(len(pairs), size=(2000, len(pairs)))].sum(axis=1)
    low, high = np.percentile(totals[:, 0] / totals[:, 1], (2.5, 97.5))
    ratio = sum(baseline_seconds) / sum(seconds)
    return {"ratio": round(ratio, 3), "low": round(float(low), 3), "high": round(float(high), 3)}


def show_ratio(found: dict[str, float]) -> str:
    return f"{found['ratio']:.2f} ({found['low']:.2f} to {found['high']:.2f})"
