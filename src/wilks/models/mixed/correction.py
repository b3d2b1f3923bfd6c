"""The correction of Laplace's approximation for several factors, where its error would bias an estimate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.models.mixed.covariance import apply_chain_rule
from wilks.models.mixed.diagnosis import describe_laplace_failure
from wilks.models.mixed.laplace import LaplaceIntegrator
from wilks.models.mixed.laplace_error import differentiate_laplace_errors
from wilks.models.mixed.solution import MixedSolution
from wilks.numerics.arrays import any_true
from wilks.numerics.linalg import dot, matvec
from wilks.optimize.diagnosis import Status, set_status_where
from wilks.optimize.objective import ObjectiveEvaluation

_MAX_BIAS, _CORRECTION_TOLERANCE, _MAX_CORRECTIONS = 0.25, 0.05, 8
"""In standard errors. The first lowers the coverage of a 95% interval to 94.3%; a correction ends at the second."""
_MAX_SECOND_BIAS, _MAX_INTERACTION_BIAS = 1.0, 0.75
"""The correction is exact for one factor, but may be wrong by a third for the factors' interaction."""


def correct_laplace_bias(solution: MixedSolution) -> MixedSolution:
    """Refit with a correction where Laplace's approximation moves an estimate. Fail where no correction is reliable."""
    groups, size, is_failed = solution.group_indices, len(solution.point), np.zeros(len(solution.status), dtype=bool)
    corrections = np.zeros((size * (2 + size) + 1, len(groups)))
    for iteration in range(_MAX_CORRECTIONS if any_true(solution.is_usable) else 0):
        model, was_usable = solution.model, solution.is_usable
        entries = np.where(was_usable, model.convert_to_entries(solution.point, groups), np.nan)
        errors = differentiate_laplace_errors(solution, entries)
        assert isinstance(model.integrator, LaplaceIntegrator)
        changes = [*errors, sum(errors) - model.integrator.evaluate_correction(entries, groups)]
        # The remaining biases, in standard errors, are the Newton steps that each error's score would cause.
        steps = solution.point[model.regression_size :]
        jacobian = model.covariance.compute_root_entries(model.effect_references, steps, 1)
        scores = [apply_chain_rule(ObjectiveEvaluation(each, size), jacobian).score for each in changes]
        *biases, interaction_bias, remaining = (
            np.sqrt(dot(score, matvec(solution.covariance, score))) for score in scores
        )
        is_failed |= (np.sort(biases, axis=0)[-2] > _MAX_SECOND_BIAS) | (interaction_bias > _MAX_INTERACTION_BIAS)
        tolerance = np.where(corrections.any(0), _CORRECTION_TOLERANCE, _MAX_BIAS)
        is_changed = was_usable & ~is_failed & (remaining > tolerance)
        if not any_true(is_changed) or iteration == _MAX_CORRECTIONS - 1:
            is_failed |= is_changed
            break
        corrections[:, is_changed] = np.vstack([entries, sum(errors)])[:, is_changed]
        solution = solution.refit_model(replace(model, correction=corrections))
        is_failed |= was_usable & ~solution.is_usable
    if any_true(is_failed):
        solution.status = set_status_where(solution.status, is_failed, Status.NOT_CONVERGED)
        solution.failure_message = describe_laplace_failure(solution.model)
    return solution
