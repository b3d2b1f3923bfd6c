"""The Wald test of several targets, which remains valid with a sandwich covariance."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wilks.errors import DataError, NonRegularError
from wilks.inference.jackknife import JACKKNIFE, compute_jackknife_errors
from wilks.inference.joint.calibration import JointTestResult
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import (
    compute_scaled_eigenpairs,
    dot,
    invert_positive_definite,
    matmul,
    matvec,
    transform_covariance,
)
from wilks.numerics.special import get_scipy_special
from wilks.optimize.diagnosis import Status


def run_joint_wald_test(
    solution: Solution,
    tested: Sequence[tuple[Quantity, float]],
    maintained: Sequence[tuple[Quantity, float]],
    method: str,
) -> JointTestResult:
    """Test the part of `tested` that is orthogonal to `maintained`. A sandwich covariance gives an F test."""
    df, hypothesis, special = len(tested), [*tested, *maintained], get_scipy_special()
    targets = [quantity.compile_target(solution.model) for quantity, _ in hypothesis]
    evaluations = [target.compute_value_and_gradient(solution.point, solution.group_indices) for target in targets]
    residuals = np.array([value - null for (value, _), (_, null) in zip(evaluations, hypothesis, strict=True)])
    gradients = np.array([gradient for _, gradient in evaluations])
    if np.any(solution.status != Status.OK):
        errors = [compute_estimate_and_error(solution, quantity)[1] for quantity, _ in hypothesis]
        residuals[np.isnan(errors)] = np.nan
    if maintained:
        joint = solution.transform_covariance(gradients, is_model_based=True)
        slopes = matmul(joint[:df, df:], invert_positive_definite(joint[df:, df:])[0])
        residuals = residuals[:df] - matvec(slopes, residuals[df:])
        gradients = gradients[:df] - matmul(slopes, gradients[df:])
    covariance, covariance_df = solution.transform_covariance(gradients), solution.df
    statistic = dot(residuals, matvec(invert_positive_definite(covariance)[0], residuals))
    if uses_jackknife := method != "wald" and JACKKNIFE.find_obstacle(solution, tested[0][0]) is None:
        statistic, covariance_df = _compute_jackknife_statistic(solution, residuals, gradients, covariance)
    if solution.df is None or covariance_df is None:
        pvalue: Array = special.chdtrc(df, statistic)
    else:
        # With the jackknife, Hotelling's F rejects 0-3% of true hypotheses, and the plain F 6-11%. A loss of half of
        # Hotelling's degrees of freedom gives 1-6%. See benchmarks/coverage_tests.py.
        residual_df = np.where(solution.df >= df, covariance_df - (df - 1) / (1 + uses_jackknife), np.nan)
        factor = 1 if uses_jackknife else residual_df / covariance_df
        pvalue = special.fdtrc(df, np.maximum(residual_df, 1), statistic * factor / df)
    if len(pvalue) == 1 and np.isnan(pvalue[0]) and (df > 1 or maintained):
        if np.isnan(residuals).any():
            raise NonRegularError("A target has no standard error in this fit, so the joint Wald test does not apply.")
        raise DataError(f"There are too few clusters or rows to estimate the sandwich covariance of {df} targets.")
    return JointTestResult(statistic, df, pvalue, np.full(len(pvalue), "jackknife" if uses_jackknife else "wald"))


def _compute_jackknife_statistic(
    solution: Solution, residuals: Array, gradients: Array, covariance: Array
) -> tuple[Array, Array]:
    """Return the sum of squared jackknife t statistics of uncorrelated contrasts, and their mean degrees of freedom.

    The contrasts diagonalize both the sandwich and the model's covariance, so they depend only on the hypothesis.
    """
    eigenvalues, vectors = compute_scaled_eigenpairs(solution.transform_covariance(gradients, is_model_based=True))
    whitening = (vectors / np.sqrt(eigenvalues)).swapaxes(0, 1)
    rotation = np.linalg.eigh(np.nan_to_num(transform_covariance(whitening, covariance)).T).eigenvectors.T
    contrasts = matmul(rotation, whitening)
    results = [compute_jackknife_errors(solution, gradient) for gradient in matmul(contrasts, gradients)]
    errors, df = map(np.array, zip(*results, strict=True))
    differences = matvec(contrasts, residuals)
    statistics = differences / np.where(differences > 0, errors[:, 0], errors[:, 1])
    return np.square(statistics).sum(0), 1 / np.mean(1 / df, axis=0)
