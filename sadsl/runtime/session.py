"""Running and resuming a study: the stages in order."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from sadsl.diagnostics import Error, as_count
from sadsl.results import Results
from sadsl.runtime.collect import collect
from sadsl.runtime.driver import Progress, drive
from sadsl.runtime.engines import Engine
from sadsl.runtime.ledger import Ledger
from sadsl.runtime.plan import Group, plan
from sadsl.runtime.study import Study


def start(study: Study, engine: Engine, progress: Progress, out: Path | None) -> Results:
    ledgers = [Ledger(study, group) for group in plan(study)]
    if out is None:
        drive(ledgers, engine, progress, None)
        return collect(study, ledgers)
    from sadsl.runtime import folder

    with folder.locked(out, new=True):
        return _finish(out, study, ledgers, engine, progress)


def resume(out: Path, steps: Any, seeds: Any, allow_python: bool, engine: Engine, progress: Progress) -> Results:
    from sadsl.runtime import folder

    with folder.locked(out, new=False):
        study = before = folder.read_study(out, allow_python)
        if seeds is not None:
            study = evolve(study, seeds=as_count(seeds, "seeds", least=1))
            if study.seeds < before.seeds:
                raise Error(f"{out} has {before.seeds:,} seeds, and resuming can only add to them")
        if steps is not None:
            if "steps" in study.sweeps:
                raise Error(f"{out} sweeps `steps`, so it has no one horizon to extend")
            study = evolve(study, extensions=(*study.extensions, as_count(steps, "steps")))
        groups = plan(study)
        if steps is not None:
            _check_extension(groups, before.extensions, study.extensions[-1])
        ledgers = [Ledger(study, group) for group in groups]
        folder.read_state(out, ledgers)
        return _finish(out, study, ledgers, engine, progress)


def _check_extension(groups: Sequence[Group], earlier: tuple[int, ...], steps: int) -> None:
    for group in groups:
        name, horizon = group.recipe.spec.name, max((group.points[0].steps, *earlier))
        if steps < horizon:
            raise Error(f"{name} runs for {horizon:,} steps, and resuming can only add to them")
        if steps > horizon and group.recipe.program.reads_horizon:
            raise Error(
                f"cannot extend {name}: it reads `T`, so its first {horizon:,} steps would differ in a longer run",
                hint=f"start a new study with --steps {steps}; adding seeds is possible",
            )


def _finish(out: Path, study: Study, ledgers: Sequence[Ledger], engine: Engine, progress: Progress) -> Results:
    from sadsl.runtime import folder

    if any(ledger.unfinished().any() for ledger in ledgers):
        folder.write_study(out, study, finished=False)
        try:
            drive(ledgers, engine, progress, lambda: folder.write_state(out, ledgers))
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"go on with `sadsl resume {out}`")
            raise
    results = collect(study, ledgers)
    folder.write_results(out, results)
    folder.write_study(out, study, finished=True)
    return results
