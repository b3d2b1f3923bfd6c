"""Coordinates for nearly collinear coefficients, in which the columns of the formula's Jacobian are orthonormal.

The information has the square of the Jacobian's condition number, so it can be singular to rounding although the
coefficients are identifiable, as those of a polynomial in the calendar year are.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.family import Family, Values
from wilks.models.loglik_terms import build_loglik_term
from wilks.models.nonlinear.formula import PREDICTOR
from wilks.models.parametrization import ParameterSpace, Parametrization
from wilks.numerics.arrays import Array
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, build_sum, make_symbol, sum_expressions
from wilks.symbolic.kernels import Names

_MIN_SINGULAR_VALUE, _MAX_SINGULAR_VALUE = 1e-12, 1e-4
"""Of the Jacobian with unit columns: below the first it is singular; above the second its square is accurate."""


class WhitenedParametrization(Parametrization):
    """The free coefficients, which are the first parameters, move by `transform` times their steps."""

    def __init__(self, family: Family, transform: Array) -> None:
        super().__init__(family, family.fixed_parameters)
        self.transform, steps = transform, [make_symbol(symbol) for symbol in self.step_symbols[: len(transform)]]
        for name, row in zip(self.links, transform.tolist(), strict=False):
            shift = build_sum((step, k) for step, k in zip(steps, row, strict=True) if k)
            self.working_expressions[name] = make_symbol(f"@origin {name}") + shift
        self._derive_parameter_expressions()

    def get_loglik_term(self, kind: int) -> tuple[Expr, Names]:
        if kind not in self._terms:
            predictor = self.family.predictor
            assert predictor is not None
            value = substitute_symbols(predictor.inverse_link, {PREDICTOR: self._build_formula(predictor.formula)})
            values = self.working_expressions | {predictor.parameter: value}
            term = substitute_symbols(build_loglik_term(self.family.without_formula, kind), values)
            self._terms[kind] = term, self.find_columns(term)
        return self._terms[kind]

    def _build_formula(self, formula: Expr) -> Expr:
        """Return `formula` in the steps, with each step's linear terms collected into one factor of the data.

        A kernel would otherwise sum products of the raw columns over the rows, which squares their condition number.
        """
        columns = {name: differentiate(formula, name) for name in list(self.links)[: len(self.transform)]}
        linear = {name: column for name, column in columns.items() if column.free_names.isdisjoint(self.ranges)}
        origins = {name: make_symbol(f"@origin {name}") for name in linear}
        result = substitute_symbols(formula, self.working_expressions | origins)
        for step, multipliers in zip(self.step_symbols, self.transform.T.tolist(), strict=False):
            terms = (k * linear[name] for name, k in zip(columns, multipliers, strict=True) if name in linear)
            result += make_symbol(step) * sum_expressions(terms)
        return result

    def compute_steps(self, reference_values: Array, values: Values) -> Array:
        steps, size = super().compute_steps(reference_values, values), len(self.transform)
        steps[:size] = np.linalg.solve(self.transform, steps[:size])
        return steps

    def __reduce__(self) -> tuple[Callable[..., ParameterSpace], tuple[object, ...]]:
        return WhitenedParametrization, (self.family, self.transform)


def whiten_coefficients(family: Family, rows: Dataset, values: Values) -> WhitenedParametrization | None:
    """Return the parametrization for one group's `rows`, or None unless its Jacobian is regular but ill-conditioned."""
    assert family.predictor is not None
    formula, inputs = family.predictor.formula, {**rows.columns, **values}
    names = [name for name in family.predictor.start if name in family.parameters]
    derivatives = [evaluate_expression(differentiate(formula, name), inputs) for name in names]
    jacobian = np.array([np.broadcast_to(derivative, rows.row_count) for derivative in derivatives]).T
    if (
        not 1 < len(names) <= rows.row_count
        or not np.isfinite(jacobian / (norms := np.linalg.norm(jacobian, axis=0))).all()
    ):
        return None
    triangle = np.linalg.qr(jacobian / norms, mode="r")
    if not _MIN_SINGULAR_VALUE < np.linalg.svd(triangle, compute_uv=False)[-1] < _MAX_SINGULAR_VALUE:
        return None
    triangle *= np.sign(np.diag(triangle))[:, None]  # Each coefficient then increases with its own step.
    return WhitenedParametrization(family, np.triu(np.linalg.inv(triangle)) / norms[:, None])
