"""The nodes of the graph. Equal nodes are one object, so identity is equality and sharing is free.

Every value is a float64; booleans are 0 or 1, and indices are whole numbers. A binder numbers its index one above
every binder inside it, so terms that differ only in the names of their indices are equal and none can capture another.
Make nodes through `build`, which simplifies them and keeps every read within bounds.
"""

from __future__ import annotations

import contextlib
import enum
import itertools
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np
from attrs import field, frozen
from numpy.typing import NDArray

from sadsl.diagnostics import Diagnostic, Error
from sadsl.ir.primitives import PRIMITIVES

if TYPE_CHECKING:
    from sadsl.ir.arrays import Array

Floats = NDArray[np.float64]

MAX_DEPTH = 2000
MAX_INDICES = 24
MAX_WORK = 200_000  # nodes asked for under one `budget`, those that are thrown away included

_MAX_BOUND = 2**54  # a back end may hold a bounded value as an integer

_work: ContextVar[Iterator[int] | None] = ContextVar("work", default=None)


class TooLarge(Error):
    """Ends elaboration, since every later statement would say the same."""


@contextlib.contextmanager
def budget(work: Iterator[int]) -> Iterator[None]:
    """Counts nodes on `work`, to stop a graph that grows exponentially before it has been built."""
    token = _work.set(work)
    try:
        yield
    finally:
        _work.reset(token)


def allow_deep_recursion() -> None:
    """Passes recurse over syntax and graph, so Python's limit is raised once either turns out to be deep."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 25 * MAX_DEPTH))


@frozen(eq=False)
class Axis:
    """A finite index set. One without a name, as of a literal, fits any axis of its size."""

    name: str
    size: int

    def fits(self, other: Axis) -> bool:
        return self is other or (self.size == other.size and not (self.name and other.name))

    def __str__(self) -> str:
        return self.name or str(self.size)


class Role(enum.Enum):
    TIME = "time"
    PARAM = "param"  # a scalar that may differ between the runs of one vector
    TABLE = "table"
    LITERAL = "literal"  # a table whose entries fold into the code
    VAR = "var"
    NEXT = "next"
    DRAW = "draw"
    HISTORY = "history"  # a window or a lag
    NOISE = "noise"  # uniform on (0, 1), from the stream that the symbol's name picks


@frozen(eq=False)
class Symbol:
    name: str
    role: Role
    axes: tuple[Axis, ...] = ()
    values: Axis | None = None  # the axis that its entries index, if they do
    data: Floats | None = field(default=None, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)


TIME = Symbol("t", Role.TIME, values=Axis("", 2**53))


@frozen(eq=False)
class Extern:
    """A function of whole arrays that the graph does not spell out."""

    name: str
    shape: tuple[int, ...]
    # Takes and returns arrays with a leading batch axis.
    evaluate: Callable[..., Floats]
    # (arguments, result, the result's cotangent) -> each argument's cotangent
    pullback: Callable[[Sequence[Array], Array, Array], Sequence[Array | None]] | None = None
    # Gives the address of compiled code for `backend.externs`; without it a kernel calls back into `evaluate`.
    native: Callable[[], int] | None = None
    # Why a kernel may not call it at every step.
    refusal: Diagnostic | None = None


class Node:
    __slots__ = "__weakref__ bound checked children depth free height label sparse symbols".split()  # noqa: SIM905

    label: Any
    children: tuple[Node, ...]
    free: tuple[Index, ...]
    symbols: frozenset[Symbol]
    sparse: frozenset[Index]  # the value is 0 except at a few positions of each of these
    bound: int | None  # the value is a whole number in [0, bound)
    checked: bool  # a Check is below
    height: int
    depth: int

    @classmethod
    def make(cls, label: Hashable, children: Iterable[Node] = ()) -> Self:
        if (work := _work.get()) and next(work) > MAX_WORK:
            raise TooLarge(f"writing this out takes more than {MAX_WORK:,} operations")
        key = (cls, label, tuple(children))
        with _lock:
            node = _interned.get(key)
            if node is None:
                node = object.__new__(cls)
                node.label, node.children = label, key[2]
                node._inherit()
                node._describe()
                if node.bound is not None and node.bound > _MAX_BOUND:
                    node.bound = None
                _interned[key] = node
        return cast(Self, node)

    def _inherit(self) -> None:
        free: dict[Index, None] = {}
        self.symbols, self.sparse, self.bound = frozenset(), frozenset(), None
        self.checked, self.height, self.depth = False, 0, 0
        for child in self.children:
            free.update(dict.fromkeys(child.free))
            if not child.symbols <= self.symbols:
                self.symbols = self.symbols | child.symbols if self.symbols else child.symbols
            self.checked |= child.checked
            self.height, self.depth = max(self.height, child.height), max(self.depth, child.depth + 1)
        self.free = tuple(free)
        if len(free) > MAX_INDICES:
            raise Error(f"this value varies with more than {MAX_INDICES} indices at once")
        if self.depth == 50:
            allow_deep_recursion()
        if self.depth > MAX_DEPTH:
            raise Error(f"this value is more than {MAX_DEPTH:,} operations deep")

    def _describe(self) -> None:
        """Correct what `_inherit` took from the children."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.label}>"


