"""The dispersion of Poisson or binomial counts about their levels' effects, and the quasi-likelihood fit."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from wilks.data.designs.specification import EncodedRows
from wilks.estimation.dispersion import Dispersion, compute_dispersion, has_counts_with_effects
from wilks.estimation.overdispersion import DISPERSION_RATIO_THRESHOLD
from wilks.models.effects_solution import EffectsSolution
from wilks.models.parametrization import format_row_parameter
from wilks.models.solution import RowSolution
from wilks.models.solution_cache import cache_by_solution
from wilks.numerics.arrays import Array, ignore_float_errors
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.graph import make_symbol

_MAX_REFITS, _DISPERSION_TOLERANCE = 6, 0.03
"""The effects of small clusters absorb part of the dispersion until it is allowed for, so its estimate is iterated."""


class RowInfluence(NamedTuple):
    """How the natural parameter of each row that is in memory depends on the estimates and on its own count."""

    rows: RowSolution
    """With the effects at their modes."""
    gradients: Array
    """(coordinates, rows)."""
    norms: Array
    """(2, rows): the leverage over the count's variance, through the effects alone and through the estimates too."""
    dispersion: Dispersion


class QuasiFit(NamedTuple):
    """The maximum of the likelihood in which each row's term is divided by its group's entry in `dispersions`."""

    solution: EffectsSolution[Any]
    dispersions: Array
    influence: RowInfluence


@ignore_float_errors
def _measure_influence(solution: EffectsSolution[Any], dispersions: Array) -> RowInfluence:
    """Return the influence of the rows in a `solution` that was fitted with these `dispersions`."""
    rows, dataset = solution.condition_on_modes(), solution.model.conditional_model.dataset
    family, groups = rows.model.parametrization.family, dataset.compute_group_indices()
    encoded = EncodedRows.from_dataset(dataset)
    columns = {name: dataset.columns[name] for name in family.columns[1:]}
    points = solution.build_points(encoded, groups, columns, solution.encode_levels(None))
    symbols = {name: make_symbol(format_row_parameter(name)) for name in family.ranges}
    mean, sd = (substitute_symbols(family.get_formula(kind), symbols) for kind in ("mean", "sd"))
    # The derivative of the mean in the natural parameter is the variance.
    count_variances = points.compute_values(sd**2)
    gradients = np.nan_to_num(points.differentiate_values(mean) / count_variances)
    norms = np.nan_to_num(points.compute_conditional_variances(mean) / count_variances**2) + np.zeros((2, 1))
    for gradient, covariances in zip(gradients, solution.covariance, strict=True):
        norms[1] += gradient * (covariances[:, groups] * gradients).sum(0)
    norms = np.nan_to_num(norms) / dispersions[groups]
    return RowInfluence(rows, gradients, norms, compute_dispersion(rows.model, rows.point, 0.0, norms[1]))


@cache_by_solution
def estimate_conditional_dispersion(solution: EffectsSolution[Any]) -> Dispersion:
    """Return Pearson's dispersion at the modes of the effects, whose degrees of freedom allow for their shrinkage."""
    if not solution.is_usable.any():
        return Dispersion(solution.loglik * np.nan, solution.loglik * np.nan, solution.is_usable)
    dispersion = _measure_influence(solution, np.ones(len(solution.status))).dispersion
    return dispersion._replace(is_significant=dispersion.is_significant & solution.is_usable)


@cache_by_solution
def fit_quasi_likelihood(solution: EffectsSolution[Any]) -> QuasiFit:
    """Return the fit at each group's estimated dispersion, or at 1 if that is less."""
    dispersions = np.fmax(estimate_conditional_dispersion(solution).ratio, 1.0)
    for _ in range(_MAX_REFITS):
        refit = solution.refit_with_dispersions(dispersions)
        fit = QuasiFit(refit, dispersions, _measure_influence(refit, dispersions))
        updated = np.fmax(fit.influence.dispersion.ratio, 1.0)
        if not (is_changed := np.abs(updated / dispersions - 1) > _DISPERSION_TOLERANCE).any():
            break
        dispersions = np.where(is_changed, updated, dispersions)
    return fit


def build_dispersion_notes(solution: Any) -> list[str]:
    """Return a note if the counts of any group are clearly overdispersed within their levels."""
    if not has_counts_with_effects(solution):
        return []
    ratio, _, is_significant = estimate_conditional_dispersion(solution)
    if not (count := np.count_nonzero(is_significant & (ratio > DISPERSION_RATIO_THRESHOLD))):
        return []
    family = solution.model.conditional_model.family
    diagnosis = f"In {count:,} of the groups the counts are overdispersed within levels for the {family.name} family"
    if len(ratio) == 1:
        diagnosis = (
            f"The counts are overdispersed: within a level they vary {ratio[0]:,.1f} times as much as the "
            f"{family.name} family allows"
        )
    alternative = "beta_binomial" if "trials" in family.columns else "negative_binomial"
    return [
        f'{diagnosis}. The default intervals and tests allow for that (method "quasi"), but the standard errors and '
        f"the estimated sds do not. Try the {alternative} family."
    ]
