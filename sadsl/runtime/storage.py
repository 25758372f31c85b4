"""Whole-or-nothing files, and the part of a run folder that can be read without a compiler."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from sadsl.diagnostics import Error, warn

if TYPE_CHECKING:
    import xarray

FORMAT = "sadsl run folder"
VERSION = 1
MANIFEST = "study.json"
RESULTS = "results.nc"
PARTIAL = ".partial"
FIGURE_FORMATS = (".png", ".pdf", ".svg")

Location = str | os.PathLike[str]


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete and on disk. A device or pipe is written as it is."""
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as stream:
                yield stream
            return
        target = path.resolve()
        partial = target.with_name(f".{target.name}.{os.getpid()}{PARTIAL}")
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            with suppress(OSError):
                partial.unlink()
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


def check_outputs(
    csv: Location | None, figure: Location | None, inputs: Iterable[str] = (), out: Location | None = None
) -> None:
    """A mistyped path is found before the work, not after it. The folder `out` is still to be made."""
    if figure is not None and Path(figure).suffix.lower() not in FIGURE_FORMATS:
        raise Error(f"cannot tell the format of {figure}", hint=f"end its name with {', '.join(FIGURE_FORMATS)}")
    if csv is not None and Path(csv).suffix.lower() in (".sa", ".py", ".json", ".nc", ".npz", *FIGURE_FORMATS):
        raise Error(f"will not write a CSV table to {csv}", hint="end its name with .csv")
    coming = [] if out is None else [Path(out).resolve(), *Path(out).resolve().parents]
    for path in (Path(p) for p in (csv, figure) if p is not None):
        parent = path.resolve().parent
        if path.resolve() in {Path(name).resolve() for name in inputs}:
            raise Error(f"will not write over {path}, which the study reads")
        if path.is_dir():
            raise Error(f"cannot write {path}: it is a folder")
        if not parent.is_dir() and parent not in coming and not path.exists():
            raise Error(f"cannot write {path}: there is no folder {path.parent}")
        if parent.is_dir() and not os.access(path if path.exists() else parent, os.W_OK):
            raise Error(f"cannot write {path}: permission denied")


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        why = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise Error(f"{folder} is not a run folder: {why}", hint="make one with `sadsl run SPEC --out DIR`") from None
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {error}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise Error(f"{folder} is not a run folder: its {MANIFEST} was not written by sadsl")
    if manifest.get("version") != VERSION:
        raise Error(
            f"{folder} has format version {manifest.get('version')}, and this sadsl reads version {VERSION}",
            hint="upgrade sadsl",
        )
    return manifest


def read_results(folder: Path) -> xarray.Dataset:
    finished = read_manifest(folder).get("finished")
    resume = f"`sadsl resume {folder}`"
    if not (folder / RESULTS).exists():
        what = f"{folder} has no {RESULTS}" if finished else f"the study in {folder} has not finished"
        raise Error(what, hint=f"run {resume}")
    if not finished:
        warn(f"{folder} is being extended; these are its results from before", hint=f"finish it with {resume}")
    import xarray

    try:
        return xarray.load_dataset(folder / RESULTS, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise Error(f"cannot read {folder / RESULTS}: {error}", hint=f"{resume} writes it again") from None
