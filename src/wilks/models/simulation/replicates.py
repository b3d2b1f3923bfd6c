"""Run replicates in chunks, locally or on Dask. Each chunk has its own seed, so the results are the same."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from wilks.errors import DataError
from wilks.numerics.arrays import Array, ignore_float_errors
from wilks.numerics.progress import track_progress

ReplicateTask: TypeAlias = "Callable[[int, np.random.Generator], Array]"  # Quoted to defer importing numpy.random.
"""(replicate count, generator) -> results, with the replicates on the last axis."""

MAX_REPLICATES = 10**8
IS_SIMULATING: ContextVar[bool] = ContextVar("simulating", default=False)
"""True inside a chunk, where warnings about simulated data are suppressed."""

_CLIENT: ContextVar[Any] = ContextVar("client", default=None)
_MAX_CHUNK_ELEMENTS, _MAX_CHUNK_REPLICATES = 2**18, 5000
"""Large enough to vectorize well, and small enough to stay in cache and to spread over workers."""


@contextmanager
def on_cluster(client: Any = None) -> Iterator[None]:
    """Run the simulations and bootstraps of a `with` block on a Dask cluster.

    The results equal those of a local run, whatever the number of workers.

    Parameters
    ----------
    client : distributed.Client, optional
        The client to use. The default is the active one.

    Returns
    -------
    context manager
        Restores local execution on exit.

    Raises
    ------
    DataError
        `client` is not a Dask client, or it is omitted and none is active.

    Examples
    --------
    >>> import wilks
    >>> from distributed import Client
    >>> options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(**options) as client, wilks.on_cluster(client):
    ...     result = wilks.coverage("normal", {"mu": 0, "sigma": 1}, 10, "mu", replicates=1000)
    >>> result.replicates
    1000
    """
    if client is None:
        try:
            from distributed import get_client

            client = get_client()
        except (ImportError, ValueError):
            raise DataError("No Dask client is active. Install wilks[dask] and start a distributed.Client.") from None
    if not callable(getattr(client, "submit", None)):
        raise DataError(f"on_cluster takes a dask.distributed.Client, not {client!r}.")
    token = _CLIENT.set(client)
    try:
        yield
    finally:
        _CLIENT.reset(token)


def validate_integer(name: str, value: Any, minimum: int, maximum: float) -> int:
    """Return `value` as an int, or raise DataError unless it is an integer from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not minimum <= float(value) <= maximum or value % 1:
        raise DataError(f"{name} must be an integer from {minimum} to {maximum:,.0f}, not {value!r}.")
    return int(float(value))


def derive_seed(rng: Any) -> int:
    """Convert a user's `rng` to a reusable seed. The default is constant, so that results are reproducible."""
    if rng is None:
        return 0
    if isinstance(rng, Integral) and int(rng) >= 0:
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError):
        raise DataError(f"rng must be a non-negative integer or a NumPy Generator, not {rng!r}.") from None


def create_generator(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Return a stream for `purpose`, so that a bootstrap never redraws the data of the study that contains it."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index)))


def run_chunks(task: ReplicateTask, replicates: int, elements_per_replicate: int, seed: int, purpose: str) -> Array:
    """Return the results of all `replicates`, in chunks whose size depends only on `elements_per_replicate`."""
    replicates = validate_integer("replicates", replicates, 2, MAX_REPLICATES)
    size = min(max(_MAX_CHUNK_ELEMENTS // elements_per_replicate, 2), _MAX_CHUNK_REPLICATES)
    count = min(-(-replicates // size), replicates // 2)
    sizes = [replicates // count + (index < replicates % count) for index in range(count)]
    chunk, client = partial(_run_chunk, task, seed, purpose), _CLIENT.get()
    if client is None or IS_SIMULATING.get():
        results: Iterator[Array] = map(chunk, range(count), sizes)
    else:
        results = (future.result() for future in client.map(chunk, range(count), sizes, key="wilks", pure=False))
    return np.concatenate(list(track_progress(results, purpose, count)), axis=-1)


@ignore_float_errors
def _run_chunk(task: ReplicateTask, seed: int, purpose: str, index: int, size: int) -> Array:
    with mark_simulation():
        return task(size, create_generator(seed, purpose, index))


@contextmanager
def mark_simulation() -> Iterator[None]:
    """Set `IS_SIMULATING` in a `with` block, or in the calls of a decorated function."""
    token = IS_SIMULATING.set(True)
    try:
        yield
    finally:
        IS_SIMULATING.reset(token)


class ChunkedSimulator(ABC):
    """A `Simulator` that runs its replicates with `run_chunks`."""

    n: int
    elements_per_replicate: int

    @abstractmethod
    def draw_replicates(self, count: int, rng: np.random.Generator) -> Any:
        """Return `count` replicates as one batch."""

    def run_replicates(self, statistic: Callable[[Any], Array], replicates: int, seed: int, purpose: str) -> Array:
        """Apply `statistic` to batches of replicates, and concatenate the results on the last axis."""
        task = partial(self._evaluate_replicates, statistic)
        return run_chunks(task, replicates, self.elements_per_replicate, seed, purpose)

    def _evaluate_replicates(self, statistic: Callable[[Any], Array], count: int, rng: np.random.Generator) -> Array:
        return statistic(self.draw_replicates(count, rng))
