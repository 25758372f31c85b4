"""Measured rates: the log-log slope of a mean curve, with an interval from resampling its seeds."""

from __future__ import annotations

from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from sadsl.report.curves import Floats, t_quantile
from sadsl.report.options import Range

DEFAULT_DECADES = 2
_LEAST_POINTS = 4
_MOST_POINTS = 256
_RESAMPLES = 200
# A power law may bend by this much between the halves of the range: as a slope, and as a share of its slope.
_BEND = 0.1
_RELATIVE_BEND = 0.3
# It may also wander this far from its line, in natural logarithms, beyond what the noise of the seeds explains.
_WANDER = 0.15


@frozen
class Rate:
    """The mean is about `exp(intercept) * x**slope` from `start` to `stop`, unless `objection` says why not."""

    start: float
    stop: float
    slope: float = np.nan
    intercept: float = np.nan
    half_width: float = np.nan
    objection: str | None = None


def measure(x: NDArray[Any], values: Floats, fit: Range | None = None) -> Rate | None:
    """`values` is over `(seed, x)`, with `x` rising. The result is None where there is too little to fit."""
    start, stop = fit or (x[-1] / 10**DEFAULT_DECADES, x[-1])
    inside = np.flatnonzero((x > 0) & (x >= start) & (x <= stop))
    inside = inside[~np.isnan(values[:, inside]).any(axis=0)]
    if len(inside) < _LEAST_POINTS or not len(values):
        return None
    if len(inside) > _MOST_POINTS:
        wanted = np.geomspace(x[inside[0]], x[inside[-1]], _MOST_POINTS)
        inside = inside[np.unique(np.searchsorted(x[inside], wanted).clip(max=len(inside) - 1))]
    start, stop, values = float(x[inside[0]]), float(x[inside[-1]]), values[:, inside]
    with np.errstate(all="ignore"):
        log_x, log_mean = np.log(x[inside].astype(float)), np.log(values.mean(axis=0))
        if not np.isfinite(log_mean).all():
            return Rate(start, stop, objection="its mean is not positive and finite throughout")
        resampled = _resampled_log_means(values)

    # Each decade counts the same, however the checkpoints are spaced.
    gaps = np.diff(log_x, prepend=log_x[0], append=log_x[-1])
    weights = (gaps[1:] + gaps[:-1]) / gaps.sum() / 2
    whole = _slope_of(log_x, weights)
    slope = float(whole @ log_mean)
    intercept = float(weights @ (log_mean - slope * log_x))

    def half_width(functional: Floats) -> float:
        if len(resampled) < 2:
            return np.nan
        seeds = len(values)
        return float(np.std(resampled @ functional) * np.sqrt(seeds / (seeds - 1)) * t_quantile(seeds))

    middle = int(np.clip(np.searchsorted(log_x, (log_x[0] + log_x[-1]) / 2), 1, len(log_x) - 2))
    early = _slope_of(log_x, weights * (log_x <= log_x[middle]))
    late = _slope_of(log_x, weights * (log_x >= log_x[middle]))
    residuals = log_mean - intercept - slope * log_x
    if len(resampled) >= 2:
        noise, doubt = float(weights @ resampled.var(axis=0)), half_width(late - early)
    else:
        # One run has only its own roughness to say how noisy it is.
        noise = float(np.mean(np.diff(residuals) ** 2) / 2)
        doubt = 2 * np.sqrt(noise) * float(np.linalg.norm(late - early))

    objection = None
    if abs((late - early) @ log_mean) > max(_BEND, _RELATIVE_BEND * abs(slope)) + doubt:
        objection = f"its slope goes from {early @ log_mean:.2f} to {late @ log_mean:.2f}"
    elif weights @ residuals**2 > max(_WANDER, 0.03 * np.ptp(log_mean)) ** 2 + 4 * noise:
        objection = "it strays from a straight line by more than its noise"
    return Rate(start, stop, slope, intercept, half_width(whole), objection)


def _slope_of(log_x: Floats, weights: Floats) -> Floats:
    """The linear functional that takes a curve to its weighted least-squares slope."""
    centred = log_x - np.average(log_x, weights=weights)
    return np.asarray(weights * centred / (weights @ centred**2))


def _resampled_log_means(values: Floats) -> Floats:
    """Whole runs are resampled, since the checkpoints of one run are far from independent."""
    seeds = len(values)
    if seeds < 2:
        return values[:0]
    generator = np.random.default_rng(0)
    counts = np.array([np.bincount(generator.integers(seeds, size=seeds), minlength=seeds) for _ in range(_RESAMPLES)])
    means = np.log(counts / seeds @ values)
    return np.asarray(means[np.isfinite(means).all(axis=1)])
