"""The modified likelihood root r* = r + log(u / r) / r, with Skovgaard's u. docs/methods.md derives it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np

from wilks.errors import NonRegularError, WilksError
from wilks.estimation.dispatch import get_estimator
from wilks.inference.inverter import invert_statistic
from wilks.inference.path_statistic import get_likelihood_root
from wilks.inference.profile import ProfilePathMethod
from wilks.inference.targets import Quantity, compute_estimates_and_errors
from wilks.models.capabilities import SupportsCovariates, SupportsScores, require_capability
from wilks.models.solution import Solution
from wilks.numerics import linalg
from wilks.numerics.arrays import Array, Numeric, any_true
from wilks.numerics.scalarize import scalarize_small_batches
from wilks.optimize.diagnosis import Status
from wilks.optimize.profile_path import PathPoint, ProfilePath

_INTERPOLATION_RADIUS = 0.1
"""Within this distance of r = 0 the correction is 0/0, and is interpolated."""
_MIN_CORRECTION_BOUND, _CORRECTION_BOUND_SLOPE = 0.8, 1.8
"""A parameter shifts r by about 0.7 / sqrt(n). A correction above both the first and the second times (p - 1/2) /
sqrt(n) means that the expansion has failed, as it does for an inverse Gaussian far wider than its mean."""


@scalarize_small_batches
def _compute_skovgaard_correction(
    products: Array, moments: Array, gradient: Array, log_scale: Array, root: Array
) -> tuple[Array]:
    """Return log(u / r) / r. The bordered determinant is that of coordinates whose first is the target."""
    relative = linalg.matmul(moments[:, 1:], products[:, 1:])
    gain = linalg.matvec(moments[:, 1:], moments[:, 0] - products[:, 0])
    return ((np.log(linalg.compute_bordered_determinant(relative, gain, gradient) / root) + log_scale) / root,)


def _compute_base_terms(products: Array, information: Array) -> tuple[Array, Array]:
    """Return the score's covariance with the log-likelihood beside its inverse variance, and log det(j) / 2."""
    moments = np.concatenate([products[:, :1], linalg.invert_positive_definite(products[:, 1:])[0]], axis=1)
    return moments, 0.5 * linalg.invert_positive_definite(information)[1]


def _remove_coordinates(matrix: Array, is_removed: Array) -> Array:
    """Return `matrix` with the identity's rows and columns for the removed coordinates. It may have leading columns."""
    size, extra_count = len(is_removed), matrix.shape[1] - len(is_removed)
    is_removed_column = np.pad(is_removed, ((extra_count, 0), (0, 0)))
    identity = np.eye(size, size + extra_count, extra_count)[..., None]
    return np.where(is_removed[:, None] | is_removed_column, identity, matrix)


class CorrectedRoot(ABC):
    """A `Statistic`: the likelihood root plus a correction that is 0/0 at the estimate, and is interpolated there."""

    is_corrected_root = True

    def __init__(self, path: ProfilePath) -> None:
        self.path = path
        self.interpolation_values: Array | None = None

    @abstractmethod
    def _compute_correction(self, path_point: PathPoint) -> Array:
        """Return the statistic minus the root."""

    def __call__(self, path_point: PathPoint) -> Array:
        root, correction = path_point.signed_root, self._compute_correction(path_point)
        if any_true(is_near_zero := np.abs(root) < _INTERPOLATION_RADIUS):
            above, below = self._compute_interpolation_values(path_point.profile_indices[is_near_zero])
            fraction = (root[is_near_zero] + _INTERPOLATION_RADIUS) / (2 * _INTERPOLATION_RADIUS)
            correction[is_near_zero] = below + (above - below) * fraction
        result: Array = root + correction
        return result

    def _compute_interpolation_values(self, profile_indices: Array) -> Array:
        """Return the corrections at r = ±`_INTERPOLATION_RADIUS`. If the path reaches only one, it is used for both."""
        if self.interpolation_values is None:
            self.interpolation_values = np.full((2, len(self.path.groups)), np.inf)
        if len(uncached := profile_indices[np.isinf(self.interpolation_values[0, profile_indices])]):
            values = self._compute_side_corrections(uncached, use_search=False)
            if len(unreached := np.flatnonzero(np.isnan(values).any(0))):
                values[:, unreached] = self._compute_side_corrections(uncached[unreached], use_search=True)
            self.interpolation_values[:, uncached] = values
        return self.interpolation_values[:, profile_indices]

    def _compute_side_corrections(self, profiles: Array, use_search: bool) -> Array:
        """Return the same from the points at which the Wald statistic, or with `use_search` the root, is that large."""
        paired = np.tile(profiles, 2)
        path, roots = self.path.select_profiles(paired), np.repeat([1, -1], len(profiles)) * _INTERPOLATION_RADIUS
        if use_search:
            search = invert_statistic(path, get_likelihood_root, roots)
            start = np.where(search.open_direction == 0, search.point, np.nan)
        else:
            start = path.argmax - path.initial_tangent * (roots * path.standard_error)
        path_point, converged = path.maximize_constrained(start, np.arange(len(paired)))
        corrections = self._compute_correction(path_point._replace(profile_indices=paired)).reshape(2, -1)
        ratios = (path_point.signed_root / roots).reshape(2, -1)
        is_reached = (np.abs(ratios) > 1 / 2) & (use_search | (converged.reshape(2, -1) & (ratios < 2)))
        extrapolated = corrections + (corrections - corrections[::-1]) * (1 - ratios) / ratios.sum(0)
        one_sided = np.where(
            is_reached, corrections, np.where(use_search | is_reached[::-1], corrections[::-1], np.nan)
        )
        return np.where(is_reached.all(0), extrapolated, one_sided)


