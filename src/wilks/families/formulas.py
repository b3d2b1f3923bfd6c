"""A family's log-density, score and information as SymPy formulas."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import combinations

import numpy as np
import sympy

from wilks.errors import NonRegularError
from wilks.families.core import CoreFamily
from wilks.families.distribution import FamilyDistribution
from wilks.families.exponential_form import derive_exponential_components
from wilks.families.regularity import assess_regularity
from wilks.families.symbolic_density import SymbolicDensity, derive_cached, strip_assumptions
from wilks.numerics.arrays import Array
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.formula_size import FormulaTooLargeError, differentiate_formula
from wilks.symbolic.sympy_conversion import (
    Formula,
    find_rational_combination,
    from_sympy,
    simplify_formula,
)

_MATCH_TOLERANCE, _CONSTANT_TOLERANCE = 1e-9, 2e-12
"""The relative error within which a formula matches quadrature, and a constant matches the median of its estimates."""
_MIN_DISTRIBUTION_COUNT = 12
"""With fewer test distributions, a match could be coincidental."""
_MAX_DETERMINANT_TERMS = 256
"""Limits the product of the rows' nonzero counts, which bounds a determinant's size, to that of a dense 4 by 4."""
_SHIFTS = (1, 2, 3, -1, -2, sympy.S.Half)
_CONSTANT_BASES = (
    ([sympy.S.One], 2000),
    ([sympy.S.One, sympy.pi**2], 60),
    ([sympy.S.One, sympy.EulerGamma], 60),
    ([sympy.S.One, sympy.pi**2, sympy.EulerGamma, sympy.EulerGamma**2], 14),
)


def get_log_density(family: CoreFamily) -> Formula:
    return strip_assumptions(derive_cached(family, SymbolicDensity).density)


def get_score(family: CoreFamily) -> Formula:
    return strip_assumptions(derive_cached(family, _derive_score))


def get_observed_information(family: CoreFamily) -> Formula:
    return strip_assumptions(derive_cached(family, _derive_observed_information))


def get_expected_information(family: CoreFamily) -> Formula:
    return strip_assumptions(derive_cached(family, _derive_expected_information))


def _derive_score(family: CoreFamily) -> Formula:
    symbolic = derive_cached(family, SymbolicDensity)
    gradient = (differentiate_formula(symbolic.density, symbol) for symbol in symbolic.parameters)
    return sympy.ImmutableMatrix([*map(simplify_formula, gradient)])


def _build_symmetric_matrix(size: int, entry: Callable[[int, int], Formula]) -> Formula:
    upper = {(i, j): entry(i, j) for i in range(size) for j in range(i, size)}
    return sympy.ImmutableMatrix(size, size, lambda i, j: upper[min(i, j), max(i, j)])


def _derive_observed_information(family: CoreFamily) -> Formula:
    symbolic = derive_cached(family, SymbolicDensity)

    def derive_entry(i: int, j: int) -> Formula:
        derivative = differentiate_formula(symbolic.density, symbolic.parameters[i], symbolic.parameters[j])
        return simplify_formula(-sympy.factor_terms(sympy.signsimp(derivative)))

    return _build_symmetric_matrix(len(symbolic.parameters), derive_entry)


def _derive_expected_information(family: CoreFamily) -> Formula:
    """Derive by algebra in an exponential family; else identify from values; else leave an integral or a sum."""
    symbolic, distributions = derive_cached(family, SymbolicDensity), _sample_regular_distributions(family)
    if not distributions and not (regularity := assess_regularity(family, None)).has_information:
        raise NonRegularError(f"{family!r} has no Fisher information. {regularity.reasons[0]}")
    size = len(symbolic.parameters)
    with suppress(FormulaTooLargeError):
        if (matrix := _derive_exponential_family_information(family)) is not None:
            return _build_symmetric_matrix(size, lambda i, j: simplify_formula(matrix[i, j]))
    negative_hessian = -symbolic.compute_hessian(symbolic.density)

    def derive_entry(i: int, j: int) -> Formula:
        if not negative_hessian[i, j].has(symbolic.x) and not family.has_kinks:
            return simplify_formula(negative_hessian[i, j])
        if (closed_form := _identify_closed_form(symbolic, distributions, i, j)) is not None:
            return closed_form
        scores, operator = derive_cached(family, _derive_score), sympy.Sum if family.discrete else sympy.Integral
        limits = (symbolic.x, *map(symbolic.convert_expression, family.support))
        return operator(scores[i] * scores[j] * sympy.exp(symbolic.density), limits)

    return _build_symmetric_matrix(size, derive_entry)


def _derive_exponential_family_information(family: CoreFamily) -> Formula | None:
    """Solve E[score] = 0 for the mean of T, and substitute it in the Hessian, which is linear in T."""
    symbolic, components = derive_cached(family, SymbolicDensity), derive_cached(family, derive_exponential_components)
    if components is None or len(components.natural) != len(symbolic.parameters):
        return None
    jacobian = sympy.Matrix(components.natural).jacobian(symbolic.parameters)
    if math.prod(len(jacobian.row(i).values()) for i in range(jacobian.rows)) > _MAX_DETERMINANT_TERMS:
        return None
    gradient = sympy.Matrix([differentiate_formula(components.log_partition, symbol) for symbol in symbolic.parameters])
    means = (jacobian.T.adjugate() * gradient / jacobian.det(method="berkowitz")).applyfunc(simplify_formula)
    hessian_terms = (-mean * symbolic.compute_hessian(eta) for mean, eta in zip(means, components.natural, strict=True))
    return sum(hessian_terms, symbolic.compute_hessian(components.log_partition))


def _sample_regular_distributions(family: CoreFamily) -> list[FamilyDistribution]:
    """Return random distributions of `family` at which the information exists."""
    rng, result = np.random.default_rng(0), []
    for _ in range(min(20 + 14 * len(family.parameters), 80)):
        values = {k: float(r.apply_step(r.typical_value, rng.uniform(-1.2, 2.5))) for k, r in family.ranges.items()}
        columns = {name: float(rng.integers(2, 30)) for name in family.columns[1:]}
        distribution = FamilyDistribution(family, {**values, **family.fixed_parameters, **columns})
        if distribution.is_normalized and not any(distribution.find_regularity_violations()):
            result.append(distribution)
    return result


def _identify_closed_form(
    symbolic: SymbolicDensity, distributions: list[FamilyDistribution], i: int, j: int
) -> Formula | None:
    """Return a constant times powers of the parameters, their sums or shifts, if that matches information[i, j]."""
    if len(distributions) < _MIN_DISTRIBUTION_COUNT:
        return None
    entries = np.array([distribution.information[i, j] for distribution in distributions])
    scales = np.array([distribution.score_sd[i] * distribution.score_sd[j] for distribution in distributions])
    if (np.abs(entries) < _MATCH_TOLERANCE * scales).all():
        return sympy.S.Zero
    names = [*distributions[0].names, *distributions[0].family.columns[1:]]
    bases = [symbolic.symbols[name] for name in names]
    at = {name: np.array([distribution.values[name] for distribution in distributions]) for name in names}
    sums = [a + b for a, b in combinations(bases, 2)]
    for factors in (bases, bases + sums, bases + [base + shift for base in bases for shift in _SHIFTS]):
        values = np.column_stack([evaluate_expression(from_sympy(factor), at) for factor in factors])
        if len(distributions) < len(factors) + 5 or not entries.all():
            break
        design = np.column_stack([np.log(np.abs(values)), np.ones(len(values))])
        powers = np.rint(np.linalg.lstsq(design, np.log(np.abs(entries)))[0][:-1])
        constants: Array = entries / (values**powers).prod(1)
        if np.ptp(constants) < _MATCH_TOLERANCE * abs(constant := float(np.median(constants))):
            matches = (
                find_rational_combination(constant, basis, _CONSTANT_TOLERANCE, n) for basis, n in _CONSTANT_BASES
            )
            leading = next(filter(None, matches), sympy.Float(constant, 9))
            return sympy.Mul(leading, *(factor ** int(k) for factor, k in zip(factors, powers, strict=True)))
    return None
