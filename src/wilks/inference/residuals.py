"""The probability integral transform of each row under its fitted distribution, and quantile residuals."""

from __future__ import annotations

from typing import Any

import numpy as np

from wilks.models.simulation.replicates import create_generator, derive_seed
from wilks.models.solution import RowSolution, Solution, require_rows
from wilks.numerics.arrays import Array, Numeric, ignore_float_errors
from wilks.numerics.special import get_scipy_special, log1mexp

LogTailProbabilities = tuple[Array, Array]


def compute_cdf_logits(solution: RowSolution) -> tuple[Array, Array]:
    """Return the logits of each row's interval of CDF values, given its truncation. They coincide for an exact row."""
    model, dataset = solution.model, solution.model.dataset
    family = model.parametrization.family
    values = model.compute_row_arguments(solution.point)
    truncation_limits = dataset.truncation_limits
    truncation_tails = [family.evaluate_log_tails(values, limit) for limit in truncation_limits if dataset.is_truncated]

    def compute_logit(x: Numeric) -> Array:
        below, above = tails = family.evaluate_log_tails(values, x)
        if truncation_tails:
            below = _compute_log_interval_probability(truncation_tails[0], tails)
            above = _compute_log_interval_probability(tails, truncation_tails[1])
        logit: Array = below - above
        return logit

    lower, upper = dataset.censoring_bounds
    is_exact, high = lower == upper, compute_logit(upper)
    if family.discrete:
        return compute_logit(lower - is_exact), high
    if (is_at_endpoint := is_exact & np.isinf(high)).any():
        # A value on an endpoint, such as the maximum of a uniform fit, gets the expected CDF value of an extreme.
        high = np.where(is_at_endpoint, np.sign(high) * np.log(np.repeat(dataset.n, dataset.group_sizes)), high)
    return (np.where(is_exact, high, compute_logit(lower)) if dataset.is_censored else high), high


def _compute_log_interval_probability(first: LogTailProbabilities, last: LogTailProbabilities) -> Array:
    """Return the log-probability between two values, subtracting in the smaller tail for precision."""
    from_left = first[0] < first[1]
    larger, smaller = np.where(from_left, last[0], first[1]), np.where(from_left, first[0], last[1])
    return np.where(larger > smaller, larger + log1mexp(smaller - larger), -np.inf)


@ignore_float_errors
def compute_quantile_residuals(solution: Solution, rng: Any = None) -> Array:
    """Return a residual for each row that is standard normal under the model, or NaN if its group has no fit.

    A discrete or censored row is randomized over its interval of CDF values (Dunn and Smyth, 1996).
    """
    solution = require_rows(solution, "A quantile residual", scalar=True)
    low, high = compute_cdf_logits(solution)
    fraction = create_generator(derive_seed(rng), "Residuals").random(len(low))
    # The smaller tail probability retains full precision.
    side = np.where(high > -low, -1.0, 1.0)
    special = get_scipy_special()
    log_probability = np.logaddexp(
        np.log1p(-fraction) + special.log_expit(side * low), np.log(fraction) + special.log_expit(side * high)
    )
    usable = np.repeat(solution.is_usable, solution.model.dataset.group_sizes)
    return np.where(usable, side * special.ndtri_exp(np.minimum(log_probability, 0.0)), np.nan)
