"""Convert expressions to and from SymPy formulas, and simplify those for display."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import mpmath
import sympy

from wilks.symbolic.formula_size import MAX_NODE_COUNT, FormulaTooLargeError, is_expandable
from wilks.symbolic.formula_size import Formula as Formula
from wilks.symbolic.functions import FUNCTIONS, Primitive, power, where
from wilks.symbolic.graph import (
    ONE,
    Call,
    Expr,
    Number,
    Product,
    Sum,
    Symbol,
    build_product,
    make_number,
    make_symbol,
    sum_expressions,
    traverse_graph,
)
from wilks.symbolic.parse import COMPARISONS

_MAX_EXACT_EXPONENT = 12
"""A higher exponent stays a float, which SymPy does not expand."""
_MAX_COMPARISONS = 5
"""SymPy's time to simplify a condition is exponential in the number of its comparisons."""
_CONSTANT_TOLERANCE = 2e-15
"""The relative rounding error that a constant accumulates in a few float operations."""
_MAX_EXACT_MAGNITUDE = 1e9
"""A number beyond this or its reciprocal is no simple constant, and could match one by chance."""


def find_rational_combination(
    value: float, basis: Sequence[Formula], tolerance: float, max_coefficient: int
) -> Formula | None:
    """Return `value` as a linear combination of `basis` with small rational coefficients, or None."""
    relation = mpmath.pslq([value, *map(float, basis)], tol=tolerance, maxcoeff=max_coefficient, maxsteps=500)
    if not relation or not relation[0]:
        return None
    return sum(sympy.Rational(-k, relation[0]) * constant for k, constant in zip(relation[1:], basis, strict=True))


@lru_cache(maxsize=1024)
def identify_constant(value: float) -> Formula:
    """Return the exact constant that `value` approximates, such as 1/3 or log(2π)/2, or else a SymPy float."""
    if not math.isfinite(value) or not 1 / _MAX_EXACT_MAGNITUDE < abs(value) < _MAX_EXACT_MAGNITUDE:
        return sympy.Float(value) if value else sympy.S.Zero
    for root in (1, 2):
        for exponent in (0, 1, -1, 2):
            reduced = abs(value) ** root / math.pi**exponent
            ratio = Fraction(reduced).limit_denominator(10_000 if root == 1 and not exponent else 100)
            is_simple = ratio.numerator < 1000 or (root, exponent) == (1, 0)
            if is_simple and abs(ratio - reduced) < _CONSTANT_TOLERANCE * reduced:
                magnitude = sympy.root(sympy.Rational(ratio) * sympy.pi**exponent, root)
                return magnitude if value > 0 else -magnitude
    logs = [sympy.S.One, sympy.log(2), sympy.log(sympy.pi), sympy.log(3), sympy.EulerGamma]
    return find_rational_combination(value, logs, _CONSTANT_TOLERANCE, 30) or sympy.Float(value, 15)


def _make_derivative_rule(definition: Callable[[Formula], Formula]) -> Callable[[Formula, Formula], Formula]:
    variable = sympy.Dummy(positive=True)
    return lambda order, x: definition(variable).diff(variable, int(order)).subs(variable, x)


def _convert_condition(indicator: Formula) -> Formula:
    """Return the Boolean condition that `indicator` is nonzero."""
    if len(indicator.atoms(sympy.Rel)) > _MAX_COMPARISONS:
        raise FormulaTooLargeError
    indicator = sympy.piecewise_fold(indicator)
    if not isinstance(indicator, sympy.Piecewise) or not all(value.is_number for value, _ in indicator.args):
        return sympy.Ne(indicator, 0)
    result = previous = sympy.false
    for value, condition in indicator.args:
        result, previous = result | (condition & ~previous & (value != 0)), previous | condition
    return result.simplify() if is_expandable(indicator) else result


def _convert_exp(argument: Formula) -> Formula:
    """Return exp(`argument`), restoring b**k from the graph's representation exp(k log b)."""
    logs = [factor for factor in sympy.Mul.make_args(argument) if isinstance(factor, sympy.log)]
    return logs[0].args[0] ** (argument / logs[0]) if len(logs) == 1 else sympy.exp(argument)


_SYMPY_EQUIVALENTS = {
    **{
        name: getattr(sympy, name)
        for name in ("log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sign", "floor", "erf")
    },
    **{f"arc{name}": getattr(sympy, f"a{name}") for name in ("tan", "tan2", "sin", "sinh", "tanh")},
    "abs": sympy.Abs,
    "lgamma": sympy.loggamma,
    "polygamma": sympy.polygamma,
}
_TO_SYMPY_RULES: dict[str, Callable[..., Formula]] = {
    **_SYMPY_EQUIVALENTS,
    "exp": _convert_exp,
    "log1p": lambda x: sympy.log(1 + x),
    "less": lambda a, b: sympy.Piecewise((1, a < b), (0, True)),
    "where": lambda indicator, a, b: sympy.Piecewise((a, _convert_condition(indicator)), (b, True)),
    "_stirling_derivative": _make_derivative_rule(
        lambda x: sympy.loggamma(x) - (x - sympy.S.Half) * sympy.log(x) + x - sympy.log(2 * sympy.pi) / 2
    ),
    "_log_i0e_derivative": _make_derivative_rule(lambda x: sympy.log(sympy.besseli(0, x)) - x),
    "log_gammainc": lambda a, x: sympy.log(sympy.lowergamma(a, x)) - sympy.loggamma(a),
    "log_gammaincc": lambda a, x: sympy.log(sympy.uppergamma(a, x)) - sympy.loggamma(a),
}


