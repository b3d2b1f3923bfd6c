"""`RowSumTarget`: a weighted sum of a target over rows, or the ratio of two. It serves contrasts and forecasts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from wilks.data.designs.specification import EncodedRows
from wilks.models.base import Model
from wilks.models.capabilities import SupportsCovariates, get_conditional_model
from wilks.models.target import Target, compile_kernel
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.chebyshev import NODE_COUNT, interpolate_function
from wilks.optimize.objective import ObjectiveEvaluation
from wilks.symbolic.cost import needs_quadrature
from wilks.symbolic.graph import Expr


class RowSum(NamedTuple):
    """The sum of `expr` over `rows` with `weights`, divided by the sum with any `denominator_weights`."""

    expr: Expr
    rows: EncodedRows
    columns: Mapping[str, Array]
    """The symbols of `expr`, other than the offsets, that have a value in each row."""
    weights: Array
    denominator_weights: Array | None = None

    def compile_target(self, model: Model) -> RowSumTarget:
        """Return the sum as a function of the model's coordinates."""
        target: RowSumTarget = compile_row_sum(model, self)
        return target


@singledispatch
def compile_row_sum(model: Model, row_sum: RowSum) -> Any:
    """Compile the first row's target, and repeat its linear forms for the others. A sparse model overrides this."""
    rows_model = get_conditional_model(model)
    spans = rows_model.get_coordinate_spans() if isinstance(rows_model, SupportsCovariates) else {}
    at = row_sum.rows.select_rows(slice(1)) if spans else None
    first = model.compile_target(row_sum.expr, at)  # type: ignore[arg-type]
    matrix = np.eye(len(first.forms)) if first.matrix is None else first.matrix
    matrix = np.repeat(matrix[:, None], len(row_sum.weights), axis=1)
    for name, design in row_sum.rows.designs.items():
        if (form := f"@step {name}") in first.forms:
            matrix[first.forms.index(form), :, spans[name]] = design.T
    columns = {name: design[0] for name, design in row_sum.rows.designs.items() if name in first.constants}
    row_sum = row_sum._replace(columns={**row_sum.columns, **columns})  # The covariates of random effects.
    return build_row_sum_target(row_sum, first, matrix.reshape(-1, matrix.shape[2]))


def build_row_sum_target(row_sum: RowSum, row_target: Target, matrix: Any) -> RowSumTarget:
    """Return the sum of `row_target`, whose forms in all rows are `matrix`."""
    return RowSumTarget(
        row_target.expr,
        row_target.constants,
        row_target.values,
        row_target.forms,
        matrix,
        columns={**row_sum.rows.offsets, **row_sum.columns},
        weights=row_sum.weights,
        denominator_weights=row_sum.denominator_weights,
    )


