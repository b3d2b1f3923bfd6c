"""Rows whose log-density has a kink, such as Laplace's. Their integral over the effects is smooth all the same.

Each |u| is replaced by h s(u / h), with s(t) = t erf(t / √2) + a φ(t), over a fraction of the width of the cluster's
posterior. With a near 1 the differences from |u| cancel in the integral, to third order in h.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wilks.data.dataset import CENSORING_MASK, EXACT, Dataset
from wilks.errors import DataError
from wilks.families.family import Family
from wilks.families.kinks import replace_absolute_values
from wilks.models.mixed.factors import GroupingFactor, find_clusters
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.numerics.arrays import Array
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.functions import absolute, erf, exp, logaddexp
from wilks.symbolic.graph import Call, Expr, make_symbol

WIDTH = "@kink width"
"""The column of each row's h, as a change of its log-density."""
_RELATIVE_WIDTH = 0.4
"""In posterior sds. Gauss-Hermite rules resolve it from about 60 nodes."""
_MAX_WIDTH = 0.3
"""In a very small cluster, a greater width would bias the scale by over 0.1%."""


class Smoothing(NamedTuple):
    """h is `width_factor` times `WIDTH`, and a is `amplitude` + `amplitude_slope` * h."""

    width_factor: float
    amplitude: float
    amplitude_slope: float


NARROW = Smoothing(1.0, 1.0, -math.sqrt(8 / math.pi) / 3)
"""With this slope, the score of a Laplace scale is unbiased to one more order."""
WIDE = Smoothing(4.0, 2.0, 0.0)
"""The convolution with a normal density, which is convex. Its curvature at a mode measures the posterior's width."""


def has_kinks(family: Family) -> bool:
    """Return whether a row's log-density has a kink, also if a nonlinear formula gives its position."""
    return not family.discrete and family.without_formula.has_kinks


def compute_widths(factors: Sequence[GroupingFactor], dataset: Dataset) -> Array:
    """Return `WIDTH`. In these units, the posterior sd of a cluster of m rows is at most about 1 / √m."""
    clusters = (find_clusters(factor, dataset)[0] for factor in factors)
    variances = sum(1 / np.bincount(codes, dataset.weights)[codes] for codes in clusters)
    widths: Array = np.minimum(_RELATIVE_WIDTH * np.sqrt(variances), _MAX_WIDTH)
    return widths


def smooth_term(model: RegressionLikelihood, kind: int, smoothing: Smoothing | None) -> Expr:
    """Return the log-likelihood of a row of this `kind`. A tail probability has no kink, although it has branches."""
    term = model.get_loglik_term(kind)
    if smoothing is None or kind & CENSORING_MASK != EXACT:
        return term
    log_density = model.get_loglik_term(EXACT)
    if (smoothed := _smooth_log_density(log_density, smoothing)) is log_density:
        raise DataError("For random terms, write the density's kink with abs(), minimum() or maximum().")
    return smoothed + (term - log_density)


@lru_cache(maxsize=64)
def _smooth_log_density(log_density: Expr, smoothing: Smoothing) -> Expr:
    if isinstance(log_density, Call) and log_density.function is logaddexp:  # Each component has its own units.
        return logaddexp(*(_smooth_log_density(each, smoothing) for each in log_density.children))
    distances: dict[str, Expr] = {}

    def name_absolute_value(distance: Expr) -> Expr:
        if "x" not in distance.free_names or len(distance.free_names) == 1:
            return absolute(distance)
        distances[name := f"@absolute {len(distances)}"] = distance
        return make_symbol(name)

    template, replacements = replace_absolute_values(log_density, name_absolute_value), {}
    if not distances:
        return log_density
    width = smoothing.width_factor * make_symbol(WIDTH)
    amplitude = (smoothing.amplitude + smoothing.amplitude_slope * width) / math.sqrt(math.tau)
    for name, distance in distances.items():
        # s is even, so the sign of the slope matters only in the factor that restores the units.
        slope = substitute_symbols(differentiate(template, name), dict.fromkeys(distances, 0.0))
        t = distance * slope / width
        replacements[name] = (t * erf(t / math.sqrt(2)) + amplitude * exp(-(t**2) / 2)) * width / absolute(slope)
    return substitute_symbols(template, replacements)
