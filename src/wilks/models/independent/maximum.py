"""Maximum likelihood for independent rows: choose the starting values and the search that the family needs."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from wilks.data.dataset import EXACT, Dataset
from wilks.models.independent.global_maximum import find_global_maximum
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.local_maximum import is_large_sample, update_reference_values
from wilks.models.independent.scalar_mle import fit_with_scalars
from wilks.models.independent.starting_values import compute_initial_reference_values
from wilks.models.maximization import maximize_likelihood, merge_solutions
from wilks.models.parametrization import Parametrization, get_default_parametrization
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import BLOCK_SIZE, Array, all_true, any_true
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.diagnosis import Status

if TYPE_CHECKING:
    from wilks.models.independent import ridge_search
    from wilks.models.independent.support import maximum as support_maximum
else:
    ridge_search = LazyModule("wilks.models.independent.ridge_search")
    support_maximum = LazyModule("wilks.models.independent.support.maximum")


def estimate_by_maximum_likelihood(specification: ModelSpecification, dataset: Dataset) -> LikelihoodSolution:
    """Fit every group, with the default start as a fallback where the user's `start` fails."""
    dataset = dataset.to_frequency_table() if specification.family.discrete else dataset
    solution = _fit_from_start(specification, dataset)
    if not specification.start:
        return solution
    if not len(groups := np.flatnonzero(~np.isin(solution.status, (Status.OK, Status.NON_REGULAR)))):
        return solution
    refit = _fit_from_start(replace(specification, start=None), solution.model.dataset.select_groups(groups))
    is_as_high = refit.loglik > solution.loglik[groups] - LOGLIK_TOLERANCE
    is_better = ~solution.is_usable[groups] | (refit.is_usable & is_as_high)
    if len(groups) == len(solution.status) and all_true(is_better):
        return replace(refit, specification=specification)
    if refit.model.parametrization is solution.model.parametrization:
        return merge_solutions(solution, groups, refit, is_better)
    return solution


def _fit_from_start(specification: ModelSpecification, dataset: Dataset) -> LikelihoodSolution:
    """Fit every group from the `start` of `specification`, or else from the family's starting values."""
    family, parametrization = specification.family, get_default_parametrization(specification.family)
    if solution := fit_with_scalars(specification, parametrization, dataset):
        return solution
    if family.support_parameters:
        return support_maximum.fit_parameter_dependent_support(specification, parametrization, dataset)
    initialize = _initialize_from_subsample if is_large_sample(dataset) else compute_initial_reference_values
    model = Likelihood(parametrization, dataset, initialize(specification, parametrization, dataset))
    solution = find_global_maximum(specification, model)
    if dataset.is_truncated and not family.has_kinks:
        solution = ridge_search.search_along_ridges(solution)
    return _retry_with_start_search(solution) if any_true(solution.status) else solution


def _retry_with_start_search(solution: LikelihoodSolution) -> LikelihoodSolution:
    """Refit from a searched start where the first may have caused the failure, as by giving a row zero density."""
    specification, model = solution.specification, solution.model
    needs_retry = is_unconverged = solution.status == Status.NOT_CONVERGED
    if not model.parametrization.family.shortcuts.start or specification.family.fixed_parameters:
        needs_retry = solution.status > Status.INVALID_DATA
    if not len(groups := np.flatnonzero(needs_retry)):
        return solution
    dataset = model.dataset.select_groups(groups)
    reference_values = compute_initial_reference_values(specification, model.parametrization, dataset, search=True)
    refit = find_global_maximum(specification, model.with_dataset(dataset, reference_values))
    is_higher = ~(solution.loglik[groups] > refit.loglik - LOGLIK_TOLERANCE)
    return merge_solutions(solution, groups, refit, (refit.status == Status.OK) & is_higher | is_unconverged[groups])


def _initialize_from_subsample(
    specification: ModelSpecification, parametrization: Parametrization, dataset: Dataset
) -> Array:
    """Return reference values for a large dataset, at the estimates from a subsample."""
    subsample = dataset.subsample_rows(BLOCK_SIZE)
    reference_values = compute_initial_reference_values(specification, parametrization, subsample)
    if specification.family.has_kinks:
        return reference_values  # Newton's method would stall at the kinks.
    is_plain = not specification.start and subsample.kinds is None
    if is_plain and not parametrization.build_totals_kernel(EXACT, weighted=False).accumulate:
        return reference_values  # An exponential family needs one pass from any nearby start.
    model = Likelihood(parametrization, subsample, reference_values)
    return update_reference_values(model, maximize_likelihood(model))
