"""Where tasks run: a pool of threads, or a Dask cluster. Both are a `concurrent.futures.Executor`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

from attrs import evolve, frozen

import sadsl
from sadsl.diagnostics import Error, SadslWarning, as_count
from sadsl.runtime.work import Piece, Task, advance

MAX_THREADS = 1024
_CONNECT_SECONDS = 10
# Enough waiting tasks for a cluster that is still queued, or scales with its load, to grow.
_LEAST_CLUSTER_SLOTS = 8


@frozen
class Engine:
    """`submit` takes a task and a `carry_on` callback, which only a local engine can call."""

    submit: Callable[[Task, Callable[[int], bool]], Future[Piece]]
    slots: Callable[[], int]


def open_engine(threads: Any, scheduler: Any) -> AbstractContextManager[Engine]:
    if scheduler is not None:
        if threads is not None:
            raise Error("threads and scheduler cannot both be given: the cluster's workers have their own threads")
        return _cluster(scheduler)
    if threads is None:
        threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return _local(as_count(threads, "threads", least=1, most=MAX_THREADS))


def _single_threaded_blas() -> Any:
    """Blocks already fill the cores, and the bits of a threaded BLAS depend on its thread count."""
    if os.environ.get("OPENBLAS_NUM_THREADS") == os.environ.get("OMP_NUM_THREADS") == "1":
        return nullcontext()
    import scipy.linalg  # noqa: F401  # The limit reaches only the libraries that are loaded.
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, user_api="blas")


@contextmanager
def _local(threads: int) -> Iterator[Engine]:
    pool = ThreadPoolExecutor(threads, "sadsl")
    try:
        with _single_threaded_blas():
            yield Engine(lambda task, carry_on: pool.submit(advance, task, carry_on), lambda: threads)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _cluster(scheduler: Any) -> Iterator[Engine]:
    try:
        import distributed
    except ImportError:
        raise Error("running on a cluster needs Dask", hint="pip install 'sadsl[cluster]'") from None
    dask: Any = distributed
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(client, dask.Client):
            try:
                client = stack.enter_context(dask.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))
            except (OSError, TypeError, ValueError) as error:
                raise Error(f"cannot reach a Dask scheduler at {scheduler!r}: {error}") from None
        if client.status != "running":
            raise Error(f"the Dask client is {client.status}")
        executor = client.get_executor(pure=False)
        stack.callback(executor.shutdown, wait=False)
        try:
            yield Engine(
                lambda task, _: executor.submit(advance_on_worker, task, sadsl.__version__),
                lambda: max(_LEAST_CLUSTER_SLOTS, sum(client.nthreads().values())),
            )
        except dask.KilledWorker:
            raise Error("a block of runs killed every worker that tried it", hint="give workers more memory") from None
        except (OSError, CancelledError) as error:
            raise Error(f"lost the Dask scheduler: {error}".removesuffix(": ")) from None


_task_warnings: ContextVar[list[str]] = ContextVar("task_warnings")


@cache
def _prepare_worker() -> None:
    """Done once and never undone: `catch_warnings` and BLAS limits belong to a process, and tasks share it."""
    _single_threaded_blas()
    warnings.simplefilter("always", SadslWarning, append=True)
    show = warnings.showwarning

    def keep(message: Warning | str, category: type[Warning], *place: Any, **options: Any) -> None:
        kept = _task_warnings.get(None)
        if kept is None or not issubclass(category, SadslWarning):
            show(message, category, *place, **options)
        elif str(message) not in kept:
            kept.append(str(message))

    warnings.showwarning = keep


def advance_on_worker(task: Task, release: str) -> Piece:
    if release != sadsl.__version__:
        raise Error(f"a worker has sadsl {sadsl.__version__}, which may compute other numbers than {release} here")
    _prepare_worker()
    _task_warnings.set([])
    return evolve(advance(task), warnings=tuple(_task_warnings.get()))
