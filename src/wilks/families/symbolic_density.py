"""A family's log-density as a SymPy expression, and bounded, cached derivations from it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import sympy

from wilks.families.core import CoreFamily
from wilks.families.memoization import cache_per_family
from wilks.symbolic.formula_size import FormulaTooLargeError, differentiate_formula
from wilks.symbolic.graph import Expr, Number
from wilks.symbolic.sympy_conversion import (
    Formula,
    identify_constant,
    simplify_formula,
    split_logs,
    to_sympy,
)

_Result = TypeVar("_Result")


class SymbolicDensity:
    """The log-density in symbols with sign assumptions, which let SymPy expand logarithms."""

    def __init__(self, family: CoreFamily) -> None:
        lower = family.support[0]
        is_positive = isinstance(lower, Number) and lower.value >= 0 and not family.discrete
        self.x = sympy.Symbol("x", **{"positive" if is_positive else "real": True})
        self.symbols = {name: sympy.Symbol(name, positive=True) for name in family.columns} | {"x": self.x}
        for name, bounds in family.ranges.items():
            sign = "positive" if bounds.lower >= 0 else "negative" if bounds.upper <= 0 else "real"
            self.symbols[name] = sympy.Symbol(name, **{sign: True})
        self.symbols |= {name: identify_constant(value) for name, value in family.fixed_parameters.items()}
        self.parameters = [self.symbols[name] for name in family.parameters]
        formula = self.convert_expression(family.log_density)
        forms = (simplify_formula(split_logs(formula, excluded_symbol)) for excluded_symbol in (self.x, None))
        self.density = min(forms, key=sympy.count_ops)

    def convert_expression(self, expr: Expr) -> Formula:
        return to_sympy(expr, self.symbols)

    def compute_hessian(self, formula: Formula) -> Formula:
        return sympy.Matrix([[differentiate_formula(formula, a, b) for b in self.parameters] for a in self.parameters])


def strip_assumptions(formula: Formula) -> Formula:
    """Return `formula` in plain symbols, which compare equal to those that users create."""
    return formula.xreplace({symbol: sympy.Symbol(symbol.name) for symbol in formula.atoms(sympy.Symbol)})


@cache_per_family
def derive_cached(family: CoreFamily, derivation: Callable[[CoreFamily], _Result]) -> _Result:
    """Return `derivation(family)`, computed once, or raise FormulaTooLargeError if it exceeds a size limit."""
    try:
        return derivation(family)
    except (FormulaTooLargeError, RecursionError):
        raise FormulaTooLargeError(
            f"The formulas of the {family.name} family are too large to derive. Numerical values are available, "
            "as from information(values)."
        ) from None
