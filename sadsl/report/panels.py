"""Drawing in one panel. A run that failed is always marked, and never moves a mean or an axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sadsl.report.curves import Floats, estimate
from sadsl.report.options import Range
from sadsl.report.rates import measure

GREY = "0.3"
OPTIMUM_LINE: dict[str, Any] = {"linestyle": ":", "linewidth": 1}
FAILURE_MARK: dict[str, Any] = {"marker": "x", "linestyle": "none", "markersize": 5, "clip_on": False}

# Matplotlib's tick arithmetic overflows near the largest float.
_LARGEST = 1e150
_DEEPEST_BAND = 30  # how many times smaller than its curve a band may stretch a log axis
_MOST_FAILED_PATHS = 10
_MOST_SLOPE_LABELS = 6


@frozen(eq=False)
class Series:
    """One colour in one panel. `values` is over `(seed, x)`, and `lost` marks the entries of failed runs."""

    name: str
    color: Any
    x: Floats
    values: Floats
    lost: Any
    failed_x: Floats
    optimum: Floats
    predicted_slope: float | None = None

    @property
    def kept(self) -> Floats:
        return np.where(self.lost, np.nan, self.values)


def _visible(axes: Axes, values: Floats, x: Floats | float = 1.0) -> Floats:
    """`values`, with NaN where the axes cannot show them."""
    off = (axes.get_xscale() == "log") & (np.asarray(x) <= 0) | (axes.get_yscale() == "log") & (values <= 0)
    return np.where(off | (np.abs(values) > _LARGEST), np.nan, values)


def _omissions(axes: Axes, values: Floats) -> set[str]:
    found = {
        "values ≤ 0 not shown": axes.get_yscale() == "log" and (values <= 0).any(),
        f"values beyond {_LARGEST:.0e} not shown": (np.abs(values) > _LARGEST).any(),
    }
    return {note for note, applies in found.items() if applies}


def _centre_and_band(values: Floats, band: str) -> tuple[Floats, Floats, Floats]:
    if band == "quantile":
        quantiles = np.full((3, values.shape[1]), np.nan)
        some = ~np.isnan(values).all(axis=0)
        if some.any():
            quantiles[:, some] = np.nanquantile(values[:, some], [0.5, 0.1, 0.9], axis=0)
        return quantiles[0], quantiles[1], quantiles[2]
    mean = estimate(values)
    half = mean.half_width if band == "t" else mean.standard_error * (band == "se")
    return mean.mean, mean.mean - half, mean.mean + half


def draw_lines(axes: Axes, series: Sequence[Series], band: str, dots: bool) -> set[str]:
    """Returns notes on what could not be drawn."""
    log_x, log_y = axes.get_xscale() == "log", axes.get_yscale() == "log"
    bands, notes = [], set()
    for own in series:
        with np.errstate(all="ignore"):
            centre, low, high = _centre_and_band(own.kept, band)
        notes |= _omissions(axes, centre[(own.x > 0) | (not log_x)])
        centre, marker = _visible(axes, centre, own.x), "o" if dots or len(own.x) == 1 else None
        axes.plot(own.x, centre, color=own.color, marker=marker, markersize=3.5, label=own.name)
        low, high = np.clip([np.where(np.isnan(centre), np.nan, low), high], -_LARGEST, _LARGEST)
        bands.append((own, low, high))
        if log_y:
            for edge in (np.where(low > centre / _DEEPEST_BAND, low, np.nan), np.where(centre > 0, high, np.nan)):
                axes.update_datalim(np.column_stack([own.x, edge]), updatex=False)
    _draw_optima(axes, series)
    if not dots and all(own.lost.all() for own in series):
        # With no mean to show, show how the runs went wrong.
        for own in series:
            for path in own.values[:_MOST_FAILED_PATHS]:
                axes.plot(own.x, _visible(axes, path, own.x), color=own.color, linewidth=0.5, alpha=0.6)
                notes |= _omissions(axes, path)
    if log_y:
        # A band that reaches zero would stretch a log axis without end.
        axes.set_ylim(axes.get_ylim())
    for own, low, high in bands:
        low = np.maximum(low, axes.get_ylim()[0]) if log_y else low
        axes.fill_between(own.x, low, high, color=own.color, alpha=0.2, linewidth=0)
        _mark_failures(axes, np.maximum(own.failed_x, 1) if log_x and not dots else own.failed_x, own.color)
    return notes


def _mark_failures(axes: Axes, x: Floats, color: Any) -> None:
    if len(x):
        axes.plot(x, np.ones(len(x)), color=color, transform=axes.get_xaxis_transform(), **FAILURE_MARK)


def _draw_optima(axes: Axes, series: Sequence[Series]) -> None:
    known = [own for own in series if not np.isnan(own.optimum).all()]
    values = np.concatenate([own.optimum for own in known] or [np.zeros(0)])
    if len(values) and np.allclose(values, values[0], rtol=1e-9, atol=0):
        if not np.isnan(_visible(axes, values)[0]):
            axes.axhline(values[0], color=GREY, label="optimum", **OPTIMUM_LINE)
        return
    shared = all(np.array_equal(own.optimum, known[0].optimum) for own in known)
    for own in known[:1] if shared else known:
        axes.plot(own.x, _visible(axes, own.optimum, own.x), color=GREY if shared else own.color, **OPTIMUM_LINE)


def draw_slopes(axes: Axes, series: Sequence[Series], fit: Range | None) -> None:
    """The fitted line over its range, and the predicted slope a little above it."""
    axes.set_ylim(axes.get_ylim())
    handles, lift = [], np.ptp(np.log(axes.get_ylim())) / 20
    for own in series:
        rate = measure(own.x, own.kept[~own.lost.all(axis=1)], fit)
        if rate is None:
            continue
        ends, text = np.array([rate.start, rate.stop]), "no power law"
        line = rate.intercept + rate.slope * np.log(ends)
        if rate.objection is None:
            axes.plot(ends, np.exp(line), color="black", linestyle="--", linewidth=0.8)
            text = f"slope {rate.slope:z.2f}" + f" ± {rate.half_width:.2f}" * bool(np.isfinite(rate.half_width))
        if own.predicted_slope is not None:
            predicted = line.mean() + lift + own.predicted_slope * (np.log(ends) - np.log(ends).mean())
            axes.plot(ends, np.exp(predicted), color=own.color, linestyle="-.", linewidth=0.8)
            text += f", predicted {own.predicted_slope:z.2f}"
        handles.append(Line2D([], [], color=own.color, label=text.replace("-", "−")))
    if 0 < len(handles) <= _MOST_SLOPE_LABELS:
        axes.set_ylim(bottom=axes.get_ylim()[0] / np.exp(lift * (1 + 1.6 * len(handles))))  # room for the labels
        axes.legend(
            handles=handles, fontsize="small", loc="lower left", handlelength=1, labelspacing=0.2, frameon=False
        )


def draw_distributions(axes: Axes, series: Sequence[Series]) -> set[str]:
    """A box and every run's final value, for each series. Returns notes on what could not be drawn."""
    notes = set()
    for place, own in enumerate(series):
        final = own.kept[:, -1]
        notes |= _omissions(axes, final)
        final = np.clip(final[~np.isnan(final)], -2 * _LARGEST, 2 * _LARGEST)
        if len(final):
            style = {"color": GREY, "linewidth": 0.8}
            lines = {f"{part}props": style for part in ("box", "whisker", "cap", "median")}
            axes.boxplot(final, positions=[place], widths=0.6, showfliers=False, manage_ticks=False, **lines)  # type: ignore[arg-type]
        jitter = np.random.default_rng(0).uniform(-0.22, 0.22, len(own.values)) + place
        dots: dict[str, Any] = {"s": 9, "alpha": min(0.7, 10 / np.sqrt(len(jitter))), "linewidths": 0, "zorder": 3}
        axes.scatter(jitter[: len(final)], _visible(axes, final), color=own.color, **dots)
        _mark_failures(axes, jitter[len(jitter) - len(own.failed_x) :], own.color)
        axes.plot([place - 0.45, place + 0.45], [own.optimum[-1]] * 2, color=GREY, **OPTIMUM_LINE)
    slanted = sum(len(own.name) + 2 for own in series) > 40
    tilt: dict[str, Any] = {"rotation": 40, "ha": "right"} if slanted else {}
    axes.set_xticks(range(len(series)), [own.name for own in series], **tilt)
    axes.set_xlim(-0.6, len(series) - 0.4)
    return notes
