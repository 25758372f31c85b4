"""The syntax tree."""

from __future__ import annotations

from attrs import frozen

from sadsl.diagnostics import Span

node = frozen(eq=False)


@node
class Syntax:
    span: Span


@node
class Number(Syntax):
    value: float


@node
class Text(Syntax):
    value: str


@node
class Name(Syntax):
    id: str


@node
class Field(Syntax):
    base: Syntax
    name: Name


@node
class Prime(Syntax):
    base: Syntax


@node
class Subscript(Syntax):
    base: Syntax
    indices: tuple[Syntax, ...]


@node
class Keyword(Syntax):
    name: Name
    value: Syntax


@node
class Call(Syntax):
    function: Syntax
    arguments: tuple[Syntax, ...]


@node
class Operation(Syntax):
    op: str
    operands: tuple[Syntax, ...]


@node
class Literal(Syntax):
    items: tuple[Syntax, ...]


@node
class Binding(Syntax):
    name: Name
    axis: Name


@node
class Comprehension(Syntax):
    """`[bindings: body]`, or `function(bindings: body)`."""

    function: Syntax | None
    bindings: tuple[Binding, ...]
    body: Syntax


@node
class Parameter(Syntax):
    name: Name
    vector_axis: Name | None  # `x[N]` takes a vector, and calls its axis N
    index_axis: Name | None
    default: Syntax | None


@node
class Target(Syntax):
    name: Name
    block: Name | None
    primed: bool
    subscripts: tuple[Syntax, ...]

    @property
    def path(self) -> str:
        return self.name.id + (f".{self.block.id}" if self.block else "")


@node
class Param(Syntax):
    name: Name
    axes: tuple[Syntax, ...]
    index_axis: Name | None
    value: Syntax


@node
class AxisSize(Syntax):
    name: Name
    size: Syntax


@node
class Env(Syntax):
    value: Syntax


@node
class Var(Syntax):
    target: Target
    like: Syntax | None
    index_axis: Name | None
    random: bool
    value: Syntax


@node
class Definition(Syntax):
    kind: str
    name: Name
    parameters: tuple[Parameter, ...] | None
    subscripts: tuple[Syntax, ...]
    value: Syntax


@node
class Next(Syntax):
    target: Target
    value: Syntax
    when: Syntax | None


@node
class Draw(Syntax):
    targets: tuple[Target, ...]
    distribution: Syntax


@node
class Update(Syntax):
    target: Target
    step: Syntax
    mode: str
    value: Syntax
    penalty: Syntax | None = None
    onto: Syntax | None = None
    when: Syntax | None = None


@node
class Track(Syntax):
    name: Name
    value: Syntax
    when: Syntax | None


@node
class Sweep(Syntax):
    name: Name
    values: Syntax


@node
class Run(Syntax):
    options: tuple[Keyword, ...]


@node
class Use(Syntax):
    path: Text
    without: tuple[Name, ...]
