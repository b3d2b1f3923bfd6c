"""The maximum product of spacings estimator (Cheng and Amin 1983).

Each density is replaced by the probability between neighboring values, which is at most 1, so the objective is bounded.
It is the likelihood of an interval-censored dataset.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from wilks.data.dataset import EXACT, Dataset
from wilks.errors import DataError
from wilks.estimation.identical_rows import validate_identical_rows
from wilks.families.family import Family
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.pseudo_likelihood import maximize_pseudo_likelihood
from wilks.models.simulation.rows import replace_responses
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import Array

_MIN_RELATIVE_SPACING = 3e-3
"""A spacing this short, relative to the scale on which the density varies, is its width times the density."""
_MIN_RELATIVE_SPACING_WITH_KINKS = 1e-6
"""The same for a density with a kink, across which the midpoint rule is less accurate."""
_SPACING_NOTE = (
    "The estimates maximize the product of spacings. The log-likelihood is its value there, not its maximum."
)


def estimate_by_maximum_spacing(specification: ModelSpecification, dataset: Dataset) -> LikelihoodSolution:
    """Fit every group by maximizing the product of spacings."""
    _validate_spacing_inputs(specification, dataset)
    build_objective = partial(_build_spacing_likelihood, family=specification.family)
    solution = maximize_pseudo_likelihood(specification, dataset, build_objective)
    return replace(solution, notes=(_SPACING_NOTE, *solution.notes))


def _validate_spacing_inputs(specification: ModelSpecification, dataset: Dataset) -> None:
    """Raise DataError unless the family is continuous and each group's rows are identically distributed."""
    if (family := specification.family).discrete:
        raise DataError(f'estimator="spacing" is for continuous families, and {family.name} is for counts.')
    if family.atom is not None:
        raise DataError(f'estimator="spacing" needs a family without a point mass, unlike {family.name}.')
    if specification.use_sandwich:
        raise DataError('estimator="spacing" has no sandwich covariance, since spacings are not independent rows.')
    validate_identical_rows(dataset, "spacing")


def _build_spacing_likelihood(model: Likelihood, family: Family) -> Likelihood:
    """Return the likelihood with spacings in place of the uncensored rows.

    A value that occurs m times gives weight m / 2 to the spacing on each side, so ties need no special case.
    """
    dataset = model.dataset
    rows, groups, x, counts = _count_unique_exact_values(dataset)
    is_first, is_last = np.diff(groups, prepend=-1) != 0, np.diff(groups, append=-1) != 0
    # As between tied values, the density replaces the spacing between a value and a truncation limit that equals it.
    lowest, highest = (np.broadcast_to(limit, dataset.row_count)[rows] for limit in dataset.truncation_limits)
    previous_values = np.where(is_first, np.where(x > lowest, -np.inf, x), np.roll(x, 1))
    weights = (counts + np.where(is_first, 1.0, np.roll(counts, 1))) / 2
    min_spacing = _MIN_RELATIVE_SPACING_WITH_KINKS if family.has_kinks else _MIN_RELATIVE_SPACING
    # The difference of two close probabilities would lose the digits that the derivatives need.
    is_narrow = x - previous_values < min_spacing * _compute_local_scale(x, is_first, is_last)
    midpoints = (x + previous_values) / 2
    censored = np.flatnonzero(dataset.censoring_codes != EXACT)
    lower, upper = (endpoint[censored] for endpoint in dataset.censoring_bounds)
    source = np.concatenate([rows, rows[is_last], censored])
    group_indices = dataset.compute_group_indices()[source]
    order = np.argsort(group_indices, kind="stable")
    lower = np.concatenate([np.where(is_narrow, midpoints, previous_values), x[is_last], lower])[order]
    upper = np.concatenate([np.where(is_narrow, midpoints, x), np.where(x < highest, np.inf, x)[is_last], upper])[order]
    censored_weights = dataset.row_weights[censored]
    layout = replace(
        dataset.select_rows(source[order], np.bincount(group_indices, minlength=dataset.group_count)),
        weights=np.concatenate([weights, (counts[is_last] + 1) / 2, censored_weights])[order],
    )
    return model.with_dataset(replace_responses(layout, family, lower, upper), model.reference_values)


def _count_unique_exact_values(dataset: Dataset) -> tuple[Array, Array, Array, Array]:
    """Return a row index, the group, the value and the count of each group's distinct uncensored values, sorted."""
    x, groups = dataset.columns["x"], dataset.compute_group_indices()
    rows = np.argsort(x)
    rows = rows[np.argsort(groups[rows], kind="stable")] if dataset.group_count > 1 else rows
    if dataset.kinds is not None:
        rows = rows[dataset.censoring_codes[rows] == EXACT]
    starts = np.flatnonzero((np.diff(x[rows], prepend=np.nan) != 0) | (np.diff(groups[rows], prepend=-1) != 0))
    weights = dataset.row_weights[rows]
    return rows[starts], groups[rows[starts]], x[rows[starts]], np.add.reduceat(weights, starts)


def _compute_local_scale(x: Array, is_first: Array, is_last: Array) -> Array:
    """Return each sorted value's distance to the value halfway, by rank, to the nearer extreme of its group."""
    indices, group_index = np.arange(len(x)), np.cumsum(is_first) - 1
    half = np.minimum(indices - indices[is_first][group_index], indices[is_last][group_index] - indices) // 2
    scale: Array = np.minimum(x - x[indices - half], x[indices + half] - x)
    return scale
