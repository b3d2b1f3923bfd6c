"""Maximum likelihood and REML with random effects: the search, the choice of quadrature rule, and the boundaries."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from wilks.data.dataset import Dataset
from wilks.errors import DataError
from wilks.models.mixed import diagnosis
from wilks.models.mixed.quadrature import QuadratureIntegrator
from wilks.models.mixed.search import (
    MAX_DIMENSION,
    SearchObjective,
    list_node_counts,
    maximize_with_accurate_rule,
    search_near_zero,
)
from wilks.models.mixed.solution import MixedSolution, build_solution
from wilks.models.mixed.specification import MixedSpecification
from wilks.models.mixed.starting_values import fit_independent_rows, initialize_model
from wilks.models.regression.maximum import build_response_notes
from wilks.models.search import find_maximum
from wilks.models.solution import Solution
from wilks.numerics.arrays import any_true, ignore_float_errors
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.threads import limit_blas_threads
from wilks.optimize.diagnosis import Status, set_status_where

if TYPE_CHECKING:
    from wilks.models.mixed import component_search, correction
    from wilks.models.mixed.laplace import LaplaceIntegrator
else:
    component_search = LazyModule("wilks.models.mixed.component_search")
    correction = LazyModule("wilks.models.mixed.correction")

_MAX_QUADRATURE_ERROR = 0.05
"""If the largest rule is less accurate than this, the estimates could be wrong by a tenth of their standard errors."""
_KINK_NODES_PER_DIMENSION, _MAX_KINK_NODES = 1001, 40_000
"""The error from the kinks is then about 1e-5 in each cluster, and of either sign."""


@find_maximum.register(MixedSpecification)
@ignore_float_errors
def estimate_mixed_model(specification: MixedSpecification, data: Dataset) -> MixedSolution:
    """Fit every group. A group that fails gets a status, and the first failure a message."""
    with limit_blas_threads(data.design_size):
        model, start, scales, independent_fit = (
            component_search.initialize_from_search(specification, data)
            if specification.has_unlabeled_components
            else initialize_model(specification, data, fit_independent_rows(specification, data))
        )
        is_restricted = specification.estimator == "reml"
        if is_restricted and not model.has_normal_rows:
            raise DataError(
                'estimator="reml" needs a normal response with the identity link, and without censoring or truncation. '
                'Use estimator="mle".'
            )
        status, design_message = diagnosis.check_identifiability(model, independent_fit)
        selects_rule = not model.node_counts.any() and len(model.factors) == 1
        if not model.node_counts.any() and (widest := max(f.dimension for f in model.factors)) > MAX_DIMENSION:
            raise DataError(
                f"An accurate integral over {widest} effects of one level needs too many nodes; the limit is "
                f"{MAX_DIMENSION} effects. Use fewer, or accept Laplace's approximation with quadrature_points=1."
            )
        if not model.node_counts.any():
            first_count = list_node_counts(model)[0] if selects_rule else 1
            model.node_counts = np.full(data.group_count, first_count)
        objective = SearchObjective(model.integrator, scales, is_restricted, model.min_level_counts)
        start = np.where(status == Status.OK, objective.convert_from_entries(start), np.nan)
        model.integrator.stores_modes = True
        if selects_rule:
            result, errors = maximize_with_accurate_rule(model, objective, start)
        else:
            result, errors = objective.maximize(start, independent_fit.group_indices), np.zeros(data.group_count)
        if not is_restricted:
            search_near_zero(objective, result, independent_fit.point, independent_fit.loglik)
        model.integrator.stores_modes = False
        solution = build_solution(specification, model, objective, result)
        solution.status = np.where(status != Status.OK, status, solution.status)
        solution.failure_message = design_message or solution.failure_message
        if any_true(is_inaccurate := solution.is_usable & (errors > _MAX_QUADRATURE_ERROR)):
            solution.status = set_status_where(solution.status, is_inaccurate, Status.NOT_CONVERGED)
            solution.failure_message = diagnosis.describe_quadrature_failure(model, errors[is_inaccurate][0])
        is_violated, message = diagnosis.find_range_violations(model, solution.point)
        if any_true(is_violated := is_violated & (status == Status.OK)):
            solution.status = set_status_where(solution.status, is_violated, Status.INVALID_DATA)
            solution.failure_message = message
        if specification.quadrature_points is None and not selects_rule and not model.has_normal_rows:
            solution = correction.correct_laplace_bias(solution)
        if model.rows.has_kinks:
            solution = _remove_smoothing_error(solution, independent_fit)
        if specification.has_unlabeled_components:
            solution = component_search.reject_unsound_components(solution, design_message is not None)
        solution.notes = tuple(build_response_notes(specification.regression))
        return solution


def _remove_smoothing_error(solution: MixedSolution, independent_fit: Solution) -> MixedSolution:
    """Give `solution` the log-likelihood of the rows with their kinks, from a rule with very many nodes."""
    model, groups = solution.model, solution.group_indices
    entries = np.where(solution.is_usable, model.convert_to_entries(solution.point, groups), np.nan)
    if len(model.factors) == 1:
        node_count = min(_KINK_NODES_PER_DIMENSION, int(_MAX_KINK_NODES ** (1 / model.factors[0].dimension)))
        arguments = model.rows.remove_smoothing(), model.covariance, model.units, np.full(len(groups), node_count)
        loglik = QuadratureIntegrator(*arguments, True).compute_loglik(entries, groups)
    else:
        loglik, usable = solution.loglik.copy(), np.flatnonzero(solution.is_usable)
        integrator = cast("LaplaceIntegrator", model.integrator)
        loglik[usable] = integrator.estimate_logliks(entries[:, usable], usable, model.rows.exact_term).sum(0)
    # At sds of 0 the kinks remain, and the fit without effects has their exact maximum.
    loglik = np.maximum(loglik, independent_fit.loglik)
    model.loglik_offsets = loglik - solution.loglik
    return replace(solution, loglik=loglik)
