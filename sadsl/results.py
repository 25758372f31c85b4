"""The outcome of a study as labelled arrays. It mirrors `xarray.Dataset`, which is slow to import."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import field, frozen
from numpy.typing import NDArray

if TYPE_CHECKING:
    import xarray


@frozen(eq=False)
class Variable:
    dims: tuple[str, ...]
    values: NDArray[Any]
    attrs: dict[str, Any] = field(factory=dict)


@frozen(eq=False)
class Results:
    """`failed_at` spans `(spec, sweeps.., seed)`. Tracks add `step` and their own axes; vars only their axes.

    A variable's `role` attribute is "track" or "var". Where they are known, the coordinates `<track>.optimum`
    and `<track>.predicted_slope` span `(spec, sweeps..)`.
    """

    variables: dict[str, Variable]
    coords: dict[str, Variable]
    attrs: dict[str, Any]

    @property
    def tracks(self) -> dict[str, Variable]:
        return {name: v for name, v in self.variables.items() if v.attrs.get("role") == "track" or "step" in v.dims}

    def to_dataset(self) -> xarray.Dataset:
        import xarray

        def plain(variables: dict[str, Variable]) -> dict[str, Any]:
            return {name: (v.dims, v.values, v.attrs) for name, v in variables.items()}

        return xarray.Dataset(plain(self.variables), plain(self.coords), self.attrs)

    @classmethod
    def from_dataset(cls, data: xarray.Dataset) -> Results:
        def wrapped(arrays: Any) -> dict[str, Variable]:
            return {str(name): Variable(a.dims, np.asarray(a.values), dict(a.attrs)) for name, a in arrays.items()}

        return cls(wrapped(data.data_vars), wrapped(data.coords), dict(data.attrs))
