"""r* for random effects, where the number of levels and not of rows limits the accuracy. See docs/methods.md."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wilks.errors import NonRegularError, WilksError
from wilks.inference.profile import ProfilePathMethod
from wilks.inference.request import InferenceOptions
from wilks.inference.rstar import CorrectedRoot
from wilks.inference.targets import Quantity
from wilks.models.capabilities import SupportsRandomEffects, require_capability
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric, any_true
from wilks.numerics.linalg import dot, get_diagonal, invert_positive_definite, matvec
from wilks.optimize.newton import clip_step
from wilks.optimize.profile_path import PathPoint, ProfilePath

_NEAR_ROOT = 0.1
"""The correction is 0/0 at the estimate, and is interpolated between points at about this distance."""
_PLATEAU_DISTANCE = 7.0
"""Beyond this, in a log sd or the inverse tanh of a correlation, r* has reached its limit and its terms underflow."""
_PLATEAU_INFORMATION = 1e-5
"""A nuisance coordinate with less information is on its boundary."""
_MIN_SENSITIVITY = 1e-3
"""A coordinate with a smaller fraction of the target's gradient is a nuisance coordinate."""
_SKEWNESS_SHIFT = 2 / 3
"""Over the square root of twice the level count, this is the bias of the likelihood root of a variance."""


