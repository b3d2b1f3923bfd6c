"""The chain rule for one small regression at one point, with as few NumPy calls as possible."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wilks.data.dataset import Dataset
from wilks.models.regression.chain_rule import CoordinateBlock, Designs, compute_linear_predictors
from wilks.numerics.arrays import ONES, Array, Numeric
from wilks.numerics.scalarize import MAX_SCALAR_DIMENSION
from wilks.optimize.objective import stack_outputs
from wilks.symbolic.kernels import Names, RowsKernel

MAX_SCALAR_ROWS, MAX_SCALAR_COORDINATES = 2048, 32
"""Up to these sizes, the overhead of NumPy's calls is a large part of an evaluation."""


class ScalarChainRule:
    """The scalar objective of a dataset whose rows are all of the kernel's kind."""

    def __init__(
        self,
        kernel: RowsKernel,
        columns: Names,
        coordinate_blocks: Sequence[CoordinateBlock],
        dataset: Dataset,
        reference_values: Array,
    ) -> None:
        self.run_kernel, self.coordinate_blocks = kernel.evaluate, coordinate_blocks
        self.weights, self.reference_values = dataset.weights, tuple(reference_values.flat)
        self.precomputed = kernel.prepare([dataset.columns[name] for name in columns], self.reference_values)
        self.designs: Designs = [dataset.designs.get(block.parameter) for block in coordinate_blocks]
        self.ones = ONES[None, : dataset.row_count]
        self.single_design = self.designs[0] if len(coordinate_blocks) == 1 and self.weights is None else None
        if self.single_design is None:
            size = max(block.span.stop for block in coordinate_blocks)
            # For each coordinate: its row of the design, and the index of its parameter.
            self.stacked_design = np.empty((size, dataset.row_count))
            self.parameter_indices = np.empty(size, dtype=np.intp)
            for index, ((_, span, _), design) in enumerate(zip(coordinate_blocks, self.designs, strict=True)):
                self.stacked_design[span], self.parameter_indices[span] = 1.0 if design is None else design, index

    def __call__(self, point: list[float]) -> Numeric:
        """Return the packed value, score and information."""
        if (design := self.single_design) is None:
            value, score, information = self._evaluate_multiple_predictors(np.array(point))
        else:
            value, derivative, weight = self.run_kernel(
                self.precomputed, self.reference_values, (np.array(point).dot(design),)
            )
            score, information = design.dot(derivative), (design * weight).dot(design.T)
        packed = np.concatenate((self.ones.dot(value), score, information.ravel()))
        return packed if len(point) > MAX_SCALAR_DIMENSION else packed.tolist()

    def _evaluate_multiple_predictors(self, point: Array) -> tuple[Array, Array, Array]:
        """Return the rows' values, the score and the information, for several parameters or weighted rows."""
        design, count = self.stacked_design, len(self.coordinate_blocks)
        steps = compute_linear_predictors(self.coordinate_blocks, self.designs, point)
        outputs = stack_outputs(self.run_kernel(self.precomputed, self.reference_values, steps), design.shape[1])
        outputs = outputs if self.weights is None else outputs * self.weights
        information = np.empty((len(point), len(point)))
        second_derivatives = outputs[1 + count :].reshape(count, count, -1)
        for (_, span, _), curvature in zip(self.coordinate_blocks, second_derivatives, strict=True):
            np.dot(design[span], (design * curvature.take(self.parameter_indices, axis=0)).T, information[span])
        return outputs[0], np.vecdot(design, outputs[1:].take(self.parameter_indices, axis=0)), information
