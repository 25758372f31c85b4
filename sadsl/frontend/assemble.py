"""Elaborates every statement, checks what only the whole spec can show, and gives the program."""

from __future__ import annotations

import contextlib
import functools
import graphlib
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from sadsl.diagnostics import MAX_REPORTED, Diagnostic, Error, Span, suggest, warn
from sadsl.frontend import syntax as s
from sadsl.frontend.elaborate import AlreadyReported, Elaborator
from sadsl.frontend.values import Function, Scope, Value
from sadsl.ir.arrays import Array, Blocks, parts, scalar
from sadsl.ir.build import ONE, apply
from sadsl.ir.interpreter import MAX_TERMS, Interpreter, constant
from sadsl.ir.nodes import TIME, Binder, Call, Node, Role, Symbol, TooLarge, budget, find, fresh, is_static, roles, walk
from sadsl.ir.program import Label, ParamValue, Program, Track
from sadsl.ir.step import flatten

MAX_NODES = 20_000
MAX_STATE = 2**28  # numbers in one run

_STEP_ROLES = (Role.DRAW, Role.NEXT, Role.HISTORY)


def assemble(spec: Elaborator, given: Mapping[str, ParamValue], replaced_env: bool) -> Program:
    def attempt(key: object, span: Span | None, compute: Callable[[], object]) -> None:
        if len(spec.problems) < MAX_REPORTED:
            with contextlib.suppress(AlreadyReported):
                spec.once(("statement", key), "", span, compute)

    if not spec.spec.statements:
        raise Error(f"{spec.spec.name} has no statements", hint="`sadsl new FILE` writes a small spec to start from")
    declared = [var for found in spec.definitions.values() for var in found if isinstance(var, s.Var)]
    draws = [name for name, found in spec.definitions.items() if isinstance(found[0], s.Draw)]
    try:
        if spec.env is not None:
            attempt("env", None, spec.environment)
            spec.reads_environment = False
        for var in declared:
            attempt(var, var.span, functools.partial(spec.initialise, var))
        for kind, names in ((spec.equation, spec.equations), (spec.definition, draws), (spec.track, spec.tracks)):
            for name in names:
                attempt((kind.__name__, name), None, functools.partial(kind, name))
        used = set(spec.used)
        if replaced_env and not spec.reads_environment and not spec.problems:
            spec.problems.append(Diagnostic(f"an environment is given, but {spec.spec.name} reads nothing of it"))
        for name, (statement, *_) in spec.definitions.items():
            if not replaced_env:  # tables that only the spec's own environment needed may no longer fit
                attempt(name, statement.span, functools.partial(_check_definition, spec, name))
    except TooLarge as error:
        spec.problems += error.diagnostics
    _raise(spec.problems)

    tracks = tuple(track for name in spec.tracks for track in _tracks(spec, name))
    labels = tuple(
        Label(statement.kind, name, value)
        for name, (statement, *_) in spec.definitions.items()
        if isinstance(statement, s.Definition) and statement.kind != "let" and name in used
        if isinstance(value := spec.definition(name), Array | Blocks)
    )
    order = [part.body.label for var in declared for part in parts(spec.variable(var.target))]
    program = Program(
        spec.dynamics,
        tuple(order),
        tracks,
        tuple(spec.accumulators.values()),
        frozenset(equation.symbol for (_, _, restarts), equation in spec.accumulators.items() if restarts),
        labels,
        spec.params,
        spec.inputs,
        frozenset(name for name in spec.params if name not in spec.inputs or spec.inputs[name] in spec.baked),
        "T" in used and "T" not in spec.definitions,
        spec.environment().names if spec.env is not None else {},
        spec.spans,
    )
    _raise([*_unread(spec, given, used), *_misplaced(program), *_too_large(program), *_infinite_steps(spec, program)])
    with budget(spec.work):
        _raise([*_hopeless(program)])
    _warn(spec, program)
    return program


def _raise(problems: list[Diagnostic]) -> None:
    if problems:
        raise Error.in_order(problems)


