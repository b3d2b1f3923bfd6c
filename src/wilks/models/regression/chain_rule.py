"""The log-likelihood of a batch whose rows have their own parameters: row derivatives, then the chain rule."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np

from wilks.data.batches import ObservationBatch
from wilks.data.dataset import Dataset
from wilks.numerics.arrays import BLOCK_SIZE, ONES, Array, Numeric
from wilks.numerics.threads import limit_blas_threads, map_parallel
from wilks.optimize.objective import ObjectiveEvaluation
from wilks.symbolic.kernels import Names, RowsKernel

Designs: TypeAlias = Sequence["Array | None"]
"""For each step: (coefficients, rows) or (problems, coefficients, rows); None if the rows share the step."""

_MAX_ELEMENTS_PER_CALL = 2**17
"""One megabyte in each temporary array, which stays in the processor's cache."""
_BLOCKS_PER_TASK = 8
_STEP_CLIP_LIMITS = np.array([100.0, 40.0, 20.0, 13.0, 10.0, 8.0, 6.0, 4.5, 3.0, 2.0, 1.4, 1.0])
"""Tried in turn, until a row's term no longer overflows."""
_MAX_CLIPPED_ELEMENTS = 1024
"""A kernel takes little longer for this many values than for one."""
_SATURATED_SCORE = 1e-14
"""A row whose score is below this has reached its limit, to rounding."""


class CoordinateBlock(NamedTuple):
    """The coordinates that make up one parameter's step."""

    parameter: str
    span: slice
    can_saturate: bool
    """Whether it has covariates, and a link on which the bounds of its range are infinitely far."""


class RowBlock(NamedTuple):
    """Some rows of an observation batch, for some of the problems."""

    problems: slice
    precomputed: Sequence[Array]
    reference_values: Numeric
    designs: Designs
    weights: Array | None
    row_count: int
    is_complete: bool
    """Whether these are all of the problems' rows in the batch."""


def compute_linear_predictors(
    coordinate_blocks: Sequence[CoordinateBlock], designs: Designs, point: Array
) -> list[Numeric]:
    """Return each parameter's steps, which broadcast to (problems, rows), or to (rows,) for a 1-d `point`."""
    steps = []
    for (_, span, _), design in zip(coordinate_blocks, designs, strict=True):
        if design is None:
            steps.append(point[span.start] if point.ndim == 1 else point[span.start, :, None])
        else:
            steps.append(point[span].T @ design if design.ndim == 2 else (point[span].T[:, None] @ design)[:, 0])
    return steps


def compute_row_predictors(design: Array, coordinates: Array, groups: Array) -> Array:
    """Return each row of `design` times the coordinates of its group."""
    if coordinates.shape[1] == 1:
        return coordinates[:, 0] @ design
    return sum(row * entry[groups] for row, entry in zip(design, coordinates, strict=True))  # type: ignore[return-value]


def project_onto_design(design: Array, values: Array) -> Array:
    """Return the sum over rows of values * design: (problems, coefficients), or (coefficients,) for 1-d `values`."""
    return values @ design.T if design.ndim == 2 else (design @ values[..., None])[..., 0]


def compute_weighted_cross_product(first: Array, weights: Numeric, second: Array) -> Array:
    """Return the sum over rows of weights * first * second, as one matrix for each problem."""
    weights = weights[:, None] if np.ndim(weights) == 2 else weights
    if first.shape[-2] > second.shape[-2]:
        return first @ (second * weights).mT
    if first is second and first.shape[-2] > 10 and first.shape[-1] > 512 and np.min(weights) >= 0:
        # BLAS detects that this product is symmetric, and does half the work.
        root = first * np.sqrt(weights)
        # Unlike `@` with a small result, `dot` releases the GIL.
        return root.dot(root.T) if root.ndim == 2 else root @ root.mT
    return (first * weights) @ second.mT


