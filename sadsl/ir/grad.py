"""Reverse-mode differentiation in index notation. A read of one entry gives a guard, so gradients stay sparse."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sadsl.diagnostics import Error
from sadsl.ir import build
from sadsl.ir.arrays import Array, slots
from sadsl.ir.build import ONE, Expr, apply
from sadsl.ir.nodes import (
    Apply,
    Axis,
    Binder,
    Call,
    Check,
    Index,
    Item,
    Lambda,
    Node,
    Pick,
    Read,
    Reduce,
    Symbol,
    fresh,
    is_op,
    walk,
)
from sadsl.ir.primitives import PRIMITIVES


def dependents(root: Node, symbols: Iterable[Symbol]) -> list[Node]:
    """The nodes through which `root` varies smoothly with the symbols, children first."""
    wanted = frozenset(symbols)

    def passes(node: Node) -> bool:
        flat = isinstance(node, Pick) or (isinstance(node, Apply) and PRIMITIVES[node.label].pullback is None)
        return not flat and not wanted.isdisjoint(node.symbols)

    active: dict[Node, None] = {}
    for node in walk([root], passes):
        if node.label in wanted if isinstance(node, Read) else any(child in active for child in _smooth(node)):
            active[node] = None
    return list(active) if root in active else []


def _smooth(node: Node) -> Sequence[Node]:
    if isinstance(node, Item | Check):
        return node.children[:1]
    return node.children[1:] if is_op(node, "when", "select", "choose") else node.children


def gradient(root: Node, symbols: Sequence[Symbol]) -> list[Array]:
    """The derivative of a scalar by each symbol. The scalar may have fresh indices free, but no slots."""
    order = dependents(root, symbols)
    active = set(order)
    # Adjoints speak of stand-ins for the bound indices, so that the sums which close them capture nothing.
    opened = {i: fresh(i.size) for node in order if isinstance(node, Binder) for i in node.indices}
    value = build.Rewriter(affects=lambda _: False, indices=opened)
    adjoints: dict[Node | Symbol, list[Node]] = defaultdict(list, {root: [ONE]})

    def send(target: Node | Symbol, adjoint: Node, indices: Iterable[Index]) -> None:
        """Add to the target's adjoint, summing over the bound indices that it does not vary with."""
        kept = target.free if isinstance(target, Node) else ()
        adjoints[target].append(build.total([opened[i] for i in indices if i in opened and i not in kept], adjoint))

    def placed(adjoint: Node, shape: Sequence[Index], at: Sequence[Node]) -> Node:
        guards = [apply("eq", index, value(position)) for index, position in zip(shape, at, strict=True)]
        return apply("when", build.fold("and", guards, ONE), adjoint)

    for node in reversed(order):
        adjoint = _sum(adjoints.pop(node, []))
        if adjoint is build.ZERO:
            continue
        match node:
            case Read():
                send(node.label, placed(adjoint, slots(node.label.axes), node.children), node.free)
            case Item():
                source = node.children[0]
                send(source, placed(adjoint, _result(source).slots, node.children[1:]), node.free)
            case Call():
                for argument, cotangent in _pull_back(node, value, adjoint, active):
                    inner = [opened[index] for index in argument.indices]
                    send(argument.body, cotangent.at(*inner), (*node.free, *argument.indices))
            case Reduce():
                if node.op != "sum":  # ties share the derivative
                    attains = apply("eq", value(node.body), value(node))
                    ties = build.reduce("sum", opened[node.indices[0]], attains)
                    adjoint = apply("when", attains, apply("div", adjoint, ties))
                send(node.body, adjoint, node.free)
            case Check():
                send(node.children[0], adjoint, node.free)
            case Apply():
                pullback = PRIMITIVES[node.label].pullback
                assert pullback is not None
                pulled = pullback(Expr(adjoint), *(Expr(value(x)) for x in (node, *node.children)))
                for child, part in zip(node.children, pulled, strict=True):
                    if part is not None and child in active:
                        send(child, part.node, node.free)
    return [Array(symbol.axes, _sum(adjoints[symbol])) for symbol in symbols]


def _sum(terms: list[Node]) -> Node:
    summed = build.fold("add", terms)
    if not is_op(summed, "when") and terms and all(is_op(t, "when") and not t.children[0].sparse for t in terms):
        # Keep a guard outermost: a partial derivative may be NaN where no branch is taken.
        return apply("when", build.fold("or", (term.children[0] for term in terms)), summed)
    return summed


def _result(call: Node) -> Array:
    axes = tuple(Axis("", size) for size in call.label.shape)
    return Array(axes, build.item(call, *slots(axes)))


def _pull_back(call: Call, value: build.Rewriter, adjoint: Node, active: set[Node]) -> list[tuple[Lambda, Array]]:
    extern, opened = call.label, value(call)
    missing = Error(f"`{extern.name}` has no derivative", hint="hold it constant with `stop(..)`, or give it one")
    if extern.pullback is None:
        raise missing
    result = _result(opened)
    cotangents = extern.pullback([Array.from_lambda(x) for x in opened.children], result, Array(result.axes, adjoint))
    pulled = []
    for argument, cotangent in zip(call.children, cotangents, strict=True):
        if isinstance(argument, Lambda) and argument in active:
            if cotangent is None:
                raise missing
            pulled.append((argument, cotangent))
    return pulled
