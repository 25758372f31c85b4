"""The algorithm box of a spec: what its vars depend on, in the order of computation."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from attrs import astuple, evolve

from sadsl.frontend import syntax as s
from sadsl.report.formulas import Writer, bracketed, listed, text

_MOST_ENTRIES = 64  # of a table that is written out


def _targets(statement: s.Syntax) -> list[s.Target]:
    found = statement.targets if isinstance(statement, s.Draw) else [getattr(statement, "target", None)]
    return [target for target in found if target and target.path != "_"]


def _gives(statement: s.Syntax) -> list[str]:
    """A next value is its var's name with a prime."""
    if isinstance(statement, s.Param | s.AxisSize | s.Definition | s.Sweep):
        return [statement.name.id]
    return [x.name.id + "'" * (x.primed or isinstance(statement, s.Update)) for x in _targets(statement)]


def _reads(syntax: object) -> Iterator[str]:
    """The free names."""
    match syntax:
        case tuple():
            yield from (name for item in syntax for name in _reads(item))
        case s.Name():
            yield syntax.id
        case s.Prime():
            first, *rest = _reads(syntax.base)
            yield from (first, f"{first}'", *rest)
        case s.Field():
            yield from _reads(syntax.base)
        case s.Keyword():
            yield from _reads(syntax.value)
        case s.Binding():
            yield syntax.axis.id
        case s.Target():
            yield from _reads(syntax.subscripts)
        case s.Parameter():
            yield from _reads((syntax.index_axis, syntax.default))
        case s.Syntax():
            bound = {name.id for name in _bound(syntax)}
            parts = tuple(x for x in astuple(syntax, recurse=False) if x is not getattr(syntax, "name", None))
            yield from (name for name in _reads(parts) if name not in bound)


def _bindings(subscripts: Iterable[s.Syntax]) -> list[s.Binding]:
    return [x for x in subscripts if isinstance(x, s.Binding)]


def _bound(syntax: s.Syntax) -> list[s.Name]:
    places = [getattr(syntax, "bindings", ()), *(getattr(x, "subscripts", ()) for x in (syntax, *_targets(syntax)))]
    places += [syntax.axes] if isinstance(syntax, s.Param) else []
    names = [x.name for place in places for x in _bindings(place)]
    return names + [n for p in getattr(syntax, "parameters", None) or () for n in (p.name, p.vector_axis) if n]


def algorithm_box(title: str, statements: Sequence[s.Syntax], python: Collection[str]) -> str:
    """For the statements of a spec that compiles. `python` names its custom functions."""
    giving: dict[str, list[s.Syntax]] = {}
    for statement in statements:
        for name in _gives(statement):
            giving.setdefault(name, []).append(statement)
    for sweep in (x for x in statements if isinstance(x, s.Sweep)):
        giving["T" if sweep.name.id == "steps" else sweep.name.id] = [sweep]
    moves: dict[s.Syntax, bool] = {}  # whether each needed statement changes with t, those that it reads first

    def need(statement: s.Syntax) -> bool:
        if statement not in moves:
            moves[statement] = is_state = isinstance(statement, s.Var | s.Draw | s.Next | s.Update)
            names = list(dict.fromkeys(_reads(statement)))
            reads = [need(other) for name in names for other in giving.get(name, ())]
            del moves[statement]
            clock = any(name in ("t", "window", "lag") and name not in giving for name in names)
            moves[statement] = is_state or clock or any(reads)
        return moves[statement]

    for statement in statements:
        if isinstance(statement, s.Env | s.Var | s.Draw | s.Next | s.Update):
            need(statement)
    timed = {name for name, found in giving.items() if any(map(moves.get, found))}
    functions = {name for name, (x, *_) in giving.items() if isinstance(x, s.Definition)}
    write = Writer(timed, giving.keys() | python, functions | set(python))

    def lines(chosen: Iterable[s.Syntax], writer: Writer = write) -> list[str]:
        return [_line(statement, writer.binding(_bound(statement))) for statement in chosen]

    constants = [x for x in statements if isinstance(x, s.Param | s.Sweep | s.AxisSize)]
    constants = [x for x in constants if x in moves or (x in giving.get("T", ()))]
    definitions = [x for x in moves if isinstance(x, s.Definition)]
    schedules = [x for x in definitions if x.kind == "schedule"]
    general = [x for x in definitions if x not in schedules and (x.parameters is not None or not moves[x])]
    # A function of this step's draws or next values is defined where they are known.
    in_loop = [x for x in moves if moves[x] and not isinstance(x, s.Var) and x not in schedules]
    for function in general:
        if function in in_loop and not any(y in in_loop for name in _reads(function) for y in giving.get(name, ())):
            in_loop.remove(function)
    general = [x for x in general if x not in in_loop]
    options = {option.name.id: option.value for x in statements if isinstance(x, s.Run) for option in x.options}
    horizon = [f"$T = {write(options['steps'])}$"] if "steps" in options and "T" not in giving else []
    steps = [x for x in in_loop if isinstance(x, s.Next | s.Update)]
    is_partial = any(x.when or any(not isinstance(i, s.Binding) for i in x.target.subscripts) for x in steps)
    box = [
        *_headed("Parameters", [*lines(constants), *horizon]),
        *_headed("Environment", lines(x for x in statements if isinstance(x, s.Env))),
        *_headed("Schedules", lines(schedules)),
        *(rf"\State {line}" for line in lines(general)),
        *_headed("Initialise", lines((x for x in moves if isinstance(x, s.Var)), evolve(write, time="0"))),
        r"\For{$t = 0, 1, \dots, T - 1$}" + r" \Comment{what is not written keeps its value}" * is_partial,
        *(rf"  \State {line}" for line in lines(in_loop)),
        r"\EndFor",
    ]
    head = [r"% Needs \usepackage{amsmath, algorithm, algpseudocode}", r"\begin{algorithm}"]
    head += [rf"\caption{{{text(title)}}}", r"\begin{algorithmic}[1]", r"\raggedright"]
    return "\n".join([*head, *box, r"\end{algorithmic}", r"\end{algorithm}"])


