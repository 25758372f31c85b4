"""Writing a run folder, and reading back what is needed to go on with it. docs/studies.md defines the format."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from attrs import asdict, evolve
from filelock import FileLock, Timeout

from sadsl import compiler
from sadsl.diagnostics import Error, as_count
from sadsl.envs.mdp import MDP
from sadsl.frontend.loader import Spec, load_spec, parse
from sadsl.results import Results
from sadsl.runtime.ledger import Ledger
from sadsl.runtime.plan import plan
from sadsl.runtime.storage import FORMAT, MANIFEST, PARTIAL, RESULTS, VERSION, read_manifest, replacing
from sadsl.runtime.study import Study, digests, spacing, spacing_text

_LOCK = ".lock"
_STATE = "state.npz"
_SOURCES = "sources"
_ENVIRONMENT = "environment.npz"


@contextmanager
def locked(folder: Path, new: bool) -> Iterator[None]:
    """The lock belongs to the operating system, so it goes when its process dies, however that happens."""
    with ExitStack() as stack:
        try:
            if new:
                folder.mkdir(parents=True, exist_ok=True)
            if not (folder / _LOCK).exists():
                _check(folder, new)
            stack.enter_context(FileLock(folder / _LOCK, timeout=0))
            _check(folder, new)
            (folder / _SOURCES).mkdir(exist_ok=True)
            for leftover in folder.glob(f".*{PARTIAL}"):
                leftover.unlink()
        except Timeout:
            raise Error(f"another process is writing to {folder}") from None
        except OSError as error:
            raise Error(f"cannot write to the folder {folder}: {error.strerror}") from None
        yield


def _check(folder: Path, new: bool) -> None:
    if not new:
        read_manifest(folder)
    elif (folder / MANIFEST).exists():
        hint = f"go on with it by `sadsl resume {folder}`, or choose another folder"
        raise Error(f"{folder} already holds a study", hint=hint)
    elif any(path.name not in (_LOCK, _SOURCES) and path.suffix != PARTIAL for path in folder.iterdir()):
        raise Error(f"{folder} is not empty", hint="a run folder must be new or empty")


def _copy_name(path: str, digest: str) -> str:
    return f"{_SOURCES}/{digest[:16]}-{Path(path).name}"


def write_study(folder: Path, study: Study, finished: bool) -> None:
    """The manifest goes first, so that a folder is either empty or known for a study."""
    specs: list[dict[str, Any]] = [
        {
            "name": spec.name,
            "path": spec.origin[1],
            "folders": spec.folders,
            "text": spec.text,
            "functions": compiler.fingerprints(spec, study.env),
            "files": digests(spec),
        }
        for spec in study.specs
    ]
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "sadsl": version("sadsl"),
        "finished": finished,
        "specs": specs,
        "params": {name: np.asarray(value).tolist() for name, value in study.params.items()},
        "sweeps": study.sweeps,
        "env": study.env if isinstance(study.env, str | None) else {"arrays": _ENVIRONMENT},
        "steps": study.steps,
        "extensions": study.extensions,
        "seeds": study.seeds,
        "seed": study.seed,
        "every": spacing_text(study.every),
    }
    with replacing(folder / MANIFEST) as file:
        file.write(json.dumps(manifest, indent=1).encode())
    for spec, entry in zip(study.specs, specs, strict=True):
        for path, digest in entry["files"].items():
            if not (copy := folder / _copy_name(path, digest)).exists():
                with replacing(copy) as file:
                    file.write(spec.files[path])
    if isinstance(study.env, MDP) and not (folder / _ENVIRONMENT).exists():
        with replacing(folder / _ENVIRONMENT) as file:
            np.savez(file, **_environment_arrays(study.env))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, IndexError, EOFError, zipfile.BadZipFile) as error:
        raise Error(f"cannot resume: {path} is damaged ({type(error).__name__}: {error})") from None


def reopen(folder: Path, steps: Any, seeds: Any, allow_python: bool) -> tuple[Study, list[Ledger]]:
    """The study in a folder, extended to `steps` and `seeds` where they are given, and all that it has computed."""
    study = before = _read_study(folder, allow_python)
    if seeds is not None:
        study = evolve(study, seeds=as_count(seeds, "seeds", least=1))
        if study.seeds < before.seeds:
            raise Error(f"{folder} has {before.seeds:,} seeds, and resuming can only add to them")
    if steps is not None:
        if "steps" in study.sweeps:
            raise Error(f"{folder} sweeps `steps`, so it has no one horizon to extend")
        steps = as_count(steps, "steps")
        study = evolve(study, extensions=(*study.extensions, steps))
    groups = plan(study)
    for group in groups if steps is not None else ():
        name, horizon = group.recipe.spec.name, max((group.points[0].steps, *before.extensions))
        if steps < horizon:
            raise Error(f"{name} runs for {horizon:,} steps, and resuming can only add to them")
        if steps > horizon and group.recipe.program.reads_horizon:
            raise Error(
                f"cannot extend {name}: it reads `T`, so its first {horizon:,} steps would differ in a longer run",
                hint=f"start a new study with --steps {steps}; adding seeds is possible",
            )
    ledgers = [Ledger(study, group) for group in groups]
    if (folder / _STATE).exists():
        _read_state(folder, ledgers)
    return study, ledgers


def _read_study(folder: Path, allow_python: bool) -> Study:
    manifest = read_manifest(folder)
    with _reading(folder):
        if manifest["sadsl"] != version("sadsl"):
            raise Error(
                f"{folder} was begun by sadsl {manifest['sadsl']}, and {version('sadsl')} may compute other numbers",
                hint=f"resume it with sadsl=={manifest['sadsl']}; any version can load its finished results",
            )
        env = manifest["env"]
        if isinstance(env, dict):
            with np.load(folder / _ENVIRONMENT) as arrays:
                env = _environment(dict(arrays))
        return Study(
            tuple(_read_spec(folder, entry, env, allow_python) for entry in manifest["specs"]),
            {name: np.array(v) if isinstance(v, list) else v for name, v in manifest["params"].items()},
            {name: tuple(values) for name, values in manifest["sweeps"].items()},
            env,
            manifest["steps"],
            manifest["seeds"],
            manifest["seed"],
            spacing(manifest["every"]),
            tuple(manifest["extensions"]),
        )


def _read_spec(folder: Path, entry: dict[str, Any], env: str | MDP | None, allow_python: bool) -> Spec:
    """A file that was edited is refused, since its author expects the edit to count. One that has gone has a copy."""
    kept = {}
    for path, digest in entry["files"].items():
        copy = folder / _copy_name(path, digest)
        source = Path(path) if Path(path).is_file() else copy
        kept[path] = source.read_bytes()
        if hashlib.sha256(kept[path]).hexdigest() != digest:
            hint = f"put back the original, which is kept as {copy}" if source != copy else None
            raise Error(f"cannot resume {folder}: {source} has changed since the study began", hint=hint)
    if entry["path"] is not None:
        spec = load_spec(entry["path"], allow_python, kept)
    else:
        began_in = entry["folders"][f"<{entry['name']}>"]
        with chdir(began_in) if kept and Path(began_in).is_dir() else nullcontext():
            spec = parse(entry["text"], entry["name"], allow_python, kept)
    spec.name = entry["name"]
    spec.folders |= entry["folders"]
    functions = compiler.fingerprints(spec, env)
    for name, _ in sorted(functions.items() ^ entry["functions"].items()):
        what = "has changed since the study began" if name in functions else "must be defined again first"
        raise Error(f"cannot resume {folder}: the Python function `{name}` {what}")
    if new := spec.files.keys() - kept.keys():
        raise Error(f"cannot resume {folder}: its spec would now use {min(new)}, which it did not use before")
    return spec


def write_state(folder: Path, ledgers: Sequence[Ledger]) -> None:
    arrays = {f"{i}/{key}": array for i, ledger in enumerate(ledgers) for key, array in ledger.arrays.items()}
    arrays["reasons"] = np.array(json.dumps([ledger.reasons for ledger in ledgers]))
    with replacing(folder / _STATE) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def _read_state(folder: Path, ledgers: Sequence[Ledger]) -> None:
    with _reading(folder / _STATE), (folder / _STATE).open("rb") as file, np.load(file) as saved:
        arrays: list[dict[str, Any]] = [{} for _ in ledgers]
        for key in saved.files:
            index, _, name = key.partition("/")
            if name:
                arrays[int(index)][name] = saved[key]
        for ledger, own, reasons in zip(ledgers, arrays, json.loads(str(saved["reasons"])), strict=True):
            ledger.restore(own, {int(fault): reason for fault, reason in reasons.items()})


def write_results(folder: Path, results: Results) -> None:
    # HDF5 does not recover from a failed write, so it writes to memory.
    content = io.BytesIO()
    results.to_dataset().to_netcdf(content, engine="h5netcdf")
    with replacing(folder / RESULTS) as file:
        file.write(content.getbuffer())


def _environment_arrays(env: MDP) -> dict[str, Any]:
    given = {name: value for name, value in asdict(env, recurse=False).items() if value is not None}
    for name, (axes, values) in given.pop("extras").items():
        given |= {f"extras/{name}": values, f"axes/{name}": np.array(axes, str)}
    return given


def _environment(arrays: dict[str, Any]) -> MDP:
    names = [key.removeprefix("extras/") for key in arrays if key.startswith("extras/")]
    extras = {name: (tuple(arrays.pop(f"axes/{name}").tolist()), arrays.pop(f"extras/{name}")) for name in names}
    fields = {
        k: a.item() if a.ndim == 0 else tuple(a.tolist()) if a.dtype.kind == "U" else a for k, a in arrays.items()
    }
    return MDP(**fields, extras=extras)  # type: ignore[arg-type]
