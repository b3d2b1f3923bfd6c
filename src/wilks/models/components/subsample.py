"""The check that a search on a subsample has missed no outlying rows, and a subsample that includes them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.data.dataset import Dataset, select_subsample_indices
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.numerics.arrays import Array
from wilks.optimize.multistart import select_top_per_group

_MAX_DISPLACEMENT = 5.0
"""In standard errors of the subsample. Sampling error alone rarely moves an estimate this far."""
_OUTLIER_COUNT = 256
"""The least probable rows that are kept. Any cluster that is much larger is in the rest of the subsample too."""


def find_displaced_groups(model: Likelihood, starts: Array, solution: LikelihoodSolution, fractions: Array) -> Array:
    """Return the groups whose maximum is far from `starts`, the maximum for these `fractions` of their rows."""
    reference_values, point = np.split(starts, [len(model.reference_values)])
    estimates = model.with_dataset(model.dataset, reference_values).compute_parameters(point)[0]
    is_far = np.abs(solution.estimates - estimates) * np.sqrt(fractions) > _MAX_DISPLACEMENT * solution.standard_errors
    return np.flatnonzero((fractions < 1) & (is_far.any(0) | ~solution.is_usable))


def subsample_with_outliers(model: Likelihood, starts: Array, row_count: int) -> Dataset:
    """Return the rows that are least probable at `starts`, and `row_count` more that are weighted for the rest."""
    reference_values, point = np.split(starts, [len(model.reference_values)])
    dataset, groups = model.dataset, model.dataset.compute_group_indices()
    values = {**dataset.columns, **model.with_dataset(dataset, reference_values).compute_row_parameters(point)}
    log_densities = model.parametrization.family.evaluate_formula("log_density", values, dataset.columns["x"])
    sizes, factors = np.minimum(dataset.group_sizes, row_count), np.zeros(dataset.row_count)
    factors[select_subsample_indices(dataset.group_sizes, sizes)] = (dataset.group_sizes / sizes).repeat(sizes)
    factors[select_top_per_group(groups, -np.nan_to_num(log_densities), _OUTLIER_COUNT)] = 1.0
    rows = np.flatnonzero(factors)
    subsample = dataset.select_rows(rows, np.bincount(groups[rows], minlength=dataset.group_count))
    return replace(subsample, weights=subsample.row_weights * factors[rows])
