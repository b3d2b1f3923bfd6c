"""Peaks over a threshold: a family for the excesses, and the probability that a row exceeds the threshold.

A row at or below the threshold contributes only that probability's complement, whatever its value. The distribution
there is not modeled, so its distribution function, its quantiles and the moments are NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from numbers import Real
from typing import Any, Self, cast

import numpy as np

from wilks.errors import DataError
from wilks.families.combinators.components import ComponentFamily
from wilks.families.combinators.point_mass import compute_component_start, draw_with_point_mass
from wilks.families.density import CAUSE, CensoringLimits, KnownColumn
from wilks.families.family import LEVEL, Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import UNIT
from wilks.families.traits import Threshold, Traits
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.frozen_dict import FrozenDict
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import less, log, log1mexp, log1p, where
from wilks.symbolic.graph import ZERO, Expr, make_number, make_symbol

EXCEEDANCE = "exceedance"
"""The name of the parameter P(X > threshold)."""


class ExceedanceFamily(Family):
    """The family of all rows, given `excess_family`, that of the amounts by which they exceed `threshold`."""

    excess_family: Family
    threshold: Threshold

    def __init__(self, excess_family: Family, threshold: Threshold) -> None:
        x, probability = make_symbol("x"), make_symbol(EXCEEDANCE)
        log_density = substitute_symbols(excess_family.log_density, {"x": x - threshold.value})
        has_closed_form = excess_family.shortcuts.log_survival or excess_family.shortcuts.log_cdf
        super().__init__(
            where(less(threshold.value, x), log(probability) + log_density, log1p(-probability)),
            {**excess_family.parameters, EXCEEDANCE: UNIT},
            name=excess_family.name,
            columns=excess_family.columns,
            shortcuts=Shortcuts(
                log_survival=_build_log_survival(excess_family, threshold.value) if has_closed_form else None,
                start=partial(_compute_start, excess_family, threshold.value),
                draw=partial(_draw_variates, excess_family, threshold.value),
                regression=excess_family.shortcuts.regression,
            ),
            traits=Traits(
                is_extreme_value=True,
                shares_formula=excess_family.traits.shares_formula,
                title=excess_family.traits.title,
                threshold=threshold,
            ),
        )
        period = "one row" if threshold.rows_per_period == 1 else f"{threshold.rows_per_period:g} rows"
        note = (
            f"Peaks over threshold: {EXCEEDANCE} is the probability that a row exceeds {threshold.value:g}, and the "
            f"other parameters describe the excess. The unit of a return period is {period}."
        )
        vars(self).update(
            excess_family=excess_family,
            threshold=threshold,
            support=(make_number(-math.inf), threshold.value + excess_family.support[1]),
            notes=(note, *excess_family.notes),
            known_columns=excess_family.known_columns,
        )
        if excess_family.base is not None and excess_family.from_base:
            vars(self).update(
                base=build_exceedance_family(excess_family.base.release_fixed_parameters(), threshold),
                to_base=FrozenDict({**excess_family.to_base, EXCEEDANCE: probability}),
                from_base=FrozenDict({**excess_family.from_base, EXCEEDANCE: probability}),
            )

    @property
    def regression_family(self) -> Self:
        family = build_exceedance_family(self.excess_family.regression_family, self.threshold)
        return cast(Self, family.fix(**self.fixed_parameters))

    def _build_formula(self, kind: str) -> Expr:
        probability, threshold = make_symbol(EXCEEDANCE), self.threshold.value
        if kind == "quantile":
            level = 1 - (1 - make_symbol(LEVEL)) / probability
            excess = substitute_symbols(self.excess_family.get_formula(kind), {LEVEL: level})
            # Adding NaN, rather than selecting it, leaves the derivatives finite.
            return threshold + excess + where(less(level, 0), math.nan, 0)
        if kind == "log_survival":
            return _build_log_survival(self.excess_family, threshold)
        return log1mexp(self.get_formula("log_survival")) if kind == "log_cdf" else make_number(math.nan)

    def validate_definition(self) -> None:
        self.excess_family.validate_definition()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _restore_family, (self.excess_family, self.threshold, self.fixed_parameters)


class _ExceedanceComponents(ExceedanceFamily, ComponentFamily):
    """Peaks whose excesses have components. A row at or below the threshold belongs to none of them."""

    excess_family: ComponentFamily

    def __init__(self, excess_family: ComponentFamily, threshold: Threshold) -> None:
        super().__init__(excess_family, threshold)
        names = "sources", "components", "has_fixed_order"
        vars(self).update({name: getattr(excess_family, name) for name in names})

    def derive_components(self, derive: Callable[[Family, str], Family]) -> Self:
        return self._replace_excess_family(self._get_fixed_excess_family().derive_components(derive))

    def fix_by_row(self, columns: Mapping[str, tuple[str, KnownColumn]]) -> Self:
        if EXCEEDANCE in columns:
            raise DataError(f"With several components, fixed= takes one number for {EXCEEDANCE}, not a column.")
        return self._replace_excess_family(self._get_fixed_excess_family().fix_by_row(columns))

    def _get_fixed_excess_family(self) -> ComponentFamily:
        return cast(ComponentFamily, get_excess_family(self))

    def _replace_excess_family(self, excess_family: Family) -> Self:
        fixed = {name: value for name, value in self.fixed_parameters.items() if name == EXCEEDANCE}
        return cast(Self, build_exceedance_family(excess_family, self.threshold).fix(**fixed))

    def combine_loglik_terms(self, observed: Expr, log_window: Expr, limits: CensoringLimits | None) -> Expr:
        """Count only the recorded cause of an exceedance, where there is one."""
        if not self.has_fixed_order or (limits and limits[1] is None):
            return observed - log_window
        excesses = {name: make_symbol(name) - self.threshold.value for name in limits or ("x",) if name}
        term = substitute_symbols(self.excess_family.combine_loglik_terms(ZERO, ZERO, limits), excesses)
        has_cause = less(0, make_symbol(CAUSE)) * less(0, excesses[(limits and limits[1]) or "x"])
        return where(has_cause, log(make_symbol(EXCEEDANCE)) + term, observed) - log_window

    def draw_causes(self, values: Values, times: Array, rng: np.random.Generator) -> Array:
        """Return the cause of a failure at each of `times`, or 0 if it is not above the threshold."""
        excesses = times - self.threshold.value
        return np.where(excesses > 0, cast(Any, self.excess_family).draw_causes(values, excesses, rng), 0.0)

    def build_log_contributions(self, kind: str) -> list[Expr] | None:
        excess, terms = make_symbol("x") - self.threshold.value, self.excess_family.build_log_contributions(kind)
        return terms and [
            substitute_symbols(term, {"x": excess}) + where(less(excess, 0), math.nan, 0) for term in terms
        ]

    def _replace_sources(self, sources: tuple[Family, ...]) -> Self:
        return cast(Self, build_exceedance_family(self.excess_family._replace_sources(sources), self.threshold))

    def _combine_tails(self, kind: str, get_formula: Callable[[Family, str], Expr]) -> Expr:
        return self.get_formula(kind)

    def build_incidence(self, index: int, time: Expr) -> Expr:
        raise DataError("incidence(k, t) needs the whole distribution, but threshold= models only its tail.")


def parse_threshold(value: Any, rows_per_period: Any) -> Threshold:
    """Return a user's `threshold` and `rows_per_period`, after validating them."""
    if value is None:
        raise DataError("rows_per_period= sets the unit of return periods over a threshold, so it needs threshold=.")
    if not isinstance(value, Real) or not math.isfinite(value):
        raise DataError(f"threshold must be one finite number, not {value!r}.")
    rows_per_period = 1 if rows_per_period is None else rows_per_period
    if not isinstance(rows_per_period, Real) or not 0 < float(rows_per_period) < math.inf:
        raise DataError(f"rows_per_period must be one positive, finite number, not {rows_per_period!r}.")
    return Threshold(float(value), float(rows_per_period))