def check_names(spec: Elaborator, given: Mapping[str, ParamValue]) -> None:
    params = [name for name, found in spec.definitions.items() if isinstance(found[0], s.Param)]
    for name in given:
        if name not in params:
            listed = f"its params are {', '.join(params)}" if params else "it has none"
            raise Error(f"{spec.spec.name} has no param `{name}`", hint=suggest(name, params) or listed)


def _check_definition(spec: Elaborator, name: str) -> None:
    """Even if nothing reads it. A function can be checked only if its parameters say what they take."""
    value = spec.definition(name)
    parameters = value.definition.parameters if isinstance(value, Function) and name not in spec.used else None
    if isinstance(value, Function) and parameters and all(parameter.index_axis for parameter in parameters):
        axes = [spec.evaluator.axis(parameter.index_axis, Scope()) for parameter in parameters if parameter.index_axis]
        arguments: list[Value] = [scalar(fresh(axis.size), axis) for axis in axes]
        spec.evaluator.site(value.definition, Scope()).call(value, *arguments)


def _tracks(spec: Elaborator, name: str) -> list[Track]:
    value = spec.track(name)
    names = [f"{name}.{block}" for block in value.names] if isinstance(value, Blocks) else [name]
    span = spec.tracks[name].span
    return [Track(n, x, spec.optima.get(x.body), span) for n, x in zip(names, parts(value), strict=True)]


def _unread(spec: Elaborator, given: Mapping[str, ParamValue], used: set[str]) -> Iterator[Diagnostic]:
    for name in given:
        if name not in used:
            yield Diagnostic(f"`{name}` is set, but nothing reads it", spec.definitions[name][0].name.span)


def _roots(program: Program) -> Iterator[tuple[Span, Node]]:
    """All that a step computes."""
    dynamics = program.dynamics
    for equation in (*dynamics.equations.values(), *program.accumulators):
        yield from ((equation.span, equation.where), (equation.span, equation.value))
    yield from ((draw.span, draw.sample.body) for draw in dynamics.draws.values() if not draw.initial)
    yield from ((history.span, history.of.body) for history in dynamics.histories.values())