@dataclass(kw_only=True)
class RowSumTarget(Target):
    """A compiled `RowSum`. `matrix` is (forms * rows, coordinates), with every row of each form."""

    columns: Mapping[str, Array]
    weights: Array
    denominator_weights: Array | None

    def evaluate_rows(self, point: Array, groups: Array, order: int) -> Array:
        """Return the target and its packed derivatives in the forms: (outputs, rows, problems)."""
        shape = (len(self.forms), len(self.weights), len(groups))
        forms = (point if self.matrix is None else self.matrix @ point).reshape(shape)
        constants = dict(zip(self.constants, self.values[:, groups], strict=True))
        constants |= {name: values[:, None] for name, values in self.columns.items()}
        kernel = compile_kernel(self.expr, tuple(constants), self.forms, order)

        def run_kernel(row_forms: Array) -> Array:
            outputs = kernel(list(constants.values()), row_forms)
            return np.array([np.broadcast_to(output, row_forms.shape[1:]) for output in outputs])

        if self._can_interpolate and np.count_nonzero(is_varying := np.ptp(forms, axis=1).any(1)) == 1:
            outputs = interpolate_function(
                lambda nodes: run_kernel(np.where(is_varying[:, None, None], nodes, forms[:, :1])), forms[is_varying][0]
            )
            if outputs is not None:
                return outputs
        return run_kernel(forms)

    @lazy_property
    def _can_interpolate(self) -> bool:
        """Whether there are many rows, each with a quadrature, that differ only in their forms."""
        has_many_rows = len(self.weights) > 2 * NODE_COUNT
        return has_many_rows and self.expr.free_names.isdisjoint(self.columns) and needs_quadrature(self.expr)

    def _combine_rows(self, values: Array) -> tuple[Array, Array]:
        """Return the target for the rows' `values`, and its derivative in each of them."""
        total = _sum_weighted(self.weights, values)
        if self.denominator_weights is None:
            return total, np.broadcast_to(self.weights[:, None], values.shape)
        denominator = _sum_weighted(self.denominator_weights, values)
        ratio = total / denominator
        return ratio, (self.weights[:, None] - self.denominator_weights[:, None] * ratio) / denominator

    def _sum_gradients(self, row_gradients: Array) -> Array:
        assert self.matrix is not None
        gradient: Array = self.matrix.T @ row_gradients.reshape(self.matrix.shape[0], -1)
        return gradient

    def compute_value(self, point: Array, groups: Array) -> Array:
        return self._combine_rows(self.evaluate_rows(point, groups, 0)[0])[0]

    def compute_value_and_gradient(self, point: Array, groups: Array) -> tuple[Array, Array]:
        outputs = self.evaluate_rows(point, groups, 1)
        value, multipliers = self._combine_rows(outputs[0])
        return value, self._sum_gradients(outputs[1:] * multipliers)

    def _combine_derivatives(self, outputs: Array) -> tuple[Array, Array, Array]:
        count, (value, multipliers) = len(self.forms), self._combine_rows(outputs[0])
        row_curvatures = (outputs[1 + count :] * multipliers).reshape(count, count, *multipliers.shape)
        return value, self._sum_gradients(outputs[1 : 1 + count] * multipliers), row_curvatures

    def compute_row_curvatures(self, point: Array, groups: Array) -> tuple[Array, Array, Array]:
        """Return the value, the gradient, and the rows' negative Hessians: (forms, forms, rows, problems)."""
        return self._combine_derivatives(self.evaluate_rows(point, groups, 2))

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        matrix: Any = self.matrix
        matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        outputs, count = self.evaluate_rows(point, groups, 2), len(self.forms)
        value, gradient, row_curvatures = self._combine_derivatives(outputs)
        weighted = np.einsum("fgrb,grj->bfrj", row_curvatures, matrix.reshape(count, len(self.weights), -1))
        curvature = (matrix.T @ weighted.reshape(len(groups), *matrix.shape)).transpose(1, 2, 0)
        if (weights := self.denominator_weights) is not None:
            cross = gradient[:, None] * self._sum_gradients(outputs[1 : 1 + count] * weights[:, None])
            curvature = curvature + (cross + cross.swapaxes(0, 1)) / _sum_weighted(weights, outputs[0])
        return ObjectiveEvaluation.from_components(value, gradient, curvature)

    @property
    def depends_on_rows(self) -> bool:
        """Whether the inputs of `expr` differ between rows."""
        assert self.matrix is not None
        columns = (values for name, values in self.columns.items() if name in self.expr.free_names)
        first_rows = np.arange(len(self.forms)).repeat(len(self.weights)) * len(self.weights)
        return any(map(np.ptp, columns)) or bool(abs(self.matrix - self.matrix[first_rows]).sum())

    @property
    def is_affine(self) -> bool:
        return self.denominator_weights is None and super().is_affine

    @lazy_property
    def direction(self) -> None:
        return None


def _sum_weighted(weights: Array, values: Array) -> Array:
    """Return the weighted sum of the rows of `values`, to which an infinite value of weight 0 adds nothing."""
    total: Array = np.where(weights[:, None] != 0, weights[:, None] * values, 0.0).sum(0)
    return total
