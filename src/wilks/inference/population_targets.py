"""The targets of a model with random effects, whose distribution functions are integrated over the effects."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import lru_cache

from wilks.families.family import Bounds, Family
from wilks.families.ranges import REAL
from wilks.inference.distribution_targets import DistributionFunctions
from wilks.models.capabilities import SupportsRandomEffects
from wilks.models.parametrization import format_row_parameter
from wilks.models.population_placeholders import (
    QUANTILE,
    bind_quantile,
    population_mean,
    population_quantile,
    population_variance,
)
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import exp, floor, less, log, where
from wilks.symbolic.graph import Expr, make_symbol


class PopulationFunctions(DistributionFunctions):
    """Builds each function of the mixture over levels from the functions of one level."""

    def _keep_bounds(self, expr: Expr, source: Expr) -> Expr:
        """Return `expr`, with the range of `source` recorded for it."""
        self.bounds[expr] = self.bounds.get(source, REAL)
        if source in self.discrete_quantiles:
            self.discrete_quantiles ^= {source, expr}
        return expr

    def _average_over_levels(self, expr: Expr) -> Expr:
        return self._keep_bounds(population_mean(expr), expr)

    def _build_quantile(self, level: Expr, error_message: str) -> Expr:
        family, x = self.family, make_symbol("x")
        conditional, cdf = super()._build_quantile(level, error_message), exp(family.get_extended_formula("log_cdf"))
        if family.discrete:
            count = -floor(-x)
            cdf = substitute_symbols(cdf, {"x": count}) - (count - x) * substitute_symbols(
                exp(family.log_density), {"x": count}
            )
        residual = self._build_row_expression(cdf, REAL, x=make_symbol(QUANTILE)) - level
        return self._keep_bounds(population_quantile(conditional, residual), conditional)

    def build_function_table(self) -> dict[str, Callable[..., Expr]]:
        table, discrete = super().build_function_table(), self.family.discrete

        def build_sd() -> Expr:
            mean, sd = table["mean"](), table["sd"]()
            return self._keep_bounds((population_mean(sd**2) + population_variance(mean)) ** 0.5, sd)

        def build_hazard(t: Expr) -> Expr:
            ratio = self._average_over_levels(table["density"](t)) / self._average_over_levels(
                table["survival"](t - discrete)
            )
            return self._keep_bounds(ratio, table["hazard"](t))

        def build_cumulative_hazard(t: Expr) -> Expr:
            return self._keep_bounds(
                -log(self._average_over_levels(table["survival"](t))), table["cumulative_hazard"](t)
            )

        def build_membership(k: Expr, x: Expr) -> Expr:
            membership, density = table["membership"](k, x), table["density"](x)
            return self._keep_bounds(population_mean(membership * density) / population_mean(density), membership)

        def build_tail_mean(q: Expr) -> Expr:
            conditional, quantile = table["tail_mean"](q), table["quantile"](q)
            self.discrete_quantiles.discard(quantile)
            start = -floor(-make_symbol(QUANTILE)) if discrete else make_symbol(QUANTILE)
            is_finite = less(table["mean"](), math.inf)
            excess = self._build_row_expression(
                self._integrate_survival(make_symbol("@t"), None), REAL, **{"@t": where(is_finite, start, math.nan)}
            )
            tail_mean = start + population_mean(where(is_finite, excess, math.inf)) / (1 - q)
            return self._keep_bounds(bind_quantile(tail_mean, quantile), conditional)

        return table | {
            "membership": build_membership,
            "incidence": lambda k, t: self._average_over_levels(table["incidence"](k, t)),
            "mean": lambda: self._average_over_levels(table["mean"]()),
            "sd": build_sd,
            "cdf": lambda x: self._average_over_levels(table["cdf"](x)),
            "survival": lambda x: self._average_over_levels(table["survival"](x)),
            "density": lambda x: self._average_over_levels(table["density"](x)),
            "restricted_mean": lambda t: self._average_over_levels(table["restricted_mean"](t)),
            "hazard": build_hazard,
            "cumulative_hazard": build_cumulative_hazard,
            "tail_mean": build_tail_mean,
        }


def parse_population_target(
    model: SupportsRandomEffects, text: str, extra_names: tuple[str, ...] = ()
) -> tuple[Expr, Bounds, bool]:
    """Return the expression of a target, its range, and whether it is a discrete quantile."""
    return _parse_target(model.conditional_model.family, model.predictor_names, (*model.names, *extra_names), text)


@lru_cache(maxsize=512)
def _parse_target(
    family: Family, predictor_names: tuple[str, ...], names: tuple[str, ...], text: str
) -> tuple[Expr, Bounds, bool]:
    """Return the expression of a target, its range, and whether it is a discrete quantile."""
    functions, known_names = PopulationFunctions(family), (*names, *family.fixed_parameters)
    # A parameter that depends on covariates is not among `names`, and stands for its mean at `at`.
    modeled: dict[str, Expr] = {
        name: make_symbol(format_row_parameter(name)) for name in family.ranges if name not in known_names
    }
    modeled |= {name: population_mean(make_symbol(format_row_parameter(name))) for name in predictor_names}
    ranges = dict(family.ranges)
    if family.predictor is not None and family.base is not None and (name := family.predictor.parameter) not in ranges:
        row_symbols = {each: make_symbol(format_row_parameter(each)) for each in family.ranges}
        modeled[name] = population_mean(substitute_symbols(family.to_base[name], row_symbols))
        ranges[name] = family.base.ranges[name]
    functions.bounds |= {expr: (ranges[n].lower, ranges[n].upper) for n, expr in modeled.items()}
    expr, is_integer = functions.parse_target(_quote_names(text, names), (*known_names, *modeled))
    bounds = functions.bounds.get(expr)
    expr = substitute_symbols(expr, {name: value for name, value in modeled.items() if name not in names})
    return expr, bounds or functions.bounds.get(expr, REAL), is_integer


def _quote_names(text: str, names: tuple[str, ...]) -> str:
    """Put backticks around names such as sd(Intercept|g), which would otherwise be read as calls."""
    pattern = "|".join(["`[^`]*`", *(re.escape(name) for name in names if "|" in name)])
    return re.sub(pattern, lambda match: f"`{match[0].strip('`')}`", text)
