"""`Stratum`: the rows of a regression that share one value of a covariate, plotted like a group."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from wilks.data.dataset import OFFSET, Dataset
from wilks.data.labels import factorize
from wilks.errors import DataError, make_unknown_name_error
from wilks.families.family import Bounds, Values
from wilks.models.base import Model
from wilks.models.capabilities import (
    SupportsCovariates,
    SupportsRandomEffects,
    get_conditional_model,
    require_capability,
)
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.roots import find_threshold
from wilks.output.plots.plot_group import PlotGroup, sample_systematically
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.functions import exp
from wilks.symbolic.graph import Expr

_MAX_AVERAGED_ROWS = 2000
"""A larger stratum's curve is averaged over this many distinct rows; the error is invisible in a plot."""


@dataclass(frozen=True)
class Stratum(PlotGroup):
    """Its fitted distribution is the average over `rows` and any random effects, as their empirical one is."""

    rows: Array = field(default_factory=lambda: np.zeros(0, dtype=np.intp))

    @cached_property
    def dataset(self) -> Dataset:
        return self.model.dataset.select_rows(self.rows)

    @cached_property
    def _mixture(self) -> tuple[dict[str, Array], Array]:
        """The distinct parameter values of the rows, as columns, and the weight of each."""
        model, point, rows, weights = self.solution.model, self.solution.point, self.rows, self.dataset.weights
        names, weights = self.family.argument_names, np.ones(len(rows)) if weights is None else weights
        if isinstance(model, SupportsRandomEffects):
            if len(rows) > _MAX_AVERAGED_ROWS:
                indices, weights = np.unique(sample_systematically(weights, _MAX_AVERAGED_ROWS), return_counts=True)
                rows = rows[indices]
            values, probabilities = model.compute_population_parameters(point, rows)
            weights = np.outer(probabilities, weights)
            table = np.array([np.broadcast_to(values[name], weights.shape).ravel() for name in names])
        else:
            values = {**self.model.compute_row_parameters(point), **self.model.dataset.columns}
            table = np.array([np.broadcast_to(values[name], self.model.dataset.row_count)[rows] for name in names])
        order = np.lexsort(table[::-1])
        starts = np.flatnonzero(np.r_[True, np.diff(table[:, order]).any(0)])
        table, totals = table[:, order[starts]], np.add.reduceat(weights.ravel()[order], starts)
        totals = totals / totals.sum()
        if len(totals) > _MAX_AVERAGED_ROWS:
            table = table[:, sample_systematically(totals, _MAX_AVERAGED_ROWS)]
            totals = np.full(_MAX_AVERAGED_ROWS, 1 / _MAX_AVERAGED_ROWS)
        return dict(zip(names, table[..., None], strict=True)), totals

    @cached_property
    def support(self) -> Bounds:
        low, high = self._compute_support(self._mixture[0])
        return float(np.min(low)), float(np.max(high))

    def compute_quantiles(self, probabilities: Numeric) -> Array:
        levels, is_integer = np.atleast_1d(probabilities), self.family.discrete
        quantiles = self.family.evaluate_formula("quantile", self._mixture[0], levels)
        lower, upper = np.fmin.reduce(quantiles), np.fmax.reduce(quantiles)

        def is_reached(x: Array, indices: Array) -> Array:
            log_survival = self.family.evaluate_formula("log_survival", self._mixture[0], x)
            return self._average_rows(np.exp(log_survival)) <= 1 - levels[indices]

        result = find_threshold(is_reached, lower - is_integer, upper, is_integer=is_integer)
        return np.where(lower < upper, result, upper).reshape(np.shape(probabilities))

    def compute_tail_probabilities(self, x: Numeric, values: Values | None = None) -> Array:
        x = np.atleast_1d(x)
        log_tails = (self.family.evaluate_formula(kind, self._mixture[0], x) for kind in ("log_cdf", "log_survival"))
        return np.array([self._average_rows(np.exp(log_tail)) for log_tail in log_tails])

    def _average_density(self, x: Array) -> Array:
        density = np.exp(self.family.evaluate_formula("log_density", self._mixture[0], x))
        return self._average_rows(np.nan_to_num(density, posinf=np.inf))

    def compute_density(self, x: Array, point: Array) -> Array:
        """Return the density at `x` given the truncation. `point` must be the estimate."""
        density: Array = self._average_density(x)[None] / self.compute_interval_probability(*self.truncation_interval)
        return density

    def compute_conditional_mean(self, expr: Expr, x: Array) -> Array:
        joint = evaluate_expression(expr * exp(self.family.log_density), {**self._mixture[0], "x": x})
        mean: Array = self._average_rows(np.nan_to_num(joint)) / self._average_density(x)
        return mean

    def compute_hazard(self, x: Array) -> Array:
        hazard: Array = self._average_density(x) / self.compute_tail_probabilities(x - self.family.discrete)[1]
        return hazard

    def _average_rows(self, values: Array) -> Array:
        return (self._mixture[1][:, None] * values).sum(0)


def _list_row_inputs(model: Model) -> list[str]:
    """Return the covariates and other columns that the distribution of a row, from a new level, depends on."""
    rows = require_capability(get_conditional_model(model), SupportsCovariates, "A plot with by=")
    names = [name for encoder in rows.design.encoders.values() for name in encoder.covariates]
    names += model.effect_covariates if isinstance(model, SupportsRandomEffects) else ()
    columns = rows.dataset.columns
    varying = [name for name in rows.family.columns[1:] if np.ptp(columns[name])]
    return [*dict.fromkeys(names), *varying, *[OFFSET] * (OFFSET in columns)]


def build_population(solution: Solution, label: str, series: int) -> PlotGroup:
    """Return all rows of one group of a fit with random effects."""
    rows = np.arange(PlotGroup(solution).dataset.row_count)
    return Stratum(solution, label, series, None if _list_row_inputs(solution.model) else {}, rows)


def build_strata(solution: Solution, by: str, max_count: int) -> list[PlotGroup]:
    """Return a stratum for each value of the covariate `by`, for a solution of one group."""
    model = require_capability(get_conditional_model(solution.model), SupportsCovariates, "A plot with by=")
    inputs = _list_row_inputs(solution.model)
    covariates = {name: column for name, column in model.design.covariates.items() if name in inputs}
    if by not in covariates:
        raise make_unknown_name_error("covariate", by, covariates)
    factor = factorize(covariates[by], by).drop_unused_levels()
    if len(factor.levels) > max_count:
        raise DataError(f"by={by!r} has {len(factor.levels):,} values, but this plot shows at most {max_count}.")
    if len(factor) != model.dataset.row_count:
        raise DataError("A plot with by= needs a regression without groups. Add the groups to the formula.")
    strata: list[PlotGroup] = []
    for code, level in enumerate(factor.levels.tolist()):
        at: dict[str, Any] | None = {by: level} if inputs == [by] else None
        strata.append(Stratum(solution, f"{by} = {level}", code, at, np.flatnonzero(factor.codes == code)))
    return strata
