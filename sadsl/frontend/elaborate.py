"""Gives each name of a spec its value, on demand and once, so that the order of statements does not matter."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib.resources import files
from typing import Any, TypeVar

import numpy as np
from attrs import evolve

from sadsl.diagnostics import Diagnostic, Error, Source, Span, suggest
from sadsl.envs.mdp import MDP
from sadsl.frontend import builtins, environment, equations, history, sampling
from sadsl.frontend import syntax as s
from sadsl.frontend.custom import Extensions
from sadsl.frontend.environment import Environment
from sadsl.frontend.expressions import Evaluator, located
from sadsl.frontend.loader import Spec
from sadsl.frontend.parser import parse_statements
from sadsl.frontend.values import Function, Scope, Site, Value, as_axis, conformed, truth
from sadsl.ir.arrays import Array, Blocks, Numeric, parts, scalar, table, with_parts
from sadsl.ir.build import ONE
from sadsl.ir.interpreter import constant
from sadsl.ir.nodes import TIME, Axis, Floats, Node, Role, Symbol, TooLarge, budget, is_static
from sadsl.ir.program import Dynamics, Equation, ParamValue

T = TypeVar("T")

_ENVIRONMENT_NAMES = ("S", "A", "D", "gamma", "r_max", "start", "R", "legal", "X", "P", "P_live")


class AlreadyReported(Exception):
    """Raised by whatever needs a definition that has a mistake."""


@functools.cache
def standard_library() -> dict[str, Value]:
    prelude = Source("prelude.sa", files(__package__).joinpath("prelude.sa").read_text("utf-8"))
    definitions = [statement for statement in parse_statements(prelude) if isinstance(statement, s.Definition)]
    written = {definition.name.id: Function(definition, in_prelude=True) for definition in definitions}
    return {**builtins.LIBRARY, **written, **sampling.LIBRARY, **environment.LIBRARY, **history.LIBRARY}


class Elaborator:
    def __init__(
        self,
        spec: Spec,
        library: Mapping[str, Value],
        params: Mapping[str, ParamValue],
        env: s.Syntax | MDP | None,
        steps: int,
    ) -> None:
        self.spec, self._library, self._given = spec, library, params
        self.definitions = {name: found for (space, name), found in spec.statements.items() if space == "name"}
        self.equations, self.tracks = spec.section("equation"), spec.section("track")
        for name, sweep in spec.section("sweep").items():
            if name != "steps":  # a sweep is enough to declare a param
                self.definitions.setdefault(name, (s.Param(sweep.span, sweep.name, (), None, sweep.values),))
        own = spec.section("env").get("env")
        self.env = own.value if env is None and own else env
        if (
            env is not None and own and not environment.is_tables(env)
        ):  # the replaced environment takes its axes with it
            features = any(isinstance(a, s.Keyword) and a.name.id == "X" for a in getattr(own.value, "arguments", ()))
            for name in "SAD" if features else "SA":
                if self._declares_axis(name):
                    del self.definitions[name]
        self.horizon = Symbol("T", Role.PARAM, data=np.array(float(steps)))

        self.custom = Extensions(spec)
        self.evaluator = Evaluator(self)
        self.call = self.evaluator.call
        self.dynamics = Dynamics()
        self.optima: dict[Node, Node] = {}
        self.accumulators: dict[tuple[Array, Node, bool], Equation] = {}
        self.params: dict[str, ParamValue] = {}
        self.inputs: dict[str, Symbol] = {}
        self.baked: set[Symbol] = set()  # the params whose values shaped the graph
        self.spans: dict[Symbol, Span] = {}
        self.used: set[str] = set()
        self.reads_environment = False
        self.problems: list[Diagnostic] = []
        self.work = itertools.count()
        self._done: dict[Hashable, Any] = {}
        self._active: dict[Hashable, str] = {}

    def once(self, key: Hashable, shown: str, span: Span | None, compute: Callable[[], T]) -> T:
        """The result of `compute`. A mistake in it is recorded, and stops only what needs that result."""
        if key in self._active:
            cycle = [*list(self._active.values())[list(self._active).index(key) :], shown]
            hint = "an equation reads plain names for the values at t" if "'" in "".join(cycle) else None
            raise Error(f"`{shown}` depends on itself: {' -> '.join(cycle)}", hint=hint)
        if key not in self._done:
            self._active[key] = shown
            try:
                with budget(self.work):
                    self._done[key] = compute()
            except TooLarge as error:
                raise error.at(span) from None
            except (Error, AlreadyReported) as error:
                self.problems += error.at(span).diagnostics if isinstance(error, Error) else ()
                self._done[key] = AlreadyReported
            finally:
                del self._active[key]
        if self._done[key] is AlreadyReported:
            raise AlreadyReported
        return self._done[key]  # type: ignore[no-any-return]

    def lookup(self, name: s.Name, scope: Scope, calling: bool = False) -> Value:
        word = name.id
        if word in scope.names:
            return scope.names[word]
        if scope.call:
            return self._library[word]
        is_track = word in self.tracks and word != scope.track and not calling
        if word in self.definitions and not (calling and self._leaves_calls(word)):
            self.used.add(word)
            return self.definition(word)
        if is_track and scope.track:
            return self.track(word)
        if word in ("t", "T"):
            self.used.add(word)
            return scalar(Array.of(TIME if word == "t" else self.horizon).body)
        may_be_custom = calling or word not in _ENVIRONMENT_NAMES
        if may_be_custom and (custom := self.custom.function(word, calling and word not in self._library)):
            return custom
        if word in self._library and not word.startswith("_"):
            return self._library[word]
        known = self.environment().names if self.env is not None and "env" not in self._active else {}
        if word in known:
            return self._over_own_features(known[word])
        if is_track:
            return self.track(word)
        if custom := self.custom.function(word, True):
            return custom
        public = [name for name in self._library if not name.startswith("_")]
        hint = suggest(word, [*scope.names, *self.definitions, *self.tracks, *known, *public, *self.custom.names()])
        if word in _ENVIRONMENT_NAMES:
            hint = f"declare it, since `env` itself needs `{word}`" if self.env else "it comes with an `env`"
        raise Error(f"unknown name `{word}`", name.span, hint)

    def _leaves_calls(self, name: str) -> bool:
        """What cannot be called hides no function, so `param step` leaves `step(s, a)` alone."""
        statement = self.definitions[name][0]
        is_data = not isinstance(statement, s.Definition) or (statement.kind == "schedule" and not statement.parameters)
        return is_data and bool(name in self._library or self.custom.function(name, True))

    def _declares_axis(self, name: str) -> bool:
        return name in self.definitions and isinstance(self.definitions[name][0], s.AxisSize)

    def _over_own_features(self, value: Value) -> Value:
        """The spec's own D stands for the environment's if it has the same size. It may be sized by S, or by X."""
        theirs = self.environment().D
        if not isinstance(value, Array) or theirs not in value.axes or theirs.name != "D":
            return value
        if not self._declares_axis("D") or ("name", "D") in self._active:
            return value
        own = as_axis(self.definition("D"))
        return evolve(value, axes=tuple(own if x is theirs and x.size == own.size else x for x in value.axes))

    def built_in(self, name: str) -> Value:
        return self._library[name]

    def read_file(self, path: str, beside: Span) -> bytes:
        return self.spec.read(path, beside)

    def constant(self, array: Array) -> Floats:
        if not is_static(array.body) or not set(array.body.free) <= set(array.slots):
            raise Error("this must be known before the run starts", hint="it may read only params and `T`")
        self.baked |= array.body.symbols
        return constant(array)

    def definition(self, name: str) -> Value:
        statements = self.definitions[name]
        statement = statements[0]
        if isinstance(statement, s.Draw):
            drawn = self._drawn(statement, name)
            return next(value for target, value in drawn.items() if target.path == name and not target.primed)
        return self.once(("name", name), name, statement.span, lambda: self._define(name, statements))

    def _define(self, name: str, statements: Sequence[s.Syntax]) -> Value:
        match statement := statements[0]:
            case s.Param():
                return self._param(statement)
            case s.AxisSize():
                with located(statement.size.span):
                    size = self.evaluator.value(statement.size, Scope())
                    return Axis(name, self._site(statement.size).count(size, f"the size of {name}", 1))
            case s.Definition() if statement.parameters is not None:
                names = [parameter.name.id for parameter in statement.parameters]
                names += {parameter.vector_axis.id for parameter in statement.parameters if parameter.vector_axis}
                if len(set(names)) < len(names):
                    raise Error(f"two parameters of `{name}` have one name", statement.name.span)
                return Function(statement, in_prelude=False)
            case s.Definition() if statement.subscripts:
                value = self.evaluator.array(_entrywise(statement.subscripts, statement.value), Scope())
                axes = self._axes(statement.subscripts)
                open_ended = len(s.bindings(statement.subscripts)) == len(axes)
                return conformed(value, value.axes if open_ended else axes, f"`{name}`")
            case s.Definition():
                return self.evaluator.defined(statement, Scope())
        blocks = [(var.target.block, self._declare(var)) for var in statements if isinstance(var, s.Var)]
        if blocks[0][0] is None:
            return blocks[0][1]
        return Blocks(tuple((block.id, self._site(block).array(value)) for block, value in blocks if block))

    def _site(self, syntax: s.Syntax) -> Site:
        return Site(self, syntax.span)

    def _axes(self, subscripts: Sequence[s.Syntax]) -> tuple[Axis, ...]:
        def axis(syntax: s.Syntax) -> Axis:
            if isinstance(syntax, s.Number):
                return Axis("", self._site(syntax).count(scalar(syntax.value), "a size", 1))
            return self.evaluator.axis(syntax, Scope())

        bindings = s.bindings(subscripts)
        return tuple(map(axis, [*(binding.axis for binding in bindings), *subscripts[len(bindings) :]]))

    def _param(self, statement: s.Param) -> Value:
        name, axes, site = statement.name.id, self._axes(statement.axes), self._site(statement.value)
        given = self._given.get(name)
        if given is None:
            value = self.evaluator.value(_entrywise(statement.axes, statement.value), Scope())
            if statement.span.text.startswith("sweep"):
                value = value[0] if isinstance(value, tuple) else scalar(self.constant(site.array(value)).flat[0])
        elif isinstance(given, str):
            value = given
        else:
            value = table(name, given, [Axis("", size) for size in np.shape(given)])
        if isinstance(value, str):
            if given is not None and isinstance(statement.value, s.Number):
                raise Error(f"`{name}` is a number, so it cannot be set to the text {value!r}", statement.name.span)
            self.params[name] = value
            return value
        with located(site.span):
            array = site.array(value)
            if axes and array.axes and [n for n in array.shape if n > 1] == [a.size for a in axes if a.size > 1]:
                array = array if array.shape == tuple(a.size for a in axes) else self._reshaped(name, array, axes)
            array = conformed(array, axes or array.axes, f"`{name}`")
            if statement.index_axis:
                array = site.index(array, self.evaluator.axis(statement.index_axis, Scope()))
            if not is_static(array.body):
                raise Error("a param may read only other params", hint="use `let` or `schedule` for this one")
            data = self.constant(array) if array.axes else constant(array)
            if np.isnan(data).any():
                raise Error(f"`{name}` is NaN")
        self.params[name] = data if array.axes else float(data)
        if array.axes or array.values:
            return table(name, data, array.axes, array.values)
        if any(symbol.role is Role.PARAM for symbol in array.body.symbols):
            return array  # it follows the params that it reads
        self.inputs[name] = Symbol(name, Role.PARAM, data=data)
        return Array.of(self.inputs[name])

    def _reshaped(self, name: str, array: Array, axes: Sequence[Axis]) -> Array:
        """A file's single row or column is a vector."""
        return table(name, self.constant(array).reshape([axis.size for axis in axes]), axes)

    def _declare(self, var: s.Var) -> Numeric:
        values = self.evaluator.axis(var.index_axis, Scope()) if var.index_axis else None
        like: Numeric = Array(self._axes(var.target.subscripts), ONE, values)
        if var.like:
            if var.target.subscripts:
                raise Error("a var has its own axes or is `like` another, not both", var.like.span)
            like = self.evaluator.numeric(var.like, Scope())
        elif not var.target.subscripts:  # its initial value says what it is
            like = self._initial_value(var, None)
            like = with_parts(
                like, [evolve(x, values=values or (x.values if var.random else None)) for x in parts(like)]
            )
        names = (
            [f"{var.target.path}.{block}" for block in like.names] if isinstance(like, Blocks) else [var.target.path]
        )
        symbols = [Symbol(n, Role.VAR, x.axes, values or x.values) for n, x in zip(names, parts(like), strict=True)]
        self.spans.update(dict.fromkeys(symbols, var.span))
        return with_parts(like, [Array.of(symbol) for symbol in symbols])

    def _initial_value(self, var: s.Var, like: Numeric | None) -> Numeric:
        def drawn(name: str, axes: Sequence[Axis]) -> Array:
            drawer = sampling.Drawer(self.dynamics, f"initial {name}", (), (), var.span, initial=True)
            bindings = s.bindings(var.target.subscripts)
            results = equations.sample(self.evaluator, var.value, bindings, axes[len(bindings) :], drawer)
            return results[0]

        def compute() -> Numeric:
            if not var.random:
                return self.evaluator.numeric(_entrywise(var.target.subscripts, var.value), Scope())
            if like is None:
                return drawn(var.target.path, ())
            return with_parts(like, [drawn(part.body.label.name, part.axes) for part in parts(like)])

        return self.once(("initial", var), f"the initial {var.target.path}", var.span, compute)

    def initialise(self, var: s.Var) -> None:
        whole = self.variable(var.target)
        value = equations.matched(self._site(var.value), self._initial_value(var, whole), whole, "the initial value")
        self.dynamics.initial.update((x.body.label, y) for x, y in zip(parts(whole), parts(value), strict=True))

    def variable(self, target: s.Target) -> Numeric:
        name = target.name.id
        if not isinstance(self.definitions.get(name, [None])[0], s.Var):
            variables = [name for name, found in self.definitions.items() if isinstance(found[0], s.Var)]
            hint = (name not in self.definitions and suggest(name, variables)) or f"declare it: `var {name} = ..`"
            raise Error(f"`{name}` is not a var, so it has no next value", target.name.span, hint)
        whole = s.Field(target.span, target.name, target.block) if target.block else target.name
        return self.evaluator.numeric(whole, Scope())

    def _drawn(self, statement: s.Draw, shown: str) -> dict[s.Target, Array]:
        compute = functools.partial(equations.draw, self.evaluator, statement, self.variable, self.dynamics)
        return self.once(statement, shown, statement.span, compute)

    def equation(self, path: str) -> None:
        statement = self.equations[path]

        def compute() -> None:
            if "." in path and path.partition(".")[0] in self.equations:
                raise Error(f"`{path}` already has a next value, with the rest of its var")
            if isinstance(statement, s.Draw):
                target = next(target for target in statement.targets if target.primed and target.path == path)
                whole = self.variable(target)
                drawn = self._drawn(statement, "its draw")[target]
                value = equations.matched(self._site(target), drawn, whole, f"the draw for `{path}`")
                for var, part in zip(parts(whole), parts(value), strict=True):
                    symbol = var.body.label
                    self.dynamics.equations[symbol] = Equation(symbol, ONE, part.body, False, statement.span)
            else:
                write = equations.update if isinstance(statement, s.Update) else equations.assign
                write(self.evaluator, statement, self.variable(statement.target), self.dynamics)

        self.once(("equation", path), f"{path}'", statement.span, compute)

    def require_equations(self, symbols: Sequence[Symbol]) -> None:
        """Put the initial values and the equations of these vars, if they have any, into `dynamics`."""
        for symbol in symbols:
            name = symbol.name.partition(".")[0]
            for var in self.definitions.get(name, ()) if symbol in self.spans else ():
                self.once(("start", var), f"the initial {name}", var.span, functools.partial(self.initialise, var))
            self._require_equation(symbol)

    def _require_equation(self, symbol: Symbol) -> None:
        for path in (
            {symbol.name, symbol.name.partition(".")[0]} & self.equations.keys() if symbol in self.spans else ()
        ):
            self.equation(path)

    def is_updated(self, symbol: Symbol) -> bool:
        paths = (symbol.name, symbol.name.partition(".")[0])
        return symbol in self.spans and any(isinstance(self.equations.get(path), s.Update) for path in paths)

    def primed(self, symbol: Symbol) -> Array:
        self._require_equation(symbol)

        def compute() -> Array:
            primed = evolve(symbol, name=f"{symbol.name}'", role=Role.NEXT)
            self.dynamics.nexts[primed] = symbol
            return Array.of(primed)

        return self.once(("primed", symbol), symbol.name, None, compute)

    def accumulated(self, array: Array, when: Node, restarts: bool, span: Span) -> Array:
        key = (array, when, restarts)
        if key not in self.accumulators:
            self.accumulators[key] = Equation(Symbol("sum", Role.VAR, array.axes), when, array.body, True, span)
        return Array.of(self.accumulators[key].symbol)

    def track(self, name: str) -> Numeric:
        statement = self.tracks[name]

        def compute() -> Numeric:
            scope = Scope(track=name)
            when = statement.when and truth(self.evaluator.scalar(statement.when, scope, "a condition"))
            value = self.evaluator.numeric(statement.value, evolve(scope, when=when))
            read = set().union(*(part.body.symbols for part in parts(value)))
            if when and not any(key[1] is when and e.symbol in read for key, e in self.accumulators.items()):
                raise Error("`when` goes with `average`, `total` or `recent` in the same track", statement.when.span)
            return value

        return self.once(("track", name), name, statement.span, compute)

    def environment(self) -> Environment:
        if self.env is None:
            raise Error("this needs an environment", hint="add one, as in `env chain(n = 7)`")
        self.reads_environment = True
        return self.once("env", "env", getattr(self.env, "span", None), self._environment)

    def _environment(self) -> Environment:
        assert self.env is not None
        mdp, axes = (
            (self.env, {}) if isinstance(self.env, MDP) else environment.built(self.evaluator, self.env, self.custom)
        )
        for name, size in {"S": mdp.states, "A": mdp.actions}.items():
            if self._declares_axis(name):
                axes[name] = self.evaluator.axis(self.definitions[name][0].name, Scope())
                if axes[name].size != size:
                    message = f"{name} has {axes[name].size} entries here, but {size} in the environment"
                    raise Error(message, self.definitions[name][0].span, "leave this axis out, or rename it")
        return Environment(mdp, axes)


def _entrywise(subscripts: Sequence[s.Syntax], value: s.Syntax) -> s.Syntax:
    """`v[x in S] = e` is `v = [x in S: e]`."""
    bindings = s.bindings(subscripts)
    return s.Comprehension(value.span, None, bindings, value) if bindings else value
