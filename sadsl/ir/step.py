"""One step of a program with draws, primes and histories written out, and the conditions under which a run fails."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from attrs import evolve, frozen

from sadsl.diagnostics import Diagnostic
from sadsl.ir import build
from sadsl.ir.arrays import Array
from sadsl.ir.build import INF, ONE, ZERO, apply
from sadsl.ir.nodes import Binder, Check, Const, Index, Node, Read, Role, Symbol, find, fresh, is_op
from sadsl.ir.program import Dynamics, Equation, Program

Faults = dict[Diagnostic, Node]
_Cases = list[tuple[Node, ...]]  # holds if every test of some case does
_MOST_CASES = 8


@frozen(eq=False)
class Step:
    """Reads only vars, noise, params, tables and `t`. Failure number `k > 0` has the reason `reasons[k - 1]`."""

    state: tuple[Symbol, ...]
    initial: Mapping[Symbol, Array]
    initial_faults: Mapping[int, Node]
    equations: tuple[Equation, ...]
    faults: Mapping[int, Node]
    diverges: Mapping[Symbol, tuple[int, bool]]  # the failure of a NaN in this var, and whether inf counts too
    tracks: Mapping[str, Array]
    track_faults: Mapping[int, Node]
    reasons: tuple[Diagnostic, ...]


def inliner(definition: Callable[[Symbol], Array | None]) -> Callable[[Node], Node]:
    """A rewrite that puts definitions in place of the symbols that have one."""
    lookup = functools.cache(definition)

    @functools.cache
    def inlined(symbol: Symbol) -> Array:
        array = lookup(symbol)
        assert array is not None
        return evolve(array, body=rewrite(array.body))

    def replace(node: Node) -> Node:
        if isinstance(node, Read) and lookup(node.label):
            return build.substitute(
                inlined(node.label).body, dict(zip(inlined(node.label).slots, node.children, strict=True))
            )
        return node

    rewrite = build.Rewriter(replace, lambda node: any(map(lookup, node.symbols)))
    return rewrite


def definition(dynamics: Dynamics, symbol: Symbol) -> Array | None:
    """What a draw, a primed var or a history stands for."""
    match symbol.role:
        case Role.DRAW:
            return dynamics.draws[symbol].sample
        case Role.HISTORY:
            return dynamics.histories[symbol].value
        case Role.NEXT:
            var = dynamics.nexts[symbol]
            return dynamics.equations[var].next if var in dynamics.equations else Array.of(var)
    return None


def faults_of(roots: Iterable[Node]) -> Faults:
    """When each check fails. A branch that is not taken does not count."""
    opened = functools.cache(lambda index: fresh(index.size))

    def merged(groups: Iterable[tuple[Node, Node]]) -> dict[Diagnostic, _Cases]:
        result: dict[Diagnostic, _Cases] = {}
        for taken, node in groups:
            for reason, cases in visit(node).items():
                result.setdefault(reason, []).extend((*case, *build.conjuncts(taken)) for case in cases)
        return {reason: _fewest(cases) for reason, cases in result.items()}

    @functools.cache
    def visit(node: Node) -> dict[Diagnostic, _Cases]:
        if not node.checked:
            return {}
        if isinstance(node, Binder):
            indices = [opened(index) for index in node.indices]
            inner = visit(build.rename(node.body, dict(zip(node.indices, indices, strict=True))))
            return {reason: [_somewhere(case, indices) for case in _fewest(cases)] for reason, cases in inner.items()}
        first, *rest = node.children
        if is_op(node, "when", "and", "select"):
            taken = [first, apply("not", first)]
        elif is_op(node, "or"):
            taken = [apply("not", first)]
        elif is_op(node, "choose"):
            taken = [apply("eq", first, k) for k in range(len(rest))]
        else:
            taken = [ONE] * len(rest)
        result = merged([(ONE, first), *zip(taken, rest, strict=False)])
        if isinstance(node, Check):
            result.setdefault(node.label, []).append((apply("not", rest[0]),))
        return result

    faults = {reason: _any_of(cases) for reason, cases in merged((ONE, root) for root in roots).items()}
    return {reason: fails for reason, fails in faults.items() if fails is not ZERO}


def _all_of(tests: Iterable[Node]) -> Node:
    return build.fold("and", tests, ONE)


def _any_of(cases: _Cases) -> Node:
    return build.fold("or", map(_all_of, cases))


def _fewest(cases: _Cases) -> _Cases:
    """Without the cases that another covers."""
    kept: dict[frozenset[Node], tuple[Node, ...]] = {}
    for case in sorted((tuple(dict.fromkeys(x for x in case if x is not ONE)) for case in cases), key=len):
        if not any(other <= frozenset(case) for other in kept):
            kept[frozenset(case)] = case
    return [*kept.values()] if len(kept) <= _MOST_CASES else [(_any_of([*kept.values()]),)]


def _somewhere(case: tuple[Node, ...], indices: Sequence[Index]) -> tuple[Node, ...]:
    """By a sum, which visits only the few positions of a sparse case."""
    inner = [test for test in case if not set(indices).isdisjoint(test.free)]
    count = build.total(indices, apply("when", _all_of(inner), 1))
    return *(test for test in case if test not in inner), apply("ne", count, 0)


def invalid(value: Node, infinity_counts: bool) -> Node:
    return apply("not", apply("lt", apply("abs", value), INF)) if infinity_counts else apply("ne", value, value)


def flatten(program: Program) -> Step:
    dynamics = program.dynamics
    now = inliner(functools.partial(definition, dynamics))
    at_start = inliner(lambda symbol: dynamics.initial.get(symbol) or definition(dynamics, symbol))
    buffers = [equation for history in dynamics.histories.values() for equation in history.buffers]
    hidden = [*program.accumulators, *buffers]
    equations = [evolve(e, where=now(e.where), value=now(e.value)) for e in (*dynamics.equations.values(), *hidden)]
    initial = {symbol: evolve(array, body=at_start(array.body)) for symbol, array in dynamics.initial.items()}

    reasons: dict[Diagnostic, int] = {}

    def number(reason: Diagnostic) -> int:
        return reasons.setdefault(reason, len(reasons) + 1)

    def numbered(roots: Iterable[Node]) -> dict[int, Node]:
        return {number(reason): fails for reason, fails in faults_of(roots).items()}

    # A single draw is made even if nothing reads it; an indexed one only at the entries that are read.
    draws = [now(draw.sample.body) for draw in dynamics.draws.values() if not draw.initial and not draw.symbol.axes]
    written = [
        build.array(term.binders, term.body)
        for e in equations
        if e.where.checked or e.value.checked
        for term in build.terms(apply("when", e.where, apply("add", e.value, 1)), Array.of(e.symbol).slots)
    ]
    faults = numbered([*draws, *written])
    initial_faults = numbered(array.closed() for array in initial.values())
    diverges = {}
    for symbol, array in initial.items():
        if symbol.values is None:
            # `var best = inf` means it.
            strict = not _has_infinity(array.body)
            state = "not finite" if strict else "NaN"
            reason = Diagnostic(f"the initial value of `{symbol.name}` is {state}", program.spans[symbol])
            initial_faults[number(reason)] = Array(array.axes, invalid(array.body, strict)).reduce("max").body
            if symbol in dynamics.equations:
                reason = Diagnostic(f"`{symbol.name}` diverged: it is {state}", dynamics.equations[symbol].span)
                diverges[symbol] = number(reason), strict
    tracks = {track.name: track.value for track in program.tracks}
    return Step(
        (*program.variables, *(equation.symbol for equation in hidden)),
        initial,
        initial_faults,
        tuple(equations),
        faults,
        diverges,
        tracks,
        numbered(array.closed() for array in tracks.values()),
        tuple(reasons),
    )


def _has_infinity(node: Node) -> bool:
    while is_op(node, "neg", "select", "when", "choose"):
        if any(isinstance(child, Const) and math.isinf(child.value) for child in node.children):
            return True
        node = node.children[-1]
    tables = [read.label.data for read in find(Read, [node]) if read is node and read.label.data is not None]
    return (isinstance(node, Const) and math.isinf(node.value)) or any((abs(data) == math.inf).any() for data in tables)
