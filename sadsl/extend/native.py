"""Compiles a user's function with numba, behind the C signature of `Extern.native`.

The arguments are the function's, then one number for each dimension of its result. The result is flat, and its last
entry is a status: 0, or the number of the line that failed.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numba
import numpy as np
from attrs import frozen
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils, compiler, compiler_lock, compiler_machinery, errors, ir, lowering, typed_passes
from numba.extending import intrinsic

from sadsl.diagnostics import Diagnostic, Error
from sadsl.extend.decorators import RANKS, line_of, place
from sadsl.extend.snapshot import Snapshot
from sadsl.ir import noise
from sadsl.ir.nodes import Floats

_DOUBLES = types.CPointer(types.float64)
_SIGNATURE = types.void(_DOUBLES, types.CPointer(types.int64), _DOUBLES)
_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_SCALARS = {"float": "float64", "int": "int64", "bool": "boolean"}
_WRONG_SHAPE = 1  # numba's own status for an exception, which `_Lower` replaces by a higher one

_compiled: dict[object, Compiled] = {}


@frozen(eq=False)
class Compiled:
    entry: Any
    failures: tuple[Diagnostic, ...]  # status k means `failures[k - 1]`

    def evaluate(self, size: int, *arguments: Floats) -> Floats:
        """For arguments with a leading batch axis."""
        rows = np.concatenate([x.reshape(len(x), math.prod(x.shape[1:])) for x in arguments], axis=1, dtype=np.float64)
        shapes = np.array([n for x in arguments for n in x.shape[1:]], np.int64)
        results = np.empty((len(rows), size))
        _each_row(self.entry.ctypes, np.ascontiguousarray(rows), shapes, results)
        return results


@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def _each_row(entry: Any, rows: Any, shapes: Any, results: Any) -> None:
    for k in range(len(rows)):
        entry(rows[k].ctypes, shapes.ctypes, results[k].ctypes)


def compiled(function: Any, parameters: Sequence[str], rank: int, shown: str) -> Compiled:
    """`parameters` are keys of RANKS, or "rng", which takes a uniform number as its seed. `rank` is the result's."""
    snapshot = Snapshot(function)
    key = (snapshot.digest, *snapshot.lines, *snapshot.sources.values(), *parameters, rank, shown)
    with compiler_lock.global_compiler_lock:
        if key not in _compiled:
            # The setting, unlike a function's own flag, also reaches numba's versions of NumPy functions.
            before, numba.config.BOUNDSCHECK = numba.config.BOUNDSCHECK, 1
            try:
                _compiled[key] = _compile(function, parameters, rank, shown)
            finally:
                numba.config.BOUNDSCHECK = before
        return _compiled[key]


def _compile(function: Any, parameters: Sequence[str], rank: int, shown: str) -> Compiled:
    sized = "entries of the wrong shape" if rank > 1 else "a vector of the wrong length"
    failures = [Diagnostic(f"{shown} returned {sized}", place(function))]

    def jitted(copy: FunctionType) -> Any:
        copy.__globals__["__failures__"] = failures, shown
        wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        return numba.njit(boundscheck=True, error_model="numpy", pipeline_class=_Pipeline, **wrappers)(copy)

    snapshot = Snapshot(function, jitted)
    known = {name: getattr(types, scalar) for name, scalar in _SCALARS.items()} | {"rng": _GENERATOR}
    given = tuple(known.get(kind) or types.Array(types.float64, RANKS[kind], "C") for kind in parameters)
    try:
        snapshot.root.compile(given)
    except Exception as error:  # not all of numba's errors are NumbaErrors
        raise _explained(error, snapshot, shown).at(place(function)) from None
    result = snapshot.root.overloads[given]
    returned = result.signature.return_type
    entries = returned.dtype if isinstance(returned, types.Array) else returned
    is_real = isinstance(entries, types.Float | types.Integer | types.Boolean)
    if not is_real or getattr(returned, "ndim", None) != (rank or None):
        wanted = f"a NumPy array of {rank} dimension{'s' * (rank > 1)}" if rank else "a real number"
        raise Error(f"{shown} must return {wanted}, but returns {returned}", place(function))
    names = {"attempt": _attempt(result), "generator": _generator, "at": _at, "carray": numba.carray}
    names |= {"nan": math.nan, **{s: getattr(np, s, bool) for s in _SCALARS.values()}}
    exec(_entry_text(parameters, rank), names)
    return Compiled(numba.cfunc(_SIGNATURE, error_model="numpy")(names["entry"]), tuple(failures))


