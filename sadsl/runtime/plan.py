"""From a study to groups of sweep points that share one compiled program."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import psutil
from attrs import frozen
from numpy.typing import NDArray

from sadsl import compiler
from sadsl.backend.block import bytes_per_run
from sadsl.diagnostics import Error
from sadsl.runtime.study import DEFAULT_STEPS, Study, Value, params_of
from sadsl.runtime.work import Recipe

if TYPE_CHECKING:
    from sadsl.frontend.loader import Spec

Spacing = int | compiler.LogSpaced | None

DEFAULT_CHECKPOINTS = 100
MAX_CHECKPOINTS = 10_000_000
# Results exist as the ledger, as the dataset and, while saving, as the bytes of a file.
_COPIES = 3


@frozen(eq=False)
class Point:
    """`cell` indexes the grid `(spec, sweeps..)`, with a full slice for a sweep of a param that the spec lacks."""

    cell: tuple[int | slice, ...]
    params: dict[str, Value]
    steps: int
    every: Spacing


@frozen(eq=False)
class Group:
    """Points that differ only in `varying`, the params that the kernel takes run by run."""

    recipe: Recipe
    points: tuple[Point, ...]
    varying: dict[str, NDArray[np.float64]]
    checkpoints: NDArray[np.int64]


def plan(study: Study) -> list[Group]:
    groups = [group for index in range(len(study.specs)) for group in _groups(study, index)]
    _check_memory(study, groups)
    return groups


def _points(study: Study, index: int) -> Iterator[Point]:
    spec = study.specs[index]
    names = compiler.settings(spec, {}, study.env).params
    choices: list[Iterable[int | slice]] = [
        range(len(values)) if name in names or name == "steps" else [slice(None)]
        for name, values in study.sweeps.items()
    ]
    for cell in itertools.product(*choices):
        pairs = zip(study.sweeps.items(), cell, strict=True)
        chosen = {name: values[i] for (name, values), i in pairs if isinstance(i, int)}
        params = params_of(names, study.params | chosen)
        own = compiler.settings(spec, params, study.env)
        steps = next(s for s in (chosen.get("steps"), study.steps, own.steps, DEFAULT_STEPS) if s is not None)
        yield Point((index, *cell), params, int(steps), study.every or own.every)


def _groups(study: Study, index: int) -> Iterator[Group]:
    spec = study.specs[index]
    points = list(_points(study, index))
    members: dict[Recipe, list[Point]] = {}
    # Which params are baked into a program is known only once it is compiled, and can differ between points.
    recipes: dict[frozenset[str], dict[tuple[object, ...], Recipe]] = {}
    for point in points:
        matches = (known.get(_key(study, point, baked)) for baked, known in recipes.items())
        recipe = next(filter(None, matches), None)
        if recipe is None:
            recipe = Recipe(spec, point.params, study.env, max((point.steps, *study.extensions)))
            baked = recipe.program.structural
            recipes.setdefault(baked, {})[_key(study, point, baked)] = recipe
        members.setdefault(recipe, []).append(point)

    # The horizons of a sweep share their checkpoints, so that a curve has no holes.
    grids = {
        every: _grid(spec, {point.steps for point in points if point.every == every}, every, study.extensions)
        for every in {point.every for point in points}
    }
    for recipe, own in members.items():
        names = [n for n in study.sweeps if any(p.params.get(n) != own[0].params.get(n) for p in own)]
        varying = {name: np.array([point.params[name] for point in own], np.float64) for name in names}
        grid = grids[own[0].every]
        yield Group(recipe, tuple(own), varying, grid[: np.searchsorted(grid, recipe.steps, "right")])


def _key(study: Study, point: Point, baked: frozenset[str]) -> tuple[object, ...]:
    values = ((name, point.params.get(name)) for name in study.sweeps)
    return point.steps, point.every, *((name, v) for name, v in values if name in baked or isinstance(v, str))


def _grid(spec: Spec, horizons: set[int], every: Spacing, extensions: tuple[int, ...]) -> NDArray[np.int64]:
    grid = union(checkpoints(steps, every, spec.name) for steps in horizons)
    for steps in extensions:
        more = checkpoints(steps, every, spec.name)
        grid = np.concatenate([grid, more[more > grid[-1]]])
    return grid


def checkpoints(steps: int, every: Spacing, owner: str) -> NDArray[np.int64]:
    """The steps at which tracks are recorded: always 0 and `steps`."""
    every = every or max(1, -(-steps // DEFAULT_CHECKPOINTS))
    count = steps // every if isinstance(every, int) else min(every.count, steps)
    if count > MAX_CHECKPOINTS:
        raise Error(
            f"{owner} would record its tracks at {count:,} checkpoints a run; the limit is {MAX_CHECKPOINTS:,}",
            hint="record less often, as in --every 'log(200)'",
        )
    if isinstance(every, int):
        inner = np.arange(0, steps, every)
    else:
        # Early points would round to the same step. Pushing them apart keeps the count.
        inner = np.maximum(np.rint(np.geomspace(1, max(steps, 1), count)), np.arange(1, count + 1))[:-1]
    return union([inner.astype(np.int64), np.array([0, steps])])


def union(grids: Iterable[NDArray[np.int64]]) -> NDArray[np.int64]:
    """`np.unique` hashes, which is far slower than merging steps that are already in order."""
    merged = np.zeros(0, np.int64)
    for grid in grids:
        merged = np.sort(np.concatenate([merged, grid]), kind="stable")
        merged = merged[np.diff(merged, prepend=-1) > 0]
    return merged


def available_memory() -> int:
    limits = [psutil.virtual_memory().available]
    for container_limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path(container_limit).read_text()))
    return min(limits)


def _check_memory(study: Study, groups: list[Group]) -> None:
    """Sizes are those of the dataset, which pads every point to the largest."""
    recorded = len(union(group.checkpoints for group in groups))
    per_run = {"the state": max(bytes_per_run(group.recipe.program) for group in groups) + 64}
    for group in groups:
        for track in group.recipe.program.tracks:
            entries = math.prod(axis.size for axis in track.value.axes)
            label = f"track `{track.name}`"
            per_run[label] = max(per_run.get(label, 0), 8 * entries * recorded)
    factors = {"specs": len(study.specs), **{f"values of `{n}`": len(v) for n, v in study.sweeps.items()}}
    factors["seeds"] = study.seeds
    needed, free = _COPIES * math.prod(factors.values()) * sum(per_run.values()), available_memory()
    if needed > free:
        largest = max(per_run, key=per_run.__getitem__)
        factors["checkpoints"] = recorded if largest.startswith("track") else 1
        factors["numbers"] = per_run[largest] // (8 * factors["checkpoints"])
        product = " × ".join(f"{count:,} {what}" for what, count in factors.items() if count > 1)
        raise Error(
            f"this study needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free; "
            f"the largest part is {largest}: {product}",
            hint="use fewer seeds or sweep values, a larger --every, or track a summary such as a norm",
        )
