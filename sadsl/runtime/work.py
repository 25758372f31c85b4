"""The unit of work: advance one block of runs for a few seconds. Threads and Dask workers run the same function."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from sadsl import compiler
from sadsl.backend.block import Block, State
from sadsl.diagnostics import MUTED
from sadsl.runtime.study import Value

if TYPE_CHECKING:
    from sadsl.envs.mdp import MDP
    from sadsl.frontend.loader import Spec
    from sadsl.ir.program import Program

Floats = NDArray[np.float64]

# A stop is noticed between two calls of the kernel.
_CALL_SECONDS = 0.15
_MAX_GROWTH = 8.0


@frozen(eq=False, slots=False)
class Recipe:
    """All that it takes to compile a program on any machine."""

    spec: Spec
    params: dict[str, Value]
    env: str | MDP | None
    steps: int

    @cached_property
    def program(self) -> Program:
        return compiler.compile_spec(self.spec, self.params, self.env, self.steps)

    @cached_property
    def _payload(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps((compiler.portable(self.spec, self.env), self.params, self.env, self.steps)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._payload,)


@lru_cache(maxsize=64)
def _received(payload: bytes) -> Recipe:
    """A worker gets the same Recipe for the same bytes, and so compiles it once."""
    return Recipe(*pickle.loads(payload))


@frozen
class Pace:
    """The most steps and checkpoints that fit in one call of the kernel."""

    steps: int = 16
    checkpoints: int = 1

    def after(self, steps: int, checkpoints: int, seconds: float) -> Pace:
        scale = min(_CALL_SECONDS / max(seconds, 1e-9), _MAX_GROWTH)

        def scaled(limit: int, done: int) -> int:
            return max(1, int(done * scale), limit if scale >= 1 or done == 0 else 0)

        return Pace(scaled(self.steps, steps), scaled(self.checkpoints, checkpoints))


@frozen(eq=False)
class Task:
    """`state` is None for runs that have not begun; `checkpoints` are those still to record."""

    recipe: Recipe
    seed: int
    runs: list[int]
    params: dict[str, Floats]
    state: State | None
    checkpoints: NDArray[np.int64]
    pace: Pace
    seconds: float


@frozen(eq=False)
class Piece:
    """What a task added: `tracks` at the first of its checkpoints, and why each kind of fault happened."""

    state: State
    tracks: dict[str, Floats]
    optima: dict[str, Floats]
    reasons: dict[int, str]
    pace: Pace
    warnings: tuple[str, ...] = ()  # from a worker; a thread warns the user itself


@cache
def _reuse_memory() -> None:
    """Once glibc has freed a block this large, it keeps the memory of temporaries instead of mapping each afresh."""
    np.empty(30 * 2**20, np.uint8)


def advance(task: Task, carry_on: Callable[[int], bool] = lambda t: True) -> Piece:
    """Work until the runs end, the task's time is up, or `carry_on(t)` is false."""
    _reuse_memory()
    block = Block(task.recipe.program, task.seed, task.runs, task.params, task.state)
    ahead, pace, parts = task.checkpoints, task.pace, []
    deadline = time.monotonic() + task.seconds
    while len(ahead):
        t, began = block.t, time.monotonic()
        until = min(t + pace.steps, int(ahead[: pace.checkpoints][-1]))
        due, ahead = np.split(ahead, [np.searchsorted(ahead, until, "right")])
        recorded = block.advance(until, due)
        if len(due):
            parts.append(recorded)
        now = time.monotonic()
        pace = pace.after(until - t, len(due), now - began)
        if not carry_on(block.t) or now > deadline:
            break
    state = block.state()
    # After the tracks, which would otherwise find a value already cached and give no warning about it.
    (muted := copy_context()).run(MUTED.set, True)
    optima = muted.run(block.optima) if task.state is None else {}
    tracks = {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]} if parts else {}
    faults = set(state.fault[state.failed_at >= 0].tolist())
    return Piece(state, tracks, optima, {fault: str(block.reason(fault)) for fault in faults}, pace)