def _entry_text(parameters: Sequence[str], rank: int) -> str:
    lines, dimension = ["k = 0"], 0
    for i, kind in enumerate(parameters):
        sizes = [f"shapes[{dimension + d}]" for d in range(RANKS.get(kind, 0))]
        array = f"carray(at(arguments, k), ({', '.join(sizes)},))"
        value = array if sizes else f"{_SCALARS.get(kind, 'generator')}(arguments[k])"
        lines += [f"a{i} = {value}", f"k += {' * '.join(sizes) or 1}"]
        dimension += len(sizes)
    lines += [f"n{d} = int64(arguments[k + {d}])" for d in range(rank)]
    lines += [
        f"size = {' * '.join(f'n{d}' for d in range(rank)) or 1}",
        f"status, value = attempt(({''.join(f'a{i}, ' for i in range(len(parameters)))}))",
        *(f"if status == 0 and value.shape[{d}] != n{d}: status = {_WRONG_SHAPE}" for d in range(rank)),
        "result[size] = status",
        "if status != 0:",
        "    for k in range(size): result[k] = nan",
        "    return",
        "for k, x in enumerate(value.flat): result[k] = x" if rank else "result[0] = value",
    ]
    return "\n    ".join(["def entry(arguments, shapes, result):", *lines])


