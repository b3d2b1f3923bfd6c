"""One distribution of a family: its total mass, its Fisher information and its regularity violations."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from wilks.errors import format_list
from wilks.families.core import CoreFamily
from wilks.families.density import generate_test_values
from wilks.families.expectation_nodes import compute_expectation_nodes
from wilks.families.integrals.support_transform import SupportTransform, get_support_transform
from wilks.families.integrals.table import QuadratureTable, build_full_table
from wilks.numerics.arrays import Array
from wilks.numerics.tolerances import TINY
from wilks.symbolic.calculus import differentiate
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.functions import exp, log1p
from wilks.symbolic.graph import Expr, make_number, sum_expressions

IDENTITY_TOLERANCE = 1e-4
"""An identity whose residual exceeds this, which is far above quadrature error, does not hold."""
_TEST_POINT_COUNT = 6
"""One set of values at each distance from the middle of the ranges that `generate_test_values` uses."""
_SINGULARITY_TOLERANCE = 1e-13
"""An eigenvalue of the score's correlation matrix below this is rounding error."""
_MIN_NULL_LOADING = 1e-3
"""A parameter with a larger component in a null vector of the information is unidentified."""
_ENDPOINT_CUTOFF = 1e-8
"""The relative distance from an endpoint within which x has too few digits, so a power law is extrapolated."""
_MAX_ENDPOINT_DISTANCE = 30
"""An endpoint further from the median, in units of the distance to the lower quartile, has negligible mass near it."""
_MAX_NONREGULAR_EXPONENT, _MAX_EXPONENT_GROWTH = 1.0001, 0.05
"""A density of order distance ** 1 or larger is non-regular, unless its exponent keeps growing toward the endpoint."""
_MIN_LOG_MASS_DECREASE, _NEGLIGIBLE_LOG_MASS = 1e-6, -200
"""A tail whose log-mass falls by less than the first between probes diverges, unless it is below the second."""
_LOG_TAIL_RANGE, _DISCRETE_TAIL_RANGE, _LINEAR_TAIL_RANGE = (20, 600), (1e4, 1e11), (1e4, 1e100)
"""The abscissas of those probes, up to where x would overflow or differences of lgamma become rounding noise."""
_NEGLIGIBLE_TAIL_FRACTION = 1e-14
"""A smaller tail changes a mean by rounding error only, and is not extrapolated."""
_ENDPOINT_DISTANCES = np.array([1e-4, 1e-6, 1e-8])
"""Fractions of the median's distance from an endpoint, at which the density's exponent is measured."""


