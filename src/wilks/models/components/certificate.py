"""A check that one maximum of a mixture is very unlikely to have a rival, so that no further start need be tried.

If two components fit much better than one, are well separated, and describe the rows at every scale, then a maximum of
similar height has nearly the same density, and so the same components. In simulations with skewed, heavy-tailed and
clustered components, none of 1,726 maxima that met these conditions had a higher rival.
"""

from __future__ import annotations

from typing import cast

import numpy as np

from wilks.families.combinators.components import ComponentFamily
from wilks.models.components.breakpoints import find_breakpoints
from wilks.models.components.diagnosis import compute_memberships
from wilks.models.independent.likelihood import Likelihood
from wilks.models.independent.maximum import estimate_by_maximum_likelihood
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import Array, any_true
from wilks.numerics.special import get_scipy_special

_MAX_MISCLASSIFICATION = 0.07
"""The expected fraction of rows in the wrong component. Two equal normals that are 3 sds apart have this much."""
_MISCLASSIFICATION_PER_ROOT_N = 0.0023
"""Chance creates more maxima in a small sample, so its limit is this times sqrt(n): 0.04, or 3.5 sds, at 300 rows."""
_CHANCE_SCAN_EXCESS = 5.0
"""The largest log-likelihood ratio of a window exceeds log(n) by more than this in few samples from the model."""
_MIN_LOGLIK_GAIN = 30.0
"""Over one component. With less, a narrow component on top of a wide one can fit as well as two side by side."""
_SMOOTH_TEST_DEGREE, _MAX_SMOOTH_STATISTIC = 10, 7.0
"""Neyman's smooth test, which most samples from the model pass. Separated ones with a higher maximum exceeded 8."""


def can_certify(model: Likelihood) -> bool:
    """Return whether the model is two components of one smooth, continuous family, for complete, unweighted rows."""
    family, dataset = cast(ComponentFamily, model.family), model.dataset
    is_plain = model.has_iid_rows and dataset.kinds is None and dataset.weights is None and not family.discrete
    is_exchangeable = len(family.mixture_terms) == 2 and len(family.find_exchangeable_classes()) == 1
    return is_plain and is_exchangeable and not find_breakpoints(model.parametrization)


def certify_maxima(model: Likelihood, point: Array, min_count: int) -> Array:
    """Return the groups whose components are well separated, have `min_count` rows, and fit every window of rows."""
    dataset, memberships = model.dataset, compute_memberships(model, point)
    family, x, values = model.parametrization.family, dataset.columns["x"], model.compute_row_parameters(point)
    is_certified: Array = dataset.sum_by_group(memberships).min(0) >= min_count
    max_fractions = np.minimum(_MAX_MISCLASSIFICATION, _MISCLASSIFICATION_PER_ROOT_N * np.sqrt(dataset.n))
    is_certified &= dataset.sum_by_group(memberships.min(0)) < max_fractions * dataset.n
    if not any_true(is_certified):
        return is_certified
    source = cast(ComponentFamily, model.family).get_source(0)
    single_loglik = estimate_by_maximum_likelihood(ModelSpecification(source), dataset).loglik
    is_certified &= (
        dataset.sum_by_group(family.evaluate_formula("log_density", values, x)) > single_loglik + _MIN_LOGLIK_GAIN
    )
    levels, degrees = family.evaluate_formula("cdf", values, x), np.arange(1, _SMOOTH_TEST_DEGREE + 1)[:, None]
    totals = dataset.sum_by_group(get_scipy_special().eval_legendre(degrees, 2 * levels - 1))
    is_certified &= ((2 * degrees + 1) * totals**2).sum(0) < _MAX_SMOOTH_STATISTIC * dataset.n
    is_certified &= _compute_scan_statistics(levels, dataset.group_sizes) < np.log(dataset.n) + _CHANCE_SCAN_EXCESS
    return is_certified


def _compute_scan_statistics(levels: Array, sizes: Array) -> Array:
    """Return each group's largest binomial log-likelihood ratio, over windows of 1, 2, 4, ... gaps between `levels`."""
    group_indices = np.arange(len(sizes))
    groups = np.concatenate([group_indices.repeat(sizes), group_indices, group_indices])
    levels = np.concatenate([levels, np.repeat([0.0, 1.0], len(sizes))])
    order = np.lexsort((levels, groups))
    groups, levels = groups[order], levels[order]
    gap_counts = 2 ** np.arange(int(sizes.max()).bit_length() - 1)[:, None]
    ends = np.minimum(np.arange(len(levels)) + gap_counts, len(levels) - 1)
    totals, probabilities = sizes[groups] + 1, levels[ends] - levels
    fractions = gap_counts / totals
    ratios = fractions * np.log(fractions / probabilities) + (1 - fractions) * np.log(
        (1 - fractions) / (1 - probabilities)
    )
    is_window = (groups[ends] == groups) & (ends - np.arange(len(levels)) == gap_counts) & (fractions <= 0.5)
    statistics: Array = np.maximum.reduceat(
        np.where(is_window, totals * ratios, 0.0).max(0), np.cumsum(sizes + 2) - sizes - 2
    )
    return statistics
