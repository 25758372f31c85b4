"""Where a kernel's arrays lie, and the code that reads and writes them.

Two arrays of doubles hold everything: `%state` belongs to one block of runs, and `%tables` is shared. An array that is
swept whole has the lanes of each entry side by side. One that each run indexes for itself lies run after run, so that a
row is one cache line; two neighbouring entries of such a row are moved at once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from sadsl.backend.llvm import REAL, WHOLE, Code, Value, deepest, spell_type
from sadsl.diagnostics import Error

STATE, TABLES = "%state", "%tables"
_LINE = 8  # doubles


@frozen(eq=False)
class Buffer:
    """Offsets and strides count doubles."""

    base: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    lanes: int  # 1 where all runs share it
    run_stride: int  # 0 unless it lies run after run
    kind: str

    @property
    def has_rows(self) -> bool:
        return self.lanes == 1 or self.run_stride > 0

    @property
    def lane_stride(self) -> int:
        return self.run_stride or int(self.lanes > 1)

    def part(self, start: int, shape: Sequence[int], row: int = 0) -> Buffer:
        """An array inside one that `has_rows`. Its own rows are `row` apart, if that is given."""
        strides = _strides(shape, 1)
        return evolve(
            self, offset=self.offset + start, shape=tuple(shape), strides=(row, *strides[1:]) if row else strides
        )

    def shifted(self) -> Buffer:
        """By one entry of the last axis."""
        return evolve(self, offset=self.offset + self.strides[-1])

    def view(self, memory: NDArray[np.float64]) -> NDArray[Any]:
        """`[.., *shape, lanes]`, for memory with any leading axes."""
        shape = (*memory.shape[:-1], *self.shape, self.lanes)
        strides = (*memory.strides[:-1], *(8 * stride for stride in (*self.strides, self.lane_stride)))
        return np.ndarray(shape, np.uint64 if self.kind == WHOLE else np.float64, memory, 8 * self.offset, strides)


def _strides(shape: Sequence[int], last: int) -> tuple[int, ...]:
    return tuple(last * math.prod(shape[k + 1 :]) for k in range(len(shape)))


def aligned_zeros(size: int) -> NDArray[np.float64]:
    memory = np.zeros(size + _LINE)
    start = -memory.ctypes.data // 8 % _LINE
    return memory[start : start + size]


class Memory:
    def __init__(self, code: Code, width: int, unit: int) -> None:
        """`unit` lanes fill one machine vector."""
        self.code, self.width, self.unit = code, width, min(unit, width)
        self.sizes = {STATE: 0, TABLES: 0}

    def allocate(
        self, shape: Sequence[int], varies: bool = True, by_run: bool = False, base: str = STATE, kind: str = REAL
    ) -> Buffer:
        size, lanes = math.prod(shape), self.width if varies else 1
        # Runs that lay a multiple of 2 KiB apart would compete for the same few cache lines.
        stride = (size + _LINE * (size % 256 == 0)) * (by_run and lanes > 1)
        buffer = Buffer(
            base, self.sizes[base], tuple(shape), _strides(shape, 1 if stride else lanes), lanes, stride, kind
        )
        self.sizes[base] += -(-lanes * (stride or size) // _LINE) * _LINE
        return buffer

    def allocate_tables(self, shapes: Sequence[tuple[int, ...]]) -> list[Buffer]:
        """Arrays with one first axis, which each run indexes for itself. Their rows lie side by side."""
        *starts, row = itertools.accumulate((math.prod(shape[1:]) for shape in shapes), initial=0)
        whole = self.allocate([shapes[0][0], row], by_run=True)
        return [whole.part(start, shape, row) for start, shape in zip(starts, shapes, strict=True)]

    def pointer(self, base: str, offset: int | str) -> str:
        return self.code.line(f"getelementptr inbounds double, ptr {base}, i64 {offset}") if offset else base

    def _locate(self, buffer: Buffer, at: Sequence[Value]) -> tuple[str, int, list[str] | None]:
        """A pointer and a constant offset that all lanes share, and each lane's own offset if they differ."""
        code, pointer, offset, varying = self.code, buffer.base, buffer.offset, []
        for position, stride in zip(at, buffer.strides, strict=True):
            if position.number is not None:
                offset += int(position.number) * stride
            elif position.lanes == 1:
                pointer = self.pointer(pointer, code.line(f"mul nuw nsw i64 {position.to(WHOLE).name}, {stride}"))
            else:
                varying.append((position, stride))
        if not varying:
            return pointer, offset, None
        if buffer.shape[0] * buffer.strides[0] >= 2**31:
            raise Error(f"an array that runs index for themselves may have at most {2**31:,} numbers")
        with code.inside(deepest(position.scope for position, _ in varying)):
            terms = [position.to(REAL) * stride if stride > 1 else position.to(REAL) for position, stride in varying]
            own = sum(terms[1:], terms[0]).cast("fptosi", "i32")
            lanes = [code.line(f"extractelement {own.type} {x}, i32 {k}") for x in own.parts for k in range(self.unit)]
            return pointer, offset, [code.line(f"zext nneg i32 {x} to i64") for x in lanes]

    def _each_lane(self, buffer: Buffer, pointer: str, offset: int, own: list[str] | None) -> list[list[str]]:
        """Pointers, a list for each machine vector."""
        stride = buffer.lane_stride
        lanes = [
            self.pointer(self.pointer(pointer, own[k] if own else 0), offset + k * stride) for k in range(self.width)
        ]
        return [lanes[k : k + self.unit] for k in range(0, self.width, self.unit)]

    def _shuffle(self, lanes: int, first: str, second: str, order: Sequence[int]) -> str:
        vector, mask = f"<{lanes} x double>", ", ".join(f"i32 {k}" for k in order)
        return self.code.line(f"shufflevector {vector} {first}, {vector} {second}, <{len(order)} x i32> <{mask}>")

    def _interleaved(self, first: str, second: str) -> list[str]:
        """The even lanes of both, and the odd ones. Doing this twice gives them back."""
        orders = ([k + side for k in range(odd, self.unit, 2) for side in (0, self.unit)] for odd in (0, 1))
        return [self._shuffle(self.unit, first, second, order) for order in orders]

    def _joined(self, pieces: list[str], lanes: int) -> str:
        while len(pieces) > 1:
            pieces = [
                self._shuffle(lanes, pieces[k], pieces[k + 1], range(2 * lanes)) for k in range(0, len(pieces), 2)
            ]
            lanes *= 2
        return pieces[0]

    def gathers(self, buffer: Buffer, at: Sequence[Value]) -> bool:
        """Whether each lane reads from a row of its own."""
        return buffer.has_rows and (buffer.run_stride > 0 or any(position.lanes > 1 for position in at))

    def load(self, buffer: Buffer, at: Sequence[Value] = (), again: bool = False) -> Value:
        """`again` reads memory even if this scope has read that entry."""
        code, kind = self.code, buffer.kind
        pointer, offset, own = self._locate(buffer, at)

        def loaded(lanes: int, source: str) -> str:
            return code.line(f"load {spell_type(kind, lanes)}, ptr {source}, align 8", pure=not again)

        if own is None and not buffer.run_stride:
            lanes = min(buffer.lanes, self.unit)
            parts = [loaded(lanes, self.pointer(pointer, offset + k)) for k in range(0, buffer.lanes, lanes)]
            return code.value(kind, parts, lanes)
        vectors = self._each_lane(buffer, pointer, offset, own)
        return code.value(kind, [self._vector(kind, [loaded(1, x) for x in each]) for each in vectors], self.unit)

    def _vector(self, kind: str, entries: Sequence[str]) -> str:
        vector = "poison"
        for k, entry in enumerate(entries):
            vector = self.code.line(f"insertelement <{self.unit} x {kind}> {vector}, {kind} {entry}, i32 {k}")
        return vector

    def looked_up(self, buffer: Buffer, at: Sequence[Value]) -> Value | None:
        """From a constant column so short that two AVX-512 vectors hold it: one instruction reads for all lanes."""
        code, own = self.code, [k for k, position in enumerate(at) if position.number is None]
        if self.unit != 8 or buffer.base != TABLES or len(own) != 1 or at[own[0]].lanes == 1:
            return None
        if (size := buffer.shape[own[0]]) > 16:
            return None
        with code.inside(code.entry):
            rows = ([code.constant(min(k, size - 1)) if x.number is None else x for x in at] for k in range(16))
            entries = [self.load(buffer, row).name for row in rows]
            low, high = self._vector(REAL, entries[:8]), self._vector(REAL, entries[8:])
        template = f"call {{R}} @llvm.x86.avx512.vpermi2var.pd.512({{R}} {low}, {{T}} {{0}}, {{R}} {high})"
        return code.op(REAL, template, (at[own[0]].to(REAL) + 2**52).reinterpreted())

    def load_pair(self, buffer: Buffer, at: Sequence[Value]) -> list[Value]:
        """An entry of a row that `gathers`, and the next."""
        if buffer.strides[-1] != 1:  # other vectors' entries lie between them
            return [self.load(each, at) for each in (buffer, buffer.shifted())]
        columns = []
        for pointers in self._each_lane(buffer, *self._locate(buffer, at)):
            pairs = [self.code.line(f"load <2 x double>, ptr {source}, align 8") for source in pointers]
            columns.append(self._interleaved(self._joined(pairs[::2], 2), self._joined(pairs[1::2], 2)))
        return [self.code.value(REAL, parts, self.unit) for parts in zip(*columns, strict=True)]

    def prefetch(self, buffer: Buffer, row: Value) -> None:
        at = [row, *(self.code.constant(0) for _ in buffer.shape[1:])]
        for pointers in self._each_lane(buffer, *self._locate(buffer, at)):
            self.code.write(*(f"call void @llvm.prefetch.p0(ptr {x}, i32 0, i32 3, i32 1)" for x in pointers))

    def spread(self, value: Value) -> Value:
        return self.code.spread(value, self.code.value(REAL, [""] * (self.width // self.unit), self.unit))

    def store(self, buffer: Buffer, at: Sequence[Value], value: Value) -> None:
        code, value = self.code, self.spread(value.to(REAL)) if buffer.lanes > 1 else value.to(REAL)
        pointer, offset, own = self._locate(buffer, at)
        if own is None and not buffer.run_stride:
            for k, part in enumerate(value.parts):
                code.write(f"store {value.type} {part}, ptr {self.pointer(pointer, offset + k * value.lanes)}, align 8")
            return
        for part, pointers in zip(value.parts, self._each_lane(buffer, pointer, offset, own), strict=True):
            for k, target in enumerate(pointers):
                code.write(f"store double {code.line(f'extractelement {value.type} {part}, i32 {k}')}, ptr {target}")

    def store_pair(self, buffer: Buffer, at: Sequence[Value], values: Sequence[Value]) -> None:
        if buffer.strides[-1] != 1:
            for each, value in zip((buffer, buffer.shifted()), values, strict=True):
                self.store(each, at, value)
            return
        first, second = (self.spread(value.to(REAL)).parts for value in values)
        for *parts, pointers in zip(first, second, self._each_lane(buffer, *self._locate(buffer, at)), strict=True):
            sides = self._interleaved(*parts)
            for k, target in enumerate(pointers):
                pair = self._shuffle(self.unit, sides[k % 2], "poison", (k & ~1, k | 1))
                self.code.write(f"store <2 x double> {pair}, ptr {target}, align 8")
