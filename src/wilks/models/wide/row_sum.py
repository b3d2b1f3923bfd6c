"""A sum of a target over many rows of a wide regression, such as a marginal contrast, and its profile likelihood."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from wilks.data.deferred_designs import get_stored_designs
from wilks.data.designs.sparse_design import ColumnBlock, Indicators
from wilks.models.row_sum_target import RowSum, RowSumTarget, build_row_sum_target, compile_row_sum
from wilks.models.target import Target
from wilks.models.wide.concentrated import ConcentratedLikelihood, ConditionalMaximum
from wilks.models.wide.likelihood import WideLikelihood
from wilks.models.wide.newton import TOLERANCE, Evaluation, NewtonResult, WideObjective
from wilks.numerics.arrays import Array
from wilks.numerics.bordered import BorderedMatrix, embed_columns
from wilks.optimize.structured_newton import NewtonSettings, NewtonStep, maximize_structured_objective
from wilks.symbolic.graph import make_symbol

_SETTINGS = NewtonSettings(TOLERANCE, max_iterations=25, max_trials=1, max_relative_decrease=np.inf)
"""From the tangent of a nearby maximum, three or four full steps suffice. Restoring the constraint lowers the value."""
_SINGLE_GROUP = np.zeros(1, dtype=np.intp)


@dataclass(kw_only=True)
class SparseRowSumTarget(RowSumTarget):
    """Its `matrix` is a CSR array."""

    column_blocks: list[tuple[int, ColumnBlock]]
    """Those of `WideLikelihood`, in the rows of the sum."""
    step_indices: list[int]
    """The index of each form among the steps. It is shorter than `forms` if the target names a coefficient."""


@compile_row_sum.register
def _compile_sparse_row_sum(model: WideLikelihood, row_sum: RowSum) -> SparseRowSumTarget:
    first: Any = model.compile_target(row_sum.expr, row_sum.rows.select_rows(slice(1)))  # type: ignore[arg-type]
    designs, count = get_stored_designs(row_sum.rows.designs), len(row_sum.weights)
    steps = [f"@step {name}" for name, _, _ in model.coordinate_blocks]
    blocks = [sparse.csr_array(form[None])[np.zeros(count, dtype=np.intp)] for form in first.matrix]
    for step, (name, span, _) in zip(steps, model.coordinate_blocks, strict=True):
        if step in first.forms and name in designs:
            matrix = design.T if isinstance(design := designs[name], np.ndarray) else design.to_csr()
            blocks[first.forms.index(step)] = embed_columns(matrix, span.start, len(model.names))
    matrix = sparse.vstack([sparse.csr_array((0, len(model.names))), *blocks], format="csr")
    return SparseRowSumTarget(
        **vars(build_row_sum_target(row_sum, first, matrix)),
        column_blocks=model.build_column_blocks(designs, count),
        step_indices=[steps.index(form) for form in first.forms if form in steps],
    )


@compile_row_sum.register
def _compile_concentrated_row_sum(model: ConcentratedLikelihood, row_sum: RowSum) -> Target:
    if isinstance(model, RowSumLikelihood):
        return Target(make_symbol("@form"), (), np.zeros((0, 1)), ("@form",), np.eye(1), is_increasing=True)
    target = compile_row_sum(model.objective.model, row_sum)
    return build_row_sum_target(row_sum, target, np.linalg.lstsq(model.forms.T, target.matrix.toarray().T)[0].T)


def _concatenate_rows(first: ColumnBlock, second: Any) -> ColumnBlock:
    if isinstance(first, Indicators):
        return first._replace(codes=np.concatenate([first.codes, second.codes]))
    return np.hstack([first, second])


class RowSumLikelihood(ConcentratedLikelihood):
    """The wide likelihood concentrated on one coordinate, the value of `target`.

    The target's curvature is a sum over its rows, as the information is, so the Lagrangian's Hessian is bordered too.
    """

    def __init__(
        self,
        objective: WideObjective,
        target: SparseRowSumTarget,
        maximum: Evaluation,
        information: BorderedMatrix,
        get_moments: Any,
    ) -> None:
        value, gradient = target.compute_value_and_gradient(maximum.point[:, None], _SINGLE_GROUP)
        super().__init__(objective, gradient.T, maximum, information, get_moments)
        self.target, self.maximum = target, replace(self.maximum, values=value)
        pairs = zip(objective.model.column_blocks, target.column_blocks, strict=True)
        self.column_blocks = [(index, _concatenate_rows(own, other)) for (index, own), (_, other) in pairs]

    def solve_constrained(self, nearest: ConditionalMaximum, values: Array) -> ConditionalMaximum | None:
        """Use sequential quadratic programming. A ratio's other curvature is normal to the constraint."""
        objective, target, tangent = self.objective, self.target, nearest.tangents[:, 0]
        gradient = np.empty(0)

        def compute_step(evaluation: Evaluation) -> NewtonResult | None:
            nonlocal tangent, gradient
            value, gradients, row_curvatures = target.compute_row_curvatures(evaluation.point[:, None], _SINGLE_GROUP)
            score, gradient = evaluation.score, gradients[:, 0]
            curvatures = np.zeros((*evaluation.curvature.shape[:2], len(target.weights)))
            curvatures[np.ix_(target.step_indices, target.step_indices)] = row_curvatures[..., 0]
            weights = np.concatenate([evaluation.curvature, -curvatures * (score @ tangent) / (gradient @ tangent)], -1)
            matrix = objective.assemble_matrix(weights, objective.added_curvature, blocks=self.column_blocks)
            if not matrix.is_positive_definite:
                return None
            free_step, tangent = matrix.solve(np.column_stack([score, gradient])).T
            multiplier = (gradient @ free_step - (values - value).item()) / (gradient @ tangent)
            step = free_step - multiplier * tangent
            return NewtonStep(evaluation, matrix, step, step @ (score - multiplier * gradient))

        start = objective.evaluate(nearest.point + tangent * (values - nearest.values))
        result = maximize_structured_objective(
            objective.evaluate, compute_step, start, _SETTINGS, objective.model.max_step
        )
        if result is None:
            return None
        # The remaining error in the constraint changes the log-likelihood to first order.
        last = result.evaluation
        maximum = last._replace(value=last.value + last.score @ result.step)
        return self.summarize_maximum(maximum, result.information, gradient[None], is_damped=False)
