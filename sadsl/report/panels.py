"""Drawing in one panel. A run that failed is always marked, and never moves a mean or an axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sadsl.report.curves import Floats, estimate
from sadsl.report.rates import Range, measure

BANDS = {
    "se": "mean ± standard error",
    "t": "mean and 95% Student t interval",
    "quantile": "median and 10% to 90% of runs",
    "none": "mean",
}
GREY = "0.3"
FAILURE_MARK: dict[str, Any] = {"marker": "x", "linestyle": "none", "markersize": 5, "clip_on": False}

# Matplotlib's tick arithmetic overflows near the largest float.
_LARGEST = 1e150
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
    runs: int
    optimum: Floats
    predicted_slope: float | None = None

    @property
    def kept(self) -> Floats:
        return np.where(self.lost, np.nan, self.values)


def _drawable(values: Floats) -> Floats:
    return np.clip(values, -_LARGEST, _LARGEST)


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


def draw_lines(axes: Axes, series: Sequence[Series], band: str, dots: bool) -> None:
    log_x, log_y = axes.get_xscale() == "log", axes.get_yscale() == "log"

    def visible(own: Series, values: Floats) -> Floats:
        return np.where((log_x & (own.x <= 0)) | (log_y & (values <= 0)), np.nan, _drawable(values))

    bands, hidden = [], False
    for own in series:
        centre, low, high = _centre_and_band(_drawable(own.kept), band)
        hidden |= log_y and bool((centre[own.x > 0] <= 0).any())
        marker = "o" if dots or len(own.x) == 1 else None
        axes.plot(own.x, visible(own, centre), color=own.color, marker=marker, markersize=3.5, label=own.name)
        shown = ~np.isnan(visible(own, centre))
        bands.append((own, np.where(shown, low, np.nan), high))
    _draw_optima(axes, series, visible)
    if not dots:
        _draw_failed_paths(axes, series, visible)
    if log_y:
        # A band that reaches zero would stretch a log axis without end.
        axes.set_ylim(axes.get_ylim())
    for own, low, high in bands:
        low = np.maximum(low, axes.get_ylim()[0]) if log_y else low
        axes.fill_between(own.x, low, high, color=own.color, alpha=0.2, linewidth=0)
    for own in series:
        at = np.maximum(own.failed_x, 1) if log_x and not dots else own.failed_x
        if len(at):
            axes.plot(at, np.ones(len(at)), color=own.color, transform=axes.get_xaxis_transform(), **FAILURE_MARK)
    _note(axes, series, ["values ≤ 0 not shown"] * hidden)


def _draw_optima(axes: Axes, series: Sequence[Series], visible: Any) -> None:
    known = [own for own in series if not np.isnan(own.optimum).all()]
    values = np.concatenate([own.optimum for own in known] or [np.zeros(0)])
    shared = len(known) == 1 or all(np.array_equal(own.optimum, known[0].optimum) for own in known)
    if len(values) and np.allclose(values, values[0], rtol=1e-9, atol=0):
        if values[0] > 0 or axes.get_yscale() != "log":
            axes.axhline(values[0], color=GREY, linestyle=":", linewidth=1, label="optimum")
        return
    for own in known[:1] if shared else known:
        axes.plot(own.x, visible(own, own.optimum), color=GREY if shared else own.color, linestyle=":", linewidth=1)


def _draw_failed_paths(axes: Axes, series: Sequence[Series], visible: Any) -> None:
    limits = axes.get_ylim() if any(not own.lost.all() for own in series) else None
    for own in series:
        for path in own.values[own.lost[:, 0]][:_MOST_FAILED_PATHS]:
            axes.plot(own.x, visible(own, path), color=own.color, linewidth=0.5, alpha=0.5)
    if limits and any(own.lost.any() for own in series):
        axes.set_ylim(limits)


def _note(axes: Axes, series: Sequence[Series], notes: list[str]) -> None:
    if failed := sum(len(own.failed_x) for own in series):
        notes = [f"{failed:,} of {sum(own.runs for own in series):,} runs failed (×)", *notes]
    if any(np.isnan(own.values[:, -1]).sum() > own.lost[:, -1].sum() for own in series):
        notes = [*notes, "NaN values left out"]
    if notes:
        box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 1}
        place = {"transform": axes.transAxes, "ha": "right", "va": "top"}
        axes.text(0.98, 0.95, "\n".join(notes), color="#b2182b", fontsize="small", bbox=box, **place)  # type: ignore[arg-type]


def draw_slopes(axes: Axes, series: Sequence[Series], fit: Range | None) -> None:
    """The fitted line over its range, and the predicted slope through the fitted line's middle."""
    axes.set_ylim(axes.get_ylim())
    handles = []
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
            predicted = line.mean() + own.predicted_slope * (np.log(ends) - np.log(ends).mean())
            axes.plot(ends, np.exp(predicted), color=own.color, linestyle="-.", linewidth=0.8)
            text += f", predicted {own.predicted_slope:z.2f}"
        handles.append(Line2D([], [], color=own.color, label=text.replace("-", "−")))
    if 0 < len(handles) <= _MOST_SLOPE_LABELS:
        axes.legend(handles=handles, fontsize="small", loc="best", handlelength=1, labelspacing=0.2, framealpha=0.7)


def draw_distributions(axes: Axes, series: Sequence[Series]) -> None:
    """A box and every run's final value, for each series."""
    hidden = False
    for place, own in enumerate(series):
        final = _drawable(own.kept[:, -1])
        final = final[~np.isnan(final)]
        hidden |= axes.get_yscale() == "log" and bool((final <= 0).any())
        if len(final):
            style = {"color": GREY, "linewidth": 0.8}
            lines = {f"{part}props": style for part in ("box", "whisker", "cap", "median")}
            axes.boxplot(final, positions=[place], widths=0.6, showfliers=False, manage_ticks=False, **lines)  # type: ignore[arg-type]
        jitter = np.random.default_rng(0).uniform(-0.22, 0.22, own.runs) + place
        alpha = min(0.7, 10 / np.sqrt(own.runs))
        axes.scatter(jitter[: len(final)], final, s=9, color=own.color, alpha=alpha, linewidths=0, zorder=3)
        if failed := len(own.failed_x):
            top = axes.get_xaxis_transform()
            axes.plot(jitter[-failed:], np.ones(failed), color=own.color, transform=top, **FAILURE_MARK)
        axes.plot([place - 0.45, place + 0.45], [own.optimum[-1]] * 2, color=GREY, linestyle=":", linewidth=1)
    slanted = sum(len(own.name) + 2 for own in series) > 40
    tilt: dict[str, Any] = {"rotation": 40, "ha": "right"} if slanted else {}
    axes.set_xticks(range(len(series)), [own.name for own in series], **tilt)
    axes.set_xlim(-0.6, len(series) - 0.4)
    _note(axes, series, ["values ≤ 0 not shown"] * hidden)