class ModifiedLikelihoodRoot(CorrectedRoot):
    """r* on a profile path. With `observed`, the covariances in u are sums over the observed units (Severini, 1999)."""

    def __init__(self, solution: Solution, path: ProfilePath, observed: bool = False) -> None:
        super().__init__(path)
        self.model = require_capability(solution.model, SupportsScores, 'method="rstar"')
        self.score_products = self.model.build_score_products(solution.point, observed)
        self.information, self.is_at_limit = solution.information, solution.boundary_signs != 0
        self.moments, self.log_scale = _compute_base_terms(self.score_products.base_products, solution.information)

    def _compute_correction(self, path_point: PathPoint) -> Array:
        """Return r* - r, with any nuisance parameter that is on a boundary treated as known."""
        groups, gradient, root = path_point.groups, path_point.gradient, path_point.signed_root
        products, moments = self.score_products(path_point.point, groups), self.moments.take(groups, axis=2)
        log_scale = self.log_scale[groups] - 0.5 * path_point.nuisance_log_determinant
        log_scale += self.model.compute_eliminated_log_factor(path_point.point)
        (correction,) = _compute_skovgaard_correction(products, moments, gradient, log_scale, root)
        is_inactive = self.path.find_inactive_coordinates(path_point)
        if any_true(self.is_at_limit):
            is_inactive = is_inactive | self.is_at_limit.take(groups, axis=1)
        if any_true(is_inactive):
            reduced = self._compute_reduced_correction(path_point, products, is_inactive)
            correction = np.where(is_inactive.any(0), reduced, correction)
        if any_true(np.abs(correction) > _MIN_CORRECTION_BOUND):
            shift = (len(path_point.point) + self.model.eliminated_count - 0.5) / np.sqrt(
                self.model.count_informative_units()[groups]
            )
            bound = np.fmax(_CORRECTION_BOUND_SLOPE * shift, _MIN_CORRECTION_BOUND)
            correction = np.where(np.isfinite(correction), np.clip(correction, -bound, bound), correction)
        return correction

    def _compute_reduced_correction(self, path_point: PathPoint, products: Array, is_inactive: Array) -> Array:
        """Return the correction in the model without the inactive coordinates, or 0 where it is undefined."""
        groups, gradient = path_point.groups, np.where(is_inactive, 0.0, path_point.gradient)
        curvature = self.path.evaluate_target(path_point.point, path_point.profile_indices)[2]
        lagrangian = path_point.evaluation.information
        if curvature is not None:
            lagrangian = lagrangian - curvature * path_point.profile_derivative
        base_products, information, products, lagrangian = (
            _remove_coordinates(matrix, is_inactive)
            for matrix in (
                self.score_products.base_products[..., groups],
                self.information[..., groups],
                products,
                lagrangian,
            )
        )
        moments, log_scale = _compute_base_terms(base_products, information)
        log_scale = log_scale - 0.5 * np.log(linalg.compute_bordered_determinant(lagrangian, gradient, gradient))
        log_scale += self.model.compute_eliminated_log_factor(path_point.point)
        (correction,) = _compute_skovgaard_correction(products, moments, gradient, log_scale, path_point.signed_root)
        return np.where(np.isfinite(correction), correction, 0.0)


class _ModifiedRootMethod(ProfilePathMethod):
    """r* for a model with a score for each independent unit."""

    name = "rstar"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        obstacle = self.find_capability_obstacle(solution, SupportsScores) or super().find_obstacle(solution, quantity)
        if obstacle:
            return obstacle
        status = solution.status
        if solution.has_kinks or (solution.objective_factory and get_estimator(solution).maximizes_likelihood):
            reason = "the likelihood has a kink"
        elif solution.objective_factory:
            reason = f"the estimator is {solution.specification.estimator}"
        elif len(status) == 1 and status.item() and not np.all(self.find_valid_groups(solution, [quantity])):
            reason = "the maximum is not a regular interior one"
        else:
            return None
        return NonRegularError(f'r* does not apply, since {reason}. Use method="auto".')

    def find_valid_groups(self, solution: Solution, quantities: Sequence[Quantity]) -> Numeric:
        if not any_true(solution.status):
            return True
        return (solution.status == Status.OK) | find_regular_limits(solution, quantities)


def find_regular_limits(solution: Solution, quantities: Sequence[Quantity]) -> Numeric:
    """Return where only nuisance parameters without covariates are on a boundary, as when a t becomes a normal."""
    model, is_at_boundary = solution.model, (solution.status == Status.BOUNDARY) & solution.boundary_signs.any(0)
    if model.has_parameter_dependent_support or not any_true(is_at_boundary):
        return False
    if isinstance(model, SupportsCovariates):
        for parameter in model.covariate_parameters:
            is_at_boundary &= ~solution.profile_boundary_signs[model.get_coordinate_spans()[parameter]].any(0)
    return is_at_boundary & (compute_estimates_and_errors(solution, quantities)[1] > 0)


RSTAR = _ModifiedRootMethod(ModifiedLikelihoodRoot)
RSTAR_OBSERVED = _ModifiedRootMethod(partial(ModifiedLikelihoodRoot, observed=True))
