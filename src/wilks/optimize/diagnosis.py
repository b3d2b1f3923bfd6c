"""Classification of where the solver stopped: an interior maximum, a boundary, or a failure and its cause."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from wilks.numerics.arrays import Array, all_true, any_true
from wilks.numerics.linalg import (
    MAX_VARIANCE_INFLATION,
    compute_scaled_eigenpairs,
    compute_variance_inflation,
    fill_rows_and_columns,
    get_diagonal,
    invert_absolute_eigenvalues,
    invert_positive_definite,
    matvec,
)
from wilks.optimize.newton import OptimizeResult
from wilks.optimize.objective import Objective, ObjectiveEvaluation

MAX_REGULAR_ITERATIONS = 8
"""Toward a boundary Newton's method converges only linearly, so it needs more iterations than this."""
_SINGULAR_EIGENVALUE, _SMALL_EIGENVALUE = 1e-11, 1e-6
"""Eigenvalues of the information scaled to a unit diagonal: one that is rounding error, and one that is suspect."""
_MIN_LOADING = 0.01
"""A coordinate with a larger loading on a null vector of the information is not identifiable."""
_MAX_BOUNDARY_INFORMATION = 0.1
"""The likelihood is flat in a coordinate at its boundary; with more curvature, others diverge with it on a ridge."""
_MIN_SEPARATE_EIGENVALUE = 0.9
"""At separate boundaries the scaled information of the diverging coordinates is the identity; on a ridge, singular."""
_FLAT_INFORMATION, _NEARLY_FLAT_INFORMATION = 1e-7, 1e-5
"""On a log or logit scale: the information on a plateau, and that below which a plateau is probed for."""
_PROBE_DISTANCES = (6.0, 15.0, 45.0, 100.0)
"""Distances on a log or logit scale at which to look for the end of a plateau."""
_PROBE_ROUNDING, _PROBE_CHANGE = 1e-11, 1e-4
"""The relative rounding error at the nearest probe, and a change that exceeds the rounding error at any probe."""
_INFORMATION_TREND = 3.0
"""Information that changes by this factor over as many log units toward a boundary has no finite, positive limit."""
_MIN_LINK_STEP, _MIN_RELATIVE_STEP = 0.02, 1e-3
"""At a maximum Newton's step vanishes with the gain. A coordinate with a longer one, on a link or not, is diverging."""
_MAX_FINAL_LOSS = 1e-5
"""Relative to the objective. A last step that loses more has left the maximum."""


class Status(IntEnum):
    """The outcome of a fit. The first three have estimates."""

    OK = 0
    BOUNDARY = 1
    NON_REGULAR = 2
    INVALID_DATA = 3
    NO_MAXIMUM = 4
    NOT_IDENTIFIABLE = 5
    NOT_CONVERGED = 6


def set_status_where(status: Array, mask: Array, new_status: Status) -> Array:
    return np.where(mask, np.int8(new_status), status)


class ConvergenceDiagnosis(NamedTuple):
    status: Array
    boundary_signs: Array
    """(coordinates, problems): 1 or -1 for a coordinate that diverges or is not identifiable; otherwise 0."""
    covariance: Array
    """The inverse information of the other coordinates, padded with zeros; NaN if their information vanishes."""


def diagnose_convergence(objective: Objective, result: OptimizeResult, groups: Array) -> ConvergenceDiagnosis:
    """Classify each result. One that converged quickly with well-conditioned information costs no evaluation."""
    max_step = objective.max_step if len(groups) == 1 else objective.max_step.repeat(len(groups), 1)
    covariance, inflation = compute_variance_inflation(result.evaluation.information, max_step)
    diagnosis = ConvergenceDiagnosis(np.zeros(len(groups), np.int8), np.zeros(result.point.shape, np.int8), covariance)
    is_well_conditioned = inflation < MAX_VARIANCE_INFLATION
    is_fast = result.converged & (result.iteration_counts <= MAX_REGULAR_ITERATIONS)
    if not (all_true(is_well_conditioned) and all_true(is_fast)):
        indices = np.flatnonzero(~(is_well_conditioned.all(0) & is_fast))
        point, loglik = result.point[:, indices], result.evaluation.value[indices]
        evaluation = objective(point, groups[indices])
        # The last step is not evaluated, and along a flat direction it can cross a kink.
        converged = result.converged[indices] & ~(evaluation.value < loglik - _MAX_FINAL_LOSS * (1 + np.abs(loglik)))
        irregular = _classify_results(objective, point, groups[indices], evaluation, converged)
        for field, values in zip(diagnosis, irregular, strict=True):
            field[..., indices] = values
    return diagnosis


