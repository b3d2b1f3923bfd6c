"""The number of failures among right-censored rows within a further time: its mean, and limits for the count."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wilks.data.dataset import CENSORING_MASK, RIGHT_CENSORED, RIGHT_TRUNCATED, UNINFORMATIVE
from wilks.data.designs.specification import EncodedRows
from wilks.errors import DataError
from wilks.inference import methods
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity
from wilks.models.base import Model
from wilks.models.capabilities import SupportsRandomEffects
from wilks.models.effects_solution import EffectsSolution, has_effects
from wilks.models.parametrization import format_row_parameter
from wilks.models.row_sum_target import RowSum, RowSumTarget
from wilks.models.solution import Solution, require_rows
from wilks.numerics.arrays import Array
from wilks.numerics.quadrature import get_normal_midpoint_rule
from wilks.numerics.roots import find_threshold
from wilks.numerics.special import get_scipy_special
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import expm1
from wilks.symbolic.graph import Number, make_symbol

_START, _END, _IS_AGED = "@start age", "@end age", "@is aged"
_KNOT_SCORES = np.array([0.5, 1.5, 2.5, 3.5])
"""The normal scores at which the mean's confidence distribution is computed, and between which it is interpolated."""
_NODE_COUNT = 200
"""Nodes over that distribution: enough to resolve the count's own, narrower, distribution."""


@dataclass(frozen=True, kw_only=True)
class ForecastQuantity(Quantity):
    """The sum over surviving rows of the probability of failure. `expr` is that in one row, which no pivot matches."""

    row_sum: RowSum
    row_indices: Array

    @property
    def counts(self) -> Array:
        """The number of units in each row."""
        return self.row_sum.weights

    def compile_target(self, model: Model) -> RowSumTarget:
        if isinstance(model, SupportsRandomEffects):
            raise DataError('With random effects, a forecast is a prediction for the fitted levels. Use method="auto".')
        return self.row_sum.compile_target(model)

    def compute_prediction(self, solution: EffectsSolution[Any]) -> tuple[Array, Array]:
        return solution.predict_row_sum(self.expr, self.row_indices, self.row_sum.columns)


def build_forecast_quantity(solution: Solution, label: str, horizon: float) -> ForecastQuantity:
    """Return the expected number of failures within `horizon` among the right-censored rows of a single group.

    With random effects it is a prediction, which is conditional on what the data show of each unit's levels.
    """
    model = require_rows(solution.remove_effects(), "A forecast", scalar=True).model
    dataset, family = model.dataset, model.parametrization.family
    dataset.require_in_memory("A forecast")
    kinds = np.zeros(dataset.row_count, dtype=int) if dataset.kinds is None else dataset.kinds
    if dataset.has_sampling_weights or "trials" in family.columns or (kinds & RIGHT_TRUNCATED).any():
        raise DataError(
            "A forecast counts the fitted units, so it cannot go with weights=, trials= or upper truncation."
        )
    # A unit that is censored at the lower endpoint of the support is new: it has not yet survived anything.
    is_new = (kinds == UNINFORMATIVE) & isinstance(lowest := family.support[0], Number)
    indices = np.flatnonzero((kinds & CENSORING_MASK == RIGHT_CENSORED) | is_new)
    ages = np.where(is_new, getattr(lowest, "value", 0.0) - family.discrete, dataset.columns["x"])[indices]
    ends = ages + (math.floor(horizon) if family.discrete else horizon)
    columns = {_START: np.where(is_new[indices], ends, ages), _END: ends, _IS_AGED: 1.0 - is_new[indices]}
    columns |= {symbol: dataset.columns[symbol][indices] for symbol in family.known_columns}
    renamed = {name: make_symbol(format_row_parameter(name)) for name in family.ranges}
    start, end = (
        substitute_symbols(family.get_formula("log_survival"), {**renamed, "x": make_symbol(age)})
        for age in (_START, _END)
    )
    probability = -expm1(end - make_symbol(_IS_AGED) * start)
    counts = dataset.row_weights[indices]
    rows = EncodedRows.from_dataset(dataset.replace_columns(dataset.columns, dict(dataset.designs))).select_rows(
        indices
    )
    bounds, row_sum = (0.0, counts.sum()), RowSum(probability, rows, columns, counts)
    return ForecastQuantity(
        label, probability, bounds, is_prediction=has_effects(solution), row_sum=row_sum, row_indices=indices
    )


def compute_count_limits(solution: Solution, quantity: ForecastQuantity, request: InferenceOptions) -> Array:
    """Return quantiles of the count, mixed over the confidence distribution of its mean.

    Given the mean, the count is a sum of unequal Bernoulli variables. It is approximated by the binomial distribution
    that has the same first two moments at the estimates.
    """
    from scipy.interpolate import PchipInterpolator

    special, total = get_scipy_special(), quantity.counts.sum()
    requests = (replace(request, level=math.erf(score / math.sqrt(2)), side="both") for score in _KNOT_SCORES)
    lower, upper = np.array(
        [methods.compute_limits(solution, [quantity], "auto", r).values[0, :, 0] for r in requests]
    ).T
    # The cube root of a Poisson mean is nearly linear in its normal score, and is defined at 0.
    knots, values = np.r_[-_KNOT_SCORES[::-1], _KNOT_SCORES], np.cbrt(np.r_[lower[::-1], upper])
    if np.isnan(values).any():
        return np.full(2, np.nan)
    scores, weights = get_normal_midpoint_rule(_NODE_COUNT, _KNOT_SCORES[-1] + 1)
    means = np.clip(PchipInterpolator(knots, values)(scores), 0, None) ** 3
    rows = solution.remove_effects()
    probabilities = quantity.compile_target(rows.model).evaluate_rows(rows.point, rows.group_indices, 0)[0, :, 0]
    effective_size = np.fmin((quantity.counts @ probabilities) ** 2 / (quantity.counts @ probabilities**2), total)
    sizes = np.clip(effective_size, np.minimum(means + 1, total), total)
    levels = np.array([request.tail_probability, 1 - request.tail_probability])

    def is_reached(counts: Array, indices: Array) -> Array:
        remaining = sizes - counts[:, None]
        survival = special.betainc(counts[:, None] + 1, remaining, np.minimum(means / sizes, 1.0))
        return 1 - np.where(remaining > 0, survival, 0.0) @ weights >= levels[indices]

    limits = find_threshold(is_reached, np.full(2, -1.0), total, is_integer=True)
    return np.where([request.side == "upper", request.side == "lower"], [0.0, total], limits)
