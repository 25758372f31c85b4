"""Writes one function of LLVM IR as text, with values that are scalars or hold a number for each lane."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from attrs import define, field, frozen

REAL, WHOLE, TRUTH = "double", "i64", "i1"
_SUFFIX = {REAL: "f64", WHOLE: "i64", TRUTH: "i1"}
_MOST_INLINED = 48


@define(eq=False)
class Scope:
    """Straight-line code. A loop or a guard joins its parent when it is closed, so what was hoisted precedes it."""

    parent: Scope | None = None
    lines: list[str] = field(factory=list)
    ending: list[str] = field(factory=list)
    known: dict[object, Any] = field(factory=dict)

    def ancestors(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def find(self, key: object) -> Any:
        return next((scope.known[key] for scope in self.ancestors() if key in scope.known), None)

    def close(self) -> None:
        assert self.parent is not None
        self.parent.lines += self.lines + self.ending


def deepest(scopes: Iterable[Scope]) -> Scope:
    return max(scopes, key=lambda scope: sum(1 for _ in scope.ancestors()))


def spell_type(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


@frozen(eq=False)
class Value:
    """A scalar, or several machine vectors of `lanes` each. Their instructions alternate, which hides latency."""

    code: Code
    scope: Scope
    kind: str
    lanes: int
    parts: tuple[str, ...]
    number: float | None = None  # of a constant

    @property
    def type(self) -> str:
        return spell_type(self.kind, self.lanes)

    @property
    def name(self) -> str:
        (name,) = self.parts
        return name

    def _arithmetic(self, op: str, other: Operand) -> Value:
        return self.code.op(self.kind, f"{'f' * (self.kind == REAL)}{op} {{T}} {{0}}, {{1}}", self, other)

    def _bitwise(self, op: str, other: Operand) -> Value:
        return self.code.op(self.kind, f"{op} {{T}} {{0}}, {{1}}", self, other)

    def compare(self, op: str, other: Operand) -> Value:
        """`op` is an ordered comparison, "ne", or "uno"."""
        real = {"ne": "une", "uno": "uno"}.get(op, f"o{op}")
        test = f"fcmp {real}" if self.kind == REAL else f"icmp {'s' * (op not in ('eq', 'ne'))}{op}"
        return self.code.op(TRUTH, f"{test} {{T}} {{0}}, {{1}}", self, other)

    def cast(self, op: str, kind: str) -> Value:
        return self.code.op(kind, f"{op} {{T}} {{0}} to {{R}}", self)

    def to(self, kind: str) -> Value:
        if kind == self.kind:
            return self
        if self.number is not None:
            return self.code.constant(self.number, kind)
        if kind == TRUTH:
            return self.compare("ne", 0)
        if self.kind == TRUTH:
            return self.select(self.code.constant(1, kind), 0)
        return self.cast("sitofp" if kind == REAL else "fptosi", kind)

    def reinterpreted(self) -> Value:
        return self.cast("bitcast", WHOLE if self.kind == REAL else REAL)

    def select(self, yes: Operand, no: Operand) -> Value:
        kind = next((x.kind for x in (yes, no) if isinstance(x, Value)), REAL)
        options = [self.code.operand(x, kind) for x in (yes, no)]
        return self.code.op(kind, "select {T} {0}, {R} {1}, {R} {2}", self, *options)

    def intrinsic(self, name: str, *others: Operand) -> Value:
        arguments = ", ".join(f"{{T}} {{{k}}}" for k in range(len(others) + 1))
        return self.code.op(self.kind, f"call {{T}} @llvm.{name}.{{S}}({arguments})", self, *others)

    def fma(self, factor: Operand, term: Operand) -> Value:
        return self.intrinsic("fma", factor, term)

    def any(self) -> Value:
        """A scalar: whether any lane is true."""
        if self.lanes == 1:
            return self
        merged = functools.reduce(operator.or_, self.split())
        bits = self.code.line(f"bitcast {self.type} {merged.name} to i{self.lanes}")
        return self.code.value(TRUTH, [self.code.line(f"icmp ne i{self.lanes} {bits}, 0")])

    def split(self) -> list[Value]:
        return [Value(self.code, self.scope, self.kind, self.lanes, (part,)) for part in self.parts]

    def __neg__(self) -> Value:
        return self.code.op(REAL, "fneg {T} {0}", self)

    def __abs__(self) -> Value:
        return self.intrinsic("fabs")

    def __invert__(self) -> Value:
        return self ^ 1

    __add__ = functools.partialmethod(_arithmetic, "add")
    __sub__ = functools.partialmethod(_arithmetic, "sub")
    __mul__ = functools.partialmethod(_arithmetic, "mul")
    __truediv__ = functools.partialmethod(_arithmetic, "div")
    __and__ = functools.partialmethod(_bitwise, "and")
    __or__ = functools.partialmethod(_bitwise, "or")
    __xor__ = functools.partialmethod(_bitwise, "xor")
    __lshift__ = functools.partialmethod(_bitwise, "shl")
    __rshift__ = functools.partialmethod(_bitwise, "lshr")
    __lt__ = functools.partialmethod(compare, "lt")
    __le__ = functools.partialmethod(compare, "le")
    __gt__ = functools.partialmethod(compare, "gt")
    __ge__ = functools.partialmethod(compare, "ge")


Operand = Value | float


class Cell:
    """A variable, shaped like a value. LLVM turns it into registers."""

    def __init__(self, like: Value) -> None:
        self._like, self._code = like, like.code
        with self._code.inside(self._code.entry):
            self._slots = [self._code.line(f"alloca {like.type}", pure=False) for _ in like.parts]

    def get(self) -> Value:
        parts = [self._code.line(f"load {self._like.type}, ptr {slot}", pure=False) for slot in self._slots]
        return self._code.value(self._like.kind, parts, self._like.lanes)

    def set(self, value: Operand) -> None:
        spread = self._code.spread(self._code.operand(value, self._like.kind), self._like)
        for part, slot in zip(spread.parts, self._slots, strict=True):
            self._code.write(f"store {spread.type} {part}, ptr {slot}")


class Code:
    def __init__(self) -> None:
        self.entry = self.scope = Scope()
        self.functions: dict[str, str] = {}  # the text of each, by name
        self._serial, self._inlined = itertools.count(), 0

    def fresh(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._serial)}"

    def write(self, *lines: str) -> None:
        self.scope.lines += lines

    def line(self, text: str, pure: bool = True) -> str:
        """The name of an instruction's result. A pure one is written once."""
        name: str | None = self.scope.find(text) if pure else None
        if name is None:
            name = self.fresh("%v")
            self.write(f"{name} = {text}")
            if pure:
                self.scope.known[text] = name
        return name

    def value(self, kind: str, parts: Sequence[str], lanes: int = 1) -> Value:
        return Value(self, self.scope, kind, lanes, tuple(parts))

    def constant(self, number: float, kind: str = REAL) -> Value:
        if kind == REAL:
            text = f"0x{struct.pack('>d', number).hex()}"
        else:
            text = str(bool(number)).lower() if kind == TRUTH else str((int(number) + 2**63) % 2**64 - 2**63)
        return Value(self, self.entry, kind, 1, (text,), number)

    def operand(self, x: Operand, kind: str) -> Value:
        return x if isinstance(x, Value) else self.constant(x, kind)

    def spread(self, value: Value, like: Value) -> Value:
        """A scalar in every lane of `like`."""
        if value.lanes == like.lanes:
            return value
        vector = spell_type(value.kind, like.lanes)
        if value.number is not None:
            name = f"splat ({value.kind} {value.name})"
        else:
            first = self.line(f"insertelement {vector} poison, {value.kind} {value.name}, i32 0")
            name = self.line(f"shufflevector {vector} {first}, {vector} poison, <{like.lanes} x i32> zeroinitializer")
        return self.value(value.kind, [name] * len(like.parts), like.lanes)

    def op(self, kind: str, template: str, first: Value, *others: Operand) -> Value:
        """In the template, T is the type of the first operand, S its suffix in an intrinsic, and R the result's."""
        operands = [first, *(self.operand(x, first.kind) for x in others)]
        widest = max(operands, key=lambda x: x.lanes)
        lanes = widest.lanes
        suffix = f"v{lanes}" * (lanes > 1) + _SUFFIX[first.kind]
        types = {"T": spell_type(first.kind, lanes), "R": spell_type(kind, lanes), "S": suffix}
        rows = zip(*(self.spread(x, widest).parts for x in operands), strict=True)
        return self.value(kind, [self.line(template.format(*row, **types)) for row in rows], lanes)

    def function(self, name: str, compute: Callable[..., Value], *args: Value) -> Value:
        """`compute(*args)` on reals. The first few are written in place, which is fastest; the rest compile faster."""
        self._inlined += 1
        if self._inlined <= _MOST_INLINED:
            return compute(*args)
        lanes = max(x.lanes for x in args)
        name, vector = f"@{name}.of{lanes}", spell_type(REAL, lanes)
        if name not in self.functions:
            own, names = Code(), [f"%x{k}" for k in range(len(args))]
            own.write(f"ret {vector} {compute(*(own.value(REAL, [x], lanes) for x in names)).name}")
            signature = f"{vector} {name}({', '.join(f'{vector} {x}' for x in names)})"
            self.functions[name] = f'define internal {signature} noinline nounwind "no-builtins" {{\n{own.text()}\n}}\n'
        return self.op(REAL, f"call {{T}} {name}({', '.join(f'{{T}} {{{k}}}' for k in range(len(args)))})", *args)

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def loop(self, parent: Scope, stop: int | str, start: int | str = 0, step: int = 1) -> Value:
        """The counter of a loop that runs at least once. The loop's body is the counter's scope."""
        name = self.fresh("loop")
        opening = [
            f"br label %{name}.before",
            f"{name}.before:",
            f"br label %{name}",
            f"{name}:",
            f"%{name}.i = phi i64 [{start}, %{name}.before], [%{name}.next, %{name}.end]",
        ]
        ending = [
            f"br label %{name}.end",
            f"{name}.end:",
            f"%{name}.next = add nuw nsw i64 %{name}.i, {step}",
            f"%{name}.again = icmp ult i64 %{name}.next, {stop}",
            f"br i1 %{name}.again, label %{name}, label %{name}.after",
            f"{name}.after:",
        ]
        return Value(self, Scope(parent, opening, ending), WHOLE, 1, (f"%{name}.i",))

    def guard(self, condition: Value, rare: bool = False) -> Scope:
        """Code that runs if the condition holds in any lane."""
        name, weights = self.fresh("if"), ', !prof !{!"branch_weights", i32 1, i32 2000}' * rare
        opening = [f"br i1 {condition.any().name}, label %{name}, label %{name}.after{weights}", f"{name}:"]
        return Scope(self.scope, opening, [f"br label %{name}.after", f"{name}.after:"])

    def lazily(self, condition: Value, compute: Callable[[], Value], otherwise: Operand, rare: bool = False) -> Value:
        """`compute()` where the condition holds, at no cost if it holds nowhere."""
        guard = self.guard(condition, rare)
        with self.inside(guard):
            result = condition.select(compute(), otherwise)
            cell = Cell(result)
            cell.set(result)
        cell.set(otherwise)
        guard.close()
        return cell.get()

    def guessed(self, condition: Value) -> Value:
        """The same scalar, by way of a branch that LLVM cannot remove."""
        cell, branch = Cell(condition), self.guard(condition)
        cell.set(False)
        with self.inside(branch):
            self.write('call void asm sideeffect "", ""() readnone')
            cell.set(True)
        branch.close()
        return cell.get()

    def text(self) -> str:
        return "\n".join(line if line.endswith(":") else f"  {line}" for line in self.entry.lines)
