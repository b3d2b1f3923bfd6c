"""The coverage probability of an interval procedure, by enumeration or simulation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wilks.inference import methods
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity
from wilks.models.simulation.replicates import MAX_REPLICATES, validate_integer
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.progress import track_progress
from wilks.study.repeated_samples import evaluate_over_samples
from wilks.study.scenario import Scenario

if TYPE_CHECKING:
    from wilks.inference.posterior import marginals
else:
    marginals = LazyModule("wilks.inference.posterior.marginals")

_PROBABILITY_ROUNDING = 1e-9
"""Enumerated probabilities sum to 1 within this."""


@dataclass(frozen=True)
class IntervalProcedure:
    """A confidence interval method with its options; or, with a `prior`, a credible interval method."""

    method: str
    options: InferenceOptions
    prior: Any = None

    @property
    def label(self) -> str:
        """The procedure's name in tables and legends."""
        if self.prior is not None:
            return f"{self.prior} prior" if isinstance(self.prior, str) else "posterior"
        return self.method + (f" on the {self.options.link} link" if self.options.link else "")

    def compute_limits(self, solution: Solution, quantity: Quantity) -> Array:
        """Return the limits, (2, groups), with NaN where there is no interval."""
        if self.prior is None:
            return methods.compute_limits(solution, [quantity], self.method, self.options).values[0]
        posterior = marginals.MarginalPosteriors(solution, self.prior, self.method)
        return posterior.compute_credible_limits(quantity, self.options).values[::2]


class CoverageMetrics(NamedTuple):
    """The numbers of `wilks.Coverage` for one scenario. The defaults are those of a group that has no scenario."""

    coverage: float = math.nan
    below: float = math.nan
    above: float = math.nan
    failed: float = math.nan
    width: float = math.nan
    mc_se: float = math.nan
    below_se: float = math.nan
    above_se: float = math.nan
    width_se: float = math.nan
    exact: bool = False
    replicates: int = 0


def tabulate_coverage(
    scenarios: Sequence[Scenario | None], procedure: IntervalProcedure, replicates: int, seed: int
) -> dict[str, tuple[Any, ...]]:
    """Return the columns `n`, `truth` and each metric. If no sample has an interval, raise the cause."""
    rows = [
        (scenario.n, scenario.true_value, *compute_coverage_metrics(scenario, procedure, replicates, seed))
        if scenario
        else (0, math.nan, *CoverageMetrics())
        for scenario in (scenarios if len(scenarios) == 1 else track_progress(scenarios, "Coverage", len(scenarios)))
    ]
    columns = dict(zip(("n", "truth", *CoverageMetrics._fields), zip(*rows, strict=True), strict=True))
    if not any(failed < 1 - _PROBABILITY_ROUNDING for failed in columns["failed"]):
        raise_interval_failure(next(filter(None, scenarios)), procedure, seed)
    return columns


def compute_coverage_metrics(
    scenario: Scenario, procedure: IntervalProcedure, replicates: int, seed: int
) -> CoverageMetrics:
    """Return the coverage, miss rates and mean width: exact if the outcomes can be enumerated, else simulated."""
    replicates = validate_integer("replicates", replicates, 2, MAX_REPLICATES)
    compute_limits = partial(procedure.compute_limits, quantity=scenario.quantity)
    limits, probabilities = evaluate_over_samples(scenario, compute_limits, replicates, seed, "Coverage")
    weights = np.ones(replicates) if probabilities is None else probabilities
    lower, upper = scenario.quantity.convert_to_reported(limits)
    has_interval = ~(np.isnan(lower) | np.isnan(upper))
    below, above = has_interval & (upper < scenario.true_value), has_interval & (lower > scenario.true_value)
    masks = (has_interval & ~below & ~above, below, above, ~has_interval)
    fractions = [float(weights[mask].sum() / weights.sum()) for mask in masks]
    widths = (upper - lower)[has_interval]
    width = float(widths @ weights[has_interval] / weights[has_interval].sum())
    if probabilities is not None:
        return CoverageMetrics._make([*fractions, width, 0.0, 0.0, 0.0, 0.0, True, 0])
    errors = [math.sqrt(fraction * (1 - fraction) / replicates) for fraction in fractions[:3]]
    width_error = float(np.sqrt(np.square(widths - width).sum()) / has_interval.sum())
    return CoverageMetrics._make([*fractions, width, *errors, width_error, False, replicates])


def raise_interval_failure(scenario: Scenario, procedure: IntervalProcedure, seed: int) -> None:
    """Raise the error, if any, that fitting one simulated sample and computing its interval gives."""
    procedure.compute_limits(scenario.fit_first_replicate(seed, "Coverage"), scenario.quantity)