def build_exceedance_family(excess_family: Family, threshold: Threshold) -> Family:
    """Return the family of rows whose excesses over `threshold` follow `excess_family`, with its fixed parameters."""
    is_continuous = not (excess_family.is_vector or excess_family.discrete)
    is_continuous &= set(excess_family.columns[1:]) <= excess_family.known_columns.keys()
    if not is_continuous or excess_family.support[0] is not ZERO:
        raise DataError(
            f'threshold= needs a continuous family whose support starts at 0, such as "gpd" or "exponential", for the '
            f"excesses. The {excess_family.name} family is not one."
        )
    if EXCEEDANCE in excess_family.ranges:
        raise DataError(f"threshold= adds the parameter {EXCEEDANCE}, which {excess_family!r} already has.")
    family = _get_family(excess_family.get_cached("released", excess_family.release_fixed_parameters), threshold)
    return family.fix(**excess_family.fixed_parameters) if excess_family.fixed_parameters else family


@lru_cache(maxsize=64)
def _get_family(excess_family: Family, threshold: Threshold) -> ExceedanceFamily:
    if isinstance(excess_family, ComponentFamily):
        return _ExceedanceComponents(excess_family, threshold)
    return ExceedanceFamily(excess_family, threshold)


def get_excess_family(family: ExceedanceFamily) -> Family:
    """Return the family of the excesses, with those of its parameters that are fixed in `family`."""
    return family.excess_family.fix(**{k: v for k, v in family.fixed_parameters.items() if k != EXCEEDANCE})


def _restore_family(excess_family: Family, threshold: Threshold, fixed_parameters: Values) -> Family:
    return build_exceedance_family(excess_family, threshold).fix(**fixed_parameters)


def _build_log_survival(excess_family: Family, threshold: float) -> Expr:
    x = make_symbol("x")
    conditional = substitute_symbols(excess_family.get_extended_formula("log_survival"), {"x": x - threshold})
    return where(less(x, threshold), math.nan, log(make_symbol(EXCEEDANCE)) + conditional)


def _compute_start(excess_family: Family, threshold: float, data: InitializationData) -> Values:
    """Return the fraction of exceedances, and the starting values of `excess_family` from their excesses."""
    values = compute_component_start(excess_family, replace(data, x=data.x - threshold), data.x <= threshold)
    return {**values, EXCEEDANCE: data.compute_mean((data.x > threshold) * 1.0)}


def _draw_variates(excess_family: Family, threshold: float, rng: Any, size: Any, /, **values: Any) -> Numeric:
    """Return draws in which `threshold` represents every value at or below it."""
    values[EXCEEDANCE] = 1 - values[EXCEEDANCE]
    return threshold + draw_with_point_mass(excess_family, 0.0, EXCEEDANCE, rng, size, **values)
