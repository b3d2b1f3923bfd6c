"""Ranking of fits to the same data by AICc."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.optimize.diagnosis import Status

_AICC_DECIMALS = 6
"""Values that agree to this many decimals differ by solver tolerance, and keep the order in which they were given."""


class Ranking(NamedTuple):
    """Totals over the `compared_groups`, by name. A fit that fails in one of those groups has no `loglik`."""

    compared_groups: Array
    loglik: dict[str, float]
    aicc: dict[str, float]
    """In increasing order."""
    unranked_reasons: dict[str, str]
    """Why AICc does not apply to a fit that has a `loglik`."""


def rank_by_aicc(solutions: Mapping[str, Solution]) -> Ranking:
    """Rank the solutions on the largest set of groups in which any one of them has an AICc."""
    denominators = {
        name: fitted.model.observation_counts - fitted.parameter_count - 1 for name, fitted in solutions.items()
    }
    groups = max((solutions[name].is_usable & (denominators[name] > 0) for name in solutions), key=np.count_nonzero)
    if not groups.any():
        groups = np.logical_or.reduce([solution.is_usable for solution in solutions.values()])
    loglik, aicc, reasons = {}, {}, {}
    for name, solution in solutions.items():
        if not solution.is_usable[groups].all():
            continue
        k, denominator = solution.parameter_count, denominators[name][groups]
        loglik[name] = float(solution.loglik[groups].sum())
        if (solution.status[groups] == Status.NON_REGULAR).any():
            reasons[name] = "The model is non-regular, so AICc does not apply."
        elif not (denominator > 0).all():
            reasons[name] = f"AICc needs at least {k + 2} observations."
        else:
            aicc[name] = float(np.sum(2 * k * (1 + (k + 1) / denominator))) - 2 * loglik[name]
    return Ranking(groups, loglik, dict(sorted(aicc.items(), key=lambda item: round(item[1], _AICC_DECIMALS))), reasons)


def compute_akaike_weights(aicc: Mapping[str, float]) -> dict[str, tuple[float, float]]:
    """Return each fit's difference from the smallest AICc, and its Akaike weight."""
    deltas = np.array(list(aicc.values())) - min(aicc.values(), default=0.0)
    weights = np.exp(-deltas / 2)
    return dict(zip(aicc, zip(deltas.tolist(), (weights / weights.sum()).tolist(), strict=True), strict=True))