class FamilyDistribution:
    """One distribution of `family`, and expectations under it. `values` holds every parameter and further column."""

    def __init__(self, family: CoreFamily, values: Mapping[str, float]) -> None:
        self.family, self.values, self.transform = family, values, get_support_transform(family)
        self.names = list(family.parameters)
        self.scores = [differentiate(family.log_density, name) for name in self.names]
        self._value_column = np.array([[values[name]] for name in self.transform.names])

    @cached_property
    def log_mass(self) -> float:
        """The logarithm of the density's integral, or NaN if quadrature fails."""
        if not evaluate_expression(self.transform.support[1] - self.transform.support[0], self.values) >= 0:
            return math.nan
        if self.family.mixture_terms:
            return float(np.log(sum(weight * np.exp(term.log_mass) for weight, term in self._terms) + self._atom[1]))
        log_total = float(build_full_table(self.transform, self._value_column).log_total[0])
        return math.inf if not abs(log_total) < IDENTITY_TOLERANCE and self._has_divergent_tail() else log_total

    @cached_property
    def _terms(self) -> list[tuple[float, FamilyDistribution]]:
        """The weight and the distribution of each of the family's `mixture_terms`."""
        return [
            (math.exp(evaluate_expression(log_weight, self.values)), FamilyDistribution(component, self.values))
            for log_weight, component in self.family.mixture_terms
        ]

    @property
    def _atom(self) -> tuple[float, float]:
        """The location and the probability of the family's `atom`."""
        atom = self.family.atom
        return (math.nan, 0.0) if atom is None else (atom[0], float(evaluate_expression(atom[1], self.values)))

    def _has_divergent_tail(self) -> bool:
        """Return whether the mass on a logarithmic scale fails to decrease in either tail."""
        transform = self.transform
        linear_range = _DISCRETE_TAIL_RANGE if transform.is_discrete else _LINEAR_TAIL_RANGE
        start, stop = _LOG_TAIL_RANGE if transform.is_nonlinear else linear_range
        abscissas = np.geomspace(start, stop, 8)
        for tail in transform.compute_log_density(np.array([-abscissas, abscissas]), self._value_column[..., None]):
            log_mass = (tail if transform.is_nonlinear else tail + np.log(abscissas))[np.isfinite(tail)]
            if len(log_mass) > 1 and log_mass[-1] > max(log_mass[-2] - _MIN_LOG_MASS_DECREASE, _NEGLIGIBLE_LOG_MASS):
                return True
        return False

    @property
    def is_normalized(self) -> bool:
        return abs(self.log_mass) < IDENTITY_TOLERANCE

    def compute_expectations(self, exprs: Sequence[Expr], growth_bounds: Sequence[Expr]) -> Array:
        """Return the expectations of `exprs`, which grow in the tails no faster than the squares of `growth_bounds`."""
        if self.family.atom is not None:
            x, weights = compute_expectation_nodes(self.family, self.values, high_accuracy=True)
            return np.array([(evaluate_expression(expr, {**self.values, "x": x}) * weights).sum() for expr in exprs])
        transform, tilt = self.transform, log1p(sum_expressions(bound**2 for bound in growth_bounds))
        if transform.has_conditional_endpoint and not transform.is_discrete:
            endpoints = np.array([evaluate_expression(e, self.values) for e in transform.support], dtype=float)
            is_singular = np.isfinite(endpoints) & [bool(endpoint.free_names) for endpoint in transform.support]
            quartile, median = self.family.evaluate_formula("quantile", self.values, np.array([0.25, 0.5]))
            is_near = np.abs(endpoints - median) < _MAX_ENDPOINT_DISTANCE * (median - quartile)
            if is_singular.any() and is_near[is_singular].all():
                return self._integrate_to_endpoints(exprs, tilt, endpoints, is_singular, median)
        table = build_full_table(transform, self._value_column, transform.transform_expression(tilt))
        return np.array([table.compute_expectation(transform.transform_expression(expr))[0] for expr in exprs])

    def _integrate_to_endpoints(
        self, exprs: Sequence[Expr], tilt: Expr, endpoints: Array, is_singular: Array, median: float
    ) -> Array:
        """Integrate to a cutoff near each singular endpoint, and add the remainder as a power law."""
        transform = SupportTransform(self.family, (make_number(float(endpoints[0])), make_number(float(endpoints[1]))))
        exprs, values = [transform.transform_expression(expr) for expr in exprs], self._value_column
        cutoffs = evaluate_expression(transform.abscissa, {"x": endpoints + _ENDPOINT_CUTOFF * (median - endpoints)})
        limits = np.where(is_singular, cutoffs, [-np.inf, np.inf])[:, None]
        tilt = transform.transform_expression(tilt)
        table = QuadratureTable(transform, values, transform.find_mode(values), limits, tilt)
        means = np.array([table.compute_expectation(expr)[0] for expr in exprs]) * np.exp(table.log_total)
        for side in np.flatnonzero(is_singular):
            abscissas, density = cutoffs[side] + np.array([0.0, 2.0 - 4 * side]), exp(transform.log_density)
            outer, inner = np.transpose([transform.evaluate_expression(density * e, abscissas, values) for e in exprs])
            decay_rate = np.log(np.abs(inner / outer)) / 2
            is_significant = np.abs(outer) > _NEGLIGIBLE_TAIL_FRACTION * np.abs(means)
            means += np.where(is_significant, outer / np.maximum(decay_rate, 0.0), 0.0)
        return means

    def compute_second_moments(self, exprs: Sequence[Expr]) -> Array:
        """Return the matrix of the expected products of `exprs`."""
        return self.compute_expectations([a * b for a in exprs for b in exprs], exprs).reshape(len(exprs), len(exprs))

    @cached_property
    def information(self) -> Array:
        return self.compute_second_moments(self.scores)

    @property
    def score_sd(self) -> Array:
        return np.sqrt(self.information.diagonal())

    def find_biased_scores(self, tolerance: float) -> list[str]:
        """Return the parameters whose score has a mean of more than `tolerance` standard deviations."""
        is_biased = np.abs(self.compute_expectations(self.scores, self.scores)) > tolerance * self.score_sd
        return [self.names[index] for index in np.flatnonzero(is_biased)]

    @cached_property
    def unidentified_parameters(self) -> list[str]:
        """The parameters that can change together without changing the distribution."""
        scale, inputs = np.where(self.score_sd > 0, self.score_sd, 1.0), {**self.values, "x": 1.0}
        matrix = self.information / np.outer(scale, scale)
        # The position of an endpoint or a jump identifies parameters, but does not enter the score.
        for position in (*self.family.support, *self.family.kinks):
            if position.free_names & {*self.names}:
                gradient = [evaluate_expression(differentiate(position, name), inputs) for name in self.names] / scale
                matrix = matrix + np.outer(gradient, gradient) / max(gradient @ gradient, TINY)
        # A parameter with infinite information is identified.
        is_infinite = np.isinf(self.score_sd)
        matrix = np.where(is_infinite[:, None] | is_infinite, np.eye(len(matrix)), matrix)
        if not np.isfinite(matrix).all():
            return []
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        loadings = np.abs(eigenvectors[:, eigenvalues < _SINGULARITY_TOLERANCE])
        return [self.names[index] for index in np.flatnonzero((loadings > _MIN_NULL_LOADING).any(1))]

    def find_nonregular_endpoints(self) -> Iterator[Expr]:
        """Yield parameter-dependent endpoints at which the density vanishes at most linearly (Smith, 1985)."""
        for endpoint in self.family.support:
            if endpoint.free_names & {*self.names} and math.isfinite(at := evaluate_expression(endpoint, self.values)):
                x = at + (self.family.evaluate_formula("quantile", self.values, 0.5) - at) * _ENDPOINT_DISTANCES
                log_densities = self.family.evaluate_formula("log_density", self.values, x) + 0 * x
                far, near = np.diff(log_densities) / np.diff(np.log(_ENDPOINT_DISTANCES))
                if self.family.discrete or (near < _MAX_NONREGULAR_EXPONENT and near - far < _MAX_EXPONENT_GROWTH):
                    yield endpoint

    def find_regularity_violations(self) -> Iterator[str]:
        """Yield the reason, if there is one, why the Fisher information is not defined."""
        names = {name for endpoint in self.find_nonregular_endpoints() for name in endpoint.free_names & {*self.names}}
        if names:
            yield (
                f"An endpoint of the support depends on {format_list(sorted(names))}, and the density does not vanish "
                "there fast enough for the score identities to hold."
            )
        elif not np.isfinite(self.information).all():
            yield "The information is infinite."
        elif self.family.has_kinks and self.find_biased_scores(IDENTITY_TOLERANCE):
            yield "The density jumps at a point that depends on a parameter, so the score does not have mean 0."


def generate_test_distributions(family: CoreFamily) -> list[FamilyDistribution]:
    """Return some distributions of `family`, ordered from the middle of the parameter ranges outward."""
    return [FamilyDistribution(family, values) for values in generate_test_values(family, _TEST_POINT_COUNT)]
