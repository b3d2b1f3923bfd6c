"""Text that describes the model, the data and the meaning of targets."""

from __future__ import annotations

import numpy as np

from wilks.data.dataset import (
    CENSORING_MASK,
    INTERVAL_CENSORED,
    LEFT_CENSORED,
    LEFT_TRUNCATED,
    RIGHT_CENSORED,
    RIGHT_TRUNCATED,
    UNINFORMATIVE,
    Dataset,
)
from wilks.estimation.dispatch import get_estimator
from wilks.families.family import Family
from wilks.models.capabilities import SupportsCovariates, SupportsRandomEffects, SupportsRows, get_conditional_model
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.output.formatting import format_assignments, format_count, join_words

STATUS_NOTES = {
    "boundary": "An estimate is on the boundary of the parameter space, and has no standard error.",
    "non_regular": "The model is non-regular: standard asymptotic theory does not hold for every parameter.",
    "invalid_data": "There are no usable rows, or a value is outside the support of the family.",
    "no_maximum": "The MLE does not exist.",
    "not_identifiable": "The parameters are not identifiable from these data.",
    "not_converged": "The fit did not converge.",
}

METHOD_NOTES = {
    "exact": "inverts the exact distribution of a statistic, so coverage is at least nominal at any sample size",
    "rstar": "inverts the modified likelihood root r*, which is accurate in small samples",
    "sparse": "inverts the likelihood-ratio test with a correction for the discreteness of few events",
    "quasi": "inverts the quasi-likelihood test, which allows for the overdispersion that the counts show",
    "satterthwaite": "is a t interval with the REML standard error and estimated degrees of freedom",
    "profile": "inverts the likelihood-ratio test",
    "score": "inverts the score test",
    "wald": "uses the standard error and the normal approximation, which needs a large sample",
    "corrected_wald": "corrects Wald's limits for the bias and the skewness that many level effects cause",
    "jackknife": "uses Student's t with the variance from leaving out each cluster or row in turn",
    "bootstrap": "inverts a test that is calibrated by a parametric bootstrap",
}


def format_family_title(family: Family) -> str:
    """Return the name of `family` for a heading."""
    return family.traits.title or family.name[:1].upper() + family.name[1:].replace("_", " ")


def format_fit_title(solution: Solution, response: object = None) -> str:
    """Return a title such as "Weibull fit of hours" or "Poisson regression: claims ~ age"."""
    if not isinstance(model := get_conditional_model(solution.model), SupportsRows):
        return f"Fit of a {solution.model.name} likelihood"
    is_regression = solution.model.covariate_parameters or model.family.predictor
    noun, separator = ("regression", ":") if is_regression else ("fit", " of")
    title = f"{format_family_title(model.family)} {noun}"
    return f"{title}{separator} {response}" if isinstance(response, str) else title


def describe_estimator(solution: Solution) -> str:
    return get_estimator(solution).description


def describe_coefficient_scales(solution: Solution) -> list[str]:
    """Return the scale of each linear predictor, such as "the log of scale"."""
    if not isinstance(model := get_conditional_model(solution.model), SupportsCovariates):
        return []
    links = {name: model.parametrization.links[name].link for name in model.covariate_parameters}
    return [name if link == "identity" else f"the {link} of {name}" for name, link in links.items()]


def build_metadata_lines(solution: Solution, is_grouped: bool, by: object = None) -> list[str]:
    """Return lines on the observations, the fixed parameters and a sandwich covariance."""
    model, lines = get_conditional_model(solution.model), []
    dataset = model.dataset if isinstance(model, SupportsRows) else None
    if total := model.observation_counts.sum():
        line = format_count(total, "observation")
        if is_grouped:
            line += f" in {format_count(model.group_count, 'group')}" + f" by {by}" * isinstance(by, str)
        censoring = [] if dataset is None else _describe_censoring(dataset)
        lines.append(f"{line}: {join_words(censoring)}" if censoring else line)
    if isinstance(solution.model, SupportsRandomEffects):
        lines.append(_describe_levels(solution.model))
    if model.fixed_parameters:
        lines.append(f"Fixed: {format_assignments(model.fixed_parameters)}")
    if solution.df is not None:
        reasons = []
        if dataset is not None:
            causes = {"sampling weights": dataset.has_sampling_weights, "clusters": dataset.clusters is not None}
            reasons = [name for name, applies in causes.items() if applies]
        lines.append("Sandwich standard errors" + (f", for {join_words(reasons)}" if reasons else ""))
    return lines


def _describe_levels(model: SupportsRandomEffects) -> str:
    """Return a line on the number of levels of each grouping factor, and on the integration."""
    levels = [f"{format_count(counts.sum(), 'level')} of {name}" for name, counts in model.level_counts.items()]
    integration = model.describe_integration()
    return f"Random effects for {join_words(levels)}" + f", integrated by {integration}" * bool(integration)


def _count_observation_kinds(dataset: Dataset) -> Array:
    kinds = np.zeros(0, dtype=np.intp) if dataset.kinds is None else dataset.kinds
    weights = None if dataset.has_sampling_weights or dataset.kinds is None else dataset.weights
    return np.bincount(kinds, weights, UNINFORMATIVE + 1)


def _describe_censoring(dataset: Dataset) -> list[str]:
    """Return the number of observations with each kind of censoring, and with truncation."""
    if dataset.kinds is None and dataset.chunks is None:
        return []
    counts = dataset.sum_over_chunks(_count_observation_kinds)
    kinds = np.arange(len(counts))
    masks = {
        "right-censored": kinds & CENSORING_MASK == RIGHT_CENSORED,
        "left-censored": kinds & CENSORING_MASK == LEFT_CENSORED,
        "interval-censored": kinds & CENSORING_MASK == INTERVAL_CENSORED,
        "truncated": kinds & (LEFT_TRUNCATED | RIGHT_TRUNCATED) > 0,
    }
    return [f"{count:,.0f} {name}" for name, mask in masks.items() if (count := counts[mask].sum())]