def to_sympy(expr: Expr, symbols: Mapping[str, Formula]) -> Formula:
    """Return `expr` in standard functions; a primitive without a definition becomes an undefined function."""
    tree_sizes: dict[Expr, int] = {}
    for node in traverse_graph(expr):
        tree_sizes[node] = 1 + sum(tree_sizes[child] for child in node.children)
    if tree_sizes[expr] > MAX_NODE_COUNT:
        raise FormulaTooLargeError

    @cache
    def convert_node(node: Expr) -> Formula:
        if isinstance(node, Number):
            return identify_constant(node.value)
        if isinstance(node, Symbol):
            return symbols[node.name]
        if isinstance(node, Sum):
            return sympy.Add(*(identify_constant(k) * convert_node(term) for term, k in node.terms))
        if isinstance(node, Product):
            exponents = (identify_constant(k) if abs(k) <= _MAX_EXACT_EXPONENT else k for _, k in node.factors)
            return sympy.Mul(*map(sympy.Pow, map(convert_node, node.children), exponents))
        assert isinstance(node, Call)
        function = node.function
        if function.name not in _TO_SYMPY_RULES and isinstance(function, Primitive) and function.definition:
            # Placeholder symbols keep the graph from rewriting the definition back to its stable form.
            substitutions = {f"#{i}": convert_node(child) for i, child in enumerate(node.children) if child.free_names}
            arguments = [make_symbol(f"#{i}") if child.free_names else child for i, child in enumerate(node.children)]
            return to_sympy(function.definition(*arguments), substitutions)
        return _TO_SYMPY_RULES.get(function.name, sympy.Function(function.name))(*map(convert_node, node.children))

    return convert_node(expr)


def from_sympy(formula: Formula) -> Expr:
    """Return `formula` as an expression. Raises KeyError if it uses a function that has no primitive."""
    if formula.is_Symbol:
        return make_symbol(formula.name)
    if formula.is_number:
        return make_number(float(formula))
    if formula is sympy.true:
        return ONE
    if isinstance(formula, sympy.Piecewise):
        result: Expr = make_number(math.nan)
        for value, condition in reversed(formula.args):
            result = where(from_sympy(condition), from_sympy(value), result)
        return result
    return _FROM_SYMPY_RULES[formula.func](*map(from_sympy, formula.args))


_FROM_SYMPY_RULES: dict[Any, Callable[..., Expr]] = {
    **{function: FUNCTIONS[name] for name, function in _SYMPY_EQUIVALENTS.items()},
    sympy.exp: FUNCTIONS["exp"],
    sympy.gamma: FUNCTIONS["gamma"],
    sympy.Add: lambda *terms: sum_expressions(terms),
    sympy.Mul: lambda *factors: build_product((factor, 1.0) for factor in factors),
    sympy.Pow: power,
    **dict(zip((sympy.Lt, sympy.Gt, sympy.Le, sympy.Ge, sympy.Eq, sympy.Ne), COMPARISONS.values(), strict=True)),
}


def split_logs(formula: Formula, variable: Formula = None) -> Formula:
    """Return `formula` with logarithms of products and ratios expanded, where the symbols' signs allow it.

    The logarithm of a sum such as 1 + x / s is kept, unless `variable` is given and the sum does not contain it.
    """

    def rewrite_log(argument: Formula) -> Formula:
        if not is_expandable(argument):
            return sympy.log(argument)
        is_irreducible = argument.is_Add and sympy.numer(sympy.together(argument)).expand().is_Add
        if is_irreducible and (variable is None or argument.has(variable)):
            return sympy.log(argument)
        expanded = sympy.expand_log(sympy.log(sympy.factor(argument)))
        return expanded.replace(sympy.log, lambda inner: sympy.log(inner.expand()))

    def rewrite_loggamma(argument: Formula) -> Formula:
        cancelled = sympy.cancel(argument) if is_expandable(argument) else argument
        return sympy.loggamma(min(argument, cancelled, key=sympy.count_ops))

    return formula.replace(sympy.loggamma, rewrite_loggamma).replace(sympy.log, rewrite_log)


def simplify_formula(formula: Formula) -> Formula:
    """Return the shortest of the original, expanded, collected and factored forms, omitting any that is costly."""
    if isinstance(formula, sympy.Piecewise):
        return sympy.Piecewise(*((simplify_formula(value), condition) for value, condition in formula.args))
    if not is_expandable(formula):
        return _normalize_sign(min(formula, _collect_functions(formula), key=sympy.count_ops))
    expanded = sympy.expand(formula, multinomial=False, power_base=False, power_exp=False, log=False)
    forms = formula, expanded, _collect_functions(formula), _collect_functions(expanded), sympy.factor(formula)
    return _normalize_sign(min(forms, key=sympy.count_ops))


def _collect_functions(formula: Formula) -> Formula:
    """Collect the terms that share their function calls, and factor each coefficient if that shortens it."""
    coefficients: dict[Formula, Formula] = {}
    for term in sympy.Add.make_args(formula):
        coefficient, calls = term.as_independent(sympy.Function, as_Add=False)
        coefficients[calls] = coefficients.get(calls, 0) + coefficient
    factored = (min(k, sympy.factor(k), key=sympy.count_ops) if is_expandable(k) else k for k in coefficients.values())
    return sympy.Add(*map(sympy.Mul, factored, coefficients))


def _normalize_sign(formula: Formula) -> Formula:
    """Absorb a leading minus sign, as in -1 / (p (p - 1)) = 1 / (p (1 - p))."""
    if formula.is_Mul and formula.could_extract_minus_sign():
        for factor in formula.args:
            base, exponent = factor.as_base_exp()
            if exponent.is_odd and base.is_Add and base.as_coeff_Add()[0] < 0:
                return sympy.Mul(-formula / factor, sympy.Pow(-base, exponent))
    return formula
