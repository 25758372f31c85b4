"""Figures: which curves go in which panel, in which colour."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import IO, Any

import matplotlib
import numpy as np
from attrs import evolve
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sadsl.diagnostics import Error
from sadsl.report.curves import ENTRY, Curve, Floats, curves, describe, estimate, label
from sadsl.report.options import BANDS, Options, choose
from sadsl.report.panels import FAILURE_MARK, GREY, OPTIMUM_LINE, Series, draw_distributions, draw_lines, draw_slopes
from sadsl.results import Results

MAX_PANELS = 60
_MOST_COLUMNS = 5
_MOST_ENTRIES = 64
_MOST_LEGEND_COLORS = 12
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": True,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.3,
    "legend.edgecolor": "none",
    "text.usetex": False,
}
# Fonts that publishers accept, and files that are the same each time.
_SAVING: Any = {"pdf.fonttype": 42, "svg.hashsalt": "sadsl"}
_UNDATED: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def _text(text: str) -> str:
    return text.replace("$", r"\$")


def _gather(studies: Sequence[tuple[str | None, Results]], tracks: tuple[str, ...]) -> list[Curve]:
    """Scalar curves. Studies are told apart by their specs' names, or else by their folders'."""
    found = [list(curves(results)) for _, results in studies]
    names = [results.attrs.get("name", "") for _, results in studies]
    specs = [{curve.where.get("spec", name) for curve in own} for own, name in zip(found, names, strict=True)]
    clash = sum(map(len, specs)) > len(set().union(*specs))
    folders = [folder for folder, _ in studies]
    if None in folders or len(set(folders)) < len(folders):
        folders = [f"{name} {i + 1}" for i, name in enumerate(names)]
    joined = []
    for own, folder, name in zip(found, folders, names, strict=True):
        for curve in own:
            spec = curve.where.get("spec", name)
            if clash:
                spec = f"{folder}: {spec}" if "spec" in curve.where else folder
            joined.append(evolve(curve, where={"spec": spec} | curve.where | {"spec": spec}))

    available = list(dict.fromkeys(curve.track for curve in joined))
    if not available:
        raise Error("there is nothing to plot: the spec has no `track`")
    scalar = list(dict.fromkeys(curve.track for curve in joined if curve.values.ndim == 2))
    chosen = []
    for track in dict.fromkeys([choose(name, available, "track") for name in tracks] or scalar or available):
        for curve in (curve for curve in joined if curve.track == track):
            if (size := math.prod(curve.values.shape[2:])) > _MOST_ENTRIES:
                raise Error(f"`{track}` has {size:,} entries, too many to plot", hint="track a summary, such as a norm")
            chosen += [evolve(own, where=own.where | ({ENTRY: i} if i else {})) for i, own in curve.entries()]
    return chosen


def _default_color(sizes: dict[str, int]) -> str | None:
    """Specs are compared in one panel where that leaves few panels. Otherwise the longest sweep makes the fewest."""
    if "spec" in sizes and math.prod(sizes.values()) <= sizes["spec"] * _MOST_COLUMNS:
        return "spec"
    return max(reversed(sizes), key=sizes.__getitem__, default=None)


def _colors(values: Sequence[Any]) -> dict[Any, Any]:
    """Numbers get colours in their order, and names colours that differ."""
    numeric = not any(isinstance(value, str) for value in values)
    if len(values) <= (3 if numeric else len(_PALETTE)):
        return dict(zip(values, _PALETTE, strict=False))
    shades = matplotlib.colormaps["viridis" if numeric else "turbo"](np.linspace(0, 0.88, len(values)))
    return dict(zip(sorted(values) if numeric else values, map(tuple, shades), strict=True))


def _over_steps(curve: Curve, name: str, color: Any) -> Series:
    steps = curve.steps.astype(float)
    optimum = np.full(len(steps), np.nan if curve.optimum is None else curve.optimum)
    lost = np.broadcast_to(curve.failed[:, None], curve.values.shape)
    failed_x = curve.failed_at[curve.failed].astype(float)
    return Series(name, color, steps, curve.values, lost, failed_x, optimum, curve.predicted_slope)


def _over_param(own: list[Curve], x: str, places: dict[Any, float], name: str, color: Any) -> Series:
    """Final values. A study that lacks the param has the same ones all along."""
    by_place = sorted(((places[v], c) for c in own for v in places if c.where.get(x, v) == v), key=lambda p: p[0])
    where, lost = np.array([p for p, _ in by_place]), np.stack([c.failed for _, c in by_place], axis=1)
    values = np.stack([c.values[:, -1] for _, c in by_place], axis=1)
    optimum = np.array([c.optimum for _, c in by_place], float)
    return Series(name, color, where, values, lost, where[np.nonzero(lost)[1]], optimum)


def draw(
    studies: Sequence[tuple[str | None, Results]], options: Options, new_figure: Callable[..., Figure] | None = None
) -> Figure:
    """A colour for each value of one sweep, and a panel for each track and each value of the others."""
    chosen = _gather(studies, options.tracks)
    if options.distribution:
        options = evolve(options, x=None, color=options.x or options.color)
    levels: dict[str, dict[Any, None]] = defaultdict(dict)
    for curve in chosen:
        for dim, value in curve.where.items():
            levels[dim][value] = None
    x = options.x and choose(options.x, list(levels), "sweep")
    dims = [dim for dim in levels if dim != x and (dim != "spec" or len(levels[dim]) > 1)]
    color = _default_color({dim: len(levels[dim]) for dim in dims if len(levels[dim]) > 1})
    color = choose(options.color, dims, "sweep to colour by") if options.color else color
    dims = [dim for dim in dims if dim != color]

    tracks = list(dict.fromkeys(curve.track for curve in chosen))
    sizes = [len(levels[dim]) for dim in dims]
    if (count := len(tracks) * math.prod(sizes)) > MAX_PANELS:
        raise Error(f"this figure would have {count:,} panels", hint="choose a --track, or put a sweep on --x")
    per_track = math.prod(sizes)
    across = next((size for size in reversed(sizes) if size > 1), len(tracks))
    columns = math.ceil(across / math.ceil(across / _MOST_COLUMNS))
    colors = _colors(list(levels[color])) if color else {}

    panels = {}
    for number in range(count):
        track, cell = tracks[number // per_track], np.unravel_index(number % per_track, sizes)
        where = {dim: list(levels[dim])[i] for dim, i in zip(dims, cell, strict=True)}
        if own := [c for c in chosen if c.track == track and all(c.where.get(d, v) == v for d, v in where.items())]:
            panels[number] = where, own
    rows = sorted({number // columns for number in panels})

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # Panels say for themselves what a log axis hides.
        warnings.filterwarnings("ignore", ".*no positive values")
        width, height = (4.8, 3.1) if count == 1 else (3.2, 2.4)
        figure = (new_figure or Figure)(figsize=(width * columns, height * len(rows) + 0.5), layout="constrained")
        for number, (where, own) in panels.items():
            axes = figure.add_subplot(
                len(rows), columns, rows.index(number // columns) * columns + number % columns + 1
            )
            if number % columns == 0 or number % per_track == 0 or number - 1 not in panels:
                axes.set_ylabel(_text(own[0].track))
            notes = _panel(axes, own, colors, color, list(levels[x]) if x else [], options)
            _title(axes, describe(where), own, notes)
        _legend(figure, chosen, colors, color, options)
    return figure


def _panel(
    axes: Axes, shown: list[Curve], colors: dict[Any, Any], color: str | None, ticks: list[Any], options: Options
) -> set[str]:
    by_color: dict[Any, list[Curve]] = defaultdict(list)
    for curve in shown:
        by_color[curve.where.get(color) if color else None].append(curve)
    named = any(isinstance(tick, str) for tick in ticks)
    places = {tick: float(i if named else tick) for i, tick in enumerate(ticks)}
    series = []
    for value, own in by_color.items():
        style = "" if value is None else _text(label(value)), colors.get(value, GREY if colors else _PALETTE[0])
        series.append(_over_param(own, options.x, places, *style) if options.x else _over_steps(own[0], *style))
    if options.distribution:
        axes.set(xlabel=_text(color or ""), yscale="log" if options.loglog or options.logy else "linear")
        return draw_distributions(axes, series)
    if options.loglog and (named or any(place <= 0 for place in places.values())):
        raise Error(f"`{options.x}` has values that a log axis cannot show", hint="use --logy")
    spread = np.array(list(places.values())) if ticks else series[0].x[series[0].x > 0]
    log_x = options.loglog or (options.loglog is None and not named and _geometric(spread))
    loglog = options.loglog or (log_x and not ticks and all(map(_spans_a_decade, series)))
    axes.set(xlabel=_text(options.x or "step"), xscale="log" if log_x else "linear")
    if loglog or options.logy:
        axes.set_yscale("log")
    if named or (not log_x and 0 < len(ticks) <= 5):
        axes.set_xticks(list(places.values()), [_text(label(tick)) for tick in ticks])
    elif not log_x and all(place.is_integer() for place in places.values()):
        axes.locator_params("x", integer=True)
    notes = draw_lines(axes, series, options.band, dots=bool(options.x))
    if loglog:
        draw_slopes(axes, series, options.fit or ((min(ticks), max(ticks)) if ticks else None))
    return notes


def _spans_a_decade(series: Series) -> bool:
    mean = estimate(series.kept[:, series.x > 0]).mean
    mean = mean[~np.isnan(mean)]
    return bool(len(mean) and 0 < mean.min() <= mean.max() / 10)


def _title(axes: Axes, title: str, shown: list[Curve], omissions: set[str]) -> None:
    """Whatever the panel leaves out is said above it."""
    points = {str(curve.where | {ENTRY: None}): curve.failed for curve in shown}.values()
    failed, runs = sum(int(own.sum()) for own in points), sum(map(len, points))
    notes = [f"{failed:,} of {runs:,} runs failed"] * bool(failed) + sorted(omissions)
    if any(np.isnan(curve.finished[:, -1]).any() for curve in shown):
        notes.append("NaN values left out")
    axes.set_title(_text(title) + "\n" * len(notes))
    axes.set_title("\n".join(notes), loc="right", color="#b2182b", fontsize="small")


def _geometric(values: Floats) -> bool:
    """Whether the values cover a wide range, and more evenly on a log axis than on a linear one."""
    if len(values) < 3 or not 0 < values.min() <= values.max() / 30:
        return False
    gaps = [np.diff(np.sort(v)) for v in (np.log(values), values)]
    return bool(gaps[0].std() / gaps[0].mean() < gaps[1].std() / gaps[1].mean())


def _legend(figure: Figure, chosen: list[Curve], colors: dict[Any, Any], color: str | None, options: Options) -> None:
    keys: list[tuple[str, dict[str, Any]]] = []
    if color and not options.distribution:
        step = math.ceil(len(colors) / _MOST_LEGEND_COLORS)
        shown = dict.fromkeys([*list(colors)[::step], list(colors)[-1]])
        keys += [(describe({color: value}), {"color": colors[value]}) for value in shown]
        if lacking := dict.fromkeys(curve.where["spec"] for curve in chosen if color not in curve.where):
            keys.append(("a scalar" if color == ENTRY else ", ".join(lacking), {"color": GREY}))
    if any(curve.optimum is not None for curve in chosen):
        keys.append(("optimum", {"color": GREY, **OPTIMUM_LINE}))
    drawn = {line.get_linestyle() for axes in figure.axes for line in axes.lines}
    keys += [(n, {"color": GREY, "linestyle": s}) for n, s in (("fitted", "--"), ("predicted", "-.")) if s in drawn]
    if any(curve.failed.any() for curve in chosen):
        keys.append(("failed run, left out", {"color": GREY, **FAILURE_MARK}))
    seeds = " or ".join(f"{count:,}" for count in sorted({len(curve.seeds) for curve in chosen}))
    what = "final values" if options.distribution else "final " * bool(options.x) + BANDS[options.band]
    caption = "one run" if seeds == "1" else f"{what}, {seeds} runs"
    if not keys:
        figure.supxlabel(caption, fontsize="small", color=GREY)
        return
    # A character is about 0.07 inches wide, and a handle about 10 characters.
    fitting = int(figure.get_figwidth() / (0.07 * (max(len(name) for name, _ in keys) + 8)))
    rows = math.ceil(len(keys) / max(1, fitting))
    figure.set_figheight(figure.get_figheight() + 0.18 * (rows - 1))
    handles = [Line2D([], [], **style) for _, style in keys]
    legend = figure.legend(
        handles, [""] * len(keys), loc="outside lower center", ncols=math.ceil(len(keys) / rows), title=caption
    )
    legend.get_title().set(fontsize="small", color=GREY)
    # Set afterwards, because matplotlib drops a label that starts with an underscore.
    for text, (name, _) in zip(legend.get_texts(), keys, strict=True):
        text.set_text(_text(name))


def save(figure: Figure, file: IO[bytes], kind: str) -> None:
    with matplotlib.rc_context(_STYLE | _SAVING):
        figure.savefig(file, format=kind, dpi=200, metadata=_UNDATED.get(kind))