def _headed(heading: str, items: Sequence[str]) -> list[str]:
    return [rf"\State \textbf{{{heading}:}} {', '.join(items)}"] if items else []


def _line(statement: s.Syntax, write: Writer) -> str:
    ranges: Sequence[s.Syntax] = ()
    match statement:
        case s.Param():
            ranges = statement.axes
            formula = f"{write(statement.name)}{_indices(_bindings(ranges), write)} = {_table(statement.value, write)}"
        case s.Sweep():
            values = statement.values
            members = listed([*map(write, values.items)]) if isinstance(values, s.Literal) else None
            name = "T" if statement.name.id == "steps" else write(statement.name)
            formula = rf"{name} \in " + (write(values) if members is None else rf"\{{{members}\}}")
        case s.AxisSize():
            formula = f"|{write(statement.name)}| = {write(statement.size)}"
        case s.Env():
            formula = write(statement.value)
        case s.Definition():
            outside, ranges = evolve(write, local=frozenset()), statement.subscripts
            left = outside(statement.name) + _indices(_bindings(ranges), write)
            if statement.parameters is not None:
                shown = [write(p.name) + (f" = {write(p.default)}" if p.default else "") for p in statement.parameters]
                left = f"{outside.function(statement.name)}({', '.join(shown)})"
            formula = f"{left} = {write.value(statement.value)}"
        case s.Var():
            ranges = statement.target.subscripts
            left = write(_whole(statement.target, False)) + _indices(_bindings(ranges), write)
            axes = r" \times ".join(map(write, ranges[len(_bindings(ranges)) :]))
            space = write(statement.index_axis) if statement.index_axis else r"\mathbf{R}"
            inside = rf" \in {space}^{{{axes}}}" if axes else rf" \in {space}" * bool(statement.index_axis)
            inside += rf" \text{{ like }} {write(statement.like)}" if statement.like else ""
            sign = r"\sim" if statement.random else r"\gets"
            formula = f"{left}{inside} {sign} {_table(statement.value, write)}"
        case s.Draw():
            ranges = max((target.subscripts for target in statement.targets), key=len)
            bindings = _bindings(ranges)
            names = [write(_whole(x, x.primed)) + _indices(bindings, write) for x in statement.targets]
            names = [r"\_" if x.path == "_" else name for x, name in zip(statement.targets, names, strict=True)]
            left = names[0] if len(names) == 1 else f"({', '.join(names)})"
            axes = r" \times ".join(map(write, ranges[len(bindings) :]))
            formula = rf"{left} \sim {write(statement.distribution)}" + rf" \text{{ over }} {axes}" * bool(axes)
        case s.Next() | s.Update():
            ranges = statement.target.subscripts
            value = _moved(statement, write) if isinstance(statement, s.Update) else write.value(statement.value)
            formula = rf"{write(_whole(statement.target, True))}{_indices(ranges, write)} \gets {value}"
    every = ", ".join(map(write, _bindings(ranges)))
    when = getattr(statement, "when", None)
    return f"${formula}$" + f" for all ${every}$" * bool(every) + (rf" \textbf{{if}} ${write(when)}$" if when else "")


def _whole(target: s.Target, primed: bool) -> s.Syntax:
    name = s.Field(target.span, target.name, target.block) if target.block else target.name
    return s.Prime(target.span, name) if primed else name


def _plain_indices(subscripts: Sequence[s.Syntax]) -> tuple[s.Syntax, ...]:
    return tuple(x.name if isinstance(x, s.Binding) else x for x in subscripts)


def _indices(subscripts: Sequence[s.Syntax], write: Writer) -> str:
    return f"[{', '.join(map(write, _plain_indices(subscripts)))}]" if subscripts else ""


def _moved(update: s.Update, write: Writer) -> str:
    def operation(op: str, *operands: s.Syntax) -> s.Syntax:
        return s.Operation(update.span, op, operands)

    def entry(whole: s.Syntax) -> s.Syntax:
        indices = _plain_indices(update.target.subscripts)
        return s.Subscript(update.span, whole, indices) if indices else whole

    var = _whole(update.target, False)
    direction = operation("-", update.value, entry(var)) if update.mode == "toward" else update.value
    if update.penalty:
        pull = s.Call(update.span, s.Name(update.span, "grad"), (update.penalty, var))
        direction = operation("-", direction, entry(pull))
    moved = write(operation("+", entry(var), operation("*", update.step, direction)))
    if isinstance(update.onto, s.Call):
        return rf"\operatorname{{proj}}_{{{write(update.onto)}}}{bracketed(moved)}"
    return write.function(update.onto) + bracketed(moved) if update.onto else moved


def _table(value: s.Syntax, write: Writer) -> str:
    shape, inner = [], value
    while isinstance(inner, s.Literal):
        shape.append(len(inner.items))
        inner = inner.items[0]
    if shape and value.span.text.count(",") >= _MOST_ENTRIES:
        return r"\text{a table of }" + r" \times ".join(map(str, shape)) + r"\text{ numbers}"
    return write.value(value)
