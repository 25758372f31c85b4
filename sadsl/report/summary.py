"""The summary of a study: as data for `--json`, and as a table."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from sadsl.report.curves import Curve, Floats, at, curves, describe, estimate, label, points
from sadsl.report.options import Range
from sadsl.report.rates import Rate, measure
from sadsl.results import Results

_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 12
_WIDEST_COLUMN = 44
_MOST_ROWS = 400
_MOST_ENTRIES = 8
_MOST_FAILURES = 5


def plain(value: Any) -> Any:
    """`value` as strict JSON data, in which NaN and infinities are null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _rate(curve: Curve, fit: Range | None) -> Rate | None:
    return measure(curve.steps, curve.finished, fit) if curve.values.ndim == 2 else None


def failures(results: Results) -> Iterator[dict[str, Any]]:
    seeds = np.atleast_1d(results.coords["seed"].values) if "seed" in results.coords else ()
    for where, position in points(results):
        failed_at = at(results.variables["failed_at"], position, "seed")
        for i in np.flatnonzero(failed_at >= 0):
            reason = at(results.variables["failure"], position, "seed")[i]
            yield {"at": where, "seed": int(seeds[i]), "step": int(failed_at[i]), "reason": str(reason)}


def summarise(results: Results, fit: Range | None = None) -> dict[str, Any]:
    rows = []
    for curve in curves(results):
        final, rate = estimate(curve.finished[:, -1]), _rate(curve, fit)
        with np.errstate(all="ignore"):
            interval = [final.mean - final.half_width, final.mean + final.half_width]
        rows.append(
            {
                "track": curve.track,
                "at": curve.where,
                "step": curve.steps[-1],
                "mean": final.mean,
                "interval": interval,
                "standard_error": final.standard_error,
                "runs": final.count,
                "failed": curve.failed.sum(),
                "optimum": curve.optimum,
                "predicted_slope": curve.predicted_slope,
                "rate": rate
                and {
                    "slope": rate.slope,
                    "interval": [rate.slope - rate.half_width, rate.slope + rate.half_width],
                    "range": [rate.start, rate.stop],
                    "power_law": rate.objection is None,
                    "objection": rate.objection,
                },
            }
        )
    header = {key: results.attrs[key] for key in ("name", "steps", "seeds", "seed")}
    header["params"] = json.loads(results.attrs["params"])
    return dict(plain(header | {"tracks": rows, "failures": list(failures(results))}))


def failure_report(results: Results) -> str:
    """Each reason once, with its first few runs. Empty if no run failed."""
    by_reason: dict[str, list[str]] = defaultdict(list)
    for failure in failures(results):
        point = f" ({describe(failure['at'])})" * bool(failure["at"])
        by_reason[failure["reason"]].append(f"seed {failure['seed']} at step {failure['step']}{point}")
    if not by_reason:
        return ""
    lines = [f"{sum(map(len, by_reason.values())):,} of {results.variables['failed_at'].values.size:,} runs failed"]
    for reason, runs in by_reason.items():
        lines += [reason, *(f"    {run}" for run in runs[:_MOST_FAILURES])]
        if len(runs) > _MOST_FAILURES:
            lines.append(f"    and {len(runs) - _MOST_FAILURES:,} more; --json or `failed_at` lists them all")
    return "\n".join(lines)


def _sparkline(values: Floats) -> str:
    """On a log scale where the values are positive and far apart."""
    chosen = np.log(values) if 0 < values.min() < values.max() / 100 else values / 4  # the span must not overflow
    finite = chosen[np.isfinite(chosen)]
    if not len(finite):
        return ""
    low, span = finite.min(), max(np.ptp(finite), 1e-12 * abs(finite[0])) or 1.0  # rounding is no trend
    return "".join(_BARS[round((v - low) / span * (len(_BARS) - 1))] if np.isfinite(v) else " " for v in chosen)


def _slope_text(rate: Rate | None) -> str:
    if rate is None:
        return ""
    if rate.objection:
        return "no power law"
    return f"{rate.slope:+z.2f}" + f" ± {rate.half_width:.2f}" * math.isfinite(rate.half_width)


def _rows(results: Results, fit: Range | None) -> Iterator[tuple[list[str], dict[str, str], Rate | None]]:
    for whole in curves(results):
        point, sizes = [label(value) for value in whole.where.values()], whole.values.shape[2:]
        lost = [f"{whole.failed.sum()} of {len(whole.seeds)} failed"] * bool(whole.failed.any())
        if math.prod(sizes) > _MOST_ENTRIES:
            shape = f"{'×'.join(map(str, sizes))} array"
            yield point, {"track": whole.track, "final mean": shape, "runs": "".join(lost)}, None
            continue
        for index, curve in whole.entries():
            final, rate = estimate(curve.finished[:, -1]), _rate(curve, fit)
            undefined = len(curve.finished) - int(final.count)
            shown = np.unique(np.linspace(0, len(curve.steps) - 1, _SPARKLINE_WIDTH).round().astype(int))
            cells = {
                "track": curve.track + index,
                "final mean": f"{final.mean:.6g}",
                "95% interval": f"± {final.half_width:.4g}" if np.isfinite(final.half_width) else "",
                "runs": ", ".join(lost + [f"{undefined} NaN"] * bool(undefined)),
                "history": _sparkline(estimate(curve.finished[:, shown]).mean),
                "slope": _slope_text(rate),
                "predicted": "" if curve.predicted_slope is None else f"{curve.predicted_slope:+z.2f}",
            }
            yield point, cells, rate


def aligned(rows: Sequence[Sequence[str]], right: int | None = None) -> str:
    """Columns of text, with the column number `right` flush right. No cell is ever cut short."""
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    lines = ([f"{cell:{'>' if i == right else '<'}{widths[i]}}" for i, cell in enumerate(row)] for row in rows)
    return "\n".join("  ".join(cells).rstrip() for cells in lines)


def table(results: Results, fit: Range | None = None, sparklines: bool = True) -> str:
    attrs = results.attrs
    steps = f"{'up to ' * ('last_step' in results.coords)}{attrs['steps']:,} step{'s' * (attrs['steps'] != 1)}"
    title = f"{label(attrs['name'])}: {attrs['seeds']:,} run{'s' * (attrs['seeds'] != 1)} of {steps}"
    rows = list(islice(_rows(results, fit), _MOST_ROWS + 1))
    if not rows:
        return f"{title}\nNothing is tracked. Add a line such as `track name = expression` to see results."
    order = ["track", "final mean", "95% interval", "runs", *["history"] * sparklines, "slope", "predicted"]
    dims, columns = list(next(points(results))[0]), [c for c in order if any(cells.get(c) for _, cells, _ in rows)]
    body = [[*point, *(cells.get(column, "") for column in columns)] for point, cells, _ in rows[:_MOST_ROWS]]
    lines = [title, aligned([[*dims, *columns], *body], right=len(dims) + 1)]
    if ranges := sorted({(rate.start, rate.stop) for _, _, rate in rows if rate}):
        spans = ", ".join(f"{start:,.0f} to {stop:,.0f}" for start, stop in ranges)
        lines.append(f"slope: of log mean against log step, over steps {spans}")
    if "runs" in columns:
        lines.append("runs: those that failed or are NaN are not in the mean")
    if len(rows) > _MOST_ROWS:
        lines.append(f"rows: only the first {_MOST_ROWS} are shown; --json and --csv have them all")
    return "\n".join(lines)
