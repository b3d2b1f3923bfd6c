"""Thread-parallel maps. Task boundaries and the order of results do not depend on the number of threads."""

from __future__ import annotations

import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from wilks.errors import DataError

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_DEFAULT_MAX_THREADS = 4
"""Additional threads only contend for the GIL between NumPy calls."""
_BLAS_LIMIT_MIN_ELEMENTS = 20_000
"""Below this size BLAS is single-threaded anyway, and setting the limit would dominate the run time."""
_IS_WORKER = contextvars.ContextVar("is_worker", default=False)
_max_threads: int | None = None


def set_threads(count: int | None) -> None:
    """Set the maximum number of threads for large fits and simulations.

    Results do not depend on the number of threads.

    Parameters
    ----------
    count : int or None
        The maximum. None restores the default: the environment variable `WILKS_THREADS` if it is set, and otherwise
        the number of available CPUs, up to 4.

    Raises
    ------
    DataError
        If `count` is neither a positive integer nor None.

    Examples
    --------
    >>> import wilks
    >>> wilks.set_threads(1)
    >>> wilks.set_threads(None)
    """
    global _max_threads
    if count is not None and (not hasattr(count, "__index__") or count < 1):
        raise DataError(f"The thread count must be a positive integer or None, got count={count!r}.")
    _max_threads = count


def get_thread_count() -> int:
    """Return the thread limit from `set_threads`, WILKS_THREADS or the CPU count, in that order."""
    if _max_threads is not None:
        return _max_threads
    if setting := os.environ.get("WILKS_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise DataError(f"WILKS_THREADS must be a positive integer, got {setting!r}.")
        return int(setting)
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cpu_count or 1, _DEFAULT_MAX_THREADS)


@cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return the pool of this process; a forked child does not inherit its parent's threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_count, "wilks")


def map_parallel(task: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
    """Return `map(task, items)`, computed on threads with few tasks in flight, so that memory is bounded."""
    _raise_mmap_threshold()
    if len(items) < 2 or _IS_WORKER.get() or (count := get_thread_count()) == 1:
        return map(task, items)
    return _map_with_prefetch(task, items, count)


class _BlasThreadLimiter:
    """A reentrant context that limits BLAS to one thread while any thread is inside it.

    BLAS threads gain little on cache-sized blocks, and on a loaded machine can cost 100 times the computation.
    """

    def __init__(self) -> None:
        self._reset_state()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset_state)

    def _reset_state(self) -> None:
        self.lock, self.entry_count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.entry_count:
                self.limiter = _get_blas_controller().limit(limits=1)
            self.entry_count += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.entry_count -= 1
            if not self.entry_count:
                self.limiter.restore_original_limits()


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_BLAS_THREAD_LIMITER, _NULL_CONTEXT = _BlasThreadLimiter(), nullcontext()


def limit_blas_threads(element_count: int) -> AbstractContextManager[None]:
    """Return a context that makes BLAS single-threaded for blockwise products on `element_count` elements."""
    return _BLAS_THREAD_LIMITER if element_count > _BLAS_LIMIT_MIN_ELEMENTS else _NULL_CONTEXT


def map_parallel_chunks(
    task: Callable[[_Item], _Result], items: Sequence[_Item], min_chunk_size: int = 12
) -> list[_Result]:
    """Return `list(map(task, items))` for short tasks, giving each thread at least `min_chunk_size` items."""
    _raise_mmap_threshold()
    if len(items) < 2 * min_chunk_size or _IS_WORKER.get():
        return list(map(task, items))
    chunk_size = max(-(-len(items) // (count := get_thread_count())), min_chunk_size)
    first_chunk, *other_chunks = (
        map(task, items[start : start + chunk_size]) for start in range(0, len(items), chunk_size)
    )
    pool = _get_thread_pool(count, os.getpid())
    futures = [pool.submit(_bind_worker_context(list, chunk)) for chunk in other_chunks]
    return [*_bind_worker_context(list, first_chunk)(), *(result for future in futures for result in future.result())]


@cache
def _raise_mmap_threshold() -> None:
    """Free one large block, so that glibc stops unmapping each temporary, which makes a pass 4 times slower."""
    np.empty(2**21)


def _bind_worker_context(task: Callable[[_Item], _Result], item: _Item) -> Callable[[], _Result]:
    """Return `task(item)` as a callable with the caller's NumPy error state and nested parallelism disabled."""
    context = contextvars.copy_context()
    context.run(_IS_WORKER.set, True)
    return partial(context.run, task, item)


def _map_with_prefetch(task: Callable[[_Item], _Result], items: Sequence[_Item], count: int) -> Iterator[_Result]:
    """Yield the results in order, with at most `count` + 1 tasks submitted at a time."""
    pool, pending_futures = _get_thread_pool(count, os.getpid()), deque["Future[_Result]"]()
    try:
        for item in items:
            pending_futures.append(pool.submit(_bind_worker_context(task, item)))
            if len(pending_futures) > count:
                yield pending_futures.popleft().result()
        while pending_futures:
            yield pending_futures.popleft().result()
    finally:
        for future in pending_futures:
            future.cancel()
