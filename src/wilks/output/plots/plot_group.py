"""`PlotGroup`: one group of a fit, with its empirical and its fitted distribution."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from wilks.data.dataset import EXACT, Dataset
from wilks.families.family import Bounds, Family, Values
from wilks.inference.empirical import EmpiricalDistribution, estimate_empirical_distribution
from wilks.models.capabilities import SupportsRows, get_conditional_model
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr


@dataclass(frozen=True)
class PlotGroup:
    """The solution of one group of scalar rows. `label` is empty if the group is plotted alone."""

    solution: Solution
    label: str = ""
    series: int = 0
    at: Mapping[str, Any] | None = None
    """In a regression, the covariates that all its rows share."""

    @property
    def model(self) -> SupportsRows:
        """The model of the rows, given any random effects."""
        return cast(SupportsRows, get_conditional_model(self.solution.model))

    @property
    def dataset(self) -> Dataset:
        return self.model.dataset

    @property
    def family(self) -> Family:
        """The family in its working parameters."""
        return self.model.parametrization.family

    @property
    def observation_count(self) -> float:
        """The number of plotted observations; for a chunked fit, those of its subsample."""
        return float(replace(self.dataset).n[0])

    @property
    def data_series(self) -> int | None:
        """The color index of the data, which have the neutral color unless groups are overlaid."""
        return self.series if self.label else None

    def get_legend_label(self, text: str) -> str:
        """Return `text`, or nothing if groups are overlaid, since the legend then lists only the groups."""
        return "" if self.label else text

    @cached_property
    def empirical(self) -> EmpiricalDistribution:
        """The nonparametric estimate of the distribution. Angles are wrapped into the period around the median."""
        dataset = self.dataset
        if self.family.shortcuts.circular:
            x, start = dataset.columns["x"], self.support[0]
            shifts = np.nan_to_num((x - start) % (2 * np.pi) + start - x)
            columns = {name: column + shifts for name, column in dataset.columns.items()}
            dataset = dataset.replace_columns(columns, dataset.designs)
        return estimate_empirical_distribution(dataset, self.family.discrete)

    @property
    def truncation_interval(self) -> tuple[float, float]:
        return self.empirical.truncation_interval

    @cached_property
    def parameter_values(self) -> dict[str, Numeric]:
        return self.compute_parameter_values(self.solution.point[:, 0])

    def compute_parameter_values(self, point: Array) -> dict[str, Numeric]:
        """Return the family's parameters and per-row constants at `point`, whose first axis is the coordinates."""
        model = self.model
        values = model.parametrization.compute_parameter_values(model.reference_values[:, 0], point)
        return values | {name: self.dataset.columns[name][0] for name in self.family.columns[1:]}

    @cached_property
    def support(self) -> Bounds:
        """The fitted support; for angles, the period around the median."""
        if self.family.shortcuts.circular:
            median = float(self.compute_quantiles(0.5))
            return median - np.pi, median + np.pi
        low, high = map(float, self._compute_support(self.parameter_values))
        return low, high

    def compute_quantiles(self, probabilities: Numeric) -> Array:
        """Return the fitted quantiles."""
        levels = np.asarray(probabilities, dtype=float)
        return self.family.evaluate_formula("quantile", self.parameter_values, levels) + np.zeros(levels.shape)

    def compute_conditional_mean(self, expr: Expr, x: Array) -> Array:
        """Return the mean of `expr`, in the family's parameters and the response, given that the response is `x`."""
        mean: Array = evaluate_expression(expr, {**self.parameter_values, "x": x})
        return mean

    def compute_tail_probabilities(self, x: Numeric, values: Values | None = None) -> Array:
        """Return P(X <= x) and P(X > x), stacked, at the parameter `values`; by default at the estimates."""
        family, x = self.family, np.atleast_1d(np.floor(x) if self.family.discrete else x)
        low, high = self.support if values is None else self._compute_support(values)
        values = self.parameter_values if values is None else values
        is_inside = (x > low - family.discrete) & (x < high)
        tails = [x >= high, x < high]
        if is_inside.any():
            for index, kind in enumerate(("log_cdf", "log_survival")):
                tails[index] = np.where(is_inside, np.exp(family.evaluate_formula(kind, values, x)), tails[index])
        return np.array(tails, dtype=float)

    def compute_interval_probability(self, low: Numeric, high: Numeric, values: Values | None = None) -> Array:
        """Return the probability of (low, high], as a difference in the nearer tail to avoid cancellation."""
        start, stop = (self.compute_tail_probabilities(x, values) for x in (low, high))
        return np.where(start[0] < 0.5, stop[0] - start[0], start[1] - stop[1])

    def compute_density(self, x: Array, point: Array) -> Array:
        """Return the density at `x` given the truncation, for each column of `point`: shape (points, len(x))."""
        values = self.compute_parameter_values(point[..., None])
        low, high = self._compute_support(values)
        density = np.where((x < low) | (x > high), 0.0, np.exp(self.family.evaluate_formula("log_density", values, x)))
        return density / self.compute_interval_probability(*self.truncation_interval, values)

    def compute_hazard(self, x: Array) -> Array:
        """Return the fitted hazard at `x`, which is inside the support."""
        log_density = self.family.evaluate_formula("log_density", self.parameter_values, x)
        log_survival = self.family.evaluate_formula("log_survival", self.parameter_values, x - self.family.discrete)
        return np.exp(log_density - log_survival)

    def _compute_support(self, values: Values) -> list[Numeric]:
        return [evaluate_expression(endpoint, values) for endpoint in self.family.support]


def get_censoring_kinds(dataset: Dataset) -> Array:
    """Return each row's censoring kind, without its truncation flags."""
    return np.full(dataset.row_count, EXACT) if dataset.kinds is None else dataset.censoring_codes


def sample_systematically(weights: Array, count: int) -> Array:
    """Return `count` increasing indices, each about as often as its fraction of `weights` implies."""
    totals = np.cumsum(weights)
    return np.searchsorted(totals, (np.arange(count) + 0.5) * (totals[-1] / count))