def run_kernel_with_saturation(
    kernel: RowsKernel,
    precomputed: Sequence[Array],
    reference_values: Numeric,
    steps: list[Numeric],
    coordinate_blocks: Sequence[CoordinateBlock],
) -> Array:
    """Return the kernel's outputs for rows whose linear predictors are so large that a formula may overflow.

    If a clipped predictor shows that a row's term has reached its limit, that limit is its value.
    """
    outputs = np.array(np.broadcast_arrays(*kernel.evaluate(precomputed, reference_values, steps)))
    nonfinite, linked = np.nonzero(~np.isfinite(outputs).all(0)), [block.can_saturate for block in coordinate_blocks]
    if not len(nonfinite[0]) or not any(linked):
        return outputs
    inputs = [
        [np.broadcast_to(v, outputs.shape[1:])[nonfinite] for v in group]
        for group in (precomputed, reference_values, steps)
    ]
    clip_limits = _STEP_CLIP_LIMITS[np.fmax.reduce(np.abs([*compress(inputs[2], linked)]), None) > _STEP_CLIP_LIMITS]
    while len(clip_limits) and (row_count := len(nonfinite[0])):
        # Each row takes the first limit at which it is finite. A few rows try several in one call.
        count = max(1, _MAX_CLIPPED_ELEMENTS // row_count)
        limits, clip_limits = clip_limits[:count, None], clip_limits[count:]
        trial_steps = [s.clip(-limits, limits) if entry else s for s, entry in zip(inputs[2], linked, strict=True)]
        trials = np.array(np.broadcast_arrays(limits, *kernel.evaluate(*inputs[:2], trial_steps))[1:])
        is_finite = np.isfinite(trials).all(0)
        clipped_outputs, active_mask = trials[:, is_finite.argmax(0), np.arange(row_count)], ~is_finite.any(0)
        saturated = ~active_mask & (np.abs(clipped_outputs[1 : 1 + len(steps)][linked]) < _SATURATED_SCORE).all(0)
        outputs[(slice(None), *(index[saturated] for index in nonfinite))] = clipped_outputs[:, saturated]
        nonfinite = tuple(index[active_mask] for index in nonfinite)
        inputs = [[v[active_mask] for v in group] for group in inputs]
    return outputs


class ChainRuleTotals:
    """The packed value, score and information of a batch in the coordinates, from a kernel in the steps."""

    def __init__(
        self,
        kernel: RowsKernel,
        columns: Names,
        coordinate_blocks: Sequence[CoordinateBlock],
        dataset: Dataset,
        batch: ObservationBatch,
        reference_values: Array,
    ) -> None:
        self.kernel, self.coordinate_blocks, self.observation_batch = kernel, coordinate_blocks, batch
        self.coordinate_count = max(block.span.stop for block in coordinate_blocks)
        self.designs: Designs = [dataset.designs.get(block.parameter) for block in coordinate_blocks]
        self.is_single_group, self.row_count = len(batch.shape) == 1, batch.shape[-1]
        self.reference_values = (
            tuple(reference_values[:, batch.groups[0]].flat)
            if self.is_single_group
            else reference_values[:, batch.groups, None]
        )
        observations = [batch.gather_column(dataset.columns[name]) for name in columns]
        if self.row_count > BLOCK_SIZE:
            starts = range(0, self.row_count, BLOCK_SIZE)
            self.precomputed = [
                kernel.prepare([c[start : start + BLOCK_SIZE] for c in observations], self.reference_values)
                for start in starts
            ]
        else:
            self.precomputed = [kernel.prepare(observations, self.reference_values)]
            self.designs = reshape_designs(self.designs, batch)
        self.batch_size = max(
            1, _MAX_ELEMENTS_PER_CALL // (min(self.row_count, BLOCK_SIZE) * max(self.coordinate_count, 8))
        )

    def iterate_row_blocks(self, group_rows: Array, blocks: range | None = None) -> Iterator[RowBlock]:
        """Yield the inputs of each kernel call for `group_rows`, within `blocks` if given."""
        weights = self.observation_batch.weights
        for index in blocks or range(len(self.precomputed)):
            precomputed, designs, first = self.precomputed[index], self.designs, index * BLOCK_SIZE
            row_count, is_complete = min(BLOCK_SIZE, self.row_count - first), len(self.precomputed) == 1
            if not is_complete:
                designs, weights = self._slice_designs(slice(first, first + row_count))
            for start in range(0, len(group_rows), self.batch_size):
                problems = slice(start, start + self.batch_size)
                if self.is_single_group:
                    yield RowBlock(
                        problems, precomputed, self.reference_values, designs, weights, row_count, is_complete
                    )
                    continue
                rows = group_rows[problems]
                *own_designs, own_weights = (a if a is None else a.take(rows, axis=0) for a in (*designs, weights))
                reference_values = np.take(self.reference_values, rows, axis=1)
                own_precomputed = [array.take(rows, axis=0) for array in precomputed]
                yield RowBlock(problems, own_precomputed, reference_values, own_designs, own_weights, row_count, True)

    def _slice_designs(self, span: slice) -> tuple[Designs, Array | None]:
        """Return the designs and weights of a span of a long batch. They are not cached, to avoid a second copy."""
        rows, weights = self.observation_batch.rows, self.observation_batch.weights
        if isinstance(rows, slice):
            first = rows.start or 0
            designs = [d if d is None else d[:, first + span.start : first + span.stop] for d in self.designs]
        else:
            designs = [d if d is None else d.take(rows[span], axis=1) for d in self.designs]
        return designs, None if weights is None else weights[span]

    def __call__(self, point: Array, group_rows: Array) -> Array:
        packed = self._compute_totals(point, group_rows, handle_overflow=False)
        if not math.isfinite(np.add.reduce(packed, None)) and any(
            block.can_saturate for block in self.coordinate_blocks
        ):
            nonfinite = np.flatnonzero(~np.isfinite(packed).all(0) & np.isfinite(point).all(0))
            packed[:, nonfinite] = self._compute_totals(
                point[:, nonfinite], group_rows[nonfinite], handle_overflow=True
            )
        return packed

    def _compute_totals(self, point: Array, group_rows: Array, handle_overflow: bool) -> Array:
        """Sum over all blocks of rows, in parallel."""
        blocks = range(len(self.precomputed))
        tasks = [blocks[start : start + _BLOCKS_PER_TASK] for start in blocks[::_BLOCKS_PER_TASK]]
        with limit_blas_threads(self.row_count * self.coordinate_count):
            return reduce(
                np.add, map_parallel(partial(self._accumulate_blocks, point, group_rows, handle_overflow), tasks)
            )

    def _accumulate_blocks(self, point: Array, group_rows: Array, handle_overflow: bool, blocks: range) -> Array:
        """Return the packed totals of `blocks`."""
        total = ObjectiveEvaluation(
            np.zeros((1 + self.coordinate_count + self.coordinate_count**2, len(group_rows))), self.coordinate_count
        )
        single = self.is_single_group and len(group_rows) == 1
        for row_block in self.iterate_row_blocks(group_rows, blocks):
            # Arithmetic on scalars and vectors is cheaper than on arrays with an axis of length 1.
            problems = 0 if single else row_block.problems
            steps = compute_linear_predictors(self.coordinate_blocks, row_block.designs, point[:, problems])
            if handle_overflow:
                outputs: Numeric = run_kernel_with_saturation(
                    self.kernel, row_block.precomputed, row_block.reference_values, steps, self.coordinate_blocks
                )
            else:
                outputs = self.kernel.evaluate(row_block.precomputed, row_block.reference_values, steps)
            self._accumulate_outputs(total, problems, row_block, outputs)
        return total.packed

    def _accumulate_outputs(
        self, total: ObjectiveEvaluation, problems: int | slice, row_block: RowBlock, outputs: Sequence[Numeric]
    ) -> None:
        """Add the rows' values, scores and information in the steps to the totals in the coordinates."""
        ones, weights, count = ONES[None, : row_block.row_count], row_block.weights, len(self.coordinate_blocks)
        designs = [ones if design is None else design for design in row_block.designs]

        def apply_weights(output: Numeric) -> Array:
            if weights is not None:
                return output * weights
            return output if np.shape(output)[-1:] == ones.shape[1:] else output * ones[0]

        total.value[problems] += apply_weights(outputs[0]) @ ones[0]
        for a, (_, rows, _) in enumerate(self.coordinate_blocks):
            total.score[rows, problems].T[...] += project_onto_design(designs[a], apply_weights(outputs[1 + a]))
            for b, (_, columns, _) in enumerate(self.coordinate_blocks[a:], a):
                block = compute_weighted_cross_product(
                    designs[a], apply_weights(outputs[1 + count + a * count + b]), designs[b]
                )
                total.information[rows, columns, problems].T[...] += block.mT
                if b > a:
                    total.information[columns, rows, problems].T[...] += block


def reshape_designs(designs: Designs, batch: ObservationBatch) -> Designs:
    """Return the dataset's designs in the shape of `batch`, with its groups on the first axis."""
    shaped = [None if design is None else batch.gather_column(design) for design in designs]
    if len(batch.shape) == 1:
        return shaped
    return [None if design is None else np.ascontiguousarray(design.swapaxes(0, 1)) for design in shaped]
