"""`ComposedFamily`: what every family that is built from other families shares."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from wilks.families.density import contains_infinity
from wilks.families.family import Family
from wilks.symbolic.functions import less, logaddexp, where
from wilks.symbolic.graph import Expr, Number, make_symbol


class ComposedFamily(Family):
    """A family whose tails are expressions in those of its components."""

    @abstractmethod
    def _combine_tails(self, kind: str, get_formula: Callable[[Family, str], Expr]) -> Expr:
        """Return `log_cdf` or `log_survival`, given the function that returns a component's."""

    def _build_formula(self, kind: str) -> Expr:
        if kind in ("log_cdf", "log_survival"):
            return self._combine_tails(kind, self._get_component_formula)
        return super()._build_formula(kind)

    def _get_component_formula(self, component: Family, kind: str) -> Expr:
        """Return a formula of `component` that holds on this family's whole support."""
        has_same_support = all(a is b for a, b in zip(component.support, self.support, strict=True))
        is_plain = has_same_support and not (self.has_lower_atom or self.has_outer_atom)
        return component.get_formula(kind) if is_plain else component.get_extended_formula(kind)

    def validate_definition(self) -> None:
        """Do nothing: each component was validated, and a composition of distributions is one."""


def extend_log_density(family: Family, support: tuple[Expr, Expr]) -> Expr:
    """Return the log-density of `family` on a wider `support`, where it is -inf outside its own."""
    x, log_density = make_symbol("x"), family.log_density
    typical_values = family.typical_values | family.get_typical_columns(1.0)
    for endpoint, outer_endpoint, sign in zip(family.support, support, (1, -1), strict=True):
        if endpoint is outer_endpoint:
            continue
        is_open = isinstance(endpoint, Number) and not family.discrete
        if is_open and isinstance(endpoint, Number):
            with np.errstate(all="ignore"):
                is_open = not np.isfinite(family.evaluate_formula("log_density", typical_values, endpoint.value))
        if is_open:
            log_density = where(less(sign * endpoint, sign * x), log_density, -math.inf)
        else:
            log_density = where(less(sign * x, sign * endpoint), -math.inf, log_density)
    return log_density


def build_log_sum(log_terms: Iterable[Expr]) -> Expr:
    """Return the logarithm of a sum. Terms that may be -inf come last, since two of them have no derivative."""
    return reduce(logaddexp, sorted(log_terms, key=contains_infinity))
