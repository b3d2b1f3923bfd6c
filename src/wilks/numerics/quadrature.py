"""Quadrature and summation rules, and a batched adaptive integrator for functions given on the log scale.

`scipy.integrate.tanhsinh` and `quad_vec` are not used: they neither sum over integers nor return their subintervals,
which is what lets one pass give every tail probability, quantile and expectation of a distribution.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from wilks.numerics.arrays import Array
from wilks.numerics.tolerances import TINY

Rule: TypeAlias = tuple[Array, Array]
"""Nodes and weights. Cached rules are shared, so callers must not modify them."""
LogFunction: TypeAlias = Callable[[Array, Array], Array]
"""(problem indices of shape (m,), abscissas of shape (m, nodes)) -> the logarithm of a function at the abscissas."""

NODE_COUNT = 20
"""Nodes in each subinterval of the adaptive integrator."""
LOG_MASS_CUTOFF = 52.0
"""Mass this far below the maximum on the log scale is omitted; tails down to 1e-10 still keep 12 digits."""

_MAX_SUMMATION_LENGTH = 1e9
"""A longer sum equals an integral to machine precision."""
_COARSE_KNOTS = np.array([1.4, 2.3, 3.1, 4.5, 7, 12, 25, 60, 200, 600])
_DENSE_KNOTS = np.concatenate([np.arange(0.02, 12, 0.02), _COARSE_KNOTS[5:]])
_INTEGRAL_TOLERANCE, _SUM_TOLERANCE = 2e-7, 1e-10
"""Bounds on the error estimate. The error of a Lobatto rule is about the square of its estimate; a sum's is not."""
_LOG_ROUNDING = 2e-14
"""Relative rounding error in a log-integrand or an abscissa, below which no refinement helps."""
_MAX_TOLERANCE = 1e-2
"""A problem fails if noise in its integrand raises the tolerance above this."""
_LOG_FAILURE_CUTOFF = 14.0
"""An unresolved subinterval fails its problem unless it is this far below the maximum: a relative 1e-6."""
_MAX_BISECTIONS = 52
"""The bits of a float's significand."""
_MAX_ACTIVE_SUBINTERVALS = 64
"""More unresolved subintervals in one integral indicate noise, under which their number would double indefinitely."""
_LOG_ZERO = -1e300
"""Stands for log(0), whose differences would be NaN."""
_NODE_ROUNDING, _END_NODE_MARGIN = 4e-16, 1e-14
"""Two units in the last place of a node, and the least inward shift of an end node relative to the width."""


@cache
def get_gauss_legendre_rule(node_count: int) -> Rule:
    """Return the Gauss-Legendre rule for an integral over [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    return (nodes + 1) / 2, weights / 2


@cache
def get_gauss_laguerre_rule(node_count: int) -> Rule:
    """Return the Gauss-Laguerre rule for an expectation under the standard exponential distribution."""
    return np.polynomial.laguerre.laggauss(node_count)


@cache
def get_gauss_hermite_rule(node_count: int) -> Rule:
    """Return the Gauss-Hermite rule for an expectation under the standard normal distribution."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(node_count)
    return nodes, weights / weights.sum()


@cache
def get_normal_midpoint_rule(node_count: int, limit: float = 8.0) -> Rule:
    """Return the midpoint rule on (-`limit`, `limit`) for an expectation under the standard normal distribution."""
    nodes = (2 * np.arange(node_count) + 1 - node_count) * limit / node_count
    weights = np.exp(-nodes * nodes / 2)
    return nodes, weights / weights.sum()


def integrate_log_cubic(values: Array) -> Array:
    """Return the integral between each two adjacent `values`, a positive function on a unit grid along the last axis.

    Simpson's rule, with each midpoint interpolated by the cubic through the four nearest logarithms.
    """
    padding = [(0, 0)] * (values.ndim - 1) + [(1, 1)]
    logs = np.pad(np.log(np.maximum(values, TINY)), padding, mode="reflect", reflect_type="odd")
    midpoints = np.exp((9 * (logs[..., 1:-2] + logs[..., 2:-1]) - logs[..., :-3] - logs[..., 3:]) / 16)
    return (values[..., :-1] + 4 * midpoints + values[..., 1:]) / 6


