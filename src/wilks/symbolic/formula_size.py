"""Size estimates that bound SymPy's running time, which can be exponential, before an operation starts."""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import sympy

from wilks.errors import WilksError

Formula: TypeAlias = Any
"""A SymPy expression or matrix."""

MAX_NODE_COUNT = 10_000
"""A formula with more nodes fills many pages, and SymPy takes seconds for each operation on it."""
_MAX_EXPANDED_TERMS = 400
"""The catalog's formulas need up to about 300 terms, which SymPy factors in under a second."""
_MAX_EXPANDED_SIZE = 1500
"""Each expanded term has its own copy of the function calls in it, so nested expansions multiply."""
_MAX_DEGREE = 24
"""SymPy factors dense polynomials, at a cost that grows with the degree even if there are few terms."""


class FormulaTooLargeError(WilksError):
    """A symbolic operation was refused because of the size of its result."""


@lru_cache(maxsize=4096)
def _count_nodes(formula: Formula) -> int:
    """Return the size of the formula's tree, in which a shared subexpression counts once for each use."""
    return 1 + sum(map(_count_nodes, formula.args))


def differentiate_formula(formula: Formula, *symbols: Formula) -> Formula:
    """Return `formula.diff(*symbols)`, or raise FormulaTooLargeError if it could exceed MAX_NODE_COUNT nodes."""
    for symbol in symbols:
        if _estimate_derivative_size(formula, symbol) > MAX_NODE_COUNT:
            raise FormulaTooLargeError
        formula = formula.diff(symbol)
    return formula


@lru_cache(maxsize=4096)
def _estimate_derivative_size(formula: Formula, symbol: Formula) -> int:
    """The product and chain rules copy the formula once for each argument that depends on `symbol`."""
    sizes = [size for argument in formula.args if (size := _estimate_derivative_size(argument, symbol))]
    return sum(sizes) + (0 if formula.is_Add else len(sizes) * _count_nodes(formula)) + (formula == symbol)


class _Expansion(NamedTuple):
    """Upper bounds for a formula written as one fraction, with its numerator multiplied out."""

    term_count: int
    degree: int
    denominator: Counter[Formula]
    """The exponent of each base."""


def is_expandable(formula: Formula) -> bool:
    """Return whether `sympy.expand` and `sympy.factor` are cheap on `formula`."""
    try:
        _estimate_power(formula, -1)  # This covers both the numerator and the denominator.
    except FormulaTooLargeError:
        return False
    expanded_size = _estimate_expansion(formula).term_count * _count_nested_terms(formula)
    return max(_count_nodes(formula), expanded_size) <= _MAX_EXPANDED_SIZE


@lru_cache(maxsize=4096)
def _count_nested_terms(formula: Formula) -> int:
    """Return the largest product of the expanded term counts along a chain of nested function arguments."""
    is_polynomial = formula.is_Add or formula.is_Mul or (formula.is_Pow and formula.exp.is_Integer)
    counts = (
        _count_nested_terms(a) * (1 if is_polynomial else _estimate_expansion(a).term_count) for a in formula.args
    )
    return max(counts, default=1)


def validate_expandable(formula: Formula) -> Formula:
    """Return `formula`, or raise FormulaTooLargeError unless each of its terms is cheap to expand."""
    if not all(map(is_expandable, sympy.Add.make_args(formula))):
        raise FormulaTooLargeError
    return formula


@lru_cache(maxsize=4096)
def _estimate_expansion(formula: Formula) -> _Expansion:
    """Return the bounds for `formula`, or raise FormulaTooLargeError if any subexpression exceeds a limit."""
    parts = [_estimate_expansion(argument) for argument in formula.args]
    if formula.is_Mul:
        return _multiply_expansions(parts)
    if formula.is_Add:
        common: Counter[Formula] = Counter()
        for part in parts:
            common |= part.denominator
        terms = [_multiply_expansions([part, _expand_product(common - part.denominator)]) for part in parts]
        return _validate_expansion(sum(term.term_count for term in terms), max(term.degree for term in terms), common)
    if not isinstance(formula, sympy.Pow | sympy.Function) or formula.is_number:
        return _Expansion(1, int(not formula.is_Number), Counter())
    if isinstance(formula, sympy.sin | sympy.cos):
        # The addition and multiple-angle formulas give a polynomial in the sines and cosines of the terms.
        multiples = [abs(term.as_coeff_Mul(rational=True)[0].p) for term in sympy.Add.make_args(formula.args[0])]
        return _validate_expansion(math.prod(k + 1 for k in multiples) // 2, sum(multiples), Counter())
    base, exponent = formula.as_base_exp()
    if exponent.is_Integer and formula.is_Pow:
        return _estimate_power(base, int(exponent))
    # SymPy treats base ** (p * t / q) as the variable base ** (t / q) to the power p.
    coefficients = [term.as_coeff_Mul(rational=True)[0] for term in sympy.Add.make_args(exponent)]
    integer_part = int(exponent) if exponent.is_Rational and formula.is_Pow else 0
    power = _estimate_power(base, integer_part) if integer_part else _Expansion(1, 0, Counter())
    degree = max(power.degree, *(abs(k.p) for k in coefficients))
    return _validate_expansion(power.term_count, degree, power.denominator)


def _estimate_power(base: Formula, exponent: int) -> _Expansion:
    """Return the bounds for an integer power; a negative exponent exchanges numerator and denominator."""
    inner = _estimate_expansion(base)
    numerator = Counter({base: abs(exponent)})
    denominator = Counter({factor: k * abs(exponent) for factor, k in inner.denominator.items()})
    if exponent < 0:
        numerator, denominator = denominator, numerator
    return _expand_product(numerator)._replace(denominator=denominator)


def _expand_product(exponents: Counter[Formula]) -> _Expansion:
    """Return the bounds for the product of powers of the bases' numerators, by the multinomial theorem."""
    bases = [(_estimate_expansion(base), k) for base, k in exponents.items()]
    powers = [_Expansion(math.comb(base.term_count + k - 1, k), base.degree * k, Counter()) for base, k in bases]
    return _multiply_expansions(powers)


def _multiply_expansions(factors: list[_Expansion]) -> _Expansion:
    term_count, degree = math.prod(each.term_count for each in factors), sum(each.degree for each in factors)
    return _validate_expansion(term_count, degree, sum((each.denominator for each in factors), Counter()))


def _validate_expansion(term_count: int, degree: int, denominator: Counter[Formula]) -> _Expansion:
    if term_count > _MAX_EXPANDED_TERMS or degree > _MAX_DEGREE:
        raise FormulaTooLargeError
    return _Expansion(term_count, degree, denominator)
