"""Dense linear algebra as externs, with derivatives. A matrix that has no answer gives NaN, and spares its batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from sadsl.diagnostics import Error
from sadsl.ir.arrays import Array, call
from sadsl.ir.build import ZERO, apply
from sadsl.ir.nodes import Axis, Extern, Floats

MAX_SIZE = 5000
_LAPACK_ABOVE = 48  # rows, from where it is worth a call back into Python
RANK_TOLERANCE = 1e-12  # relative to the largest singular value

Pullback = Callable[[Sequence[Array], Array, Array], Sequence[Array]]


def rowwise(function: Callable[..., Floats], shape: tuple[int, ...], *arguments: Floats) -> Floats:
    if np.isfinite(arguments[0]).all():
        try:
            return function(*arguments)
        except np.linalg.LinAlgError:
            pass
    if len(arguments[0]) == 1:
        return np.full((1, *shape), np.nan)
    halves = zip(*(np.array_split(argument, 2) for argument in arguments), strict=True)
    return np.concatenate([rowwise(function, shape, *half) for half in halves])


@functools.cache
def _extern(name: str, shape: tuple[int, ...]) -> Extern:
    if max(shape) > MAX_SIZE:
        raise Error(f"`{name}` takes matrices of up to {MAX_SIZE:,} rows and columns")
    function, pullback = _ROUTINES[name]
    native = functools.partial(_address, name) if name != "pinv" and shape[0] <= _LAPACK_ABOVE else None
    return Extern(name, shape, functools.partial(rowwise, function, shape), pullback, native)


def _address(name: str) -> int:
    from sadsl.ir.factorisations import compiled

    return int(compiled(name).address)


def transposed(m: Array) -> Array:
    return Array.over(m.axes[::-1], lambda i, j: m.at(j, i))


def solve(m: Array, b: Array) -> Array:
    if len(b.axes) == 1:
        column = solve(m, Array((*b.axes, Axis("", 1)), b.body))
        return Array(m.axes[1:], column.at(column.slots[0], ZERO))
    return call(_extern("solve", b.shape), (m.axes[1], b.axes[1]), m, b)


def pinv(m: Array) -> Array:
    return call(_extern("pinv", m.shape[::-1]), m.axes[::-1], m)


def cholesky(m: Array) -> Array:
    return call(_extern("cholesky", m.shape), m.axes, m)


def _solve_pullback(arguments: Sequence[Array], x: Array, g: Array) -> Sequence[Array]:
    u = solve(transposed(arguments[0]), g)
    return [-Array.over(arguments[0].axes, lambda i, j: (u.row(i) * x.row(j)).reduce("sum")), u]


def _pinv_pullback(arguments: Sequence[Array], p: Array, g: Array) -> Sequence[Array]:
    """At constant rank (Golub and Pereyra, 1973)."""
    m, pt, gt = arguments[0], transposed(p), transposed(g)
    left, right = gt @ (p @ pt), (pt @ p) @ gt
    return [-(pt @ g @ pt) + (left - m @ (p @ left)) + (right - right @ p @ m)]


def _cholesky_pullback(arguments: Sequence[Array], lower: Array, g: Array) -> Sequence[Array]:
    def halved_triangle(m: Array) -> Array:
        weight = Array.over(m.axes, lambda i, j: apply("select", apply("eq", i, j), 0.5, apply("lt", j, i)))
        return m * weight

    upper = transposed(lower)
    full = solve(upper, transposed(solve(upper, halved_triangle(upper @ g))))
    return [halved_triangle(full + transposed(full))]  # only the lower triangle is read


_ROUTINES: dict[str, tuple[Callable[..., Floats], Pullback]] = {
    "solve": (np.linalg.solve, _solve_pullback),
    "pinv": (functools.partial(np.linalg.pinv, rcond=RANK_TOLERANCE), _pinv_pullback),
    "cholesky": (np.linalg.cholesky, _cholesky_pullback),
}
