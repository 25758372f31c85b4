"""Results cut into curves, one for each track at each point of the sweeps, and statistics over their seeds."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from sadsl.diagnostics import Error
from sadsl.results import Results, Variable

Floats = NDArray[np.float64]
Where = dict[str, Any]

# In a `where`, the index into a track that has axes. No param can have this name.
ENTRY = "[]"


@frozen(eq=False)
class Curve:
    """`values` is over `(seed, step, axes..)`, and ends at the point's own last step. `where` names the point."""

    track: str
    where: Where
    steps: NDArray[Any]
    seeds: NDArray[np.int64]
    values: Floats
    failed_at: NDArray[np.int64]
    optimum: float | None = None
    predicted_slope: float | None = None

    @property
    def failed(self) -> NDArray[np.bool_]:
        return self.failed_at >= 0

    @property
    def finished(self) -> Floats:
        """The values of the runs that did not fail. Whoever shows their mean must also show `failed`."""
        return self.values[~self.failed] if self.failed.any() else self.values

    def entries(self) -> Iterator[tuple[str, Curve]]:
        """An array-valued curve as scalar ones, each with its index as in `[0, 2]`."""
        for index in np.ndindex(self.values.shape[2:]):
            yield str(list(index)) * bool(index), evolve(self, values=self.values[:, :, *index])


def points(results: Results) -> Iterator[tuple[Where, dict[str, int]]]:
    """Each point of the grid: its values, and its position."""
    if "failed_at" not in results.variables or not {"seed", "step"} <= results.coords.keys():
        raise Error("these are not whole results", hint="keep `failed_at`, `seed` and `step` when selecting from them")
    dims = [dim for dim in results.variables["failed_at"].dims if dim != "seed"]
    labels = [results.coords[dim].values.tolist() for dim in dims]
    for cell in np.ndindex(*map(len, labels)):
        where = {dim: values[i] for dim, values, i in zip(dims, labels, cell, strict=True)}
        yield where, dict(zip(dims, cell, strict=True))


def at(variable: Variable, position: dict[str, int], *leading: str) -> NDArray[Any]:
    """A variable at one point, with the dims `leading` first; one that was selected away has length 1."""
    values = np.asarray(variable.values[*(position.get(dim, slice(None)) for dim in variable.dims), ...])
    dims = [dim for dim in variable.dims if dim not in position]
    for dim in leading:
        if dim not in dims:
            values, dims = values[None], [dim, *dims]
    return np.moveaxis(values, [dims.index(dim) for dim in leading], range(len(leading)))


def curves(results: Results) -> Iterator[Curve]:
    def number(name: str, position: dict[str, int]) -> float | None:
        value = float(at(results.coords[name], position)) if name in results.coords else np.nan
        return None if np.isnan(value) else value

    for where, position in points(results):
        steps, seeds = (np.atleast_1d(results.coords[dim].values) for dim in ("step", "seed"))
        last = number("last_step", position)
        count = len(steps) if last is None else int(np.searchsorted(steps, last, "right"))
        failed_at = at(results.variables["failed_at"], position, "seed")
        for name, track in results.tracks.items():
            if not count or where.get("spec") in json.loads(track.attrs.get("absent_from", "[]")):
                continue
            values, own = at(track, position, "seed", "step")[:, :count], steps[:count]
            if "spec" in where or last is not None:
                # Other points may have checkpoints between those of this one.
                kept = ~np.isnan(values).all(axis=(0, *range(2, values.ndim)))
                kept[[0, -1]] = True
                values, own = (values, own) if kept.all() else (values[:, kept], own[kept])
            optimum, slope = number(f"{name}.optimum", position), number(f"{name}.predicted_slope", position)
            yield Curve(name, where, own, seeds, values, failed_at, optimum, slope)


@frozen(eq=False)
class Estimate:
    """Over the first axis. `count` says how many values were not NaN, and so entered the mean."""

    count: NDArray[np.int64]
    mean: Floats
    standard_error: Floats

    @property
    def half_width(self) -> Floats:
        """Of the 95% Student t interval."""
        return self.standard_error * t_quantile(self.count)


def estimate(values: Floats) -> Estimate:
    defined = ~np.isnan(values)
    count = defined.sum(axis=0)
    with np.errstate(all="ignore"):
        # Scaling by a power of two is exact, and keeps the squares of a diverging run finite.
        largest = np.abs(values).max(axis=0, where=np.isfinite(values), initial=0)
        scale = np.ldexp(1.0, np.frexp(largest)[1] - 1)
        scaled = np.where(defined, values / scale, 0)
        mean = scaled.sum(axis=0) / count
        variance = np.square(scaled - mean).sum(axis=0, where=defined) / (count - 1)
        return Estimate(count, mean * scale, np.where(count > 1, np.sqrt(variance / count) * scale, np.nan))


def t_quantile(count: Any) -> Floats:
    if np.all(count < 2):
        return np.full(np.shape(count), np.nan)
    from scipy.special import stdtrit

    return np.asarray(stdtrit(count - 1, 0.975))


def label(value: Any) -> str:
    """A sweep value or a name, as one line of plain text."""
    if isinstance(value, str):
        return "".join(character if character.isprintable() else " " for character in value)
    return f"{int(value)}" if float(value).is_integer() and abs(value) < 1e15 else f"{value:.6g}"


def describe(where: Where) -> str:
    return ", ".join(label(v) if dim in ("spec", ENTRY) else f"{dim} = {label(v)}" for dim, v in where.items())
