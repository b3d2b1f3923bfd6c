"""Size estimates that bound SymPy's work."""

import pytest
import sympy

from wilks.symbolic.formula_size import FormulaTooLargeError, differentiate_formula, is_expandable
from wilks.symbolic.functions import cos, sin
from wilks.symbolic.graph import make_symbol
from wilks.symbolic.sympy_conversion import simplify_formula, to_sympy

a, b, x = sympy.symbols("a b x")


@pytest.mark.parametrize(
    "formula",
    [
        ((a + b + x) ** 12 + 1) ** 12,
        sympy.sin(((a + b + x) ** 12 + 1) ** 12),
        sympy.log(a + (b + sympy.log(a + (b + sympy.log(a + (b + x) ** 12)) ** 12)) ** 12),
        x**5000 + a,
        sympy.exp(5000 * x) + 1,
        x ** sympy.Rational(9999, 10000) + 1,
        sum(1 / (a + k * b + x) for k in range(12)),
    ],
)
def test_formula_with_a_large_expansion_is_not_expanded(formula):
    assert not is_expandable(formula)
    assert simplify_formula(formula) == formula


def test_small_formula_is_simplified():
    assert simplify_formula(x / a + x * (1 - a) / a**2) == x / a**2


def test_small_formula_with_functions_is_expandable():
    assert is_expandable(sympy.log(a + x) * sympy.exp(-x / b) + sympy.cos(x - a) / sympy.sqrt(b) + x**a)
    assert is_expandable(sympy.Piecewise((a, (x < 0) | (x > b)), (b, True)))


def test_large_derivative_is_rejected():
    formula = x
    for _ in range(25):
        formula = sympy.sin(a * formula)
    with pytest.raises(FormulaTooLargeError):
        differentiate_formula(formula, a, a)


def test_graph_with_an_exponentially_large_tree_is_rejected():
    expr = make_symbol("x")
    for _ in range(40):
        expr = sin(expr) + cos(expr)
    with pytest.raises(FormulaTooLargeError):
        to_sympy(expr, {"x": x})