_interned: WeakValueDictionary[object, Node] = WeakValueDictionary()
_lock = threading.RLock()


class Const(Node):
    __slots__ = ("value",)
    value: float

    def _describe(self) -> None:
        self.value = float(self.label)
        self.bound = int(self.value) + 1 if self.value >= 0 and self.value.is_integer() else None


class Index(Node):
    """Labelled (kind, number, size). It is "bound" by a binder, a "slot" of an Array, or "fresh"."""

    __slots__ = ("size",)
    size: int

    def _describe(self) -> None:
        self.size = self.bound = self.label[2]
        self.free = (self,)


class Read(Node):
    __slots__ = ()
    label: Symbol

    def _describe(self) -> None:
        self.symbols |= {self.label}
        self.bound = self.label.values.size if self.label.values else None


class Apply(Node):
    __slots__ = ()
    label: str

    def _describe(self) -> None:
        primitive, args = PRIMITIVES[self.label], self.children
        self.bound = primitive.bound([arg.bound for arg in args])
        if self.label == "eq":
            sides = (args, args[::-1])
            self.sparse = frozenset(i for i, key in sides if isinstance(i, Index) and i not in key.free)
        elif primitive.linear_in:
            self.sparse = frozenset.intersection(*(args[k].sparse for k in primitive.linear_in))
        elif primitive.zero_with:
            self.sparse = frozenset().union(*(args[k].sparse for k in self.factors()))

    def factors(self) -> list[int]:
        """The arguments that pass their sparsity on. A condition is not linear, so it must have a single piece."""
        conditions = {"when": 1, "and": 2}.get(self.label, 0)
        return [k for k in PRIMITIVES[self.label].zero_with if k >= conditions or is_op(self.children[k], "eq", "and")]


class Check(Node):
    """Children (value, ok): the value, and the run fails for the labelled reason unless `ok`."""

    __slots__ = ()
    label: Diagnostic

    def _describe(self) -> None:
        self.bound, self.checked = self.children[0].bound, True


class Binder(Node):
    """Labelled (op, indices), with the body as its child."""

    __slots__ = ("body", "indices", "op")
    op: str
    indices: tuple[Index, ...]
    body: Node

    def _describe(self) -> None:
        (self.op, self.indices), self.body = self.label, self.children[0]
        self.free = tuple(index for index in self.free if index not in self.indices)
        self.height += len(self.indices)
        if self.op == "sum":
            self.sparse = self.body.sparse.difference(self.indices)


class Reduce(Binder):
    """A "sum", "max" or "min" over one index."""

    __slots__ = ()


class Lambda(Binder):
    """A whole array, as the argument of a Call or a Pick."""

    __slots__ = ()


class Pick(Node):
    """Children (u, weights): the first position where the running sum of the weights exceeds u times their total."""

    __slots__ = ()

    def _describe(self) -> None:
        self.bound = cast(Lambda, self.children[1]).indices[0].size


class Call(Node):
    """An extern of Lambdas. Only an Item reads it."""

    __slots__ = ()
    label: Extern


class Item(Node):
    """Children (call, *indices)."""

    __slots__ = ()


_serial = itertools.count()


def fresh(size: int) -> Index:
    return Index.make(("fresh", next(_serial), size))


def slot(position: int, size: int) -> Index:
    return Index.make(("slot", position, size))


def is_op(node: Node, *names: str) -> bool:
    return isinstance(node, Apply) and node.label in names


def roles(node: Node) -> set[Role]:
    return {symbol.role for symbol in node.symbols}


def is_static(node: Node) -> bool:
    """Whether the value is the same at every step."""
    return roles(node) <= {Role.PARAM, Role.TABLE, Role.LITERAL}


def walk(roots: Iterable[Node], enter: Callable[[Node], object] = bool) -> list[Node]:
    """Each node once, children first, leaving out those that `enter` rejects and all that only they reach."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen and enter(node):
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(node.children))
    return order


N = TypeVar("N", bound=Node)


def find(kind: type[N], roots: Iterable[Node]) -> list[N]:
    return [node for node in walk(roots) if isinstance(node, kind)]
