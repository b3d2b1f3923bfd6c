"""The size of a demonstration test, which passes if at most a given number of units fail."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from wilks.errors import DataError, format_list
from wilks.families.family import Family
from wilks.numerics.arrays import Array
from wilks.numerics.roots import find_threshold
from wilks.numerics.special import get_scipy_special
from wilks.study.scenario import MAX_SAMPLE_SIZE, Scenario, build_scenario

_STEP_GRID = np.sinh(np.linspace(-35, 35, 701))
"""Steps of the free parameter, which reach any magnitude and are 10% apart."""


def plan_demonstration(
    family: Family,
    values: Mapping[str, float],
    target: Any,
    value: float,
    failures: int,
    censor_at: float | None,
    level: float,
    trials: Any,
) -> tuple[int, float]:
    """Return the fewest units that pass with probability at most 1 - `level` if `target` is `value`.

    The second result is the probability of passing at `values`, or NaN without them.
    """
    if len(family.parameters) != 1 or family.is_vector:
        raise DataError(
            f"failures= needs one free parameter, but {family.name} has {format_list(family.parameters) or 'none'}. "
            "A test with few failures cannot estimate more, so set the others with fixed=."
        )
    if censor_at is None and not family.discrete:
        raise DataError("failures= needs censor_at=, the duration for which each unit is tested.")
    typical_values = {name: family.ranges[name].typical_value for name in family.parameters}
    scenario = build_scenario(family, values or typical_values, 1, target, trials)

    def compute_failure_probability(parameters: Mapping[str, float]) -> float:
        inputs = {**parameters, "trials": trials}
        if censor_at is None:
            return float(np.exp(family.evaluate_formula("log_survival", inputs, 0.0)))
        return float(family.evaluate_formula("cdf", inputs, censor_at))

    def compute_pass_probability(n: Any, failure_probability: float) -> Any:
        return get_scipy_special().betaincc(failures + 1, n - failures, failure_probability)

    null_probability = compute_failure_probability(_solve_for_parameter(scenario, value))
    if not compute_pass_probability(MAX_SAMPLE_SIZE, null_probability) <= 1 - level:
        raise DataError(f"The demonstration needs more than {MAX_SAMPLE_SIZE:.0e} units. Increase censor_at.")
    n = find_threshold(
        lambda sizes, _: compute_pass_probability(sizes, null_probability) <= 1 - level,
        failures,
        MAX_SAMPLE_SIZE,
        is_integer=True,
    )
    power = compute_pass_probability(n, compute_failure_probability(scenario.true_parameters)) if values else math.nan
    return int(n), float(power)


def _solve_for_parameter(scenario: Scenario, value: float) -> dict[str, float]:
    """Return the value of the one free parameter at which the target equals `value`."""
    model, quantity = scenario.truth.model, scenario.quantity
    target = quantity.compile_target(model)

    def compute_excess(steps: Array) -> Array:
        values = target.compute_value(steps[None], np.zeros(len(steps), dtype=np.intp))
        return np.asarray(quantity.convert_to_reported(values) - value)

    excess = compute_excess(_STEP_GRID)
    steps, is_above = _STEP_GRID[np.isfinite(excess)], excess[np.isfinite(excess)] > 0
    crossings = np.flatnonzero(is_above[1:] != is_above[:-1])
    if len(crossings) != 1 or not quantity.bounds[0] < value < quantity.bounds[1]:
        raise DataError(f"{quantity.label} must equal value={value:g} at exactly one value of {model.names[0]}.")
    index = crossings[0]
    step = find_threshold(lambda trial, _: (compute_excess(trial) > 0) != is_above[index], *steps[index : index + 2])
    return {model.names[0]: model.compute_parameters(step.reshape(1, 1))[0].item()}
