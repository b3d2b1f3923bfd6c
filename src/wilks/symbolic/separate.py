"""Separate a log-density into a sum of (function of the data) * (function of the parameters), where possible.

The data then enter only through sufficient statistics. The parameters are steps from reference values near the
estimate, and every rule expands about those values, so the statistics are centered and do not cancel.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import product

from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import cos, deviance, exp, log, logmxp1, sin
from wilks.symbolic.graph import (
    ONE,
    ZERO,
    Call,
    Expr,
    Product,
    Sum,
    build_product,
    get_factors,
    get_terms,
    sum_expressions,
)

SeparatedTerms = dict[Expr, Expr]
"""Maps each function of the data to its coefficient, a function of the steps."""

_MAX_PAIRS = 256
"""Beyond this many statistics, evaluating the density row by row is cheaper."""


class _InseparableError(Exception):
    pass


def separate_variables(expr: Expr, rows: Collection[str], steps: Collection[str]) -> SeparatedTerms | None:
    """Return the separated terms of `expr`, or None if a function mixes the symbols `rows` and `steps`."""
    try:
        return _Separator(rows, steps).separate_node(expr)
    except _InseparableError:
        return None


def _merge_pairs(pairs: Iterable[tuple[Expr, Expr]]) -> SeparatedTerms:
    """Add the coefficients of data functions that are equal up to a constant factor."""
    merged: SeparatedTerms = {}
    for row_factor, step_factor in pairs:
        if len(terms := get_terms(row_factor)) == 1:
            row_factor, step_factor = terms[0][0], terms[0][1] * step_factor
        merged[row_factor] = merged.get(row_factor, ZERO) + step_factor
        if len(merged) > _MAX_PAIRS:
            raise _InseparableError
    return {row_factor: step_factor for row_factor, step_factor in merged.items() if step_factor is not ZERO}


class _Separator:
    """Splits nodes into products of a factor of the `rows` and a factor of the `steps`."""

    def __init__(self, rows: Collection[str], steps: Collection[str]) -> None:
        self.rows, self.steps = rows, steps

    def substitute_reference(self, expr: Expr) -> Expr:
        """Return `expr` at the reference values, where every step is 0."""
        return substitute_symbols(expr, dict.fromkeys(self.steps, 0.0))

    def separate_node(self, expr: Expr) -> SeparatedTerms:
        """Return the separated terms of `expr`, or raise _InseparableError."""
        if expr.free_names.isdisjoint(self.rows):
            return {ONE: expr}
        if expr.free_names.isdisjoint(self.steps):
            return _merge_pairs([(expr, ONE)])
        if isinstance(expr, Sum):
            return _merge_pairs((a, k * b) for term, k in expr.terms for a, b in self.separate_node(term).items())
        if isinstance(expr, Product):
            result: SeparatedTerms = {ONE: ONE}
            for factor in (factor for base, k in expr.factors for factor in self._separate_power(base, k)):
                result = _merge_pairs((a * c, b * d) for (a, b), (c, d) in product(result.items(), factor.items()))
            return result
        assert isinstance(expr, Call)
        return _merge_pairs(self._separate_call(expr))

    def _separate_power(self, base: Expr, exponent: float) -> list[SeparatedTerms]:
        """Return separated factors whose product is base ** exponent."""
        if base.free_names.isdisjoint(self.rows) or base.free_names.isdisjoint(self.steps):
            return [self.separate_node(base**exponent)]
        if exponent in (1, 2, 3, 4):
            factor = self._separate_centered(base) if isinstance(base, Sum) else self.separate_node(base)
            return [factor] * int(exponent)
        reference, ratio = self._split_multiplicative(base)
        return [{reference**exponent: ratio**exponent}]

    def _separate_centered(self, expr: Expr) -> SeparatedTerms:
        """Separate `expr` as its reference value plus terms that vanish there."""
        changes = [(a, b - self.substitute_reference(b)) for a, b in self.separate_node(expr).items()]
        return _merge_pairs([self._make_pair(self.substitute_reference(expr)), *changes])

    def _make_pair(self, reference: Expr) -> tuple[Expr, Expr]:
        """Return an expression without steps as a (data function, coefficient) pair."""
        return (ONE, reference) if reference.free_names.isdisjoint(self.rows) else (reference, ONE)

    def _split_multiplicative(self, expr: Expr) -> tuple[Expr, Expr]:
        """Return the reference value of `expr`, and the data-free ratio of `expr` to it."""
        step_dependent = build_product(
            (base, k) for base, k in get_factors(expr) if not base.free_names.isdisjoint(self.steps)
        )
        if not step_dependent.free_names.isdisjoint(self.rows):
            raise _InseparableError
        return self.substitute_reference(expr), step_dependent / self.substitute_reference(step_dependent)

    def _split_additive(self, expr: Expr) -> tuple[Expr, Expr]:
        """Return the reference value of `expr`, and the data-free difference of `expr` from it."""
        changes = {a: b - self.substitute_reference(b) for a, b in self.separate_node(expr).items()}
        if any(a is not ONE and change is not ZERO for a, change in changes.items()):
            raise _InseparableError
        return self.substitute_reference(expr), sum_expressions(changes.values())

    def _separate_call(self, call: Call) -> list[tuple[Expr, Expr]]:
        """Separate a function call by its addition or multiplication formula."""
        function, argument = call.function, call.children[-1]
        if function in (exp, sin, cos):
            reference, shift = self._split_additive(argument)
            if function is exp:
                return [(exp(reference), exp(shift))]
            derivative = cos(reference) if function is sin else -sin(reference)
            return [(function(reference), cos(shift)), (derivative, sin(shift))]
        if function is log:
            reference, ratio = self._split_multiplicative(argument)
            return [(log(reference), ONE), (ONE, log(ratio))]
        if function is logmxp1:
            reference, ratio = self._split_multiplicative(argument)
            return [(logmxp1(reference), ONE), (ONE, logmxp1(ratio)), (reference - 1, 1 - ratio)]
        if function is deviance and (count := call.children[0]).free_names.isdisjoint(self.steps):
            reference, ratio = self._split_multiplicative(argument)
            statistic, coefficient = self._make_pair(reference)
            return [(deviance(count, reference), ONE), (count, -log(ratio)), (statistic, coefficient * (ratio - 1))]
        raise _InseparableError
