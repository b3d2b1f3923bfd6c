"""The distribution of an estimator over repeated samples: simulated, asymptotic and exact."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wilks.data.dataset import Dataset
from wilks.errors import DataError, NonRegularError, NotIdentifiableError
from wilks.inference.exact.sampling_distribution import build_exact_distribution
from wilks.inference.targets import compute_estimate_and_error
from wilks.numerics.arrays import Array
from wilks.study.cramer_rao import compute_cramer_rao_bound
from wilks.study.scenario import Scenario

_SIGNIFICANT_Z_SCORE = 4
"""A bias of this many Monte Carlo standard errors is not due to chance."""


def simulate_estimates(
    scenario: Scenario, replicates: int, seed: int, function: Callable[[Array], Any] | None = None
) -> Array:
    """Return each replicate's estimate by `function`, or else by the scenario's estimator (NaN if it has no fit)."""
    simulator = scenario.truth.build_simulator(allow_frequency_table=function is None)
    statistic = partial(_apply_function, scenario, function) if function else partial(_estimate_target, scenario)
    return simulator.run_replicates(statistic, replicates, seed, "Estimates")


def _estimate_target(scenario: Scenario, replicates: Any) -> Array:
    estimates = compute_estimate_and_error(scenario.truth.fit_replicates(replicates), scenario.quantity)[0]
    return scenario.quantity.convert_to_reported(estimates)


def _apply_function(scenario: Scenario, function: Callable[[Array], Any], replicates: Dataset) -> Array:
    """Call a user's estimator on the responses of each replicate."""
    model, count = scenario.row_model, replicates.group_count
    columns = [replicates.columns[name].reshape(count, -1) for name in model.family.columns if name != "trials"]
    estimates = [function(x) for x in (columns[0] if model.has_scalar_rows else np.stack(columns, axis=-1))]
    try:
        return np.array(estimates, dtype=float).reshape(count)
    except (TypeError, ValueError):
        raise DataError(f"estimator must return one number for a sample, not {estimates[0]!r}.") from None


class EfficiencyMetrics(NamedTuple):
    """The numbers and notes of `wilks.Efficiency`."""

    bias: float
    variance: float
    mse: float
    bias_se: float
    variance_se: float
    mse_se: float
    failed: float
    bound: float
    efficiency: float
    efficiency_se: float
    replicates: int
    notes: tuple[str, ...]


def compute_efficiency_metrics(scenario: Scenario, estimates: Array) -> EfficiencyMetrics:
    """Return the accuracy of the finite `estimates`, and their efficiency relative to the Cramér-Rao bound."""
    errors = estimates[np.isfinite(estimates)] - scenario.true_value
    if (count := len(errors)) < 2:
        raise DataError(f"Only {count} of {len(estimates):,} samples had a finite estimate. Try a larger n.")
    terms = np.array([errors, np.square(errors - errors.mean()) * count / (count - 1), np.square(errors)])
    means, standard_errors = terms.mean(1), terms.std(1, ddof=1) / math.sqrt(count)
    failed = 1 - count / len(estimates)
    notes = [f"{failed:.2%} of the samples had no finite estimate, and are excluded."] if failed else []
    try:
        bound = compute_cramer_rao_bound(scenario)
    except (NonRegularError, NotIdentifiableError) as error:
        bound, notes = math.nan, [*notes, str(error)]
    ratio = bound / means[1]
    if abs(means[0]) > _SIGNIFICANT_Z_SCORE * standard_errors[0] and ratio > 1:
        notes.append("The estimator is biased, so the bound does not apply to its variance.")
    numbers = (*means, *standard_errors, failed, bound, ratio, ratio * standard_errors[1] / means[1])
    return EfficiencyMetrics._make([*map(float, numbers), len(estimates), tuple(notes)])


def derive_asymptotic_distribution(scenario: Scenario) -> Any:
    """Return the normal limit of the maximum-likelihood estimate, or None if the model is non-regular."""
    from scipy import stats

    try:
        variance = compute_cramer_rao_bound(scenario)
    except NonRegularError:
        return None
    return stats.norm(scenario.true_value, math.sqrt(variance)) if variance > 0 else None


def derive_exact_distribution(scenario: Scenario) -> Any:
    """Return the exact distribution of the maximum-likelihood estimate, or None if the family declares none."""
    model = scenario.row_model
    trials = float(np.mean(model.dataset.columns.get("trials", 1)))
    return build_exact_distribution(model.family, scenario.true_parameters, scenario.n, scenario.quantity, trials)
