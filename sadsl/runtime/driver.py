"""Running and resuming a study: keep an engine busy until every ledger is full, reporting and saving on the way."""

from __future__ import annotations

import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from attrs import define

from sadsl.diagnostics import SadslWarning
from sadsl.results import Results
from sadsl.runtime.collect import collect
from sadsl.runtime.engines import Engine
from sadsl.runtime.ledger import Ledger, Rows
from sadsl.runtime.plan import Group
from sadsl.runtime.study import Study
from sadsl.runtime.work import Piece

# Called with the run-steps that are done, and their total.
Progress = Callable[[int, int], None]

# A crash loses at most one task and one interval between saves.
TASK_SECONDS = 4.0
SAVE_SECONDS = 15.0
_POLL_SECONDS = 0.1
_STOP_SECONDS = 0.4


def start(
    study: Study, groups: Sequence[Group], engine: AbstractContextManager[Engine], progress: Progress, out: Path | None
) -> Results:
    ledgers = [Ledger(study, group) for group in groups]
    with engine as opened:
        if out is None:
            _drive(ledgers, opened, progress, lambda: None)
            return collect(study, ledgers)
        from sadsl.runtime import folder

        with folder.locked(out, new=True):
            return _finish(out, study, ledgers, opened, progress)


def resume(
    out: Path, steps: Any, seeds: Any, allow_python: bool, engine: AbstractContextManager[Engine], progress: Progress
) -> Results:
    from sadsl.runtime import folder

    with folder.locked(out, new=False):
        study, ledgers = folder.reopen(out, steps, seeds, allow_python)
        with engine as opened:
            return _finish(out, study, ledgers, opened, progress)


def _finish(out: Path, study: Study, ledgers: Sequence[Ledger], engine: Engine, progress: Progress) -> Results:
    from sadsl.runtime import folder

    folder.write_study(out, study, finished=False)
    try:
        _drive(ledgers, engine, progress, lambda: folder.write_state(out, ledgers))
        results = collect(study, ledgers)
        folder.write_results(out, results)
        folder.write_study(out, study, finished=True)
    except BaseException as error:
        error.add_note(f"go on from the last save with `sadsl resume {out}`")
        raise
    return results


@define(eq=False)
class _Unit:
    """A block of runs. `left` counts its run-steps to go, and is kept current while a local task runs."""

    ledger: Ledger
    rows: Rows
    left: int
    stopped: bool = False

    def carry_on(self, t: int) -> bool:
        self.left = min(self.left, (self.ledger.group.recipe.steps - t) * len(self.rows[0]))
        return not self.stopped


def _drive(ledgers: Sequence[Ledger], engine: Engine, progress: Progress, save: Callable[[], None]) -> None:
    """Whatever ends the work, finished pieces are recorded and saved first."""
    wanted = -(-engine.slots() // max(1, sum(bool(ledger.unfinished().any()) for ledger in ledgers)))
    units = [_Unit(ledger, rows, ledger.steps_left(rows)) for ledger in ledgers for rows in ledger.blocks(wanted)]
    total = sum(ledger.group.recipe.steps * ledger.arrays["t"].size for ledger in ledgers)
    # Blocks take turns, so that they all end at about the same time.
    waiting = deque(units)
    running: dict[Future[Piece], _Unit] = {}
    saved = reported = time.monotonic()
    try:
        progress(total - sum(unit.left for unit in units), total)
        while waiting or running:
            for _ in range(min(len(waiting), 2 * engine.slots() - len(running))):
                unit = waiting.popleft()
                running[engine.submit(unit.ledger.task(unit.rows, TASK_SECONDS), unit.carry_on)] = unit
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                unit, piece = running[future], future.result()
                unit.ledger.record(unit.rows, piece)
                del running[future]
                for message in piece.warnings:
                    warnings.warn(message, SadslWarning, stacklevel=1)
                unit.left = unit.ledger.steps_left(unit.rows)
                if unit.left:
                    waiting.append(unit)
            now = time.monotonic()
            if now - saved > SAVE_SECONDS:
                save()
                saved = time.monotonic()
            if now - reported > _POLL_SECONDS or not (waiting or running):
                progress(total - sum(unit.left for unit in units), total)
                reported = now
    finally:
        for future, unit in running.items():
            unit.stopped = True
            future.cancel()
        for future in wait([future for future in running if not future.cancelled()], _STOP_SECONDS).done:
            if not future.cancelled() and future.exception() is None:
                running[future].ledger.record(running[future].rows, future.result())
        save()
