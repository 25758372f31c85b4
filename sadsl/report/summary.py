"""The summary of a study: as data for `--json`, and as a table."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from sadsl.report.curves import Curve, Floats, at, curves, describe, estimate, label, points
from sadsl.report.rates import Range, Rate, measure
from sadsl.results import Results

if TYPE_CHECKING:
    from rich.console import Console

_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 12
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


def sparkline(values: Floats) -> str:
    chosen = values[np.unique(np.linspace(0, len(values) - 1, _SPARKLINE_WIDTH).round().astype(int))] / 4
    finite = chosen[np.isfinite(chosen)]
    if not len(finite):
        return ""
    low, span = finite.min(), np.ptp(finite) or 1.0
    return "".join(_BARS[round((v - low) / span * (len(_BARS) - 1))] if np.isfinite(v) else " " for v in chosen)


def _slope_text(rate: Rate | None) -> str:
    if rate is None:
        return ""
    if rate.objection:
        return "no power law"
    return f"{rate.slope:+z.2f}" + f" ± {rate.half_width:.2f}" * math.isfinite(rate.half_width)


def _rows(results: Results, fit: Range | None) -> Iterator[tuple[dict[str, str], dict[str, str], Rate | None]]:
    for whole in curves(results):
        point = {dim: label(value) for dim, value in whole.where.items()}
        sizes = whole.values.shape[2:]
        lost = {"runs": f"{whole.failed.sum()} of {len(whole.seeds)} failed"} if whole.failed.any() else {}
        if math.prod(sizes) > _MOST_ENTRIES:
            yield point, {"track": whole.track, "final mean": f"{'×'.join(map(str, sizes))} array"} | lost, None
            continue
        for index, curve in whole.entries():
            mean, rate = estimate(curve.finished), _rate(curve, fit)
            half_width, count = float(estimate(curve.finished[:, -1]).half_width), int(mean.count[-1])
            notes = [*lost.values(), *([f"{n} NaN"] if (n := len(curve.finished) - count) else [])]
            yield (
                point,
                {
                    "track": curve.track + index,
                    "final mean": f"{mean.mean[-1]:.6g}",
                    "95% interval": f"± {half_width:.4g}" if math.isfinite(half_width) else "",
                    "runs": ", ".join(notes),
                    "history": sparkline(mean.mean),
                    "slope": _slope_text(rate),
                    "predicted": "" if curve.predicted_slope is None else f"{curve.predicted_slope:+z.2f}",
                },
                rate,
            )


def print_table(console: Console, results: Results, fit: Range | None = None) -> None:
    from rich.table import Table
    from rich.text import Text

    attrs = results.attrs
    steps = f"{'up to ' * ('last_step' in results.coords)}{attrs['steps']:,} step{'s' * (attrs['steps'] != 1)}"
    console.print(Text(f"{label(attrs['name'])}: {attrs['seeds']:,} run{'s' * (attrs['seeds'] != 1)} of {steps}"))
    rows = list(islice(_rows(results, fit), _MOST_ROWS + 1))
    if not rows:
        console.print("Nothing is tracked. Add a line such as `track name = expression` to see results.")
        return
    order = ["track", "final mean", "95% interval", "runs", "history", "slope", "predicted"]
    if not console.encoding.startswith("utf"):
        order.remove("history")
    columns = [column for column in order if any(cells.get(column) for _, cells, _ in rows)]
    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in [*rows[0][0], *columns]:
        table.add_column(Text(column), justify="right" if column == "final mean" else "left", no_wrap=True)
    styles = {"runs": "red", "history": "cyan"}
    for point, cells, _ in rows[:_MOST_ROWS]:
        table.add_row(*map(Text, point.values()), *(Text(cells.get(c, ""), styles.get(c, "")) for c in columns))
    # A narrow terminal may wrap the lines, but must never cut a number short.
    width = console.measure(table, options=console.options.update_width(10_000)).maximum
    for line in console.render_lines(table, console.options.update_width(width), pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)

    notes = []
    if ranges := sorted({(rate.start, rate.stop) for _, _, rate in rows if rate}):
        spans = ", ".join(f"{start:,.0f} to {stop:,.0f}" for start, stop in ranges)
        notes.append(f"slope: of log mean against log step, over steps {spans}")
    if "runs" in columns:
        notes.append("runs: those that failed or are NaN are not in the mean")
    if len(rows) > _MOST_ROWS:
        notes.append(f"only the first {_MOST_ROWS} rows are shown; --json and --csv have them all")
    for note in notes:
        console.print(Text(note, "dim"), soft_wrap=True)
