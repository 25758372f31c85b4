"""Whole-or-nothing files, and the part of a run folder that can be read without a compiler."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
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
