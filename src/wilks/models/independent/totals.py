"""The log-likelihood of an observation batch whose rows share their parameters, from totals over the rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from wilks.data.batches import ObservationBatch
from wilks.data.dataset import Dataset
from wilks.models.parametrization import Parametrization
from wilks.numerics.arrays import BLOCK_SIZE, ONES, Array, Numeric, take_indices
from wilks.numerics.scalarize import MAX_SCALAR_BATCH_SIZE
from wilks.numerics.threads import get_thread_count, map_parallel_chunks
from wilks.optimize.objective import stack_outputs
from wilks.symbolic.kernels import WEIGHT, Names, TotalsKernel, build_totals_kernel

Columns = Mapping[str, Array]

_FULL_CACHE_ROW_LIMIT = 2**18
"""Below this, every parameter-free intermediate column is cached whatever its memory."""
_BLOCKS_PER_CALL = 4
"""With fewer blocks in a NumPy call, threads spend their time waiting for the GIL."""
_MIN_BLOCKS_PER_THREAD = 48
"""With less work, starting a thread costs more than it saves."""


def build_batch_totals(
    parametrization: Parametrization,
    dataset: Dataset,
    batch: ObservationBatch,
    reference_values: Array,
    constants: Columns,
) -> SingleGroupTotals | MultiGroupTotals:
    """Return the function from (point, group rows) to the packed value, score and information of `batch`.

    `constants` holds each group's value of some constant columns, whose terms are then evaluated once per group.
    """
    names = {"x", *parametrization.get_loglik_term(batch.kind)[1]}
    columns = {name: batch.gather_column(dataset.columns[name]) for name in names}
    inputs, values = (parametrization, batch.kind, columns, batch.weights), reference_values[:, batch.groups]
    if constants:
        values = np.vstack([values, *constants.values()])
    if len(batch.shape) == 1:
        return build_single_group_totals(*inputs, values[:, 0], tuple(constants))
    return MultiGroupTotals(*_build_kernel_inputs(*inputs, tuple(constants)), values, batch.shape)


def build_single_group_totals(
    parametrization: Parametrization,
    kind: int,
    columns: Columns,
    weights: Array | None,
    reference_values: Array,
    constant_names: Names = (),
) -> SingleGroupTotals:
    """Return the totals of one group's rows of this `kind`. The values of `constant_names` end `reference_values`."""
    length = len(columns["x"])
    return (_SingleBlockTotals if length <= BLOCK_SIZE else _MultiBlockTotals)(
        *_build_kernel_inputs(parametrization, kind, columns, weights, constant_names), reference_values, length
    )


def _build_kernel_inputs(
    parametrization: Parametrization, kind: int, columns: Columns, weights: Array | None, constant_names: Names
) -> tuple[TotalsKernel, list[Array]]:
    """Return the kernel for rows of this `kind`, and the columns that it takes."""
    term, names = parametrization.get_loglik_term(kind)
    if constant_names:
        names = tuple(name for name in names if name not in constant_names)
    used = list(map(columns.__getitem__, names))
    if weights is not None:
        names, used = (*names, WEIGHT), [*used, weights]
    reference_names = parametrization.reference_symbols + constant_names
    return build_totals_kernel(term, names, reference_names, parametrization.step_symbols), used


