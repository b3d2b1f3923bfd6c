"""`QuadratureTable`: the adaptive quadrature of a family's density, for a batch of parameter values."""

from __future__ import annotations

from functools import partial

import numpy as np

from wilks.families.integrals.support_transform import SupportTransform
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.quadrature import AdaptiveQuadrature
from wilks.symbolic.graph import Expr

_NEGLIGIBLE_WEIGHT = 1e-20
"""A non-finite term at a node with less weight than this is overflow in a tail, and is dropped."""
_DIVERGENCE_LOG_WEIGHT, _DIVERGENCE_FRACTION = -300.0, 0.01
"""An expectation diverges if nodes of less than this log-weight contribute more than this fraction of it."""
_TRUNCATION_TOLERANCE = 1e-7
"""A truncated sum has not converged if its last decade contributes more than this fraction of it."""
MASS_TOLERANCE = 1e-5
"""A density whose log-total is further from 0 is not normalized, and its distribution functions are NaN."""
_MISSING_LOG_MASS = -1e-7
"""A log-total below this exceeds quadrature error, so a mode was missed or the density is not normalized."""


class QuadratureTable(AdaptiveQuadrature):
    """The density of `transform` at `values`, of shape (arguments, problems), integrated between `endpoints`.

    `tilt` bounds the logarithm of the expressions to be integrated, if they grow in the tails.
    """

    def __init__(
        self,
        transform: SupportTransform,
        values: Array,
        mode: tuple[Array, Array],
        endpoints: Array,
        tilt: Expr | None = None,
        is_dense: bool = False,
    ) -> None:
        self.transform, self.values, self.tilt = transform, values, tilt
        self.summation_cutoff = np.full(values.shape[1], np.inf)
        """The abscissa at which each sum was truncated, before which an expectation must have converged."""
        self._partial_sums: dict[tuple[Expr, ...], Array] = {}
        super().__init__(
            partial(_compute_log_density, transform, values),
            mode,
            endpoints,
            transform.compute_mode_candidates(values),
            is_discrete=transform.is_discrete,
            log_tilt=None if tilt is None else partial(self._evaluate_expression, tilt),
            is_dense=is_dense,
        )

    def _evaluate_expression(self, expr: Expr, problems: Array, abscissas: Array) -> Array:
        values = _select_values(self.values, problems)
        return self.transform.evaluate_expression(expr, abscissas, values, self.center[problems, None])

    @lazy_property
    def is_normalized(self) -> Array:
        """Whether the density of each problem integrates to 1."""
        return np.less(np.abs(self.log_total), MASS_TOLERANCE + self.rounding_error)

    def sum_weighted_terms(self, exprs: tuple[Expr, ...], problems: Array, abscissas: Array, weights: Array) -> Array:
        """Return (exprs, subintervals): the integrals over the subintervals with these nodes and weights."""
        values, center = _select_values(self.values, problems), self.center[problems, None]
        factors = self.transform.evaluate_expressions(exprs, abscissas, values, center)
        sums = np.array([np.vecdot(weights, factor) for factor in factors])
        if len(rows := np.flatnonzero(~np.isfinite(sums).all(0))):
            sums[:, rows] = _weight_terms(weights[rows], np.array([factor[rows] for factor in factors])).sum(2)
        return sums

    def get_partial_sums(self, exprs: tuple[Expr, ...]) -> Array:
        """Return (3, exprs, problems, subintervals): the integrals before, after and within each subinterval."""
        if exprs not in self._partial_sums:
            sums = self.sum_weighted_terms(exprs, self.problem_indices, self.abscissas, self.weights)
            self._partial_sums[exprs] = self.accumulate_integrals(sums)
        return self._partial_sums[exprs]

    def _sum_by_problem(self, terms: Array) -> Array:
        return np.bincount(self.problem_indices, terms.sum(1), self.problem_count)

    def compute_expectation(self, expr: Expr, centers: Array | None = None) -> Array:
        """Return the expectation of `expr` between the endpoints. With a tilt, it is inf or NaN where it diverges."""
        values, centers = _select_values(self.values, self.problem_indices), self.center if centers is None else centers
        factor = self.transform.evaluate_expression(expr, self.abscissas, values, centers[self.problem_indices, None])
        terms = _weight_terms(self.weights, factor)
        mean = self._sum_by_problem(terms) / self.cumulative_mass[0, :, -1] + 0 * self.log_scale
        if self.tilt is None:
            return mean
        magnitudes = np.abs(terms)
        total_magnitude = self._sum_by_problem(magnitudes)
        is_extreme = np.abs(self.weights) < np.exp(_DIVERGENCE_LOG_WEIGHT) * np.maximum(magnitudes, 1.0)
        for sign in (1, -1):
            extreme_total = self._sum_by_problem(np.where(is_extreme, np.maximum(sign * terms, 0), 0))
            mean = np.where(extreme_total > _DIVERGENCE_FRACTION * total_magnitude, mean + sign * np.inf, mean)
        is_last_decade = self.abscissas > self.summation_cutoff[self.problem_indices, None] / 10
        is_truncated = self._sum_by_problem(magnitudes * is_last_decade) > _TRUNCATION_TOLERANCE * total_magnitude
        return np.where(is_truncated, np.nan, mean)


def _weight_terms(weights: Array, factors: Array) -> Array:
    """Return each node's contribution to an integral, or 0 where a factor of negligible weight is not finite."""
    terms = weights * factors
    return np.where(np.isfinite(terms) | (np.abs(weights) > _NEGLIGIBLE_WEIGHT), terms, 0.0)


def _select_values(values: Array, problems: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values[:, problems, None]


def _compute_log_density(transform: SupportTransform, values: Array, problems: Array, abscissas: Array) -> Array:
    return transform.compute_log_density(abscissas, _select_values(values, problems))


def build_full_table(transform: SupportTransform, values: Array, tilt: Expr | None = None) -> QuadratureTable:
    """Return the table over the whole support, with dense knots if the coarse ones miss mass."""
    mode, endpoints = transform.find_mode(values), transform.compute_endpoints(values)
    summation_cutoff = transform.compute_summation_cutoff(values, *mode)
    endpoints[1] = np.minimum(endpoints[1], summation_cutoff)
    table = QuadratureTable(transform, values, mode, endpoints, tilt)
    if ((table.log_total < _MISSING_LOG_MASS) & (summation_cutoff == np.inf)).any():
        table = QuadratureTable(transform, values, mode, endpoints, tilt, is_dense=True)
    table.summation_cutoff = summation_cutoff
    return table
