"""The default intervals of a moment fit: those of maximum likelihood, extended to contain the moment estimate.

No calibration of the moment estimate's own error covers in a skewed family, since a sample that lacks the tail
understates both the moments and their variance.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.estimation.dispatch import estimate_parameters
from wilks.inference.large_sample import MIN_UNCALIBRATED_SAMPLE_SIZE
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.models.partitioned_solution import GroupSubset
from wilks.models.solution import RowSolution, Solution, require_rows
from wilks.models.solution_cache import cache_by_solution
from wilks.numerics.arrays import Array, Numeric


@cache_by_solution
def _refit_by_likelihood(solution: RowSolution) -> Solution:
    return estimate_parameters(replace(solution.specification, estimator="mle"), solution.model.dataset)


def partition_by_likelihood_fit(solution: Solution) -> list[GroupSubset]:
    """Return the MLEs of the groups that take the likelihood's intervals, then any other groups; or no subset.

    A sandwich covariance disclaims the likelihood, and in a large sample the moment estimate is nearly normal.
    """
    is_selected = solution.is_usable & (solution.model.observation_counts < MIN_UNCALIBRATED_SAMPLE_SIZE)
    if solution.specification.use_sandwich or not is_selected.any():
        return []
    refit = _refit_by_likelihood(require_rows(solution, 'estimator="moments"'))
    if not (is_selected := is_selected & refit.is_usable).any():
        return []
    subsets = (np.flatnonzero(is_selected), refit), (np.flatnonzero(~is_selected), solution)
    return [(groups, source.select_groups(groups)) for groups, source in subsets if len(groups)]


def find_values_between_estimates(solution: Solution, refit: Solution, quantity: Quantity, value: Numeric) -> Array:
    """Return the groups in which every extended interval contains `value`, so that its two-sided p-value is 1."""
    first, second = (compute_estimate_and_error(each, quantity)[0] for each in (solution, refit))
    is_between: Array = (np.minimum(first, second) <= value) & (value <= np.maximum(first, second))
    return is_between