@cache
def _get_lobatto_rule() -> Rule:
    """Return Lobatto nodes on [0, 1] and their functionals. The endpoints are nodes, so a kink beside one is seen."""
    # Golub-Welsch for the Jacobi(1, 1) polynomial: the matrix is symmetric, so its eigenvalues have a real type.
    degrees = np.arange(1, NODE_COUNT - 2)
    interior = np.linalg.eigvalsh(np.diag(np.sqrt(degrees * (degrees + 2) / (4 * (degrees + 1) ** 2 - 1)), -1))
    nodes = np.concatenate([[-1.0], (interior - interior[::-1]) / 2, [1.0]])
    return (nodes + 1) / 2, _compute_functionals(nodes[None], np.array([np.inf]))[0]


def _compute_functionals(nodes: Array, point_counts: Array) -> Array:
    """Return weights (rules, 3, nodes) for the interpolating polynomial's mean and its two highest coefficients.

    The basis is orthonormal on `point_counts` equally spaced points in (-1, 1): Gram polynomials, or Legendre's.
    """
    degrees = np.arange(NODE_COUNT)[:, None, None]
    recurrence = degrees * np.sqrt((1 - (degrees / point_counts[:, None]) ** 2) / np.abs(4 * degrees**2 - 1))
    basis = [0 * nodes, 1 + 0 * nodes]
    for degree in range(1, NODE_COUNT):
        basis.append((nodes * basis[-1] - recurrence[degree - 1] * basis[-2]) / recurrence[degree])
    return np.linalg.inv(np.stack(basis[1:], axis=-1))[:, [0, -2, -1]]


def _build_summation_rule(term_counts: Array) -> Rule:
    """Return, for sums of `term_counts` terms, integer offsets from the first term and their functionals."""
    lengths, inverse = np.unique(np.minimum(term_counts, _MAX_SUMMATION_LENGTH), return_inverse=True)
    ranks, last = np.arange(NODE_COUNT), np.maximum(lengths[:, None] - 1, 0)
    offsets, functionals = np.minimum(ranks, last), np.zeros((len(lengths), 3, NODE_COUNT))
    functionals[:, 0] = (ranks < lengths[:, None]) / (last + 1)
    if (is_long := lengths > NODE_COUNT).any():
        last = last[is_long]
        offsets[is_long] = np.clip(np.rint(_get_lobatto_rule()[0] * last), ranks, last - ranks[::-1])
        functionals[is_long] = _compute_functionals((2 * offsets[is_long] - last) / (last + 1), lengths[is_long])
    stride = np.maximum((term_counts - 1) / (_MAX_SUMMATION_LENGTH - 1), 1.0)
    return np.rint(offsets[inverse] * stride[:, None]), functionals[inverse]


class SubintervalRule(NamedTuple):
    """A rule on each of several subintervals, whose integrals are `weights.sum(1) * exp(log_scale)`."""

    abscissas: Array
    weights: Array
    log_scale: Array
    error: Array
    """Relative to the subinterval's own integral, so that tails keep their precision."""
    log_masses: Array
    """The log-integrand at each node, plus the log of the subinterval's length."""


