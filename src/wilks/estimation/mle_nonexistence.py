"""Messages that explain why the MLE does not exist, from a group's rows and the direction in which it diverged."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from wilks.data.dataset import EXACT, LEFT_CENSORED, RIGHT_CENSORED
from wilks.estimation.dispatch import get_estimator
from wilks.models.capabilities import SupportsCovariates
from wilks.models.independent.support.endpoint_divergence import find_endpoint_limit
from wilks.models.solution import RowSolution, Solution, has_rows, restore_infinities
from wilks.models.support_endpoints import compute_endpoint_bounds, find_parameter_dependent_endpoints

_MIN_SINGULAR_LOG_DENSITY = 12
"""A density above exp(12) over the range of the data has concentrated on a single value."""


def get_parameter_limits(solution: Solution) -> dict[str, float]:
    """Return the limit of each parameter that diverges, in a solution of one group."""
    model = solution.model
    jacobian = model.compute_parameters(solution.point)[1][:, :, 0]
    limits = restore_infinities(model.compute_parameters(solution.limit_point)[0][:, 0])
    is_divergent = ((jacobian != 0) & (solution.boundary_signs[:, 0] != 0)).any(1)
    is_divergent &= np.isnan(solution.estimates_and_covariance[1][:, :, 0].diagonal())
    return {name: limit for name, limit, diverges in zip(model.names, limits, is_divergent, strict=True) if diverges}


def format_limit(limit: float) -> str:
    """Return `limit` as text, with infinities in words."""
    return {np.inf: "infinity", -np.inf: "minus infinity"}.get(limit, f"{limit:g}")


def _describe_divergence(solution: Solution, excluded_limits: Collection[tuple[str, float]] = ()) -> str:
    limits = dict(pair for pair in get_parameter_limits(solution).items() if pair not in excluded_limits)
    clauses = [f"{name} tends to {format_limit(limit)}" for name, limit in limits.items() if not np.isnan(limit)]
    return " and ".join(clauses) or "the parameters diverge"


def explain_mle_nonexistence(solution: Solution) -> str:
    """Return the error message for a solution of one group with the status NO_MAXIMUM."""
    cause = None
    if has_rows(solution) and solution.model.has_scalar_rows:
        explainers = _explain_constant_data, _explain_censoring, _explain_threshold, _explain_ties, _explain_truncation
        cause = next(filter(None, (explain(solution) for explain in explainers)), None)
    cause = cause or (
        f"It increases as {_describe_divergence(solution)}, so its supremum is not attained in the parameter space. "
        "Set a parameter with fixed=, or choose a model with fewer parameters."
    )
    if objective_name := get_estimator(solution).objective_name:
        return f"The {solution.model.name} {objective_name} has no maximum for these data. {cause}"
    return f"The MLE does not exist: the {solution.model.name} likelihood has no maximum for these data. {cause}"


def _explain_constant_data(solution: RowSolution) -> str | None:
    """Return the cause if all values are equal."""
    dataset = solution.model.dataset
    x = dataset.columns["x"]
    if dataset.is_censored or x.min() < x.max() or solution.specification.family.discrete:
        return None
    cause = "There is only one value" if dataset.n[0] == 1 else f"All the values are equal ({x[0]:g})"
    return (
        f"{cause}, so the dispersion cannot be estimated. "
        "Set a parameter with fixed=, or if the values are rounded, give their limits with between()."
    )


def _explain_censoring(solution: RowSolution) -> str | None:
    """Return the cause if it lies in the pattern of censoring."""
    dataset = solution.model.dataset
    if dataset.kinds is None or not dataset.is_censored:
        return None
    kinds, x = dataset.censoring_codes, dataset.columns["x"]
    kinds, x = kinds[np.isfinite(x)], x[np.isfinite(x)]
    lowest, highest = compute_endpoint_bounds(dataset)[0][:, 0]
    if (kinds == RIGHT_CENSORED).all():
        return (
            "There are no events: every row is right-censored, so the likelihood increases with the lifetimes. "
            "Check that event is 1 where the event was observed. For a lower confidence limit on lifetimes, set the "
            "shape with fixed= or use the exponential family."
        )
    if (kinds == LEFT_CENSORED).all():
        return (
            "Every row is left-censored, so the likelihood increases as the values decrease. "
            "Set a parameter with fixed=."
        )
    if highest <= lowest and (kinds == EXACT).any():
        event_description = "only one event" if (kinds == EXACT).sum() == 1 else "only one distinct event time"
        return (
            f"There is {event_description}, at {lowest:g}, and no censored row excludes that value, so the "
            "distribution degenerates to a point mass. Set the dispersion parameter (a shape or sigma) with fixed=, "
            "or use the exponential family."
        )
    if highest <= lowest:
        range_description = f"{lowest:g}" if highest == lowest else f"the values from {highest:g} to {lowest:g}"
        return (
            f"Every censoring interval contains or touches {range_description}, so the distribution degenerates to a "
            "point mass. Set the dispersion parameter with fixed=, or record the values more precisely."
        )
    if np.isin(kinds, (LEFT_CENSORED, RIGHT_CENSORED)).all() and not dataset.designs:
        return (
            "All observations are left- or right-censored (current-status data) and the event proportion does not "
            f"increase with inspection time, so {_describe_divergence(solution)}. "
            "Set the dispersion parameter with fixed=."
        )
    return None


def _explain_threshold(solution: RowSolution) -> str | None:
    """Return the cause if the support has a parameter-dependent endpoint."""
    model = solution.model
    has_shared_support = not (isinstance(model, SupportsCovariates) or model.family.has_components)
    if not (has_shared_support and find_parameter_dependent_endpoints(model.parametrization)):
        return None
    advice = "Set a parameter with fixed=."
    if model.family.traits.threshold:
        advice = "Choose a lower threshold, or set a parameter with fixed=."
    elif get_estimator(solution).objective_name is None:
        advice = 'Use estimator="spacing", or set a parameter with fixed=.'
    if (divergence := find_endpoint_limit(solution)) is None:
        # An endpoint that moves toward the data along a ridge cannot pass them.
        endpoints = find_parameter_dependent_endpoints(model.parametrization)
        excluded_limits = [(repr(endpoint.position), endpoint.inward_sign * np.inf) for endpoint in endpoints]
        return f"It increases as {_describe_divergence(solution, excluded_limits)}. {advice}"
    (side, _, name), limit = divergence
    if np.isfinite(limit):
        return (
            f"It increases monotonically as the {('lower', 'upper')[side]} endpoint of the support "
            f"approaches the {('smallest', 'largest')[side]} value, {limit:g}. {advice}"
        )
    return (
        f"It increases as {name} tends to {format_limit(limit)}: the data lack the "
        f"skewness that this family requires. Set {name} with fixed=, or choose a family without a threshold, "
        'such as the normal or gev. estimator="spacing" helps only if the skewness is borderline.'
    )


def _explain_ties(solution: RowSolution) -> str | None:
    """Return the cause if the density concentrates on one value, as heavy tails allow."""
    model, dataset = solution.model, solution.model.dataset
    if solution.specification.family.discrete or dataset.designs:
        return None
    uncensored = dataset.censoring_codes == EXACT
    values, inverse_indices = np.unique(dataset.columns["x"][uncensored], return_inverse=True)
    if not len(values):
        return None
    counts = np.bincount(inverse_indices, dataset.row_weights[uncensored])
    parameters = model.parametrization.compute_parameter_values(model.reference_values, solution.point)
    log_densities = model.parametrization.family.evaluate_formula("log_density", parameters, values)
    max_index = int(np.nan_to_num(log_densities, nan=-np.inf).argmax())
    if not log_densities[max_index] + np.log(np.ptp(dataset.columns["x"])) > _MIN_SINGULAR_LOG_DENSITY:
        return None
    value_description, advice = "the single value", "Set"
    if counts[max_index] > 1:
        value_description = f"the {counts[max_index]:,.0f} values that equal"
        advice = "If the values are rounded, give their limits with between(). Otherwise set"
    return (
        f"It is unbounded as the distribution concentrates on {value_description} {values[max_index]:g}, while its "
        f'heavy tails account for the other rows. {advice} a parameter with fixed=, or use estimator="spacing".'
    )


def _explain_truncation(solution: RowSolution) -> str | None:
    """Return the cause if the rows are truncated."""
    if not solution.model.dataset.is_truncated:
        return None
    return (
        f"It increases as {_describe_divergence(solution)}, until rounding error exceeds the increase, so any maximum "
        "further out is indistinguishable from that limit. Within the truncation limits the data resemble a far tail "
        "of this family, which does not identify its parameters. "
        "Set a parameter with fixed=, or choose a family with fewer, such as the exponential or pareto."
    )
