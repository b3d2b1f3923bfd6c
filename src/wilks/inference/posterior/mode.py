"""The posterior mode and the curvature there, or a starting point for the grid where there is no smooth mode."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wilks.inference.posterior.density import FullPosteriorDensity, PosteriorDensity
from wilks.inference.posterior.priors import Prior
from wilks.models.base import Model
from wilks.models.independent.likelihood import Likelihood
from wilks.models.parametrization import get_default_parametrization
from wilks.models.solution import Solution, compute_newton_tolerance, has_rows
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import get_diagonal, invert_positive_definite
from wilks.optimize.diagnosis import Status
from wilks.optimize.newton import maximize_objective
from wilks.optimize.objective import stack_outputs

_MAX_DIFFERENTIATION_COST = 1e7
"""Up to this value of rows * dimension ** 4, a prior is differentiated numerically."""
_MAX_STENCIL_OPERATION_COUNT = 3e7
"""Its quadratures at all points of the stencil must also take fewer multiplications. An interval needs about 50."""
_MAX_LINK_SD, _MAX_SD_RATIO = 10.0, 1e3
"""Newton's method also stops on the way to a boundary, where the curvature has almost vanished. The standard deviation
then exceeds the first on a log or logit scale, or the second times that at the origin."""
_DECREMENT_WITHOUT_ROWS = 1e-10
"""The Newton decrement at which a model with no row count stops: above the noise of numerical derivatives."""


class PosteriorMode(NamedTuple):
    """Each group's mode and inverse curvature. Where `converged` is False, they are only starting values."""

    point: Array
    covariance: Array
    converged: Array


def count_rows(solution: Solution) -> Array:
    """Return the number of stored rows in each group, which sets the cost of an evaluation; 1 without rows."""
    return solution.model.dataset.full_group_sizes if has_rows(solution) else np.ones(len(solution.status))


def build_posterior_density(solution: Solution, prior: Prior) -> PosteriorDensity:
    """Return the density, with a coordinate for every parameter, even one that a constraint determined in the fit."""
    model: Model = solution.model
    if has_rows(solution) and model.constrained_parameter_count:
        space = get_default_parametrization(solution.model.family)
        values = dict(zip(model.names, model.compute_parameters(solution.point)[0], strict=True))
        reference_values = space.compute_reference_values(space.to_working_values({**values, **model.fixed_parameters}))
        model = Likelihood(space, solution.model.dataset, stack_outputs(reference_values, model.group_count))
    density = PosteriorDensity(model, prior)
    if not density.design_prior:
        return density
    is_low_cost = count_rows(solution).max() * density.dimension**4 < _MAX_DIFFERENTIATION_COST
    is_low_cost &= density.design_prior.count_operations() * density.dimension**2 < _MAX_STENCIL_OPERATION_COUNT
    return FullPosteriorDensity(model, prior) if is_low_cost or (solution.status == Status.BOUNDARY).any() else density


def get_start_point(solution: Solution, density: PosteriorDensity) -> Array:
    """Return the estimate, or the origin in a group whose estimate is on a boundary."""
    if density.model is not solution.model:
        return np.zeros((density.dimension, len(solution.status)))
    return np.where(solution.boundary_signs.any(0) | ~solution.is_usable, 0.0, solution.point)


def find_mode(solution: Solution, density: PosteriorDensity) -> PosteriorMode:
    """Maximize the density by Newton's method, if it is smooth."""
    groups, has_link = solution.group_indices, density.max_step < np.inf
    start, length_scale = get_start_point(solution, density), density.compute_length_scale(groups)
    is_smooth = density.model is solution.model and not solution.has_kinks
    if not (is_smooth and np.isfinite(length_scale).all()) and has_rows(solution) and solution.model.has_scalar_rows:
        dataset = solution.model.dataset
        data_range = dataset.compute_finite_ranges()
        fallback_scale = np.where(has_link | ~(data_range > 0), 1.0, data_range) / np.sqrt(dataset.n)
        length_scale = np.where(is_smooth & np.isfinite(length_scale), length_scale, fallback_scale)
    length_scale = np.where(length_scale > 0, length_scale, 1.0)
    start_covariance = np.eye(density.dimension)[:, :, None] * length_scale**2
    if not is_smooth:
        return PosteriorMode(start, start_covariance, np.zeros(len(groups), dtype=bool))
    tolerance = compute_newton_tolerance(solution.model.dataset) if has_rows(solution) else _DECREMENT_WITHOUT_ROWS
    result = maximize_objective(density, start, groups, tolerance, max_iterations=60)
    covariance = invert_positive_definite(result.evaluation.information)[0]
    sd = np.sqrt(get_diagonal(covariance))
    converged = result.converged & (sd < np.where(has_link, _MAX_LINK_SD, np.inf)).all(0)
    converged &= (solution.status == Status.OK) | (sd < _MAX_SD_RATIO * length_scale).all(0)
    point = np.where(converged, result.point, start)
    return PosteriorMode(point, np.where(converged, covariance, start_covariance), converged)
