"""Prediction limits for a new count, if the fitted counts vary more than a Poisson or a binomial allows."""

from __future__ import annotations

import numpy as np

from wilks.estimation.dispersion import Dispersion, estimate_dispersion, has_fixed_dispersion
from wilks.families.catalog import load_family
from wilks.families.family import Family, Values
from wilks.models.solution import RowSolution
from wilks.numerics.arrays import Array
from wilks.numerics.special import get_scipy_special

_MIN_VARIANCE_DEFICIT = 1e-9
"""A variance that is below the mean by a smaller fraction is a Poisson's, up to rounding error."""
_MAX_CORRELATION = 0.99
"""Between the trials of a beta-binomial. At 1 its shapes are 0."""


def find_dispersion(solution: RowSolution) -> Dispersion | None:
    """Return the dispersion of the counts, or None unless it is significant in some group."""
    if solution.model.has_parameter_dependent_support or not has_fixed_dispersion(solution.model):
        return None
    return dispersion if (dispersion := estimate_dispersion(solution)).is_significant.any() else None


def compute_dispersed_quantiles(
    family: Family, nodes: Values, weights: Array, levels: Array, ratio: Array, df: Array
) -> Array:
    """Return the quantiles of the gamma or beta mixture whose variance is `ratio` times that of the mixture at `nodes`.

    For the error of `ratio`, the sd also grows by Student's quantile on `df` over the normal one.
    """
    special, zeros = get_scipy_special(), np.zeros((len(weights), len(ratio)))
    means, sds = (family.evaluate_formula(kind, nodes) + zeros for kind in ("mean", "sd"))
    mean, level = weights @ means, np.minimum(levels.min(), 0.25)
    variance = (
        weights @ (sds**2 + (means - mean) ** 2) * ratio * (special.stdtrit(df, level) / special.ndtri(level)) ** 2
    )
    deficit = 1 - weights @ sds**2 / mean
    if not (deficit > _MIN_VARIANCE_DEFICIT).any():
        values = {"mean": mean, "size": mean**2 / (variance - mean)}
        return np.asarray(load_family("negative_binomial").evaluate_formula("quantile", values, levels[:, None]))
    trials = np.round(weights @ means**2 / (deficit * mean))
    correlation = np.fmin((variance / (mean * (1 - mean / trials)) - 1) / (trials - 1), _MAX_CORRELATION)
    values = {"p": mean / trials, "precision": 1 / correlation - 1, "trials": trials}
    return np.asarray(load_family("beta_binomial").evaluate_formula("quantile", values, levels[:, None]))
