"""Posterior quantiles by a third-order Laplace approximation along the profile path (DiCiccio and Martin, 1991).

The tail probability of a target is that of r* = r + log(q / r) / r, so the shared inverter finds its quantiles.
"""

from __future__ import annotations

import numpy as np

from wilks.inference.posterior.density import FullPosteriorDensity, PosteriorDensity
from wilks.inference.posterior.grid import PosteriorStatus
from wilks.inference.posterior.mode import PosteriorMode
from wilks.inference.posterior.propriety import is_improper
from wilks.inference.profile import ProfilePathMethod
from wilks.inference.rstar import CorrectedRoot
from wilks.inference.targets import Quantity
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import dot, get_diagonal, invert_positive_definite, matvec
from wilks.numerics.special import get_scipy_special
from wilks.optimize.diagnosis import Status
from wilks.optimize.profile_path import PathPoint, ProfilePath

_MIN_CONSTRAINT_DISTANCE = 4.0
"""Standard deviations between the mode and a constraint, beyond which the excluded mass is negligible."""
_MAX_RELATIVE_SD = 0.05
"""As a fraction of the longest Newton step: an sd of 0.15 on a log scale, below which skewness is slight."""


class _PosteriorModifiedRoot(CorrectedRoot):
    """The Bayesian r*, whose q involves the prior and the determinant of the nuisance information."""

    def __init__(self, solution: Solution, path: ProfilePath) -> None:
        density = solution.objective
        assert isinstance(density, PosteriorDensity)
        super().__init__(path)
        self.density = density
        log_prior = self._compute_numeric_log_prior(solution.point, solution.group_indices)
        self.log_scale = log_prior - 0.5 * invert_positive_definite(solution.information)[1]

    def _compute_numeric_log_prior(self, point: Array, groups: Array) -> Array:
        is_in_objective = isinstance(self.density, FullPosteriorDensity)
        return np.zeros(len(groups)) if is_in_objective else self.density.compute_numeric_log_prior(point, groups)

    def _compute_correction(self, path_point: PathPoint) -> Array:
        root, groups = path_point.signed_root, path_point.groups
        log_ratio = np.log(path_point.profile_derivative / root) + 0.5 * path_point.nuisance_log_determinant
        return (log_ratio + self.log_scale[groups] - self._compute_numeric_log_prior(path_point.point, groups)) / root


def compute_laplace_status(solution: Solution, density: PosteriorDensity, mode: PosteriorMode) -> Array:
    """Return each group's `PosteriorStatus` under the approximation."""
    groups, usable = solution.group_indices, mode.converged.copy()
    for constraint in density.constraints:
        gradient = constraint.target.compute_value_and_gradient(mode.point, groups)[1]
        sd = np.sqrt(dot(gradient, matvec(mode.covariance, gradient)))
        usable &= constraint.compute_slack(mode.point, groups) >= _MIN_CONSTRAINT_DISTANCE * sd
    status = np.where(usable, PosteriorStatus.OK, PosteriorStatus.FAILED)
    if density.prior.is_proper:
        return status
    # Without a mode, the prior fails to make a likelihood with a boundary maximum decay.
    improper = ~mode.converged & (solution.status == Status.BOUNDARY)
    improper |= is_improper(density, mode.point, groups)
    return np.where(improper, PosteriorStatus.IMPROPER, status)


def is_approximately_normal(density: PosteriorDensity, mode: PosteriorMode) -> Array:
    """Return whether each group's posterior is narrow on every log or logit scale."""
    return np.asarray((np.sqrt(get_diagonal(mode.covariance)) < _MAX_RELATIVE_SD * density.max_step).all(0))


def compute_laplace_quantiles(
    solution: Solution, density: PosteriorDensity, mode: PosteriorMode, usable: Array, quantity: Quantity, levels: Array
) -> Array:
    """Return the target's quantiles, (levels, groups), in the `usable` groups."""
    mode_solution = Solution(
        solution.specification,
        density.model,
        point=mode.point,
        loglik=solution.loglik,
        information=invert_positive_definite(mode.covariance)[0],
        covariance=mode.covariance,
        status=np.where(usable, Status.OK, Status.NOT_CONVERGED),
        boundary_signs=np.zeros(mode.point.shape, dtype=np.int8),
        objective_factory=lambda model: density if model is density.model else type(density)(model, density.prior),
    )
    # The inverter takes critical values in pairs.
    critical_values = -get_scipy_special().ndtri(np.pad(levels, (0, len(levels) % 2), "edge")).reshape(-1, 2, 1)
    method = ProfilePathMethod(_PosteriorModifiedRoot)
    quantiles = method.find_limits(mode_solution, [quantity] * len(critical_values), critical_values)
    return quantiles.reshape(-1, len(usable))[: len(levels)]
