"""Storage of chunks between passes: in a temporary file, or on Dask workers."""

from __future__ import annotations

import io
import mmap
import pickle
import sys
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

from wilks.errors import DataError
from wilks.numerics.arrays import ignore_float_errors
from wilks.numerics.progress import track_progress
from wilks.numerics.threads import map_parallel

Task = Callable[..., Any]


class ChunkStore(ABC):
    """A sequence of chunks. A task receives a chunk and that chunk's element of each of the `chunk_arguments`."""

    _chunks: Sequence[Any]
    """A handle for each chunk."""

    @abstractmethod
    def map_chunks(self, task: Task, *chunk_arguments: Sequence[Any]) -> Iterator[Any]:
        """Yield the results of one pass, in chunk order."""

    @abstractmethod
    def map_to_store(self, task: Task, *chunk_arguments: Sequence[Any]) -> ChunkStore:
        """Return a new store with the results of one pass."""

    def filter_chunks(self, keep_mask: Sequence[bool]) -> ChunkStore:
        """Return a view of the selected chunks. It references this store, which owns the file."""
        subset = object.__new__(type(self))
        subset.__dict__.update(self.__dict__, _chunks=list(compress(self._chunks, keep_mask)), _owner=self)
        return subset

    def iterate_chunks(self) -> Iterator[Any]:
        """Yield the chunks themselves, with only one in memory at a time."""
        for index in range(len(self._chunks)):
            yield from self.filter_chunks([False] * index + [True]).map_chunks(_return_unchanged)

    def __reduce__(self) -> tuple[type, tuple[list[Any]]]:
        """Pickle the chunks themselves, since a pickle outlives the temporary file or the cluster."""
        return TemporaryFileStore, (list(self.map_chunks(_return_unchanged)),)


def _return_unchanged(chunk: Any) -> Any:
    return chunk


class TemporaryFileStore(ChunkStore):
    """Pickled chunks in an anonymous file, which the operating system reclaims however the process ends."""

    def __init__(self, chunks: Iterable[Any]) -> None:
        self._file = tempfile.TemporaryFile(prefix="wilks-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._chunks: list[tuple[int, int]] = []
        for chunk in chunks:
            start = self._file.seek(-self._file.tell() % mmap.ALLOCATIONGRANULARITY, io.SEEK_CUR)
            try:
                pickle.dump(chunk, self._file, protocol=5)
                self._file.flush()
            except OSError as error:
                raise DataError(
                    f"Cannot write a working copy of the data to {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a directory with more free space."
                ) from None
            self._chunks.append((start, self._file.tell() - start))

    def map_chunks(self, task: Task, *chunk_arguments: Sequence[Any]) -> Iterator[Any]:
        def process_chunk(index: int) -> Any:
            # Unlike a file object, a memory map has no position that threads and forked processes would share.
            start, length = self._chunks[index]
            with mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_READ, offset=start) as stored:
                chunk = pickle.loads(stored)
            return task(chunk, *(values[index] for values in chunk_arguments))

        return track_progress(
            map_parallel(process_chunk, range(len(self._chunks))), "A pass over the data", len(self._chunks)
        )

    def map_to_store(self, task: Task, *chunk_arguments: Sequence[Any]) -> ChunkStore:
        return TemporaryFileStore(self.map_chunks(task, *chunk_arguments))


class DaskStore(ChunkStore):
    """Chunks persisted by Dask, whose scheduler runs the tasks and recomputes the chunks of a lost worker."""

    def __init__(self, chunks: Sequence[Any]) -> None:
        self._chunks = chunks

    def _build_tasks(self, task: Task, chunk_arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Return one delayed call of `task` per chunk."""
        from dask import delayed

        distributed = sys.modules.get("distributed")
        if distributed and any(future.client.status == "closed" for future in distributed.futures_of(self._chunks[:1])):
            raise DataError(
                "This needs the fit's rows, which were on a cluster whose Client is now closed. Request it while the "
                "Client is open, or fit again."
            )
        delayed_task = delayed(_WarningSuppressedTask(task))
        return [
            delayed_task(chunk, *(delayed(values[index], traverse=False) for values in chunk_arguments))
            for index, chunk in enumerate(self._chunks)
        ]

    def map_chunks(self, task: Task, *chunk_arguments: Sequence[Any]) -> Iterator[Any]:
        from dask import compute

        return iter(compute(*self._build_tasks(task, chunk_arguments)))

    def map_to_store(self, task: Task, *chunk_arguments: Sequence[Any]) -> ChunkStore:
        from dask import persist

        return DaskStore(persist(*self._build_tasks(task, chunk_arguments)))


class _WarningSuppressedTask:
    """A task that disables NumPy's floating-point warnings, which a worker has enabled by default."""

    def __init__(self, task: Task) -> None:
        self.task, self.__name__ = task, "wilks"

    @ignore_float_errors
    def __call__(self, *arguments: Any) -> Any:
        return self.task(*arguments)
