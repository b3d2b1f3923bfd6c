"""The likelihood of a regression with a canonical link, times Jeffreys' prior."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from wilks.data.dataset import EXACT
from wilks.models.regression.chain_rule import (
    ChainRuleTotals,
    RowBlock,
    compute_linear_predictors,
    compute_weighted_cross_product,
    project_onto_design,
    run_kernel_with_saturation,
)
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.structure import RegressionParametrization
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.linalg import invert_positive_definite
from wilks.optimize.objective import ObjectiveEvaluation
from wilks.symbolic.calculus import build_derivatives
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr

_MAX_EXACT_HESSIAN_COST = 3e6
"""Rows times coefficients cubed, beyond which the penalty's curvature is bounded instead of computed."""
_EQUALITY_TOLERANCE = 1e-9
"""Informations that are equal in exact arithmetic agree to this relative error."""


@lru_cache(maxsize=64)
def derive_canonical_information(parametrization: RegressionParametrization) -> Expr | None:
    """Return one row's information in the only free parameter, or None if it depends on the response."""
    if len(parametrization.step_symbols) > 1:
        return None
    information = build_derivatives(parametrization.get_loglik_term(EXACT)[0], parametrization.step_symbols)[2]
    typical = parametrization.family.typical_values
    inputs = dict(
        zip(parametrization.reference_symbols, parametrization.compute_reference_values(typical), strict=True)
    ) | {parametrization.step_symbols[0]: 0.3, **parametrization.zero_offsets}
    x = np.array([0.0, 1.0] if parametrization.family.discrete else [0.3, 0.6])
    values = (
        evaluate_expression(information, inputs | dict.fromkeys(parametrization.family.columns, 3.0) | {"x": x}) + 0 * x
    )
    return information if np.isclose(values[0], values[1], rtol=_EQUALITY_TOLERANCE, atol=0) else None


class PenalizedLikelihood:
    """The log-likelihood plus half the log-determinant of its information."""

    is_multimodal = True
    """The penalty is not concave, and near separation it creates several constrained maxima."""

    def __init__(self, model: RegressionLikelihood) -> None:
        self.model, self.max_step = model, model.max_step

    def __reduce__(self) -> tuple[type[PenalizedLikelihood], tuple[RegressionLikelihood]]:
        """Pickle the model without the compiled kernels."""
        return PenalizedLikelihood, (self.model,)

    @lazy_property
    def _information_totals(self) -> list[ChainRuleTotals]:
        information = derive_canonical_information(self.model.parametrization)
        assert information is not None
        return [self.model.build_totals(information, batch) for batch in self.model.dataset.observation_batches]

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        evaluation = self.model(point, groups)
        inverse, log_determinant = invert_positive_definite(evaluation.information)
        if self.model.dataset.chunks is None:
            evaluation.packed[:] += self.compute_penalty_derivatives(point, groups, inverse, is_complete=True)
        else:
            evaluation.packed[:] += self.model.sum_over_chunks(partial(_compute_chunk_penalty, point, groups, inverse))
        evaluation.value += 0.5 * log_determinant
        return evaluation

    def compute_penalty_derivatives(self, point: Array, groups: Array, inverse: Array, is_complete: bool) -> Array:
        """Return these rows' packed terms of the penalty's score and information; `is_complete` if they are all."""
        evaluation = ObjectiveEvaluation.create_filled(point.shape)
        for problems, row_block, (weight, derivative, second_derivative) in self._iterate_row_blocks(point, groups):
            design = np.ones((1, row_block.row_count)) if row_block.designs[0] is None else row_block.designs[0]
            solved = inverse[..., problems].transpose(2, 0, 1) @ design
            variance = np.add.reduce(solved * design, 1)
            evaluation.score[:, problems] += 0.5 * project_onto_design(design, derivative * variance).T
            if (
                is_complete
                and row_block.is_complete
                and row_block.row_count * len(point) ** 3 <= _MAX_EXACT_HESSIAN_COST
            ):
                changes = np.stack(
                    [
                        compute_weighted_cross_product(solved, derivative * row, design)
                        for row in np.moveaxis(design, -2, 0)
                    ],
                    1,
                )
                flat = (*changes.shape[:2], -1)
                curvature = (
                    compute_weighted_cross_product(design, second_derivative * variance, design)
                    + changes.reshape(flat) @ changes.mT.reshape(flat).mT
                )
            else:
                # This bound is exact if no two coefficients share a row, and otherwise shortens the step.
                curvature = compute_weighted_cross_product(
                    design, (second_derivative + np.nan_to_num(derivative * derivative / weight)) * variance, design
                )
            evaluation.information[..., problems] += 0.5 * curvature.transpose(1, 2, 0)
        return evaluation.packed

    def _iterate_row_blocks(self, point: Array, groups: Array) -> Iterator[tuple[Array, RowBlock, Array]]:
        """Yield each block of rows with its problems, and each row's information with two derivatives."""
        for index, problems, group_rows in self.model.locate_groups(groups):
            totals, problem_indices = self._information_totals[index], np.arange(len(groups))[problems]
            for row_block in totals.iterate_row_blocks(group_rows):
                selected = problem_indices[row_block.problems]
                steps = compute_linear_predictors(totals.coordinate_blocks, row_block.designs, point[:, selected])
                outputs = run_kernel_with_saturation(
                    totals.kernel, row_block.precomputed, row_block.reference_values, steps, totals.coordinate_blocks
                )
                weights = (
                    np.ones((len(selected), row_block.row_count)) if row_block.weights is None else row_block.weights
                )
                yield selected, row_block, outputs * weights


def _compute_chunk_penalty(point: Array, groups: Array, inverse: Array, chunk: RegressionLikelihood) -> Array:
    return PenalizedLikelihood(chunk).compute_penalty_derivatives(point, groups, inverse, is_complete=False)
