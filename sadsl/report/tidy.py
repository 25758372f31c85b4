"""Results as a tidy CSV: a row for each number that a track recorded."""

from __future__ import annotations

import csv
import io
from itertools import product
from typing import IO, Any

from sadsl.report.curves import curves, points
from sadsl.results import Results

_COLUMNS = ("seed", "step", "track", "entry", "value", "failed_at")


def _cell(value: Any) -> Any:
    """A spreadsheet would run a text that starts like a formula."""
    if isinstance(value, str):
        return "'" * value.startswith(("=", "+", "-", "@", "\t", "\r")) + value
    return int(value) if float(value).is_integer() and abs(value) < 1e15 else value


def write_csv(file: IO[bytes], results: Results) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    dims = [dim for dim in next(points(results))[0] if dim != "spec"]
    writer.writerow(["spec", *(dim + "_" * (dim in _COLUMNS) for dim in dims), *_COLUMNS])
    for curve in curves(results):
        point = [_cell(curve.where.get("spec", results.attrs["name"])), *(_cell(curve.where[dim]) for dim in dims)]
        track = _cell(curve.track)
        places = list(product(curve.steps.tolist(), [index for index, _ in curve.entries()]))
        for seed, run, failed_at in zip(curve.seeds.tolist(), curve.values, curve.failed_at.tolist(), strict=True):
            writer.writerows(
                (*point, seed, step, track, entry, value, failed_at)
                for (step, entry), value in zip(places, run.ravel().tolist(), strict=True)
            )
    text.flush()
    text.detach()
