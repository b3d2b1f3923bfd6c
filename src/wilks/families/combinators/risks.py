"""`competing_risks`: the minimum of independent lifetimes, whose cause may be recorded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Self, cast

import numpy as np

from wilks.errors import DataError
from wilks.families.combinators.components import (
    ComponentFamily,
    add_suffixes,
    collect_columns,
    compute_widest_supports,
    format_composed_name,
)
from wilks.families.combinators.composed import build_log_sum, extend_log_density
from wilks.families.density import CAUSE, CensoringLimits
from wilks.families.family import Family, Values
from wilks.families.integrals.survival_integrals import build_survival_integral
from wilks.families.traits import Traits
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.functions import equal, log, log1mexp, where
from wilks.symbolic.graph import Expr, make_number, make_symbol, sum_expressions


class CompetingRisksFamily(ComponentFamily):
    """The minimum of one lifetime from each of `sources`. With `has_causes`, the likelihood reads `CAUSE`."""

    log_hazards: tuple[Expr, ...]

    def __init__(self, sources: tuple[Family, ...], has_causes: bool = False) -> None:
        components = add_suffixes(sources)
        lowers, uppers = compute_widest_supports(components)
        support = make_number(min(lowers)), make_number(min(uppers))
        vars(self).update(support=support)
        log_survivals = [self._get_component_formula(component, "log_survival") for component in components]
        log_hazards = tuple(
            extend_log_density(component, support) - log_survival
            for component, log_survival in zip(components, log_survivals, strict=True)
        )
        super().__init__(
            build_log_sum(log_hazards) + sum_expressions(log_survivals),
            {name: bounds for component in components for name, bounds in component.parameters.items()},
            support,
            name=format_composed_name("competing_risks", sources),
            columns=collect_columns(sources),
            traits=Traits(shares_formula=True, title=format_composed_name("Competing risks ", sources)),
        )
        self._set_components(sources, components)
        vars(self).update(log_hazards=log_hazards, has_fixed_order=has_causes)

    def _replace_sources(self, sources: tuple[Family, ...]) -> Self:
        return cast(Self, build_competing_risks(sources, self.has_fixed_order))

    def build_log_contributions(self, kind: str) -> list[Expr] | None:
        return list(self.log_hazards) if kind == "log_density" else None

    def _combine_tails(self, kind: str, get_formula: Callable[[Family, str], Expr]) -> Expr:
        log_survival = sum_expressions(get_formula(component, "log_survival") for component in self.components)
        return log_survival if kind == "log_survival" else log1mexp(log_survival)

    def combine_loglik_terms(self, observed: Expr, log_window: Expr, limits: CensoringLimits | None) -> Expr:
        """Count only the recorded cause of a failure, where there is one."""
        lower, upper = limits or ("x", "x")
        if not self.has_fixed_order or upper is None:
            return observed - log_window
        if limits is None:
            log_survival = self.get_formula("log_survival")
            return _select_by_cause(self.log_hazards, build_log_sum(self.log_hazards)) + log_survival - log_window
        start = make_symbol(lower) if lower else None
        terms = [log(self.build_incidence(k, make_symbol(upper), start)) for k in range(len(self.sources))]
        return _select_by_cause(terms, observed) - log_window

    def build_incidence(self, index: int, time: Expr, start: Expr | None = None) -> Expr:
        """Return the probability of failing in (`start`, `time`] from the cause at the zero-based `index`."""
        if (lower := self.constant_support[0]) == -np.inf and start is None:
            raise DataError(
                f"The incidence of a cause needs lifetimes with a fixed lower endpoint, unlike {self.name}."
            )
        log_subdensity = self.log_hazards[index] + self.get_formula("log_survival")
        return build_survival_integral(log_subdensity, lower if start is None else start, time)

    def draw_variates(self, values: Values, size: int | tuple[int, ...], rng: np.random.Generator) -> Numeric:
        values = {**self.fixed_parameters, **values}
        return reduce(np.minimum, (component.draw_variates(values, size, rng) for component in self.components))

    def draw_causes(self, values: Values, times: Array, rng: np.random.Generator) -> Array:
        """Return the cause, counted from 1, of a failure at each of `times`."""
        inputs = {**self.fixed_parameters, **values, "x": times}
        # The Gumbel-max trick draws each cause with a probability proportional to its hazard.
        scores = [evaluate_expression(each, inputs) + rng.gumbel(size=times.shape) for each in self.log_hazards]
        causes: Array = np.argmax(scores, axis=0) + 1.0
        return causes


def _select_by_cause(terms: Sequence[Expr], unknown_term: Expr) -> Expr:
    """Return the one of `terms` for the row's cause, or `unknown_term` if it has none."""
    selected = unknown_term
    for number, term in enumerate(terms, 1):
        selected = where(equal(make_symbol(CAUSE), number), term, selected)
    return selected


build_competing_risks = lru_cache(maxsize=64)(CompetingRisksFamily)
"""The constructor, cached so that repeated calls share their compiled kernels."""