class SingleGroupTotals:
    """The packed value, score and information of one group's rows."""

    precomputed: Sequence[Array] = ()
    reduction_args: tuple[Any, Any] = None, None
    """The inputs of `kernel.accumulate` if the rows form one block. An exponential family reads neither."""

    def __init__(self, kernel: TotalsKernel, columns: list[Array], reference_values: Array, length: int) -> None:
        self.kernel, self.row_count, self.scalar_reference_values = kernel, length, reference_values.tolist()
        self.reference_values = tuple(reference_values.flat)
        self.is_low_cost = length <= BLOCK_SIZE or kernel.accumulate is None
        self.constant_totals = self._precompute_totals(columns)

    def _precompute_totals(self, columns: list[Array]) -> list[float]:
        """Cache the intermediate columns, and return the totals that do not depend on the steps."""
        raise NotImplementedError

    def _compute_variable_totals(self, steps: Iterable[np.float64]) -> Iterable[float]:
        """Return the totals that depend on `steps`."""
        raise NotImplementedError

    def _compute_batched_variable_totals(self, point: Array) -> Numeric:
        """Return the variable totals at each column of `point`: (problems, totals)."""
        return [list(self._compute_variable_totals(steps)) for steps in point.T]

    def evaluate_scalar(self, steps: list[float]) -> tuple[float, ...]:
        """Return the packed value, score and information at one point, on floats. It requires `is_low_cost`."""
        kernel, reference_values = self.kernel, self.scalar_reference_values
        totals = kernel.accumulate_scalar(self.precomputed, reference_values, steps, self.reduction_args)
        return kernel.assemble_scalar(self.constant_totals, map(float, totals), reference_values, steps)

    def __call__(self, point: Array, _: Array | None = None) -> Array:
        kernel, count = self.kernel, point.shape[1]
        variable_totals = (
            self._compute_batched_variable_totals(point)
            if kernel.accumulate
            else [()] * min(count, MAX_SCALAR_BATCH_SIZE)
        )
        if count <= MAX_SCALAR_BATCH_SIZE:
            try:
                constants, references = repeat(self.constant_totals), repeat(self.scalar_reference_values)
                outputs = map(kernel.assemble_scalar, constants, variable_totals, references, point.T.tolist())
                return np.array(list(outputs), float, order="F").T
            except (ArithmeticError, ValueError):
                pass  # Floats raise where arrays give NaN.
        totals = np.array(self.constant_totals), np.transpose(variable_totals)
        return stack_outputs(kernel.assemble(*totals, self.reference_values, point), count)


class _SingleBlockTotals(SingleGroupTotals):
    """At most `BLOCK_SIZE` rows, which stay in the processor's cache."""

    def _precompute_totals(self, columns: list[Array]) -> list[float]:
        self.reduction_args = (np.ndarray.dot, ONES[: self.row_count])
        prepared = self.kernel.prepare(columns, self.reference_values, self.reduction_args)
        self.precomputed = prepared[: self.kernel.row_invariant_count]
        return list(map(float, prepared[self.kernel.row_invariant_count :]))

    def _compute_variable_totals(self, steps: Iterable[np.float64]) -> Iterable[float]:
        assert self.kernel.accumulate is not None
        return map(float, self.kernel.accumulate(self.precomputed, self.reference_values, steps, self.reduction_args))

    def _compute_batched_variable_totals(self, point: Array) -> Numeric:
        accumulate, count, batch_size = self.kernel.accumulate, point.shape[1], BLOCK_SIZE // self.row_count
        assert accumulate is not None
        if count == 1 or batch_size < 4:
            return super()._compute_batched_variable_totals(point)
        precomputed, reference_values = self.precomputed, self.reference_values
        reduction_args = (np.vecdot, self.reduction_args[1])
        if count <= MAX_SCALAR_BATCH_SIZE:
            return np.array(accumulate(precomputed, reference_values, point[:, :, None], reduction_args)).T.tolist()
        blocks = (point[:, start : start + batch_size, None] for start in range(0, count, batch_size))
        return np.concatenate(
            [accumulate(precomputed, reference_values, block, reduction_args) for block in blocks], axis=1
        ).T


