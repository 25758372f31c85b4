"""The scalar primitives, a row each. Everything else is written with them, most of it in prelude.sa.

A new row needs nothing else if LLVM has an intrinsic of its name; `backend.elementary` has faster versions of some.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from attrs import frozen

Bounds = Sequence[int | None]


@frozen
class Primitive:
    numpy: Callable[..., Any]
    # (the adjoint, the result, *arguments) -> each argument's adjoint, as `build.Expr`s; None: zero everywhere.
    pullback: Callable[..., Sequence[Any]] | None = None
    bound: Callable[[Bounds], int | None] = lambda bounds: None
    linear_in: tuple[int, ...] = ()  # jointly, with the other arguments fixed
    zero_with: tuple[int, ...] = ()  # the result is 0 where any one of these is
    public: bool = False  # a spec may call it by name


def _whole(combine: Callable[..., int], skip: int = 0) -> Callable[[Bounds], int | None]:
    return lambda bounds: None if None in bounds[skip:] else combine(bounds[skip:])


def _test(numpy: Callable[..., Any], zero_with: tuple[int, ...] = ()) -> Primitive:
    return Primitive(lambda *args: numpy(*args).astype(np.float64), bound=lambda _: 2, zero_with=zero_with)


def _function(numpy: Callable[..., Any], pullback: Callable[..., Any] | None) -> Primitive:
    return Primitive(numpy, pullback and (lambda g, y, x: [pullback(g, y, x)]), public=True)


def _choose(position: Any, *options: Any) -> Any:
    return functools.reduce(lambda x, k: np.where(position == k, options[k], x), range(1, len(options)), options[0])


def _power(x: Any, y: Any) -> Any:
    # NumPy has short cuts for a lone exponent, whose last bit would make a result depend on the batch size.
    x, y = np.broadcast_arrays(x, y)
    return np.power(np.append(x, (1.0, 1.0)), np.append(y, (1.0, 1.0)))[:-2].reshape(x.shape)


PRIMITIVES: dict[str, Primitive] = {
    "add": Primitive(np.add, lambda g, y, a, b: [g, g], _whole(lambda b: sum(b) - 1), linear_in=(0, 1)),
    "sub": Primitive(np.subtract, lambda g, y, a, b: [g, -g], linear_in=(0, 1)),
    "neg": Primitive(np.negative, lambda g, y, a: [-g], linear_in=(0,)),
    "mul": Primitive(
        np.multiply,
        lambda g, y, a, b: [g * b, g * a],
        _whole(lambda bounds: math.prod(b - 1 for b in bounds) + 1),
        zero_with=(0, 1),
    ),
    "div": Primitive(np.divide, lambda g, y, a, b: [g / b, -(g * y) / b], zero_with=(0,)),
    "mod": Primitive(np.mod, lambda g, y, a, b: [g, -g * (a / b).apply("floor")]),
    "pow": Primitive(
        _power,
        lambda g, y, a, b: [(g * b * a.apply("pow", b - 1)).when(b), (g * y * a.apply("log")).when(y)],
    ),
    "max": Primitive(np.maximum, lambda g, y, a, b: [g.when(b < a), g.when(a <= b)], _whole(max)),
    "min": Primitive(np.minimum, lambda g, y, a, b: [g.when(a < b), g.when(b <= a)], _whole(min)),
    "exp": _function(np.exp, lambda g, y, x: g * y),
    "log": _function(np.log, lambda g, y, x: g / x),
    "sqrt": _function(np.sqrt, lambda g, y, x: g / (y * 2)),
    "abs": _function(np.abs, lambda g, y, x: g * x.apply("sign")),
    "sin": _function(np.sin, lambda g, y, x: g * x.apply("cos")),
    "cos": _function(np.cos, lambda g, y, x: -g * x.apply("sin")),
    "tanh": _function(np.tanh, lambda g, y, x: g * (-(y * y) + 1)),
    "sign": _function(np.sign, None),
    "floor": _function(np.floor, None),
    "stop": Primitive(lambda x: x, bound=_whole(max), linear_in=(0,), public=True),
    "lt": _test(np.less),
    "le": _test(np.less_equal),
    "eq": _test(np.equal),
    "ne": _test(np.not_equal),
    "and": _test(np.logical_and, zero_with=(0, 1)),
    "or": _test(np.logical_or),
    "not": _test(np.logical_not),
    # (c, x): x where c holds, else 0, whatever x is there.
    "when": Primitive(
        lambda c, x: np.where(c, x, 0.0), lambda g, y, c, x: [None, g.when(c)], _whole(max, 1), zero_with=(0, 1)
    ),
    "select": Primitive(
        np.where, lambda g, y, c, a, b: [None, g.when(c), g.when(c.apply("not"))], _whole(max, 1), linear_in=(1, 2)
    ),
    # (k, x0, x1, ..): xk
    "choose": Primitive(
        _choose, lambda g, y, k, *xs: [None, *(g.when(k.apply("eq", j)) for j in range(len(xs)))], _whole(max, 1)
    ),
    # (x, last): the nearest whole number below x in [0, last]; 0 for NaN.
    "within": Primitive(lambda x, last: np.floor(np.fmin(np.fmax(x, 0.0), last)), bound=lambda bounds: bounds[1]),
}
