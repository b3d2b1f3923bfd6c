"""A truncated likelihood tends to a finite limit as the distribution leaves the truncation interval.

The solver can stop anywhere on that plateau, at a point that looks like a maximum with negligible information.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.models.capabilities import SupportsCovariates
from wilks.models.density_properties import find_location_parameters
from wilks.models.parametrization import get_default_parametrization
from wilks.models.solution import RowSolution
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import get_diagonal, invert_positive_definite, matvec
from wilks.numerics.tolerances import LOGLIK_ROUNDING
from wilks.optimize.diagnosis import FixedCoordinateObjective, Status, set_status_where
from wilks.optimize.newton import maximize_objective

_MAX_LOCATION_ERROR = 1e5
"""The largest standard error of a location given the other parameters, in units of the range of the data."""
_MAX_LINK_ERROR = 1e6
"""The same on a log or logit scale. The information is then rounding error."""
_NEGLIGIBLE_MASS, _PROBED_ROW_COUNT = 1e-4, 16
"""Below this probability of the truncation interval, in one of these rows, cancellation may corrupt the derivatives."""
_MIN_DECREASE_RATIO = 0.01
"""Of the decrease that the information predicts. Beside a plateau, a true maximum gives more than a tenth of it."""
_CONFIRMATION_STEPS, _MAX_VARIANCE_RATIO = 3, 3.0
"""Over this many Newton steps, a parameter that diverges multiplies its variance by more than the second."""
_PROFILE_LIMITS = 12, 8
"""Iterations and backtracks for a point of a profile that starts on its tangent."""


def reject_plateau_maxima(solution: RowSolution) -> RowSolution:
    """Set a failure status at each interior maximum whose information is undefined or negligible."""
    if solution.excludes_plateaus:
        return solution
    model, dataset = solution.model, solution.model.dataset
    errors = np.abs(get_diagonal(solution.information)) ** -0.5
    is_flat: Array = np.asarray(np.isnan(get_diagonal(solution.covariance)).any(0))
    spans = {name: slice(index, index + 1) for index, name in enumerate(model.parametrization.links)}
    if isinstance(model, SupportsCovariates):
        spans = dict(model.get_coordinate_spans())
    data_range = dataset.compute_finite_ranges()
    for name in spans.keys() & find_location_parameters(get_default_parametrization(model.parametrization.family)):
        is_flat |= (errors[spans[name]] > _MAX_LOCATION_ERROR * data_range).any(0) & (data_range > 0)
    # The truncation can cancel a parameter altogether, as that of the zeros cancels a zero inflation.
    linked = [span for name, span in spans.items() if model.parametrization.links[name].link != "identity"]
    status = solution.status
    if np.any(is_cancelled := np.any([(errors[span] > _MAX_LINK_ERROR).any(0) for span in linked], axis=0)):
        status = set_status_where(status, is_cancelled & (status == Status.OK), Status.NOT_IDENTIFIABLE)
    is_interior = status == Status.OK
    if len(groups := np.flatnonzero(is_interior & ~is_flat & _has_negligible_mass(solution))):
        subset = solution.select_groups(groups)
        is_flat[groups] = _has_unstable_variance(subset) | _has_spurious_curvature(subset)
    status = set_status_where(status, is_flat & is_interior, Status.NO_MAXIMUM)
    return solution if np.array_equal(status, solution.status) else replace(solution, status=status)


def _has_negligible_mass(solution: RowSolution) -> Array:
    """Return the groups in which the fit gives some row's truncation interval a negligible probability."""
    model = solution.model
    dataset, family = model.dataset.subsample_rows(_PROBED_ROW_COUNT), model.parametrization.family
    values = model.with_dataset(dataset, model.reference_values).compute_row_arguments(solution.point)
    lower, upper = (
        np.where(np.isinf(limit), limit > 0, family.evaluate_formula("cdf", values, limit))
        for limit in dataset.truncation_limits
    )
    return dataset.sum_by_group(np.abs(upper - lower) < _NEGLIGIBLE_MASS) > 0


def _has_unstable_variance(solution: RowSolution) -> Array:
    """Return the groups in which further Newton steps change the variances, as they cannot at a maximum.

    Just off a curved ridge, the residual score alone makes the information positive definite.
    """
    point, variances = solution.point, []
    for _ in range(_CONFIRMATION_STEPS):
        evaluation = solution.objective(point, solution.group_indices)
        covariance = invert_positive_definite(evaluation.information)[0]
        point = point + matvec(covariance, evaluation.score)
        variances.append(get_diagonal(covariance))
    is_stable = (np.max(variances, 0) < _MAX_VARIANCE_RATIO * np.min(variances, 0)).all(0)
    return np.asarray(~(is_stable | solution.has_kinks))


def _has_spurious_curvature(solution: RowSolution) -> Array:
    """Return the groups in which some coordinate's profile falls far less than the information predicts."""
    objective, groups = solution.objective, np.tile(solution.group_indices, 2)
    point, signs = solution.point[:, groups], np.repeat([-1.0, 1.0], len(solution.status))
    maximum, is_spurious = objective(point, groups).value, np.zeros(len(groups), dtype=bool)
    for axis in np.flatnonzero(objective.max_step < np.inf).tolist():
        covariances = solution.covariance[axis][:, groups]
        variance = covariances[axis]
        step = signs * np.minimum(np.sqrt(variance), 1.0)
        start = point + covariances * (step / variance)
        result = maximize_objective(
            FixedCoordinateObjective(objective, axis), start, groups, LOGLIK_ROUNDING, *_PROFILE_LIMITS
        )
        is_spurious |= maximum - result.evaluation.value < _MIN_DECREASE_RATIO * step**2 / (2 * variance)
    return np.asarray(is_spurious.reshape(2, -1).any(0))