class _MultiBlockTotals(SingleGroupTotals):
    """Many rows, evaluated in blocks on several threads, with a result that does not depend on their number."""

    def _precompute_totals(self, columns: list[Array]) -> list[float]:
        kernel, length = self.kernel, self.row_count
        if not columns:
            return list(kernel.prepare((), self.reference_values, (None, range(length))))
        # If no intermediate columns are cached, the memory allows larger blocks.
        affordable_blocks = 0 if kernel.row_invariant_count else length // (3 * kernel.temporary_count * BLOCK_SIZE)
        row_count = min(max(affordable_blocks, _BLOCKS_PER_CALL), 16)
        aligned_length, self.min_task_size = length - length % BLOCK_SIZE, _MIN_BLOCKS_PER_THREAD // row_count
        boundaries = sorted({*range(0, aligned_length, row_count * BLOCK_SIZE), aligned_length, length})
        self.blocks = [
            # Dot products of one short row at a time keep BLAS from starting threads of its own.
            [column[start:stop].reshape(-1, min(stop - start, BLOCK_SIZE)) for column in columns]
            for start, stop in pairwise(boundaries)
        ]
        # The cache and the workspace together use at most one column's memory. Other rows are recomputed each pass.
        self.cached_blocks: list[Any] = [None] * len(self.blocks)
        memory_budget = length - (kernel.temporary_count + 2) * row_count * BLOCK_SIZE * get_thread_count()
        cache_capacity = (
            length if length < _FULL_CACHE_ROW_LIMIT else max(memory_budget, 0) // max(kernel.row_invariant_count, 1)
        )
        # The system maps one large array far faster than many small ones.
        cache = np.empty((kernel.row_invariant_count, cache_capacity))

        def precompute_block(index: int) -> Array:
            prepared = kernel.prepare(self.blocks[index], self.reference_values, self._get_reduction_args(index))
            if kernel.row_invariant_count and boundaries[index + 1] <= cache_capacity:
                self.cached_blocks[index] = [
                    buffer_row[boundaries[index] : boundaries[index + 1]].reshape(prepared[0].shape)
                    for buffer_row in cache
                ]
                for array, values in zip(self.cached_blocks[index], prepared, strict=False):
                    array[:] = values
            return stack_outputs(prepared[kernel.row_invariant_count :], len(self.blocks[index][0]))

        return _sum_block_totals(map_parallel_chunks(precompute_block, range(len(self.blocks)), self.min_task_size))

    def _get_reduction_args(self, index: int) -> tuple[Any, Array]:
        return np.vecdot, ONES[: self.blocks[index][0].shape[1]]

    def _compute_variable_totals(self, steps: Iterable[np.float64]) -> Iterable[float]:
        accumulate_block = partial(self._accumulate_block, tuple(steps))
        return _sum_block_totals(map_parallel_chunks(accumulate_block, range(len(self.blocks)), self.min_task_size))

    def _accumulate_block(self, steps: Numeric, index: int) -> Numeric:
        """Return the variable totals of one block."""
        kernel, reduction_args = self.kernel, self._get_reduction_args(index)
        assert kernel.accumulate is not None
        precomputed = (
            self.cached_blocks[index]
            or kernel.prepare(self.blocks[index], self.reference_values, reduction_args)[: kernel.row_invariant_count]
        )
        return kernel.accumulate(precomputed, self.reference_values, steps, reduction_args)


def _sum_block_totals(totals: list[Numeric]) -> list[float]:
    """Add up each block's array of shape (totals, rows of the block)."""
    return np.concatenate(totals, axis=1).sum(1).tolist()


class MultiGroupTotals:
    """The packed value, score and information of many short groups, evaluated a few groups at a time."""

    def __init__(
        self, kernel: TotalsKernel, columns: list[Array], reference_values: Array, shape: tuple[int, ...]
    ) -> None:
        self.kernel, self.reference_values, (row_count, width) = kernel, reference_values, shape
        self.reduction_args, self.batch_size = (np.vecdot, ONES[:width]), max(1, _BLOCKS_PER_CALL * BLOCK_SIZE // width)
        self.precomputed = np.empty((kernel.row_invariant_count, row_count, width))

        def precompute_block(start: int) -> Array:
            span = slice(start, start + self.batch_size)
            block = [column[span] for column in columns]
            prepared = kernel.prepare(block, self.reference_values[:, span, None], self.reduction_args)
            for array, values in zip(self.precomputed, prepared, strict=False):
                array[span] = values
            return stack_outputs(prepared[kernel.row_invariant_count :], min(self.batch_size, row_count - start))

        self.constant_totals = np.concatenate(
            map_parallel_chunks(precompute_block, range(0, row_count, self.batch_size)), axis=1
        )

    def __call__(self, point: Array, group_rows: Array) -> Array:
        if len(group_rows) > 2 * BLOCK_SIZE:
            blocks = [slice(start, start + BLOCK_SIZE) for start in range(0, len(group_rows), BLOCK_SIZE)]
            return np.concatenate(
                map_parallel_chunks(lambda span: self(point[:, span], group_rows[span]), blocks, min_chunk_size=2),
                axis=1,
            )
        kernel, reference_values = self.kernel, self.reference_values.take(group_rows, axis=1)
        variable_totals: Numeric = ()
        if accumulate := kernel.accumulate:

            def accumulate_block(start: int) -> Numeric:
                span = slice(start, start + self.batch_size)
                precomputed = take_indices(self.precomputed, group_rows[span], axis=1)
                steps = point[:, span, None]
                return accumulate(precomputed, reference_values[:, span, None], steps, self.reduction_args)

            variable_totals = np.concatenate(
                map_parallel_chunks(accumulate_block, range(0, len(group_rows), self.batch_size)), axis=1
            )
        constant_totals = self.constant_totals.take(group_rows, axis=1)
        return stack_outputs(
            kernel.assemble(constant_totals, variable_totals, reference_values, point), len(group_rows)
        )
