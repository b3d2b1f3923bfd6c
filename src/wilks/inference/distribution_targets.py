"""The functions of a row's distribution that a target may call, such as mean(), quantile(p) and hazard(t)."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np

from wilks.errors import DataError, make_unknown_name_error
from wilks.families.family import LEVEL, Bounds, Family
from wilks.families.ranges import POSITIVE, UNIT
from wilks.models.parametrization import format_row_parameter
from wilks.numerics.lazy_import import LazyModule
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import exp, less, where
from wilks.symbolic.graph import ZERO, Expr, Number, make_number, make_symbol
from wilks.symbolic.parse import parse_expression

if TYPE_CHECKING:
    from wilks.families.combinators.components import ComponentFamily
    from wilks.families.integrals import survival_integrals
else:
    survival_integrals = LazyModule("wilks.families.integrals.survival_integrals")

FUNCTION_NAMES = (
    *("mean", "sd", "median", "quantile", "return_level", "cdf", "survival"),
    *("density", "hazard", "cumulative_hazard", "restricted_mean", "tail_mean", "membership", "incidence"),
)
_POINT_FUNCTION_NAMES = ("cdf", "survival", "density", "hazard", "cumulative_hazard")
_UNORDERED_FUNCTION_NAMES = {"density", "membership", "incidence"}
_PROBABILITY_PATTERN = r"""\bprobability\(\s*(['"]?)(.*?)\1\s*\)"""
_CIRCULAR_TAIL_PROBABILITY = 1e-12
"""The quantiles at this level and its complement delimit one period of a circular distribution."""


class DistributionFunctions:
    """Builds the expression of each function in `format_parameter` symbols, and records its range in `bounds`."""

    def __init__(self, family: Family, format_parameter: Callable[[str], str] = format_row_parameter) -> None:
        self.family, self.format_parameter = family, format_parameter
        self.bounds: dict[Expr, Bounds] = {}
        self.discrete_quantiles: set[Expr] = set()
        self.support = family.constant_support

    def build_function_table(self) -> dict[str, Callable[..., Expr]]:
        """Return the builder of each of `FUNCTION_NAMES`, for the expression parser."""
        threshold = self.family.traits.threshold
        rows_per_period = threshold.rows_per_period if threshold else 1
        table: dict[str, Callable[..., Expr]] = {
            "mean": lambda: self._build_row_expression(self.family.get_formula("mean"), self.support),
            "sd": lambda: self._build_row_expression(self.family.get_formula("sd"), POSITIVE),
            "median": lambda: self._build_quantile(make_number(0.5), ""),
            "quantile": lambda p: self._build_quantile(p, "quantile(p) needs a probability between 0 and 1."),
            "return_level": lambda period: self._build_quantile(
                1 - 1 / (period * rows_per_period),
                f"return_level(T) needs a period between {1 / rows_per_period:.3g} and 1e15.",
            ),
            "cdf": lambda x: self._build_probability("log_cdf", x),
            "survival": lambda x: self._build_probability("log_survival", x),
            "density": lambda x: self._build_density(x, ZERO),
            "hazard": lambda t: self._build_hazard(t),
            "cumulative_hazard": lambda t: self._build_cumulative_hazard(t),
            "restricted_mean": lambda t: self._build_restricted_mean(t),
            "tail_mean": lambda q: self._build_tail_mean(q),
            "membership": lambda k, x: self._build_membership(k, x),
            "incidence": lambda k, t: self._build_incidence(k, t),
        }
        if threshold:
            table["mean"] = lambda: _reject_moment("mean()", threshold.value)
            table["sd"] = lambda: _reject_moment("sd()", threshold.value)
            table["restricted_mean"] = lambda t: _reject_moment("restricted_mean(t)", threshold.value)
            table |= {name: _require_above(name, threshold.value, table[name]) for name in _POINT_FUNCTION_NAMES}
        if is_nominal(self.family):
            table |= {name: _require_order(name, table[name]) for name in table.keys() - _UNORDERED_FUNCTION_NAMES}
        return table

    def parse_target(self, text: str, names: Collection[str]) -> tuple[Expr, bool]:
        """Return `text` as an expression in `names` and these functions, and whether it is a discrete quantile."""
        expr = parse_expression(self.encode_levels(text), names, self.build_function_table())
        if self.discrete_quantiles - {expr}:
            raise DataError("A discrete quantile is a step function, so it cannot be part of a longer expression.")
        return expr, expr in self.discrete_quantiles

    def encode_levels(self, text: str) -> str:
        """Return `text` with each probability(level) of a family of labels as the density at that level's code."""
        if not self.family.traits.has_levels:
            return text
        codes = {str(level): code for level, code in self.family.level_codes.items()}

        def format_density(match: re.Match[str]) -> str:
            if match[2] not in codes:
                raise make_unknown_name_error("level", match[2], codes)
            return f"density({codes[match[2]]})"

        return re.sub(_PROBABILITY_PATTERN, format_density, text)

    def _build_row_expression(self, formula: Expr, bounds: Bounds, **substitutions: Expr) -> Expr:
        renamed = {name: make_symbol(self.format_parameter(name)) for name in self.family.ranges}
        expr = substitute_symbols(formula, {**renamed, **substitutions})
        self.bounds[expr] = bounds
        return expr

    def _build_quantile(self, level: Expr, error_message: str) -> Expr:
        if isinstance(level, Number) and not 0 < level.value < 1:
            raise DataError(error_message)
        quantile = self.family.get_formula("quantile")
        if not self.family.discrete:
            threshold = self.family.traits.threshold
            bounds = (threshold.value, self.support[1]) if threshold else self.support
            return self._build_row_expression(quantile, bounds, **{LEVEL: level})

        # Inference uses the continuous quantile, with each count distributed uniformly over the unit below it.
        survival, highest = exp(self.family.get_formula("log_survival")), self.family.support[1]
        if highest is not make_number(np.inf):  # At the highest value, exp(-inf) would have no derivative.
            survival = where(less(make_symbol("x"), highest), survival, 0)
        interpolated = make_symbol("x") - (1 - make_symbol(LEVEL) - survival) / exp(self.family.log_density)
        bounds = (self.support[0] - 1, self.support[1])
        expr = self._build_row_expression(substitute_symbols(interpolated, {"x": quantile}), bounds, **{LEVEL: level})
        self.discrete_quantiles.add(expr)
        return expr

    def _build_probability(self, kind: str, x: Expr) -> Expr:
        discrete = self.family.discrete
        if isinstance(x, Number):
            x = make_number(np.floor(x.value)) if discrete else x
            if isinstance(x, Number) and not self.support[0] - self.family.support_margin < x.value < self.support[1]:
                return make_number((x.value >= self.support[1]) == (kind == "log_cdf"))
        return self._build_row_expression(exp(self.family.get_formula(kind)), UNIT, x=x)

    def _build_density(self, x: Expr, log_divisor: Expr) -> Expr:
        """Return the density or the probability of `x` over exp(`log_divisor`), which is 0 outside the support."""
        family, symbol = self.family, make_symbol("x")
        if family.discrete and isinstance(x, Number) and x.value % 1:
            return ZERO
        is_outside = less(symbol, family.support[0]) + less(family.support[1], symbol)
        formula = where(is_outside, 0, exp(family.log_density - log_divisor))
        return self._build_row_expression(formula, UNIT if family.discrete else POSITIVE, x=x)

    def _build_hazard(self, t: Expr) -> Expr:
        """Return f(t) / P(X > t), or for a discrete family P(X = t) / P(X >= t)."""
        if isinstance(t, Number) and t.value >= self.support[1] + self.family.discrete:
            raise DataError(f"hazard({t!r}) is undefined, since the support ends at {self.support[1]:g}.")
        log_survival = self.family.get_extended_formula("log_survival")
        return self._build_density(t, substitute_symbols(log_survival, {"x": make_symbol("x") - self.family.discrete}))

    def _build_cumulative_hazard(self, t: Expr) -> Expr:
        return self._build_row_expression(-self.family.get_extended_formula("log_survival"), POSITIVE, x=t)

    def _get_component_index(self, function: str, number: Expr) -> int:
        """Return the zero-based index of the component that a call of `function` names."""
        if not self.family.has_components:
            raise DataError(f"{function} needs a family from wilks.mixture or wilks.competing_risks.")
        count = len(cast("ComponentFamily", self.family).components)
        if not isinstance(number, Number) or number.value not in range(1, count + 1):
            raise DataError(f"{function} needs a component's number k, from 1 to {count}, not {number!r}.")
        return int(number.value) - 1

    def _build_membership(self, number: Expr, x: Expr) -> Expr:
        """Return the probability that a row observed at `x` belongs to the component `number`."""
        index = self._get_component_index("membership(k, x)", number)
        log_memberships = cast("ComponentFamily", self.family).build_log_memberships()
        assert log_memberships is not None
        return self._build_row_expression(exp(log_memberships[index]), UNIT, x=x)

    def _build_incidence(self, number: Expr, t: Expr) -> Expr:
        """Return the probability of failing by `t` from the cause `number`."""
        index = self._get_component_index("incidence(k, t)", number)
        if isinstance(t, Number) and t.value <= self.support[0]:
            return ZERO
        incidence = cast("ComponentFamily", self.family).build_incidence(index, make_symbol("@t"))
        return self._build_row_expression(incidence, UNIT, **{"@t": t})

    def _integrate_survival(self, lower: Expr, upper: Expr | None) -> Expr:
        """Return the integral of the survival function between these limits. None is infinity."""
        family = self.family
        log_survival = family.get_extended_formula("log_survival")
        if family.is_circular:
            levels = _CIRCULAR_TAIL_PROBABILITY, 1 - _CIRCULAR_TAIL_PROBABILITY
            first, last = (substitute_symbols(family.get_formula("quantile"), {LEVEL: level}) for level in levels)
            x = make_symbol("x")
            log_survival = where(less(x, first), 0, where(less(x, last), log_survival, -math.inf))
        return survival_integrals.build_survival_integral(log_survival, lower, upper, family.discrete)

    def _build_restricted_mean(self, t: Expr) -> Expr:
        if isinstance(t, Number) and not 0 < t.value < math.inf:
            raise DataError(f"restricted_mean(t) needs a positive, finite t, not {t!r}. For no limit, use mean().")
        bounds = (0.0, min(t.value, self.support[1])) if isinstance(t, Number) else POSITIVE
        return self._build_row_expression(self._integrate_survival(ZERO, make_symbol("@t")), bounds, **{"@t": t})

    def _build_tail_mean(self, level: Expr) -> Expr:
        """Return the average of the quantiles above `level`, which is infinite if the mean is not finite."""
        if isinstance(level, Number) and not 0 < level.value < 1:
            raise DataError("tail_mean(q) needs a probability between 0 and 1.")
        quantile = self.family.get_formula("quantile")
        is_finite = less(getattr(self.family, "excess_family", self.family).get_formula("mean"), math.inf)
        # A limit of NaN skips the quadrature of a divergent integral.
        excess = self._integrate_survival(where(is_finite, quantile, math.nan), None)
        formula = where(is_finite, quantile + excess / (1 - make_symbol(LEVEL)), math.inf)
        return self._build_row_expression(formula, self.support, **{LEVEL: level})


def is_nominal(family: Family) -> bool:
    """Return whether the observations are unordered labels, whose codes are not their values."""
    return not family.traits.has_cuts and any(level != code for level, code in family.level_codes.items())


def make_nominal_error(feature: str) -> DataError:
    """Return the error for a `feature` that depends on the order or the codes of unordered labels."""
    return DataError(
        f"{feature} needs ordered or numeric values, but the levels of a categorical response are unordered labels. "
        'Use probability(level), or family="ordinal" if the levels have an order.'
    )


def _require_order(name: str, build: Callable[..., Expr]) -> Callable[..., Expr]:
    """Return a function that rejects a call of `name`. It has the arity of `build`, which the parser checks."""

    def reject_call() -> NoReturn:
        raise make_nominal_error(f"{name}()")

    if build.__code__.co_argcount:
        return lambda _: reject_call()
    return reject_call


def _reject_moment(name: str, threshold: float) -> NoReturn:
    raise DataError(
        f"{name} depends on the distribution below threshold={threshold:g}, which is not modeled. "
        "Use return_level(T), quantile(p), survival(x) or tail_mean(q)."
    )


def _require_above(name: str, threshold: float, build: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """Return `build` with a check that its argument is in the modeled tail. A density excludes the atom itself."""

    def build_in_tail(x: Expr) -> Expr:
        is_density = name in ("density", "hazard")
        if isinstance(x, Number) and (x.value < threshold or (is_density and x.value == threshold)):
            raise DataError(f"{name}({x.value:g}) is not above threshold={threshold:g}, so it is not modeled.")
        return build(x)

    return build_in_tail