def has_random_effects(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> bool:
    return isinstance(solution.model, SupportsRandomEffects)


def is_level_prediction(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Numeric:
    """Return the quantities that are conditional on a fitted level, and so have no profile likelihood."""
    mask = [quantity.is_prediction for quantity in quantities]
    return any(mask) and np.array(mask)[:, None]


def compute_count_adjustment(
    model: SupportsRandomEffects, estimate: Array, information: Array, point: Array, gradient: Array, groups: Array
) -> Numeric:
    """Return the log ratio, at `point` to at `estimate`, of the matching prior of a discrete family's coefficients.

    The information of counts depends on the coefficients, so a flat prior would add to their bias. With a canonical
    link, the matching prior is the determinant of their information times the standard error of the target.
    """
    rows = model.conditional_model
    if not rows.family.discrete:
        return 0.0
    indices = np.flatnonzero(model.max_step[:, 0] == np.inf)
    moved, block, own_gradient = estimate.copy(), np.ix_(indices, indices), gradient[indices]
    moved[indices] = point[indices]
    other_variance = np.nansum(np.delete(gradient**2 / get_diagonal(information), indices, 0), 0)
    inverses = map(invert_positive_definite, (model(moved, groups).information[block], information[block]))
    first, second = (
        log_determinant + 0.5 * np.log(dot(own_gradient, matvec(inverse, own_gradient)) + other_variance)
        for inverse, log_determinant in inverses
    )
    return np.nan_to_num(first - second)


class _PriorModifiedRoot(CorrectedRoot):
    """DiCiccio and Martin's (1993) r*, in which a matching prior replaces the sample-space derivatives.

    It needs interior maxima. At a boundary, the statistic is the root of Cox and Reid's adjusted likelihood ratio.
    """

    def __init__(self, solution: Solution, path: ProfilePath) -> None:
        super().__init__(path)
        self.estimate, self.information = solution.point, solution.information
        self.effects_model = model = require_capability(solution.model, SupportsRandomEffects, "This r*")
        self.is_on_boundary, span = np.asarray(solution.boundary_signs.any(0)), model.coefficient_span
        self.log_scale = model.compute_log_prior(solution.point, solution.group_indices)
        self.log_scale -= 0.5 * invert_positive_definite(solution.information)[1]
        self.coefficient_log_determinant = invert_positive_definite(solution.information[span, span])[1]
        self.first_effect = len(model.conditional_model.max_step)
        self.level_counts = model.min_level_counts

    def __call__(self, path_point: PathPoint) -> Array:
        sensitivity = np.abs(path_point.gradient * self.path.coordinate_scale[:, path_point.profile_indices])
        is_nuisance = sensitivity <= _MIN_SENSITIVITY * sensitivity.max(0)
        is_flat = (np.abs(get_diagonal(path_point.evaluation.information)) < _PLATEAU_INFORMATION) & is_nuisance
        is_interior = ~self.is_on_boundary[path_point.groups] & ~(is_flat & (self.path.max_step < np.inf)).any(0)
        statistic = np.full(len(is_interior), np.nan)
        if any_true(is_interior):
            statistic[is_interior] = super().__call__(path_point.select_batch(is_interior))
        if any_true(is_undefined := np.isnan(statistic)):
            is_variance = is_nuisance[self.effects_model.coefficient_span].all(0) & path_point.gradient[
                self.first_effect :
            ].any(0)
            statistic[is_undefined] = self._compute_adjusted_root(path_point, is_variance)[is_undefined]
        return statistic

    def _compute_adjusted_root(self, path_point: PathPoint, is_variance: Array) -> Array:
        """Return the root with REML's adjustment for the coefficients, and that for the skewness of a variance."""
        groups, root, span = path_point.groups, path_point.signed_root, self.effects_model.coefficient_span
        log_determinant = invert_positive_definite(path_point.evaluation.information[span, span])[1]
        adjustment = np.fmin(log_determinant - self.coefficient_log_determinant[groups], 0.0)
        shift = is_variance * _SKEWNESS_SHIFT / np.sqrt(2 * self.level_counts[groups])
        adjusted: Array = np.copysign(np.maximum(np.sqrt(np.maximum(root**2 + adjustment, 0.0)) - shift, 0.0), root)
        return adjusted

    def _compute_interpolation_values(self, profile_indices: Array) -> Array:
        """Return the corrections at about r = ±0.1, from two Newton steps: near a boundary, a search would be long."""
        path, profiles = self.path, np.tile(profile_indices, 2)
        tangent = path.initial_tangent[:, profiles]
        distances = np.repeat([-_NEAR_ROOT, _NEAR_ROOT], len(profile_indices))
        step = clip_step(tangent * distances * path.standard_error[profiles], path.max_step)
        trial = path.evaluate_point(path.argmax[:, profiles] + step, profiles, tangent)
        trial = path.evaluate_point(trial.point + trial.correction, profiles, trial.tangent)
        corrections = np.where(
            np.abs(trial.signed_root) > _NEAR_ROOT / 5, self._compute_correction(trial), np.nan
        ).reshape(2, -1)
        return np.where(np.isnan(corrections), corrections[::-1], corrections)

    def _compute_correction(self, path_point: PathPoint) -> Array:
        groups, first = path_point.groups, self.first_effect
        point, bound = path_point.point.copy(), np.maximum(np.abs(self.estimate[first:, groups]) + 1, _PLATEAU_DISTANCE)
        if any_true(np.abs(point[first:]) > bound):
            point[first:] = np.clip(point[first:], -bound, bound)
            path_point = self.path.evaluate_point(
                point, path_point.profile_indices, path_point.tangent, is_on_path=True
            )
        root = path_point.signed_root
        log_ratio = np.log(path_point.profile_derivative / root) + 0.5 * path_point.nuisance_log_determinant
        log_ratio += self.log_scale[groups] - self.effects_model.compute_log_prior(point, groups)
        maximum = self.estimate[:, groups], self.information[..., groups]
        log_ratio -= compute_count_adjustment(self.effects_model, *maximum, point, path_point.gradient, groups)
        # As for independent rows, a larger correction means that the expansion has failed.
        bound = 1 + 2 * (len(point) - 1) / np.sqrt(self.level_counts[groups])
        correction: Array = np.clip(log_ratio / root, -bound, bound)
        return correction


class _PriorModifiedRootMethod(ProfilePathMethod):
    name = "rstar"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        if solution.objective_factory:
            return NonRegularError('r* does not apply, since the estimator is not "mle". Use method="auto".')
        return self.find_capability_obstacle(solution, SupportsRandomEffects)


RSTAR_BY_PRIOR: ProfilePathMethod = _PriorModifiedRootMethod(_PriorModifiedRoot)