def _explained(error: Exception, snapshot: Snapshot, shown: str) -> Error:
    """numba's message nests one failure in the next, and names the innermost line first."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    sources = {os.path.abspath(name): source for name, source in snapshot.sources.items()}
    found = re.findall(r'File "(.*?)", line (\d+)', text) or re.findall(r"Raised from (.*) \((\d+)\)", text)
    found += [(loc.filename, loc.line)] if (loc := getattr(error, "loc", None)) else []
    spans = [line_of(sources[path], int(n)) for name, n in found if (path := os.path.abspath(name)) in sources]
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in nopython")]
    reason = lines[0].partition(" Raised from ")[0] if lines else type(error).__name__
    if reason.startswith("No implementation of function") and len(lines) > 1:
        reason = f"there is no {lines[1].removeprefix('>>> ')}"
    hint = "an operator is limited to the Python and NumPy that numba supports"
    return Error(f"numba cannot compile {shown}: {reason}", spans[0] if spans else None, hint)


class _Lower(lowering.Lower):  # type: ignore[misc]
    """Makes a function that fails return the number of the failing line, which costs nothing until then."""

    def lower_inst(self, inst: Any) -> None:
        namespace = self.func_ir.func_id.func.__globals__
        failures, shown = namespace["__failures__"]
        if isinstance(inst, ir.Assign) and _is_random(self.typeof(inst.target.name)):
            message = "random numbers of its own would not follow the seed; use the `rng` of a `sadsl.distribution`"
            raise errors.TypingError(message, inst.loc)
        if (indexed := _indexed(inst)) and isinstance(self.typeof(indexed.name), types.NumpyFlatType):
            raise errors.TypingError("an index of `.flat` has no bounds check; index `.ravel()`", inst.loc)
        blocks = self.builder.function.blocks
        first, count = self.builder.block, len(blocks)
        super().lower_inst(inst)
        exits = [block for block in (first, *blocks[count:]) if isinstance(block.terminator, llvm.Ret)]
        if not exits or isinstance(inst, ir.Return) or self.generator_info:
            return
        failure = Diagnostic(f"{shown} {_failure(inst)}", line_of(namespace["__source__"], inst.loc.line))
        if failure not in failures:
            failures.append(failure)
        for block in exits:
            builder = llvm.IRBuilder(block)
            builder.position_before(block.terminator)
            (status,) = block.terminator.operands
            from_helper = builder.icmp_signed(">", status, status.type(_WRONG_SHAPE))
            block.terminator.operands = [builder.select(from_helper, status, status.type(failures.index(failure) + 1))]


def _is_random(kind: Any) -> bool:
    if isinstance(kind, types.Module):
        return kind.pymod.__name__ in ("random", "numpy.random")
    owner = getattr(kind.typing_key, "__self__", None) if isinstance(kind, types.Function) else None
    return type(owner).__name__ in ("Random", "RandomState")


def _indexed(inst: Any) -> Any:
    """The variable that an instruction reads or writes at an index, if any."""
    if isinstance(inst, ir.SetItem | ir.StaticSetItem):
        return inst.target
    return inst.value.value if getattr(getattr(inst, "value", None), "op", "").endswith("getitem") else None


def _failure(inst: Any) -> str:
    if exception := getattr(inst, "exc_class", None):
        texts = [x for x in inst.exc_args or () if isinstance(x, str)]
        return ": ".join([f"raised {exception.__name__}", *texts[:1]])
    if isinstance(inst, ir.SetItem | ir.StaticSetItem):
        return "wrote out of bounds, or wrote a value of the wrong shape"
    return "read an index that is out of bounds" if _indexed(inst) else "raised an exception"


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "sadsl_lowering"
    lowering_class = _Lower


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [(_Lowering if p is typed_passes.NativeLowering else p, text) for p, text in pipeline.passes]
        pipeline.finalize()
        return [pipeline]


def _attempt(result: Any) -> Any:
    """Calls a compiled function, and gives (its status, its value) in place of raising."""
    returned = types.Tuple((types.int32, result.signature.return_type))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.add_linking_libs([result.library])
        arguments = cgutils.unpack_tuple(builder, values[0])
        status, value = context.call_internal_no_propagate(builder, result.fndesc, result.signature, arguments)
        return context.make_tuple(builder, returned, [status.code, value])

    return intrinsic(lambda typing, arguments: (returned(arguments), generate))


@intrinsic  # type: ignore[untyped-decorator]
def _at(typing: Any, pointer: Any, offset: Any) -> Any:
    return pointer(pointer, offset), lambda context, builder, signature, values: builder.gep(values[0], values[1:])


@intrinsic  # type: ignore[untyped-decorator]
def _generator(typing: Any, uniform: Any) -> Any:
    """A NumPy Generator on the stack, over the SplitMix64 sequence that the bits of `uniform` key."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = llvm.IntType(64)
        state = cgutils.alloca_once_value(builder, builder.bitcast(values[0], word))
        generator = cgutils.create_struct_proxy(_GENERATOR)(context, builder)
        bits = cgutils.create_struct_proxy(context.data_model_manager[_GENERATOR].get_type(0))(context, builder)
        bits.state = builder.ptrtoint(state, word)
        for name, (kind, convert) in _OUTPUTS.items():
            setattr(bits, f"fnptr_next_{name}", builder.ptrtoint(_output(builder.module, name, kind, convert), word))
        generator.bit_generator = bits._getvalue()
        return generator._getvalue()

    return _GENERATOR(uniform), generate


_OUTPUTS: dict[str, tuple[Any, Callable[[Any, Any], Any]]] = {
    "uint64": (llvm.IntType(64), lambda b, word: word),
    "uint32": (llvm.IntType(32), lambda b, word: b.trunc(b.lshr(word, word.type(32)), llvm.IntType(32))),
    "double": (
        llvm.DoubleType(),
        lambda b, word: b.fmul(b.uitofp(b.lshr(word, word.type(11)), llvm.DoubleType()), llvm.DoubleType()(2.0**-53)),
    ),
}


def _output(module: Any, name: str, kind: Any, convert: Callable[[Any, Any], Any]) -> Any:
    word = llvm.IntType(64)
    function = llvm.Function(module, llvm.FunctionType(kind, [word]), f"splitmix_{name}")
    function.linkage = "internal"
    builder = llvm.IRBuilder(function.append_basic_block())
    state = builder.inttoptr(function.args[0], word.as_pointer())
    value = builder.add(builder.load(state), word(noise.INCREMENT))
    builder.store(value, state)
    for shift, multiplier in (*noise.ROUNDS, (noise.LAST_SHIFT, 1)):
        value = builder.mul(builder.xor(value, builder.lshr(value, word(shift))), word(multiplier))
    builder.ret(convert(builder, value))
    return function
