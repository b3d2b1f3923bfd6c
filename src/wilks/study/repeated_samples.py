"""A statistic of the fit to each sample of a scenario, whose outcomes are enumerated if possible."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.study.enumeration import enumerate_outcomes
from wilks.study.scenario import Scenario


def evaluate_over_samples(
    scenario: Scenario, statistic: Callable[[Solution], Array], replicates: int, seed: int, purpose: str
) -> tuple[Array, Array | None]:
    """Return `statistic`, (2, samples), and the probability of each sample; or None for those, if it is simulated."""
    evaluate_batch = partial(_evaluate_batch, scenario, statistic)
    if outcomes := enumerate_outcomes(scenario):
        return evaluate_batch(outcomes[0]), outcomes[1]
    return scenario.build_simulator().run_replicates(evaluate_batch, replicates, seed, purpose), None


def _evaluate_batch(scenario: Scenario, statistic: Callable[[Solution], Array], samples: Any) -> Array:
    solution = scenario.fit_replicates(samples)
    return statistic(solution) if solution.is_usable.any() else np.full((2, samples.group_count), np.nan)
