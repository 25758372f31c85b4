"""What to draw. It needs no matplotlib, so a study can check its options before the work begins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from attrs import field, frozen

from sadsl.diagnostics import Error, suggest

Range = tuple[float, float]

BANDS = {
    "se": "mean ± standard error",
    "t": "mean and 95% Student t interval",
    "quantile": "median and 10% to 90% of runs",
    "none": "mean",
}


def choose(name: str, known: Sequence[str], what: str) -> str:
    if name not in known:
        listing = f"choose from {', '.join(known)}" if known else None
        raise Error(f"there is no {what} `{name}`", hint=suggest(str(name), known) or listing)
    return name


def as_range(fit: Any) -> Range | None:
    if fit is None:
        return None
    try:
        start, stop = map(float, fit)
    except (TypeError, ValueError):
        start = stop = math.nan
    if not 0 < start < stop:
        raise Error(f"fit must be two steps, as in 1e4,1e6, with 0 < first < second, not {fit!r}")
    return start, stop


def _names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


@frozen
class Options:
    """Where `loglog` is None, each panel chooses by its data."""

    tracks: tuple[str, ...] = field(default=(), converter=_names)
    x: str | None = None
    color: str | None = None
    band: str = "se"
    loglog: bool | None = None
    logy: bool = False
    distribution: bool = False
    fit: Range | None = field(default=None, converter=as_range)

    def __attrs_post_init__(self) -> None:
        choose(self.band, list(BANDS), "band")
        if self.x and self.color and (self.x == self.color) != self.distribution:
            raise Error(f"x and color must {'be the same in a distribution' if self.distribution else 'differ'}")

    def check(self, tracks: Sequence[str], sweeps: Sequence[str]) -> None:
        """A name in a dataset may have a prefix, a block or a suffix that the spec's own name lacks."""
        for name in self.tracks:
            if not any(part in tracks for part in name.removesuffix("_").split(".")):
                choose(name, tracks, "track")
        for sweep in filter(None, (self.x, self.color)):
            if sweep.removesuffix("_") not in (*sweeps, "spec"):
                choose(sweep, sweeps, "sweep")
