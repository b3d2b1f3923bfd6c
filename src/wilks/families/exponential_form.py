"""A density as h(x) exp(η·T(x) - A), found by expanding its logarithm."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import sympy

from wilks.errors import DataError
from wilks.families.core import CoreFamily
from wilks.families.density import generate_test_values
from wilks.families.distribution import FamilyDistribution, generate_test_distributions
from wilks.families.regularity import build_validated_distribution
from wilks.families.symbolic_density import SymbolicDensity, derive_cached, strip_assumptions
from wilks.numerics.arrays import Array, ignore_float_errors
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.formula_size import is_expandable, validate_expandable
from wilks.symbolic.graph import Expr, sum_expressions
from wilks.symbolic.sympy_conversion import Formula, from_sympy, identify_constant, simplify_formula, split_logs

_AFFINE_TOLERANCE = 1e-10
"""A function is affine in others if its relative least-squares residual is within this rounding error."""


class ExponentialComponents(NamedTuple):
    """log h, T, η and A, in symbols with sign assumptions."""

    log_base: Formula
    statistic: list[Formula]
    natural: list[Formula]
    log_partition: Formula


@dataclass(frozen=True)
class ExponentialForm:
    """The log-density is `log_base` + `natural` · `statistic` - `log_partition`. These are SymPy formulas."""

    statistic: Formula
    natural: Formula
    log_partition: Formula
    log_base: Formula
    family: CoreFamily = field(repr=False)
    expressions: Sequence[Expr] = field(repr=False)

    @ignore_float_errors
    def mean(self, values: Mapping[str, float]) -> Array:
        """Return the mean of the statistic at `values`, which is the gradient of A in the natural parameters."""
        return self._compute_mean(build_validated_distribution(self.family, values))

    def _compute_mean(self, distribution: FamilyDistribution) -> Array:
        return distribution.compute_expectations(self.expressions, self.expressions)

    @ignore_float_errors
    def covariance(self, values: Mapping[str, float]) -> Array:
        """Return the covariance of the statistic at `values`, which is the information about the natural parameters."""
        distribution = build_validated_distribution(self.family, values)
        pairs = zip(self.expressions, self._compute_mean(distribution), strict=True)
        return distribution.compute_second_moments([statistic - mean for statistic, mean in pairs])

    @ignore_float_errors
    def log_mgf(self, omega: Sequence[float] | float, values: Mapping[str, float]) -> float:
        """Return log E exp(omega · T), which is A(η + omega) - A(η); inf if η + omega is not a natural parameter."""
        distribution, family, weights = build_validated_distribution(self.family, values), self.family, np.ravel(omega)
        if len(weights) != len(self.expressions) or weights.dtype.kind not in "fiu" or not np.isfinite(weights).all():
            raise DataError(f"omega needs one finite number for each statistic in {list(self.statistic)}.")
        tilt = sum_expressions(k * statistic for k, statistic in zip(weights.tolist(), self.expressions, strict=True))
        density, ranges = family.log_density + tilt, family.release_fixed_parameters().parameters
        tilted = CoreFamily(density, ranges, distribution.transform.support, family.discrete, columns=family.columns)
        return FamilyDistribution(tilted, distribution.values).log_mass


def find_exponential_form(family: CoreFamily) -> ExponentialForm | None:
    """Return the minimal exponential form of `family`, or None if it has none."""
    if (components := derive_cached(family, derive_exponential_components)) is None:
        return None
    declared = None if family.fixed_parameters else family.exponential_components
    try:
        expressions = declared[1] if declared else [from_sympy(expression) for expression in components.statistic]
    except KeyError as error:
        raise DataError(f"The statistic uses {error.args[0].__name__}. Declare it with ExponentialFamily.") from None
    statistic, natural = sympy.ImmutableMatrix(components.statistic), sympy.ImmutableMatrix(components.natural)
    formulas = map(strip_assumptions, (statistic, natural, components.log_partition, components.log_base))
    return ExponentialForm(*formulas, family=family, expressions=expressions)  # type: ignore[misc]


def derive_exponential_components(family: CoreFamily) -> ExponentialComponents | None:
    """Return the declared components, or those found by separating x from the parameters, or None."""
    if family.support_parameters or family.has_kinks:
        return None
    symbolic = derive_cached(family, SymbolicDensity)
    if family.exponential_components and not family.fixed_parameters:
        (base, statistics, naturals, partition), convert = family.exponential_components, symbolic.convert_expression
        return ExponentialComponents(
            convert(base), [*map(convert, statistics)], [*map(convert, naturals)], convert(partition)
        )
    pairs = _separate_variables(symbolic)
    return None if pairs is None else _reduce_to_minimal_form(family, symbolic, pairs)


def _separate_variables(symbolic: SymbolicDensity) -> dict[Formula, Formula] | None:
    """Map each function of x in the log-density to its coefficient, or return None if a term does not factor."""

    def has_mixed_symbols(expression: Formula) -> bool:
        return bool(expression.has(symbolic.x) and expression.has(*symbolic.parameters))

    def expand_mixed_terms(formula: Formula) -> Formula:
        """Expand only the subexpressions that contain both x and a parameter."""
        if not has_mixed_symbols(formula):
            return formula
        is_two_branch = isinstance(formula, sympy.Piecewise) and len(formula.args) == 2
        if is_two_branch and not has_mixed_symbols(formula.args[0][1]):
            (chosen, condition), (other, _) = formula.args
            flag = sympy.Piecewise((1, condition), (0, True))
            return flag * expand_mixed_terms(split_logs(chosen)) + (1 - flag) * expand_mixed_terms(split_logs(other))
        if formula.is_Pow and isinstance(formula.base, sympy.sin) and formula.exp == 2:
            return (1 - expand_mixed_terms(sympy.cos(2 * formula.base.args[0]))) / 2
        if isinstance(formula, sympy.sin | sympy.cos):
            return sympy.expand_trig(validate_expandable(formula.func(validate_expandable(formula).args[0].expand())))
        return formula.func(*map(expand_mixed_terms, formula.args)) if formula.is_Add or formula.is_Mul else formula

    density = expand_mixed_terms(symbolic.density)
    if not is_expandable(density) and any(map(has_mixed_symbols, density.atoms(sympy.log))):
        return None  # `split_logs` has already split each logarithm that can be separated.
    pairs: dict[Formula, Formula] = {}
    for term in sympy.Add.make_args(sympy.expand(validate_expandable(density))):
        coefficient, expression = term.as_independent(symbolic.x, as_Add=False)
        if has_mixed_symbols(expression):
            coefficient, expression = sympy.factor(term).as_independent(symbolic.x, as_Add=False)
        if has_mixed_symbols(expression):
            return None
        pairs[expression] = pairs.get(expression, 0) + coefficient
    return pairs


def _reduce_to_minimal_form(
    family: CoreFamily, symbolic: SymbolicDensity, pairs: dict[Formula, Formula]
) -> ExponentialComponents | None:
    """Merge statistics that are affine in the others, and then natural parameters that are."""
    constant, partition = (-pairs.pop(sympy.S.One, sympy.S.Zero)).as_independent(*symbolic.parameters, as_Add=True)
    base = sum((k * expression for expression, k in pairs.items() if not k.has(*symbolic.parameters)), -constant)
    statistics = [expression for expression, k in pairs.items() if k.has(*symbolic.parameters)]
    statistics.sort(key=lambda expression: (sympy.count_ops(expression), str(expression)))
    naturals = [pairs[expression] for expression in statistics]
    distribution = next((test for test in generate_test_distributions(family) if test.is_normalized), None)
    if distribution is None:
        return None
    x = family.evaluate_formula("quantile", distribution.values, 1 / (1 + np.exp(np.linspace(-14, 14, 57))))
    test_values = list(generate_test_values(family, 24))
    parameter_grid = {name: np.array([values[name] for values in test_values]) for name in family.parameters}
    partition -= _merge_affine_terms(statistics, naturals, {**distribution.values, "x": x})
    base += _merge_affine_terms(naturals, statistics, {**distribution.values, **parameter_grid})
    if not statistics:
        return None
    naturals = [simplify_formula(eta) for eta in naturals]
    return ExponentialComponents(simplify_formula(base), statistics, naturals, simplify_formula(partition))


def _merge_affine_terms(
    functions: list[Formula], coefficients: list[Formula], at: Mapping[str, Array | float]
) -> Formula:
    """Remove each function that is affine in earlier ones, in place, and return the change in the dot product."""
    size, remainder, index = max(map(np.size, at.values())), sympy.S.Zero, 0
    columns = [np.ones(size)]
    while index < len(functions):
        try:
            values = evaluate_expression(from_sympy(functions[index]), at) + np.zeros(size)
        except KeyError:
            values = np.full(size, math.nan)
        basis, mask = np.column_stack(columns), np.isfinite(values + sum(columns))
        weights = np.linalg.lstsq(basis[mask], values[mask])[0]
        residuals = np.abs(basis @ weights - values)[mask]
        if mask.sum() <= len(columns) or residuals.max() > _AFFINE_TOLERANCE * np.abs(values[mask]).max():
            columns.append(values)
            index += 1
            continue
        del functions[index]
        removed = coefficients.pop(index)
        offset, *slopes = (identify_constant(round(float(weight), 11)) for weight in weights)
        remainder += offset * removed
        coefficients[:index] = [other + slope * removed for other, slope in zip(coefficients, slopes, strict=False)]
    return remainder