def _misplaced(program: Program) -> Iterator[Diagnostic]:
    dynamics = program.dynamics
    accumulators = {equation.symbol for equation in program.accumulators}

    def of_step(node: Node) -> str | None:
        found = [
            x for x in node.symbols if x.role in _STEP_ROLES and not (x in dynamics.draws and dynamics.draws[x].initial)
        ]
        if not found:
            return None
        first = min(found, key=lambda symbol: symbol.name)
        return {Role.DRAW: "a draw", Role.HISTORY: "a window or a lag"}.get(first.role, f"`{first.name}`")

    def at_start(node: Node) -> set[Symbol]:
        drawn = [
            dynamics.draws[x].sample.body for x in node.symbols if x in dynamics.draws and dynamics.draws[x].initial
        ]
        return set(node.symbols).union(*map(at_start, drawn))

    for track in program.tracks:
        if what := of_step(track.value.body):
            hint = "wrap it in `average(..)`, `total(..)` or `recent(..)`"
            yield Diagnostic(f"a track reads the state between steps, so it cannot read {what}", track.span, hint)
    starts = [(program.spans[symbol], array.body) for symbol, array in dynamics.initial.items()]
    for span, node in (*starts, *((draw.span, draw.sample.body) for draw in dynamics.draws.values() if draw.initial)):
        if what := of_step(node) or ("a running sum" if node.symbols & accumulators else None):
            yield Diagnostic(f"an initial value cannot read {what}", span, "to draw one, write `var x ~ ..`")
    try:
        graphlib.TopologicalSorter({symbol: at_start(x.body) for symbol, x in dynamics.initial.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        names = " -> ".join(symbol.name for symbol in cycle)
        yield Diagnostic(f"these initial values depend on each other: {names}", program.spans[cycle[0]])
    for span, node in _roots(program):
        if node.symbols & accumulators:
            yield Diagnostic("`average`, `total` and `recent` are for tracks", span, "keep a mean in a var instead")
        for call in find(Call, [node]):
            if call.label.refusal and not is_static(call):
                yield Diagnostic(call.label.refusal.message, span, call.label.refusal.hint)


def _too_large(program: Program) -> Iterator[Diagnostic]:
    seen: set[Node] = set()
    for span, root in _roots(program):
        nodes = walk([root], lambda node: node not in seen)
        seen.update(nodes)
        loops = [node.body.free for node in nodes if isinstance(node, Binder) and not node.sparse]
        terms = max((math.prod(i.size for i in free if i not in root.sparse) for free in loops), default=0)
        if terms > MAX_TERMS:
            yield Diagnostic(f"this goes through {terms:,} terms at every step; the limit is {MAX_TERMS:,}", span)
    hidden = [*program.accumulators, *(e for h in program.dynamics.histories.values() for e in h.buffers)]
    for symbol, span in (*program.spans.items(), *((equation.symbol, equation.span) for equation in hidden)):
        if (size := Array.of(symbol).size) > MAX_STATE:
            yield Diagnostic(f"this holds {size:,} numbers in each run; the limit is {MAX_STATE:,}", span)


def _hopeless(program: Program) -> Iterator[Diagnostic]:
    """What shows only when a step is written out: its size, and the checks that every run would fail."""
    step = flatten(program)
    roots = [*(x for e in step.equations for x in (e.where, e.value)), *(x.body for x in step.tracks.values())]
    if len(walk(roots)) > MAX_NODES:
        yield Diagnostic(f"with its functions written out, the spec has over {MAX_NODES:,} operations")
    for faults in (step.initial_faults, step.faults, step.track_faults):
        yield from (step.reasons[number - 1] for number, fails in faults.items() if fails is ONE)


def _infinite_steps(spec: Elaborator, program: Program) -> Iterator[Diagnostic]:
    """Such as 1/t at t = 0."""
    if not spec.horizon.data:
        return
    schedules = [label for label in program.labels if label.kind == "schedule"]
    timed = [(spec.definitions[x.name][0].span, f"`{x.name}`", part) for x in schedules for part in parts(x.value)]
    named = {part.body for _, _, part in timed}
    for update in program.dynamics.updates:
        for symbol, step in zip(update.symbols, update.steps, strict=True):
            guard = update.where if roles(update.where) == {Role.TIME} else 1
            if step not in named and not step.free:
                timed.append((update.span, f"the step size of `{symbol.name}`", scalar(apply("when", guard, step))))
    start = Interpreter({TIME: np.zeros(1)})
    for span, what, array in timed:
        known = roles(array.body) <= {Role.TIME, Role.PARAM, Role.TABLE, Role.LITERAL}
        if known and set(array.body.free) <= set(array.slots) and not np.isfinite(start.array(array)).all():
            yield Diagnostic(f"{what} is not finite at t = 0", span, "`t` starts at 0, so write `t + 1`")


def _warn(spec: Elaborator, program: Program) -> None:
    read = set().union(*(node.symbols for _, node in _roots(program)), *(t.value.body.symbols for t in program.tracks))
    read |= set(program.dynamics.nexts.values())
    for symbol in program.variables:
        if symbol in read and symbol not in program.dynamics.equations:
            hint = f"give it an `update`, a `let {symbol.name}' = ..` or a `draw {symbol.name}' ~ ..`"
            warn(f"`{symbol.name}` has no equation, so it never changes", program.spans[symbol], hint)
    if spec.env is not None and "gamma" in spec.used and spec.optima:
        own, given = spec.definition("gamma"), spec.environment().mdp.gamma
        if isinstance(own, Array) and not own.axes and is_static(own.body) and constant(own) != given:
            message = (
                f"this `gamma` hides the environment's, {given:g}, which oracles use unless they are given another"
            )
            warn(message, spec.definitions["gamma"][0].span, "pass it on, as in `env chain(gamma = gamma)`")
