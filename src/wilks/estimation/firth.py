"""Firth's estimator for canonical links: the maximum of the likelihood times Jeffreys' prior."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from wilks.data.dataset import Dataset
from wilks.data.deferred_designs import DeferredDesigns
from wilks.errors import DataError
from wilks.models.independent.likelihood import LikelihoodSolution
from wilks.models.regression.jeffreys_penalty import PenalizedLikelihood, derive_canonical_information
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.maximum import initialize_regression
from wilks.models.regression.structure import Regression
from wilks.models.solution import ModelSpecification, Solution, compute_newton_tolerance
from wilks.numerics.arrays import Array
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.linalg import invert_positive_definite
from wilks.numerics.threads import limit_blas_threads
from wilks.optimize.diagnosis import Status, diagnose_convergence
from wilks.optimize.newton import maximize_objective

if TYPE_CHECKING:
    from wilks.models.wide import groups as wide_groups
    from wilks.models.wide import maximum as wide
    from wilks.models.wide import penalized
else:
    wide, penalized = LazyModule("wilks.models.wide.maximum"), LazyModule("wilks.models.wide.penalized")
    wide_groups = LazyModule("wilks.models.wide.groups")

_NOTE = "These are Firth's bias-reduced estimates. Intervals and tests use the penalized likelihood; loglik does not."


def estimate_by_firth(specification: ModelSpecification, dataset: Dataset) -> LikelihoodSolution:
    """Fit every group by maximizing the penalized likelihood."""
    regression = specification.regression
    with limit_blas_threads(dataset.design_size):
        if not isinstance(dataset.designs, DeferredDesigns) or not wide.has_sparse_search(regression, dataset):
            model, start = initialize_regression(specification, dataset)
            _validate_model(model.regression, dataset)
            return _maximize_penalized_likelihood(specification, model, start)
        _validate_model(regression, dataset)
        if dataset.group_count > 1:
            return wide_groups.fit_each_group(estimate_by_firth, specification, dataset)
        solution = penalized.fit_penalized_regression(specification, *wide.compute_wide_start(specification, dataset))
        solution.notes = (_NOTE,)
        return solution


def _validate_model(regression: Regression, dataset: Dataset) -> None:
    """Raise DataError unless the penalty is that of one canonical parameter, in complete rows."""
    if derive_canonical_information(regression.parametrization) is None:
        raise DataError(
            'estimator="firth" needs a single free parameter with its canonical link, as in a logistic or Poisson fit, '
            f'which this {regression.family.name} model does not have. Use estimator="mle", whose intervals allow for '
            "its bias."
        )
    if dataset.kinds is not None or dataset.has_sampling_weights:
        raise DataError('estimator="firth" does not support censoring, truncation or sampling weights.')


def _maximize_penalized_likelihood(
    specification: ModelSpecification, model: RegressionLikelihood, start: Array
) -> LikelihoodSolution:
    """Return the penalized maximum, with the covariance of the unpenalized likelihood."""
    dataset = model.dataset
    objective, groups = PenalizedLikelihood(model), np.arange(dataset.group_count)
    result = maximize_objective(objective, start, groups, compute_newton_tolerance(dataset))
    status, boundary_signs, _ = diagnose_convergence(objective, result, groups)
    evaluation = model(result.point, groups)
    covariance, log_determinant = invert_positive_definite(evaluation.information)
    if (is_singular := np.isnan(log_determinant)).any():
        unpenalized = diagnose_convergence(model, result._replace(converged=np.ones(len(groups), dtype=bool)), groups)
        status[is_singular] = Status.NOT_IDENTIFIABLE
        boundary_signs = np.where(is_singular, unpenalized.boundary_signs, boundary_signs)
    status[dataset.group_sizes == 0] = Status.INVALID_DATA
    loglik, information = evaluation.value, evaluation.information
    solution = Solution(specification, model, result.point, loglik, information, covariance, status, boundary_signs)
    return replace(solution, notes=(_NOTE,), objective_factory=PenalizedLikelihood)