class AdaptiveQuadrature:
    """The integrals, or sums over integers, of a batch of positive functions, with the subintervals that resolve them.

    Problem i covers (`endpoints[0, i]`, `endpoints[1, i]`], which may be infinite. Its subintervals widen like sinh
    away from `mode`, a center and a width, and also end at `extra_knots[i]`. If the weights will integrate a further
    factor that grows in the tails, `log_tilt` bounds its logarithm. `is_dense` looks for narrow secondary modes.

    Row j of `abscissas` and `weights` is a subinterval of problem `problem_indices[j]`, scaled by exp(`log_scale`),
    which is NaN where `has_failed`. `left` and `right` hold each problem's subintervals in a row padded with inf.
    """

    def __init__(
        self,
        log_integrand: LogFunction,
        mode: tuple[Array, Array],
        endpoints: Array,
        extra_knots: Array,
        *,
        is_discrete: bool = False,
        log_tilt: LogFunction | None = None,
        is_dense: bool = False,
    ) -> None:
        self._log_integrand, self._log_tilt, self.is_discrete = log_integrand, log_tilt, is_discrete
        self.center, self.width = mode
        self.problem_count, self.has_failed = len(self.center), ~(self.width > 0)
        initial = self._build_initial_subintervals(endpoints, _DENSE_KNOTS if is_dense else _COARSE_KNOTS, extra_knots)
        self._store_subintervals(*self._refine_subintervals(*initial))

    def _map_to_asinh(self, problems: Array, abscissas: Array) -> Array:
        return np.arcsinh((abscissas - self.center[problems]) / self.width[problems])

    def _map_to_abscissa(self, problems: Array, asinh_values: Array) -> Array:
        abscissas = self.center[problems] + self.width[problems] * np.sinh(asinh_values)
        return np.rint(abscissas) if self.is_discrete else abscissas

    def _apply_tilt(self, problems: Array, abscissas: Array, log_masses: Array) -> Array:
        if self._log_tilt is None:
            return log_masses
        tilted = log_masses + self._log_tilt(problems, abscissas)
        return np.where(tilted < np.inf, tilted, -np.inf)

    def build_rule(self, problems: Array, left: Array, right: Array) -> SubintervalRule:
        """Return the rule on each subinterval (`left`, `right`] of the problems with indices `problems`."""
        if self.is_discrete:
            length = np.nan_to_num(right - left)
            offsets, functionals = _build_summation_rule(length)
            abscissas = left[:, None] + 1 + offsets
            log_values = self._log_integrand(problems, abscissas)
        else:
            (unit_nodes, functionals), start = _get_lobatto_rule(), self._map_to_asinh(problems, left)
            span = self._map_to_asinh(problems, right) - start
            asinh_values = start[:, None] + span[:, None] * unit_nodes
            abscissas = self._map_to_abscissa(problems[:, None], asinh_values)
            # Move the end nodes inward by a rounding error: at a kink, a derivative has neither side's value.
            end_nodes = abscissas[:, :: NODE_COUNT - 1]
            end_nodes += (_NODE_ROUNDING * np.abs(end_nodes) + _END_NODE_MARGIN * self.width[problems, None]) * [1, -1]
            log_values = self._log_integrand(problems, abscissas) + np.log(np.cosh(asinh_values))
            length = span * self.width[problems]
        log_maximum, log_length = np.maximum(log_values.max(1), _LOG_ZERO), np.log(np.maximum(length, 0.0))
        values = np.exp(log_values - log_maximum[:, None])
        coefficients = np.abs(np.vecdot(functionals, values[:, None]) if self.is_discrete else values @ functionals.T)
        error = (coefficients[:, 1] + coefficients[:, 2]) / coefficients[:, 0]
        weights = values * functionals[..., 0, :]
        return SubintervalRule(abscissas, weights, log_maximum + log_length, error, log_values + log_length[:, None])

    def _build_initial_subintervals(self, endpoints: Array, asinh_knots: Array, extra_knots: Array) -> list[Array]:
        """Return the subintervals between knots that have mass at either end, and each problem's maximum log-mass."""
        problems, middle = np.arange(self.problem_count), len(asinh_knots)
        grid = self._map_to_abscissa(problems[:, None], np.concatenate([-asinh_knots[::-1], [0.0], asinh_knots]))
        knots = np.clip(np.hstack([grid, extra_knots]), grid[:, :1], grid[:, -1:])
        knots = np.clip(knots, endpoints[0, :, None], endpoints[1, :, None])
        abscissas = np.maximum(knots, endpoints[0, :, None] + self.is_discrete)
        log_jacobian = np.log(np.hypot(self.width[:, None], knots - self.center[:, None]))
        log_mass = self._apply_tilt(problems, abscissas, self._log_integrand(problems, abscissas) + log_jacobian)
        for side in (log_mass[:, middle : 2 * middle + 1], log_mass[:, middle::-1]):
            # Far beyond the point where an integrand has vanished, its formula may return rounding noise.
            outermost = side[:, -6:]
            outermost[np.logical_or.accumulate(outermost < side[:, :1] - 1.3 * LOG_MASS_CUTOFF, axis=1)] = -np.inf
        # With a tilt the maximum may be far in a tail, but the subintervals around the mode must be kept.
        log_maximum = (log_mass if self._log_tilt is None else log_mass[:, middle - 1 : middle + 2]).max(1)
        order = knots.argsort(1)
        knots, log_mass = np.take_along_axis(knots, order, 1), np.take_along_axis(log_mass, order, 1)
        has_mass = np.maximum(log_mass[:, 1:], log_mass[:, :-1]) > log_maximum[:, None] - LOG_MASS_CUTOFF
        has_mass &= knots[:, 1:] > knots[:, :-1]
        return [np.nonzero(has_mass)[0], knots[:, :-1][has_mass], knots[:, 1:][has_mass], log_maximum]

    def _refine_subintervals(self, problems: Array, left: Array, right: Array, log_maximum: Array) -> list[Array]:
        """Bisect subintervals until each is resolved or negligible."""
        abscissa_rounding = _LOG_ROUNDING * np.abs(self.center / self.width) * (not self.is_discrete)
        self.rounding_error = _LOG_ROUNDING * np.abs(log_maximum) + np.minimum(abscissa_rounding, _MAX_TOLERANCE)
        tolerance = (_SUM_TOLERANCE if self.is_discrete else _INTEGRAL_TOLERANCE) + self.rounding_error
        max_active, accepted = _MAX_ACTIVE_SUBINTERVALS * (8 if self.is_discrete else 1), []
        for depth in range(_MAX_BISECTIONS + 1):
            rule = self.build_rule(problems, left, right)
            log_mass = self._apply_tilt(problems, rule.abscissas, rule.log_masses).max(1)
            if self._log_tilt is None:
                np.maximum.at(log_maximum, problems, log_mass - 5)
            asinh_middle = (self._map_to_asinh(problems, left) + self._map_to_asinh(problems, right)) / 2
            middle = self._map_to_abscissa(problems, asinh_middle)
            is_significant = log_mass > log_maximum[problems] - LOG_MASS_CUTOFF
            is_inaccurate = (rule.error > tolerance[problems]) & is_significant
            is_split = is_inaccurate & (left < middle) & (middle < right) & (depth < _MAX_BISECTIONS)
            is_failure = is_inaccurate & ~is_split & (log_mass > log_maximum[problems] - _LOG_FAILURE_CUTOFF)
            if self._log_tilt is not None:
                is_failure &= rule.log_masses.max(1) > -2 * LOG_MASS_CUTOFF
            self.has_failed[problems[is_failure]] = True
            accepted.append([field[is_significant & ~is_split] for field in (problems, left, right, *rule[:3])])
            if not is_split.any():
                break
            is_noisy = np.bincount(problems[is_split], minlength=self.problem_count) > max_active
            tolerance[is_noisy] *= 30
            self.has_failed |= is_noisy & (tolerance > _MAX_TOLERANCE)
            problems, middle = np.tile(problems[is_split], 2), middle[is_split]
            left, right = np.concatenate([left[is_split], middle]), np.concatenate([middle, right[is_split]])
        return [np.concatenate(field) for field in zip(*accepted, strict=True)]

    def _store_subintervals(
        self, problems: Array, left: Array, right: Array, abscissas: Array, weights: Array, log_scale: Array
    ) -> None:
        """Sort the subintervals by problem and position, and put each problem's weights on a common scale."""
        order, counts = np.lexsort((left, problems)), np.bincount(problems, minlength=self.problem_count)
        self.problem_indices, self.abscissas = problems[order], abscissas[order]
        self._columns = np.arange(len(problems)) - (np.cumsum(counts) - counts)[self.problem_indices]
        self._padded_shape = self.problem_count, int(counts.max()) + 1
        self.left, self.right = self._pad_rows(left[order], np.inf), self._pad_rows(right[order], np.inf)
        self.log_scale = self._pad_rows(log_scale[order], _LOG_ZERO).max(1)
        self.weights = weights[order] * np.exp(log_scale[order] - self.log_scale[self.problem_indices])[:, None]
        self.log_scale[self.has_failed | (counts == 0)] = np.nan
        self.cumulative_mass = self.accumulate_integrals(self.weights.sum(1))
        self.log_total = np.log(self.cumulative_mass[0, :, -1]) + self.log_scale

    def _pad_rows(self, subinterval_values: Array, padding: float) -> Array:
        rows = np.full((*subinterval_values.shape[:-1], *self._padded_shape), padding)
        rows[..., self.problem_indices, self._columns] = subinterval_values
        return rows

    def accumulate_integrals(self, integrals: Array) -> Array:
        """Return (3, ..., problems, subintervals): the sums of `integrals` before, after and in each subinterval."""
        rows = self._pad_rows(integrals, 0.0)
        sums = np.zeros((3, *rows.shape))
        sums[0, ..., 1:], sums[1, ..., :-1] = rows[..., :-1].cumsum(-1), rows[..., :0:-1].cumsum(-1)[..., ::-1]
        sums[2] = rows
        return sums
