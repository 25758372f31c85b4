"""Compiles a module with numba's LLVM, and keeps the machine code in memory and on disk."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import itertools
import os
import re
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import platformdirs
from llvmlite import binding as llvm

MAX_CACHE_BYTES = 2**27

_ADDRESS, _COUNT = ctypes.c_void_p, ctypes.c_int64
_KERNEL = ctypes.CFUNCTYPE(_COUNT, _ADDRESS, _ADDRESS, _ADDRESS, _COUNT, _ADDRESS, _COUNT, _ADDRESS, _COUNT)
_lock = threading.Lock()
_serial = itertools.count()


@functools.cache
def target() -> tuple[str, str]:
    """The CPU and its features. As in numba, a named CPU has the host's features unless it is "generic"."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = ""
        with contextlib.suppress(RuntimeError):  # LLVM cannot tell on every system
            features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    return name, features


def vector_lanes() -> int:
    """The doubles in one machine vector."""
    features = target()[1].split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


def _machine() -> Any:
    name, features = target()
    machine = llvm.Target.from_triple(llvm.get_process_triple())
    return machine.create_target_machine(name, features, reloc="pic", codemodel="small")


def optimised(text: str, vectorise: bool) -> Any:
    machine = _machine()
    # LLVM before 21 does not declare intrinsics by itself.
    calls = re.findall(r"call (?:reassoc )?(<.*?>|\w+) (@llvm\.[\w.]+)\((.*)\)", text)
    types = {name: (result, re.findall(r"(?:^|, )(<.*?>|\w+) ", arguments)) for result, name, arguments in calls}
    declarations = [f"declare {result} {name}({', '.join(arguments)})" for name, (result, arguments) in types.items()]
    module = llvm.parse_assembly("\n".join([text, *declarations]), llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = True
    options.loop_unrolling = False  # short loops are written out already
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    if not vectorise:  # the full pipeline takes twice as long, and gains only on the loops of one run alone
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_dead_code_elimination_pass()
    passes.run(module, builder)
    return module


def _generated(text: str, vectorise: bool) -> bytes:
    # To save registers, LLVM's scheduler would undo the interleaving of vectors. The switch is the whole process's.
    llvm.set_option("sadsl", f"-enable-misched={str(vectorise).lower()}")
    try:
        return bytes(_machine().emit_object(optimised(text, vectorise)))
    finally:
        llvm.set_option("sadsl", "-enable-misched=true")


def cache_folder() -> Path:
    return Path(os.environ.get("SADSL_CACHE") or platformdirs.user_cache_dir("sadsl")) / "kernels"


def _machine_code(text: str, vectorise: bool) -> bytes:
    """An entry is named by all that it depends on, and starts with the hash of the rest."""
    key = hashlib.sha256(repr((text, vectorise, target(), llvmlite.__version__, llvm.get_process_triple())).encode())
    path = cache_folder() / f"{key.hexdigest()}.kernel"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(key.digest() + entry[32:]).digest() == entry[:32]:
            with contextlib.suppress(OSError):
                path.touch()
            return entry[32:]
    code = _generated(text, vectorise)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".kernel", delete=False) as file:
            file.write(hashlib.sha256(key.digest() + code).digest() + code)
        os.replace(file.name, path)
        _evict(path.parent)
    return code


def _evict(folder: Path) -> None:
    """The entries used longest ago go first."""
    entries = sorted(((path.stat(), path) for path in folder.glob("*.kernel")), key=lambda x: -x[0].st_mtime)
    for used, (_, path) in zip(itertools.accumulate(stat.st_size for stat, _ in entries), entries, strict=True):
        if used > MAX_CACHE_BYTES:
            path.unlink()


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_machine(), use_jit_link=True)


@functools.lru_cache(maxsize=256)
def _loaded(text: str, vectorise: bool) -> Callable[..., int]:
    library = llvm.JITLibraryBuilder().add_object_img(_machine_code(text, vectorise)).add_current_process()
    linked = library.export_symbol("kernel").link(_linker(), f"kernel{next(_serial)}")
    function: Any = _KERNEL(linked["kernel"])
    function.library = linked  # the code lives as long as this does
    return function  # type: ignore[no-any-return]


def compiled(text: str, vectorise: bool) -> Callable[..., int]:
    """The module's `kernel`, which runs without the GIL."""
    with _lock:
        return _loaded(re.sub(r"^ *;.*\n", "", text, flags=re.MULTILINE), vectorise)
