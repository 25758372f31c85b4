"""Everything computed so far for one group, kept run by run so that blocks can be formed afresh at any time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sadsl.backend.block import State, max_width
from sadsl.runtime.plan import Group
from sadsl.runtime.study import Study
from sadsl.runtime.work import Pace, Piece, Task

# The point and the seed of each run of a block.
Rows = tuple[NDArray[np.intp], NDArray[np.intp]]

NOT_BEGUN = -1
# Below this width a narrower block costs almost as much as a wider one.
_NARROWEST_SPLIT = 8


class Ledger:
    """Each array starts with `(point, seed)`. A run at step `t` has recorded every checkpoint up to `t`."""

    def __init__(self, study: Study, group: Group) -> None:
        self.group, self.seed, self.pace = group, study.seed, Pace()
        self.shape = (len(group.points), study.seeds)
        self.reasons: dict[int, str] = {}
        self.arrays: dict[str, NDArray[Any]] = {
            "t": np.full(self.shape, NOT_BEGUN, np.int64),
            "failed_at": np.full(self.shape, -1, np.int64),
            "fault": np.zeros(self.shape, np.int64),
        }
        for track in group.recipe.program.tracks:
            sizes = (len(group.checkpoints), *(axis.size for axis in track.value.axes))
            self._array(f"track.{track.name}", sizes)

    def _array(self, key: str, sizes: tuple[int, ...]) -> NDArray[Any]:
        if key not in self.arrays:
            self.arrays[key] = np.full(self.shape + sizes, np.nan)
        return self.arrays[key]

    def section(self, kind: str) -> dict[str, NDArray[Any]]:
        """The arrays of one kind, "track", "var" or "optimum", by name."""
        prefix = f"{kind}."
        return {key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)}

    def restore(self, arrays: Mapping[str, NDArray[Any]], reasons: Mapping[int, str]) -> None:
        """Take over the arrays of a ledger that may have had fewer seeds or checkpoints."""
        self.reasons |= reasons
        for key, saved in arrays.items():
            self._array(key, saved.shape[2:])[tuple(map(slice, saved.shape))] = saved

    def steps_left(self, rows: Rows) -> int:
        going = self.arrays["t"][rows][self.arrays["failed_at"][rows] < 0]
        return sum(self.group.recipe.steps - max(t, 0) for t in going.tolist())

    def unfinished(self) -> NDArray[np.bool_]:
        return np.asarray((self.arrays["t"] < self.group.recipe.steps) & (self.arrays["failed_at"] < 0))

    def blocks(self, wanted: int) -> Iterator[Rows]:
        """The unfinished runs, in at least `wanted` blocks where that does not leave vectors nearly empty."""
        t, unfinished = self.arrays["t"], self.unfinished()
        width = max_width(self.group.recipe.program)
        while width > _NARROWEST_SPLIT and unfinished.sum() <= width * (wanted - 1):
            width //= 2
        for step in np.unique(t[unfinished]):
            points, seeds = np.nonzero(unfinished & (t == step))
            parts = np.split(np.arange(len(points)), np.flatnonzero(np.diff(points)) + 1)
            # A param that is the same in every lane is cheaper, so points share a block only to fill it.
            for part in parts if 2 * len(points) >= width * len(parts) else [np.arange(len(points))]:
                for block in np.split(part, range(width, len(part), width)):
                    yield points[block], seeds[block]

    def task(self, rows: Rows, seconds: float) -> Task:
        group, t = self.group, int(self.arrays["t"][rows][0])
        state = None
        if t != NOT_BEGUN:
            values = {name: array[rows] for name, array in self.section("var").items()}
            state = State(t, values, self.arrays["failed_at"][rows], self.arrays["fault"][rows])
        params = {name: values[rows[0]] for name, values in group.varying.items()}
        ahead = group.checkpoints[np.searchsorted(group.checkpoints, t, "right") :]
        return Task(group.recipe, self.seed, rows[1].tolist(), params, state, ahead, self.pace, seconds)

    def record(self, rows: Rows, piece: Piece) -> None:
        """Recording a piece twice is harmless, which is what makes an interrupt in here safe."""
        state = piece.state
        end = int(np.searchsorted(self.group.checkpoints, state.t, "right"))
        for name, values in piece.tracks.items():
            self.arrays[f"track.{name}"][*rows, end - values.shape[1] : end] = values
        for kind, section in (("var", state.values), ("optimum", piece.optima)):
            for name, values in section.items():
                self._array(f"{kind}.{name}", values.shape[1:])[rows] = values
        self.reasons |= piece.reasons
        self.pace = piece.pace
        self.arrays["failed_at"][rows] = state.failed_at
        self.arrays["fault"][rows] = state.fault
        self.arrays["t"][rows] = state.t
