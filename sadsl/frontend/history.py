"""Functions that remember: windows and lags for the dynamics, and running means and sums for tracks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from sadsl.diagnostics import Span, as_count
from sadsl.frontend.values import MAX_AXIS, Library, Site, Value
from sadsl.ir import build
from sadsl.ir.arrays import Array, Numeric, blockwise, scalar, slots
from sadsl.ir.build import ONE, apply
from sadsl.ir.nodes import TIME, Axis, Index, Node, Role, Symbol, fresh
from sadsl.ir.program import Equation, History

LIBRARY = Library()

_T = build.read(TIME)
_GROUPED_FROM = 12


def _whole(array: Array) -> tuple[Array, list[Index]]:
    """With an axis for each index of an enclosing comprehension, since every entry needs its own memory."""
    outer = [index for index in array.body.free if index not in array.slots]
    return Array.closing([Axis("", index.size) for index in outer], outer, array), outer


def _ring(of: Array, length: int, position: Node, span: Span) -> tuple[Array, Equation]:
    """A buffer, and the equation that stores `of` in it."""
    symbol = Symbol("buffer", Role.VAR, (Axis("", length), *of.axes), of.values)
    age, *entry = slots(symbol.axes)
    return Array.of(symbol), Equation(symbol, apply("eq", age, position), of.at(*entry), False, span)


def _position(time: Node, length: int) -> Node:
    return build.within(apply("mod", time, length), length)


def _window(of: Array, length: int, span: Span) -> tuple[Array, tuple[Equation, ...]]:
    """Sums afresh at each step, so that a huge term leaves no trace. A long window keeps sums of groups of steps."""
    size = length if length < _GROUPED_FROM else math.isqrt(length - 1) + 1
    groups = -(-length // size)
    position = _position(_T, length)
    group = build.within(apply("div", position, size), groups)

    def resummed(stored: Array, first: Node, count: int, replaced: Node, new: Array) -> Array:
        k = fresh(count)
        at = apply("add", first, k)
        old = Array(of.axes, build.reduce("sum", k, apply("when", apply("ne", at, replaced), stored.row(at).body)))
        return old + new

    terms, store_term = _ring(Array(of.axes, of.body), groups * size, position, span)
    latest = resummed(terms, apply("mul", group, size), size, position, of)
    if groups == 1:
        return latest, (store_term,)
    sums, store_sum = _ring(latest, groups, group, span)
    return resummed(sums, build.ZERO, groups, group, latest), (store_term, store_sum)


def _lag(of: Array, length: int, span: Span) -> tuple[Array, tuple[Equation, ...]]:
    past, store = _ring(of, length, _position(_T, length), span)

    def aged(age: Node) -> Array:
        stored = past.row(_position(apply("sub", _T, age), length))
        return Array(of.axes, apply("select", age, stored.body, of.body), of.values)

    return Array.over([Axis("", length + 1)], aged), (store,)


def _history(site: Site, kind: str, of: Array, length: int) -> Array:
    histories = site.context.dynamics.histories
    for history in histories.values():
        if (history.kind, history.of, history.length) == (kind, of, length):
            return Array.of(history.symbol)
    value, buffers = (_window if kind == "window" else _lag)(of, length, site.span)
    symbol = Symbol(f"{kind}{len(histories) + 1}", Role.HISTORY, value.axes, value.values)
    histories[symbol] = History(symbol, kind, of, length, value, buffers, site.span)
    return Array.of(symbol)


def _remembered(e: Numeric, remember: Callable[[Array], Array]) -> Numeric:
    def each(part: Array) -> Array:
        whole, outer = _whole(part)
        return remember(whole).row(*outer)

    return blockwise(each, e)


@LIBRARY
def window(site: Site, e: Numeric, k: int) -> Value:
    """The sum of e over this step and the k - 1 before it."""
    return _remembered(e, lambda of: _history(site, "window", of, k) if k > 1 else Array(of.axes, of.body) * k)


@LIBRARY
def lag(site: Site, e: Numeric, k: Node) -> Value:
    """The value of e, k steps ago. k may vary with the index of a comprehension."""
    ages = site.context.constant(_whole(scalar(k))[0])
    longest = max(as_count(age, "a lag", 0, MAX_AXIS) for age in set(ages.flat))
    age = k if k.free else build.const(longest)
    return (
        _remembered(e, lambda of: _history(site, "lag", of, longest).row(build.within(age, longest + 1)))
        if longest
        else e
    )


def _accumulate(site: Site, e: Numeric, restarts: bool, mean: bool) -> Value:
    when = site.when or ONE
    accumulated = functools.partial(site.context.accumulated, when=when, restarts=restarts, span=site.span)
    summed = _remembered(e, accumulated)
    count = scalar(_T) if when is ONE and not restarts else accumulated(scalar(1))
    return blockwise(lambda part: part / count, summed) if mean else summed


@LIBRARY
def average(site: Site, e: Numeric) -> Value:
    """In a track: the mean of e over all steps so far."""
    return _accumulate(site, e, restarts=False, mean=True)


@LIBRARY
def total(site: Site, e: Numeric) -> Value:
    """In a track: the sum of e over all steps so far."""
    return _accumulate(site, e, restarts=False, mean=False)


@LIBRARY
def recent(site: Site, e: Numeric) -> Value:
    """In a track: the mean of e since the last checkpoint."""
    return _accumulate(site, e, restarts=True, mean=True)
