"""The LLVM module that advances a block of runs, and the layout of the memory that it works on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from string import Template

from attrs import frozen

from sadsl.backend.expressions import CallSite, Expressions
from sadsl.backend.llvm import REAL, TRUTH, WHOLE, Cell, Code, Scope, Value
from sadsl.backend.lower import Plan, Store, varies
from sadsl.backend.memory import Buffer, Memory
from sadsl.diagnostics import Span
from sadsl.ir.build import ONE
from sadsl.ir.nodes import TIME, Axis, Const, Read, Symbol, walk
from sadsl.ir.step import Step

_STEPS_AHEAD = 16  # for which schedules are computed at once

_MODULE = Template("""\
; Steps from %from to %to, or to the first step at which a live run fails.
define internal i64 @steps(ptr noalias align 64 %state, ptr noalias align 64 %tables, ptr noalias %functions,
                           i64 %from, i64 %to) noinline "no-builtins" {
$steps
}

; Steps to each of %count stops, and takes a snapshot at the first %recorded of them. Returns early on a failure.
define i64 @kernel(ptr %state, ptr %tables, ptr %functions, i64 %from,
                   ptr %stops, i64 %count, ptr %snapshots, i64 %recorded) {
begin:
  br label %stop
stop:
  %k = phi i64 [0, %begin], [%k.next, %next]
  %t = phi i64 [%from, %begin], [%to, %next]
  %stop.at = getelementptr i64, ptr %stops, i64 %k
  %to = load i64, ptr %stop.at
  %there = icmp eq i64 %t, %to
  br i1 %there, label %arrived, label %go
go:
  %failed_at = call i64 @steps(ptr %state, ptr %tables, ptr %functions, i64 %t, i64 %to)
  %failed = icmp sge i64 %failed_at, 0
  br i1 %failed, label %end, label %arrived
arrived:
  %record = icmp ult i64 %k, %recorded
  br i1 %record, label %snapshot, label %next
snapshot:
  %row = getelementptr [$tracked x i8], ptr %snapshots, i64 %k
  call void @llvm.memcpy.p0.p0.i64(ptr %row, ptr %state, i64 $tracked, i1 false)
  call void @llvm.memset.p0.i64(ptr %state, i8 0, i64 $recent, i1 false)
  br label %next
next:
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, %count
  br i1 %more, label %stop, label %end
end:
  %result = phi i64 [%failed_at, %go], [-1, %next]
  ret i64 %result
}
""")


@frozen(eq=False)
class Kernel:
    text: str
    plan: Plan
    buffers: dict[Symbol, Buffer]
    sizes: dict[str, int]
    tracked: int  # the state starts with this many numbers, which are all that tracks read
    alive: Buffer  # 1 or 0
    fault: Buffer
    calls: list[CallSite]


def generate(step: Step, recent: frozenset[Symbol], plan: Plan, width: int, unit: int) -> Kernel:
    code = Code()
    memory = Memory(code, width, unit)
    tracked = frozenset().union(*(track.body.symbols for track in step.tracks.values())) - recent
    by_run, buffers, ends = _indexed_by_run(plan), dict[Symbol, Buffer](), []
    for section in (recent, tracked, step.state):
        tables: dict[Axis, list[Symbol]] = defaultdict(list)
        for symbol in (symbol for symbol in step.state if symbol in section and symbol not in buffers):
            if symbol in by_run:
                tables[symbol.axes[0]].append(symbol)
            else:
                buffers[symbol] = memory.allocate(symbol.shape)
        for symbols in tables.values():
            buffers |= zip(symbols, memory.allocate_tables([symbol.shape for symbol in symbols]), strict=True)
        ends.append(memory.sizes["%state"])
    alive, fault = memory.allocate(()), memory.allocate(())

    time = code.loop(code.entry, "%to", "%from")
    with code.inside(time.scope):
        value = Expressions(plan, memory, buffers, alive, time)
        _schedules(plan, memory, value, time, unit)
        number = _Writer(step, plan, memory, value).fault_number()
        failed = code.guard(number * memory.load(alive) > 0, rare=True)
        with code.inside(failed):
            memory.store(fault, (), number)
            code.write(f"ret i64 {(time + 1).name}", f"{code.fresh('unreachable')}:")
        failed.close()
    time.scope.close()
    code.write("ret i64 -1")
    text = _MODULE.substitute(steps=code.text(), recent=8 * ends[0], tracked=8 * ends[1])
    text += "".join(code.functions.values())
    return Kernel(text, plan, buffers, memory.sizes, ends[1], alive, fault, value.calls)


def _indexed_by_run(plan: Plan) -> set[Symbol]:
    """The vars that a step touches, unless under a guard, only at indices that differ between lanes."""
    stores = [store for group in plan.groups for store in group if store.guard is ONE]
    nodes = walk([*plan.faults.values(), *(node for store in stores for node in store.nodes)])
    places = [(x.label, x.children) for x in nodes if isinstance(x, Read)] + [(x.symbol, x.keys) for x in stores]
    own = [(symbol, any(varies(key, plan.varying) for key in keys)) for symbol, keys in places]
    return {symbol for symbol, differs in own if differs} - {symbol for symbol, differs in own if not differs}


def _schedules(plan: Plan, memory: Memory, value: Expressions, time: Value, unit: int) -> None:
    """Here the lanes are steps."""
    if not plan.schedules:
        return
    code = memory.code
    tables = {symbol: memory.allocate([_STEPS_AHEAD], varies=False) for symbol in plan.schedules}
    ahead = (time - code.value(WHOLE, ["%from"])) & (_STEPS_AHEAD - 1)
    due = code.guard(ahead.compare("eq", 0))
    with value.under(due, {}):
        vectors = [range(k, k + unit) for k in range(0, _STEPS_AHEAD, unit)]
        steps = code.value(REAL, [f"<{', '.join(f'double {k}.0' for k in vector)}>" for vector in vectors], unit)
        eager, value.eager, value.given[TIME] = value.eager, set(), steps + time.to(REAL)
        for symbol, node in plan.schedules.items():
            memory.store(tables[symbol], [code.constant(0)], value(node))
        value.eager, value.given[TIME] = eager, time
    due.close()
    value.given |= {symbol: memory.load(table, [ahead]) for symbol, table in tables.items()}


class _Writer:
    def __init__(self, step: Step, plan: Plan, memory: Memory, value: Expressions) -> None:
        self._step, self._plan, self._memory, self._code, self._value = step, plan, memory, memory.code, value
        self._span: Span | None = None
        # Each stays 0 until its var is given a value that is not valid.
        self._poison = {symbol: Cell(memory.spread(self._code.constant(0))) for symbol in step.diverges}
        for cell in self._poison.values():
            cell.set(0)

    def fault_number(self) -> Value:
        """Writes the step. The number is that of its first fault, or 0."""
        *nests, singles = self._plan.groups
        evaluated = self._evaluated(singles)
        faults = []
        for number, node in self._plan.faults.items():
            self._comment(self._step.reasons[number - 1].span)
            faults.append((number, self._value(node).to(TRUTH)))
        # No loop joins the step until all that it reads outside loops has been read.
        for scope in [self._nest(stores) for stores in nests]:
            scope.close()
        self._write(evaluated)
        faults += [(self._step.diverges[x][0], cell.get().compare("uno", 0)) for x, cell in self._poison.items()]
        result = self._code.constant(0)
        for number, failed in reversed(faults):
            result = failed.select(number, result)
        return result

    def _comment(self, span: Span | None) -> None:
        if span and span != self._span:
            self._code.write(f"; line {span.line}: {span.excerpt()[0].strip()}")
        self._span = span

    def _nest(self, stores: Sequence[Store]) -> Scope:
        first, code = stores[0], self._code
        outer = code.scope if first.guard is ONE else code.guard(self._value(first.guard).to(TRUTH))
        with self._value.under(outer, {}), self._value.loops(first.binders, closing=first.guard is not ONE) as counters:
            self._write(self._evaluated(stores))
        return counters[0].scope if first.guard is ONE else outer

    def _evaluated(self, stores: Sequence[Store]) -> list[tuple[Store, list[Value]]]:
        evaluated = []
        for store in stores:
            self._comment(store.span)
            evaluated.append((store, [self._value(node) for node in store.nodes]))
        return evaluated

    def _write(self, evaluated: Sequence[tuple[Store, list[Value]]]) -> None:
        memory = self._memory
        held: tuple[Store, list[Value], Value] | None = None  # the first of a pair
        for position, (store, (guard, *at, new)) in enumerate(evaluated):
            buffer, new = self._value.buffer(store.symbol), new.to(REAL)
            if store.adds or store.guard is not ONE:
                old = memory.load(buffer, at, again=True)
                new = guard.to(TRUTH).select(old + new if store.adds else new, old)
            self._watch(store.symbol, new)
            if held:
                memory.store_pair(buffer, held[1], [held[2], new])
                held = None
            elif buffer.run_stride and any(_precedes(store, x) for x, _ in evaluated[position + 1 : position + 2]):
                held = store, at, new
            else:
                memory.store(buffer, at, new)

    def _watch(self, symbol: Symbol, new: Value) -> None:
        if symbol in self._poison:
            cell, infinity_counts = self._poison[symbol], self._step.diverges[symbol][1]
            suspect = new if infinity_counts else new.compare("uno", 0).select(new, 0)
            # In any order, a sum of 0s and NaNs is the same.
            template = "call reassoc {T} @llvm.fmuladd.{S}({T} {0}, {T} {1}, {T} {2})"
            cell.set(self._code.op(REAL, template, suspect, 0, cell.get()))


def _precedes(store: Store, other: Store) -> bool:
    """Whether they write an even column of a row and the next."""
    first, second = store.keys[-1], other.keys[-1:]
    if other.symbol is not store.symbol or store.keys[:-1] != other.keys[:-1] or not isinstance(first, Const):
        return False
    return first.value % 2 == 0 and isinstance(second[0], Const) and second[0].value == first.value + 1