def _classify_results(
    objective: Objective, point: Array, groups: Array, evaluation: ObjectiveEvaluation, converged: Array
) -> ConvergenceDiagnosis:
    """Diagnose results that may not be interior maxima."""
    signs, is_unidentified, converged = _detect_divergence(objective, point, groups, evaluation, converged)
    is_diverging = signs != 0
    diverges_jointly = _detect_joint_divergence(objective, evaluation.information, is_diverging)
    separate_signs = signs * (converged & ~diverges_jointly)
    is_vanishing, is_unbounded = _classify_information_trends(objective, point, groups, evaluation, separate_signs)
    is_vanishing |= is_unidentified
    is_removed = is_diverging | is_vanishing
    information = mask_coordinates(evaluation.information, is_removed)
    covariance = invert_submatrix(evaluation.information, is_removed)
    covariance[..., is_vanishing.any(0)] = np.nan
    eigenvalues, eigenvectors = compute_scaled_eigenpairs(information)
    has_no_information = get_diagonal(information) == 0
    is_singular = ~(eigenvalues[0] > _SINGULAR_EIGENVALUE) | has_no_information.any(0)
    # Far along a ridge, rounding hides the remaining increase, so the point looks unidentified or like a maximum.
    is_weak = (eigenvalues[0] < _SMALL_EIGENVALUE) & (get_diagonal(covariance) > MAX_VARIANCE_INFLATION)
    is_distant = (is_singular | is_weak) & (np.abs(point) > 2 * objective.max_step)
    signs = np.where(is_distant, np.sign(point), signs).astype(np.int8)
    curvature = get_diagonal(evaluation.information) * np.where(objective.max_step < np.inf, 1, point * point)
    is_on_ridge = is_diverging & (curvature > _MAX_BOUNDARY_INFORMATION)
    has_no_maximum = ~converged | diverges_jointly | (is_unbounded | is_on_ridge | is_distant).any(0)
    conditions = {
        Status.NOT_CONVERGED: ~converged & ~is_diverging.any(0),
        Status.NO_MAXIMUM: has_no_maximum | (is_singular & signs.any(0)),
        Status.NOT_IDENTIFIABLE: is_singular | (is_vanishing.any(0) & ~(is_removed.all(0) & is_diverging.any(0))),
        Status.BOUNDARY: is_diverging.any(0),
    }
    status = np.select(list(conditions.values()), list(conditions)).astype(np.int8)
    loadings = np.abs(eigenvectors[:, 0]) * np.sqrt(np.abs(get_diagonal(information)))
    is_confounded = np.where(is_singular, (loadings > _MIN_LOADING) | has_no_information, is_vanishing)
    return ConvergenceDiagnosis(status, np.where(status == Status.NOT_IDENTIFIABLE, is_confounded, signs), covariance)


def _detect_joint_divergence(objective: Objective, information: Array, is_diverging: Array) -> Array:
    """Return whether several coordinates diverge, other than each to its own boundary while the rest stay finite."""
    is_separate = (
        compute_scaled_eigenpairs(mask_coordinates(information, ~is_diverging))[0][0] > _MIN_SEPARATE_EIGENVALUE
    )
    is_separate &= ~is_diverging.all(0) & ~(is_diverging & (objective.max_step == np.inf)).any(0)
    diverges_jointly: Array = (is_diverging.sum(0) > 1) & ~is_separate
    return diverges_jointly


