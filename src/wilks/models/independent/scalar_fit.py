"""The fit of one small group in Python floats, which skips the bookkeeping that is most of a batch's time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.solution import ModelSpecification, Solution, compute_newton_tolerance
from wilks.numerics.arrays import Numeric
from wilks.optimize.newton import SAFEGUARD_START_ITERATION, Safeguards, iterate_newton
from wilks.optimize.newton_backends import ScalarBackend
from wilks.optimize.objective import ScalarObjective

CovarianceFunction = Callable[[list[float], Numeric], Numeric | None]
"""(point, flat information) -> the flat covariance, or None if it is ill-conditioned. The covariance of the reported
parameters, their estimates and their standard errors may follow."""
_SINGLE_GROUP = np.zeros(1, dtype=np.intp)


def maximize_with_scalars(
    specification: ModelSpecification,
    model: Likelihood,
    evaluate: ScalarObjective,
    start: list[float],
    compute_covariance: CovarianceFunction,
) -> LikelihoodSolution | None:
    """Return the solution, or None unless Newton's method converges quickly to a well-conditioned interior maximum."""
    safeguards = Safeguards(model, _SINGLE_GROUP, compute_newton_tolerance(model.dataset), SAFEGUARD_START_ITERATION)
    if not (final := iterate_newton(ScalarBackend(model, evaluate), safeguards, start)):
        return None
    size, (point, loglik, packed, _) = len(start), final
    information = packed[1 + size :]
    try:
        covariances = compute_covariance(point, information)
    except (ArithmeticError, ValueError):  # Floats raise where arrays give NaN.
        return None
    if covariances is None:
        return None
    # The fields are views of two arrays, since each allocation costs about a hundredth of the fit.
    values, flags = np.concatenate(([*point, loglik], information, covariances)), np.zeros((1 + size, 1), np.int8)
    reported_offset = 1 + size + 2 * size * size
    matrices = values[1 + size : reported_offset].reshape(2, size, size, 1)
    solution = Solution(
        specification,
        model,
        values[:size, None],
        values[size : size + 1],
        matrices[0],
        matrices[1],
        flags[0],
        flags[1:],
    )
    if len(values) > reported_offset:
        reported = values[reported_offset:].reshape(-1, len(model.names), 1)
        solution.estimates_and_covariance = reported[-2], reported[:-2]
        solution.standard_errors = reported[-1]
    return solution
