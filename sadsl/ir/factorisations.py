"""Small solves and Cholesky factors as C functions with the signature of `Extern.native`, for use at every step."""

from __future__ import annotations

import functools
import pickle
from typing import Any

import numba
import numpy as np
from numba import types


def solve(arguments: Any, sizes: Any, result: Any) -> None:
    """Gaussian elimination with partial pivoting, for a matrix of right-hand sides."""
    n, columns = sizes[0], sizes[3]
    x = numba.carray(result, (n, columns))
    rows = np.empty((n, n + columns))
    valid = True
    for i in range(n):
        for j in range(n):
            rows[i, j] = arguments[i * n + j]
            valid &= np.isfinite(rows[i, j])
        for j in range(columns):
            rows[i, n + j] = arguments[n * n + i * columns + j]
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            pivot = i if abs(rows[i, k]) > abs(rows[pivot, k]) else pivot
        for j in range(k, n + columns):
            rows[k, j], rows[pivot, j] = rows[pivot, j], rows[k, j]
        valid &= rows[k, k] != 0
        for i in range(k + 1, n):
            factor = rows[i, k] / rows[k, k]
            for j in range(k + 1, n + columns):
                rows[i, j] -= factor * rows[k, j]
    for i in range(n - 1, -1, -1):
        for j in range(columns):
            for k in range(i + 1, n):
                rows[i, n + j] -= rows[i, k] * x[k, j]
            x[i, j] = rows[i, n + j] / rows[i, i] if valid else np.nan


def cholesky(arguments: Any, sizes: Any, result: Any) -> None:
    n = sizes[0]
    m, lower = numba.carray(arguments, (n, n)), numba.carray(result, (n, n))
    valid = True
    for i in range(n):
        for j in range(n):
            rest = m[i, j]
            for k in range(j if j <= i else 0):
                rest -= lower[i, k] * lower[j, k]
            valid &= np.isfinite(m[i, j]) and (j != i or rest > 0)
            lower[i, j] = 0 if j > i else np.sqrt(rest) if j == i else rest / lower[j, j]
    for k in range(0 if valid else n * n):
        result[k] = np.nan


@functools.cache
def compiled(name: str) -> Any:
    doubles = types.CPointer(types.float64)
    compile = functools.partial(
        numba.cfunc, types.void(doubles, types.CPointer(types.int64), doubles), error_model="numpy"
    )
    function = {"solve": solve, "cholesky": cholesky}[name]
    try:
        return compile(cache=True)(function)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):  # no folder is writable, or an entry is broken
        return compile()(function)