def _detect_divergence(
    objective: Objective, point: Array, groups: Array, evaluation: ObjectiveEvaluation, converged: Array
) -> tuple[Array, Array, Array]:
    """Return each coordinate's direction of divergence, those without effect, and whether the value has converged.

    Toward a boundary the gains vanish but Newton's steps do not, whereas at a maximum both vanish.
    """
    has_link, information = objective.max_step < np.inf, np.abs(get_diagonal(evaluation.information))
    step = np.abs(matvec(invert_absolute_eigenvalues(evaluation.information), evaluation.score))
    initial_scale = 1 / np.sqrt(np.abs(get_diagonal(objective(np.zeros_like(point), groups).information)))
    distance = np.abs(point) / np.where(has_link, 1.0, initial_scale)
    is_moving = np.where(
        has_link, (information < _FLAT_INFORMATION) | (step > _MIN_LINK_STEP), step > _MIN_RELATIVE_STEP * np.abs(point)
    )
    is_diverging = np.where(converged, is_moving & (distance > 2), distance > np.where(has_link, 4, 100))
    signs = (np.sign(point) * is_diverging).astype(np.int8)

    # A search that began on a plateau shows no direction, and rounding alone can move a coordinate without effect,
    # so probe for the side on which the plateau ends.
    is_probed = (information < _NEARLY_FLAT_INFORMATION) & has_link & converged
    is_probed &= ~is_diverging | (is_diverging.sum(0) == 1)
    is_unidentified = np.zeros(point.shape, dtype=bool)
    if any_true(is_probed):
        (coordinates, problems), has_moved = np.nonzero(is_probed), is_diverging[is_probed]
        offsets = np.multiply.outer([-1, 1], _PROBE_DISTANCES)[..., None] - point[is_probed] * has_moved
        probes = point[:, None, None, problems] + np.eye(len(point))[:, None, None, coordinates] * offsets
        values = objective(probes.reshape(len(point), -1), np.tile(groups[problems], 2 * len(_PROBE_DISTANCES))).value
        change = values.reshape(probes.shape[1:]) - evaluation.value[problems]
        rounding = _PROBE_ROUNDING * (100 + np.abs(evaluation.value[problems]))
        falls_below, falls_above = (change[:, 0] < -rounding) | (change < -_PROBE_CHANGE).any(1)
        is_unidentified[is_probed] = is_flat = ~falls_below & ~falls_above
        signs[is_probed] = np.where(has_moved, signs[is_probed] * ~is_flat, falls_below.astype(np.int8) - falls_above)
        converged = converged.copy()
        converged[problems[(change[:, :2] > _PROBE_CHANGE).any((0, 1)) & ~has_moved]] = False
    return signs, is_unidentified, converged


def _classify_information_trends(
    objective: Objective, point: Array, groups: Array, evaluation: ObjectiveEvaluation, signs: Array
) -> tuple[Array, Array]:
    """Return the other coordinates whose information tends to 0, and to infinity, toward the boundary of `signs`."""
    signs, ratio = signs * (objective.max_step < np.inf), np.ones(point.shape)
    if len(point) > 1 and len(indices := np.flatnonzero(signs.any(0))):
        earlier = objective((point - _INFORMATION_TREND * signs)[:, indices], groups[indices]).information
        ratio[:, indices] = np.abs(get_diagonal(evaluation.information)[:, indices] / get_diagonal(earlier))
    return (ratio < 0.3) & (signs == 0), (ratio > _INFORMATION_TREND) & (signs == 0)


def mask_coordinates(information: Array, is_removed: Array) -> Array:
    """Return `information` with the rows and columns of the removed coordinates replaced by those of the identity."""
    return fill_rows_and_columns(information, is_removed, np.eye(len(is_removed))[:, :, None])


def invert_submatrix(information: Array, is_removed: Array) -> Array:
    """Return the inverse of `information` without the removed coordinates, padded with zeros; or NaN throughout."""
    inverse = invert_positive_definite(mask_coordinates(information, is_removed))[0]
    return inverse * ~(is_removed[:, None] | is_removed[None, :])


class FixedCoordinateObjective:
    """An objective in which the solver leaves one coordinate at its starting value."""

    def __init__(self, objective: Objective, coordinate: int) -> None:
        self.objective, self.max_step = objective, objective.max_step
        self.is_fixed = (np.arange(len(self.max_step)) == coordinate)[:, None]

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        evaluation = self.objective(point, groups)
        score = np.where(self.is_fixed, 0.0, evaluation.score)
        information = mask_coordinates(evaluation.information, self.is_fixed)
        return ObjectiveEvaluation.from_components(evaluation.value, score, information)
