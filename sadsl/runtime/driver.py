"""Keep an engine busy until every ledger is full, reporting progress and saving as it goes."""

from __future__ import annotations

import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from attrs import define, field

from sadsl.diagnostics import SadslWarning
from sadsl.runtime.engines import Engine
from sadsl.runtime.ledger import Ledger, Rows
from sadsl.runtime.work import Pace, Piece

# Called with the run-steps that are done, and their total.
Progress = Callable[[int, int], None]

# A crash loses at most one task and one interval between saves.
TASK_SECONDS = 4.0
SAVE_SECONDS = 15.0
_POLL_SECONDS = 0.1
_STOP_SECONDS = 0.4


@define(eq=False)
class _Unit:
    """A block of runs. `left` counts its run-steps to go, and is kept current while a local task runs."""

    ledger: Ledger
    rows: Rows
    pace: Pace = field(factory=Pace)
    left: int = 0
    stopped: bool = False

    def count(self) -> None:
        self.left = int(self.ledger.steps_left(self.rows).sum(dtype=object))

    def carry_on(self, t: int) -> bool:
        self.left = min(self.left, (self.ledger.group.recipe.steps - t) * len(self.rows[0]))
        return not self.stopped


def drive(ledgers: Sequence[Ledger], engine: Engine, progress: Progress, save: Callable[[], None] | None) -> None:
    """Whatever ends the work, finished pieces are recorded and saved first."""
    wanted = -(-engine.slots() // max(1, sum(bool(ledger.unfinished().any()) for ledger in ledgers)))
    units = [_Unit(ledger, rows) for ledger in ledgers for rows in ledger.blocks(wanted)]
    for unit in units:
        unit.count()
    total = sum(ledger.group.recipe.steps * ledger.arrays["t"].size for ledger in ledgers)
    # Blocks take turns, so that they all end at about the same time.
    waiting = deque(units)
    running: dict[Future[Piece], _Unit] = {}
    saved = reported = time.monotonic()
    try:
        progress(total - sum(unit.left for unit in units), total)
        while waiting or running:
            for _ in range(min(len(waiting), 2 * engine.slots() - len(running)) if waiting else 0):
                unit = waiting.popleft()
                running[engine.submit(unit.ledger.task(unit.rows, unit.pace, TASK_SECONDS), unit.carry_on)] = unit
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                unit, piece = running[future], future.result()
                unit.ledger.record(unit.rows, piece)
                del running[future]
                for message in piece.warnings:
                    warnings.warn(message, SadslWarning, stacklevel=1)
                unit.pace = piece.pace
                unit.count()
                if unit.ledger.unfinished(unit.rows).any():
                    waiting.append(unit)
            now = time.monotonic()
            if save and now - saved > SAVE_SECONDS:
                save()
                saved = time.monotonic()
            if now - reported > _POLL_SECONDS or not (waiting or running):
                progress(total - sum(unit.left for unit in units), total)
                reported = now
    finally:
        for future, unit in running.items():
            unit.stopped = True
            future.cancel()
        begun = [future for future in running if not future.cancelled()]
        for future in wait(begun, _STOP_SECONDS).done:
            if not future.cancelled() and future.exception() is None:
                running[future].ledger.record(running[future].rows, future.result())
        if save:
            save()
