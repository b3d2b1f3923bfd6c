"""The note for counts whose variance far exceeds that of their fitted family."""

from __future__ import annotations

import numpy as np

from wilks.data.dataset import Dataset
from wilks.estimation.dispersion import SMALL_VARIANCE, can_estimate_dispersion, estimate_dispersion
from wilks.families import catalog
from wilks.families.expectation_nodes import compute_expectation_nodes
from wilks.models.independent.maximum import estimate_by_maximum_likelihood
from wilks.models.solution import ModelSpecification, RowSolution
from wilks.numerics.arrays import Array
from wilks.numerics.special import get_scipy_special
from wilks.optimize.diagnosis import Status
from wilks.symbolic.graph import make_number

DISPERSION_RATIO_THRESHOLD = 1.5
"""A Pearson dispersion at which the standard errors are about a fifth too small."""
_SIGNIFICANCE_LEVEL = 1e-3
"""Small, so that the note is rare when the family is right."""
_MAX_ROWS = 20_000
"""Rows enough to estimate the dispersion to about 1%."""
_UNBOUNDED_ALTERNATIVES, _BOUNDED_ALTERNATIVES = ("negative_binomial", "zero_inflated_poisson"), ("beta_binomial",)
"""The catalog's families to suggest for counts without and with a maximum; a second only if it fits clearly better."""
_MIN_LOGLIK_ADVANTAGE = 2
"""The difference in log-likelihood that counts as clearly better."""


def build_overdispersion_notes(solution: RowSolution) -> list[str]:
    """Return a note if the counts of any group are overdispersed."""
    family, dataset = solution.model.parametrization.family, solution.model.dataset
    if not family.discrete or family.is_vector or family.is_binary:
        return []
    if not dataset.is_censored:
        ratio, is_overdispersed = _compute_pearson_dispersion(solution)
    elif can_estimate_dispersion(solution):
        ratio, _, is_significant = estimate_dispersion(solution)
        is_overdispersed = is_significant & (ratio > DISPERSION_RATIO_THRESHOLD)
    else:
        return []
    if not is_overdispersed.any():
        return []
    name = solution.specification.family.name
    if solution.df is not None:
        consequence = ""
    elif can_estimate_dispersion(solution):
        consequence = (
            '. The default intervals and tests allow for that (method "quasi"), but the standard errors do not'
        )
    else:
        consequence = ", so the standard errors are too small and the intervals too short"
    if dataset.kinds is not None:
        consequence += ". Under censoring or truncation it also biases the estimates"
    if len(ratio) > 1:
        diagnosis = f"In {is_overdispersed.sum():,} of the groups the counts are overdispersed for the {name} family"
    else:
        diagnosis = f"The counts are overdispersed: they vary {ratio[0]:,.1f} times as much as the {name} family allows"
    suggestion = _suggest_alternative_family(solution, int(np.nanargmax(ratio * is_overdispersed)))
    return [f"{diagnosis}{consequence}. {suggestion}"]


def _compute_pearson_dispersion(solution: RowSolution) -> tuple[Array, Array]:
    """Return Pearson's statistic over its degrees of freedom in each group, and whether it is significantly large."""
    model, family = solution.model, solution.model.parametrization.family
    dataset = model.dataset.subsample_rows(_MAX_ROWS // 10 if model.dataset.is_truncated else _MAX_ROWS)
    subsample_model = model if dataset is model.dataset else model.with_dataset(dataset, model.reference_values)
    values = subsample_model.compute_row_arguments(np.where(solution.is_usable, solution.point, 0.0))
    if dataset.is_truncated:
        x, mass = compute_expectation_nodes(family, values, dataset.truncation_limits)
        mean = np.vecdot(x, mass)
        variance = np.vecdot((x - mean[..., None]) ** 2, mass)
    else:
        mean, variance = family.evaluate_formula("mean", values), family.evaluate_formula("sd", values) ** 2
    squared_residuals = (dataset.columns["x"] - mean) ** 2 / variance
    squared_residuals[~np.isfinite(squared_residuals)] = 0.0
    df = dataset.n - solution.parameter_count
    ratio = dataset.sum_by_group(squared_residuals) / df
    if not (is_large := ratio > DISPERSION_RATIO_THRESHOLD).any():
        return ratio, is_large
    # With small means one rare count can dominate the sum, so the excess must remain without the largest term.
    trimmed_ratio = ratio - dataset.reduce_by_group(np.maximum, squared_residuals * (variance < SMALL_VARIANCE)) / df
    is_significant = get_scipy_special().chdtrc(df, trimmed_ratio * df) < _SIGNIFICANCE_LEVEL
    is_testable = (solution.status <= Status.BOUNDARY) & (df > 0)
    return ratio, (trimmed_ratio > DISPERSION_RATIO_THRESHOLD) & is_significant & is_testable


def _suggest_alternative_family(solution: RowSolution, group: int) -> str:
    """Return a sentence that suggests a family with a larger variance for the counts of `group`."""
    family, dataset = solution.specification.family, solution.model.dataset
    sandwich_suggestion = "" if solution.df is not None else ', or keep this one with covariance="sandwich"'
    names = _UNBOUNDED_ALTERNATIVES if family.support[1] is make_number(np.inf) else _BOUNDED_ALTERNATIVES
    alternatives = [name for name in names if not family.has_same_density(catalog.load_family(name))]
    if names[0] not in alternatives:
        advice = "Check the largest counts, or look for groups or covariates that explain them"
        return f"{'Estimate the parameters in fixed=' if family.fixed_parameters else advice}{sandwich_suggestion}."
    if not dataset.designs and len(alternatives) > 1 and dataset.kinds is None:
        group_sample = dataset.select_groups(np.array([group])).subsample_rows(_MAX_ROWS)
        response_sample = Dataset({"x": group_sample.columns["x"]}, group_sample.group_sizes, group_sample.weights)
        if response_sample.columns["x"].min() == 0:
            logliks = [
                estimate_by_maximum_likelihood(ModelSpecification(catalog.load_family(name)), response_sample).loglik[0]
                for name in alternatives
            ]
            alternatives = alternatives[::-1] if logliks[1] > logliks[0] + _MIN_LOGLIK_ADVANTAGE else alternatives
    return f"Try the {alternatives[0]} family{sandwich_suggestion}."
