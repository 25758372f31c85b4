"""The syntax tree."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import cast

from attrs import frozen

from sadsl.diagnostics import Span


@frozen(eq=False)
class Syntax:
    span: Span


@frozen(eq=False)
class Number(Syntax):
    value: float


@frozen(eq=False)
class Text(Syntax):
    value: str


@frozen(eq=False)
class Name(Syntax):
    id: str


@frozen(eq=False)
class Field(Syntax):
    base: Syntax
    name: Name


@frozen(eq=False)
class Prime(Syntax):
    base: Syntax


@frozen(eq=False)
class Subscript(Syntax):
    base: Syntax
    indices: tuple[Syntax, ...]


@frozen(eq=False)
class Keyword(Syntax):
    name: Name
    value: Syntax


@frozen(eq=False)
class Call(Syntax):
    function: Syntax
    arguments: tuple[Syntax, ...]


@frozen(eq=False)
class Operation(Syntax):
    op: str
    operands: tuple[Syntax, ...]


@frozen(eq=False)
class Literal(Syntax):
    items: tuple[Syntax, ...]


@frozen(eq=False)
class Binding(Syntax):
    name: Name
    axis: Name


@frozen(eq=False)
class Comprehension(Syntax):
    """`[bindings: body]`, or `function(bindings: body)`."""

    function: Syntax | None
    bindings: tuple[Binding, ...]
    body: Syntax


@frozen(eq=False)
class Parameter(Syntax):
    name: Name
    vector_axis: Name | None  # `x[N]` takes a vector, and calls its axis N
    index_axis: Name | None
    default: Syntax | None


@frozen(eq=False)
class Target(Syntax):
    name: Name
    block: Name | None
    primed: bool
    subscripts: tuple[Syntax, ...]

    @property
    def path(self) -> str:
        return self.name.id + (f".{self.block.id}" if self.block else "")


@frozen(eq=False)
class Param(Syntax):
    name: Name
    axes: tuple[Syntax, ...]
    index_axis: Name | None
    value: Syntax


@frozen(eq=False)
class AxisSize(Syntax):
    name: Name
    size: Syntax


@frozen(eq=False)
class Env(Syntax):
    value: Syntax


@frozen(eq=False)
class Var(Syntax):
    target: Target
    like: Syntax | None
    index_axis: Name | None
    random: bool
    value: Syntax


@frozen(eq=False)
class Definition(Syntax):
    kind: str
    name: Name
    parameters: tuple[Parameter, ...] | None
    subscripts: tuple[Syntax, ...]
    value: Syntax


@frozen(eq=False)
class Next(Syntax):
    target: Target
    value: Syntax
    when: Syntax | None


@frozen(eq=False)
class Draw(Syntax):
    targets: tuple[Target, ...]
    distribution: Syntax


@frozen(eq=False)
class Update(Syntax):
    target: Target
    step: Syntax
    mode: str
    value: Syntax
    penalty: Syntax | None = None
    onto: Syntax | None = None
    when: Syntax | None = None


@frozen(eq=False)
class Track(Syntax):
    name: Name
    value: Syntax
    when: Syntax | None


@frozen(eq=False)
class Sweep(Syntax):
    name: Name
    values: Syntax


@frozen(eq=False)
class Run(Syntax):
    options: tuple[Keyword, ...]


@frozen(eq=False)
class Use(Syntax):
    path: Text
    without: tuple[Name, ...]


def bindings(subscripts: Sequence[Syntax]) -> tuple[Binding, ...]:
    """The `x in S` with which a declaration's subscripts start."""
    return cast(tuple[Binding, ...], tuple(takewhile(lambda x: isinstance(x, Binding), subscripts)))
