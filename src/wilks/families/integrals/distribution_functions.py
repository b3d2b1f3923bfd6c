"""Tail probabilities, tail expectations and quantiles from a quadrature table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wilks.families.integrals.support_transform import SupportTransform
from wilks.families.integrals.table import MASS_TOLERANCE, QuadratureTable, build_full_table
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.quadrature import LOG_MASS_CUTOFF
from wilks.numerics.roots import find_root
from wilks.numerics.special import get_scipy_special
from wilks.symbolic.graph import ONE, Expr

LOWER_TAIL, UPPER_TAIL = 0, 1

_PROBLEM_BATCH_SIZE, _QUERY_BATCH_SIZE = 512, 4096
"""Distributions in one table, and points evaluated at once. These bound the memory in use."""
_MIN_SUMMED_PROBLEMS, _MAX_SUMMED_TERMS = 64, 200
"""With this many distributions, tables outgrow their cache. Each takes more evaluations than this many terms."""
_EXTREME_TAIL_MASS = np.exp(28 - LOG_MASS_CUTOFF)
"""A smaller tail would have fewer than 12 digits, given the mass that a table omits."""
_LOG_MASS_TOLERANCE = 1e-7
"""The residual of a quantile before its last Newton step, which squares it."""
_BRACKET_MARGIN = 1e-3
"""The fraction by which a subinterval is widened, so that a quantile at its endpoint is inside the bracket."""
_SPLINE_TOLERANCE = 1e-7
"""The largest error of an interpolated quantile, relative to the length of its spline segment."""
_LOGITS, _LOGIT_STEP = np.linspace(-14, 14, 1025, retstep=True)
"""The knots of that spline. The one level in a million beyond them is solved for."""
_MIN_RELATIVE_WIDTH = 1e-15
"""A narrower subinterval would be lost in the rounding of its abscissa."""


@lru_cache(maxsize=16)
def _get_cached_table(transform: SupportTransform, values: bytes, tilt: Expr | None) -> QuadratureTable:
    """Return the table that a kernel's value and all its derivatives share."""
    return build_full_table(transform, np.frombuffer(values).reshape(len(transform.names), -1), tilt)


class _QueryBatch(NamedTuple):
    """Some distinct queries: their `indices`, their table's parameter `values`, and their problems and points in it."""

    indices: Array
    values: bytes
    problems: Array
    at: Array


@lru_cache(maxsize=8)
def _partition_queries(*arguments: tuple[tuple[int, ...], bytes]) -> tuple[list[_QueryBatch], Array]:
    """Return batches of the distinct queries in the (shape, buffer) `arguments`, and each element's query index."""
    at, *values = (np.frombuffer(buffer).reshape(shape) for shape, buffer in arguments)
    arrays = np.broadcast_arrays(*values)
    stacked = np.array(arrays).reshape(len(values), -1)
    is_new = np.ones(stacked.shape[1], dtype=bool)
    is_new[1:] = (stacked[:, 1:] != stacked[:, :-1]).any(0)
    problems, at = np.broadcast_arrays((np.cumsum(is_new) - 1).reshape(arrays[0].shape), at)
    stacked, shape, problems, at = stacked[:, is_new], at.shape, problems.ravel(), at.ravel()
    # Repeated queries, as from rows that are censored at one time, are evaluated once.
    is_distinct = np.ones(len(at), dtype=bool)
    is_distinct[1:] = (at[1:] != at[:-1]) | (problems[1:] != problems[:-1])
    problems, at = problems[is_distinct], at[is_distinct]
    order, batches = np.argsort(problems, kind="stable"), []
    for first in range(0, stacked.shape[1], _PROBLEM_BATCH_SIZE):
        table_values = stacked[:, first : first + _PROBLEM_BATCH_SIZE].tobytes()
        start, stop = np.searchsorted(problems, [first, first + _PROBLEM_BATCH_SIZE], sorter=order)
        for indices in np.array_split(order[start:stop], 1 + (stop - start) // _QUERY_BATCH_SIZE):
            batches.append(_QueryBatch(indices, table_values, problems[indices] - first, at[indices]))
    return batches, (np.cumsum(is_distinct) - 1).reshape(shape)


def evaluate_in_batches(
    transform: SupportTransform,
    evaluate: Callable[[QuadratureTable, Array, Array], Array],
    at: Numeric,
    values: Sequence[Numeric],
    tilt: Expr | None = None,
) -> Numeric:
    """Apply `evaluate(table, problem indices, at)` to broadcast arguments. NaN where the density is not normalized."""
    arrays = [np.asarray(argument, dtype=float) for argument in (at, *values)]
    batches, query_indices = _partition_queries(*[(array.shape, array.tobytes()) for array in arrays])
    result = np.empty(sum(len(batch.indices) for batch in batches))
    for indices, table_values, problems, points in batches:
        table = _get_cached_table(transform, table_values, tilt)
        result[indices] = np.where(table.is_normalized[problems], evaluate(table, problems, points), np.nan)
    return result[query_indices]


def sum_short_tails(transform: SupportTransform, at: Numeric, values: Sequence[Numeric], side: int) -> Array | None:
    """Return the log-probability of a tail at each of `at`, or None unless summing every term is cheaper than tables.

    It is for counts with a short support and many distributions, as in the rows of a beta-binomial regression.
    """
    problem_count, shape = np.broadcast(0.0, *values).size, np.broadcast(at, *values).shape
    if not transform.is_discrete or problem_count < max(_MIN_SUMMED_PROBLEMS, math.prod(shape)):
        return None
    queries = np.array(np.broadcast_arrays(at, *values), dtype=float).reshape(1 + len(values), -1)
    lower, upper = transform.compute_endpoints(queries[1:])
    if not 0 < (term_count := (upper - lower).max()) <= _MAX_SUMMED_TERMS:
        return None
    result, logsumexp = np.empty(problem_count), get_scipy_special().logsumexp
    for start in range(0, problem_count, _PROBLEM_BATCH_SIZE):
        block = slice(start, start + _PROBLEM_BATCH_SIZE)
        x, limits = lower[block, None] + np.arange(1.0, term_count + 1), queries[0, block, None]
        terms = np.where(x <= upper[block, None], transform.compute_log_density(x, queries[1:, block, None]), -np.inf)
        tail = logsumexp(np.where((x > limits) == (side == UPPER_TAIL), terms, -np.inf), axis=1)
        is_valid = (np.abs(np.exp(terms).sum(1) - 1) < MASS_TOLERANCE) & ~np.isnan(limits[:, 0])
        result[block] = np.where(is_valid, tail, np.nan)
    return result.reshape(shape)


def _search_sorted_rows(rows: Array, row_indices: Array, keys: Array) -> Array:
    """Return `np.searchsorted` of each key in its own row, at most the last index."""
    if len(rows) == 1:
        return np.minimum(np.searchsorted(rows[0], keys), rows.shape[1] - 1)
    low, high = np.zeros(len(keys), dtype=np.intp), np.full(len(keys), rows.shape[1] - 1)
    for _ in range(rows.shape[1].bit_length()):
        middle = (low + high) // 2
        is_below = rows[row_indices, middle] < keys
        low, high = np.where(is_below, np.minimum(middle + 1, high), low), np.where(is_below, high, middle)
    return high


class TailIntegral:
    """The integrals on both sides of each of `abscissas`: complete subintervals of `table`, and a partial one.

    Results have shape (2, abscissas), by side. The partial subinterval is integrated on the side away from the mode.
    """

    def __init__(self, table: QuadratureTable, problems: Array, abscissas: Array) -> None:
        columns, log_scale = _search_sorted_rows(table.right, problems, abscissas), table.log_scale[problems]
        left, right, center = table.left[problems, columns], table.right[problems, columns], table.center[problems]
        cut, is_lower = np.clip(abscissas, left, right), abscissas < center
        limits = np.where(np.isfinite(cut), np.where(is_lower, (left, cut), (cut, right)), center)
        rule = table.build_rule(problems, *limits)
        self._table, self._problems, self._columns = table, problems, columns
        self._is_outer, self._expectations = np.array([is_lower, ~is_lower]), dict[Expr, Array]()
        self._abscissas, self._weights = rule.abscissas, rule.weights * np.exp(rule.log_scale - log_scale)[:, None]
        self._mass = self._sum_tails((ONE,), self._weights.sum(1)[None])[:, 0]
        self.log_mass = np.log(self._mass) + log_scale + 0 * np.sign(abscissas)
        self._extreme_tails = []
        for side, is_extreme in enumerate(~(self._mass > _EXTREME_TAIL_MASS) & np.isfinite(abscissas + log_scale)):
            if is_extreme.any():
                tail = _build_tail_table(
                    table.transform, table.values[:, problems[is_extreme]], abscissas[is_extreme], side
                )
                is_empty = (tail.right[:, 0] == np.inf) & ~tail.has_failed
                self.log_mass[side, is_extreme] = np.where(is_empty, -np.inf, tail.log_total)
                self._extreme_tails.append(((side, is_extreme), tail))

    def _sum_tails(self, exprs: tuple[Expr, ...], partial_sums: Array) -> Array:
        """Return the (2, exprs, abscissas) integrals, given the `partial_sums` over the partial subintervals."""
        sums = self._table.get_partial_sums(exprs)[..., self._problems, self._columns]
        return np.asarray(sums[:2] + np.where(self._is_outer[:, None], partial_sums, sums[2] - partial_sums))

    def compute_expectation(self, expr: Expr) -> Array:
        """Return the expectation of `expr` conditional on each tail, or 0 for an empty tail."""
        if expr not in self._expectations:
            exprs = self._table.transform.get_related_integrands(expr)
            partial_sums = self._table.sum_weighted_terms(exprs, self._problems, self._abscissas, self._weights)
            means = self._sum_tails(exprs, partial_sums) / self._mass[:, None]
            for (side, is_extreme), tail in self._extreme_tails:
                totals = tail.get_partial_sums(exprs)[0, ..., -1]
                means[side][:, is_extreme] = totals / tail.cumulative_mass[0, :, -1] + 0 * tail.log_scale
            means = np.where(self.log_mass[:, None] == -np.inf, 0.0, means)
            self._expectations.update(zip(exprs, means.swapaxes(0, 1), strict=True))
        return self._expectations[expr]


def _build_tail_table(transform: SupportTransform, values: Array, abscissas: Array, side: int) -> QuadratureTable:
    """Return a table with one problem for each tail beyond `abscissas`, scaled by the density's decay there."""
    endpoints = transform.compute_endpoints(values)
    endpoints[1 - side] = np.clip(abscissas, *endpoints)
    if transform.is_discrete:
        return QuadratureTable(transform, values, (endpoints[1 - side] + side, np.ones(len(abscissas))), endpoints)
    decay_rate = np.abs(transform.evaluate_expression(transform.log_density_derivative, abscissas, values))
    width = np.maximum(np.fmin(1 / decay_rate, 1 + np.abs(abscissas)), _MIN_RELATIVE_WIDTH * np.abs(abscissas))
    return QuadratureTable(transform, values, (abscissas, width), endpoints)


def get_tail_integral(table: QuadratureTable, problems: Array, abscissas: Array) -> TailIntegral:
    """Return the tail integral that a kernel's value and all its derivatives share."""
    return _get_cached_tail_integral(table, problems.astype(np.intp).tobytes(), abscissas.astype(float).tobytes())


@lru_cache(maxsize=16)
def _get_cached_tail_integral(table: QuadratureTable, problems: bytes, abscissas: bytes) -> TailIntegral:
    return TailIntegral(table, np.frombuffer(problems, dtype=np.intp), np.frombuffer(abscissas))


def compute_quantile_abscissas(table: QuadratureTable, problems: Array, levels: Array) -> Array:
    """Return the quantiles on the abscissa scale. Many of one distribution, as for random draws, are interpolated."""
    if table.problem_count > 1 or len(levels) < _QUERY_BATCH_SIZE // 2:
        return _solve_quantile_abscissas(table, problems, levels)
    fraction, segments = np.modf((np.log(levels / (1 - levels)) - _LOGITS[0]) / _LOGIT_STEP)
    is_inside = (fraction >= 0) & (segments >= 0) & (segments < len(_LOGITS) - 1)
    a, b, c, d = _build_quantile_spline(table)[:, np.where(is_inside, segments, -1).astype(np.intp)]
    abscissas = a + fraction * (b + fraction * (c + fraction * d))
    if (is_unresolved := np.isnan(abscissas)).any():
        abscissas[is_unresolved] = _solve_quantile_abscissas(table, problems[is_unresolved], levels[is_unresolved])
    return abscissas


@lru_cache(maxsize=4)
def _build_quantile_spline(table: QuadratureTable) -> Array:
    """Return Hermite cubics between `_LOGITS`: NaN for one that is inaccurate at its midpoint, and after the last."""
    levels = 1 / (1 + np.exp(-np.linspace(_LOGITS[0], _LOGITS[-1], 2 * len(_LOGITS) - 1)))
    abscissas = _solve_quantile_abscissas(table, np.zeros(len(levels), dtype=np.intp), levels)
    densities = np.exp(table.transform.compute_log_density(abscissas, table.values))
    derivatives = (_LOGIT_STEP * levels * (1 - levels) / densities)[::2]
    increments, first, last = np.diff(abscissas[::2]), derivatives[:-1], derivatives[1:]
    cubics = np.array([abscissas[:-1:2], first, 3 * increments - 2 * first - last, first + last - 2 * increments])
    error = np.abs([1, 1 / 2, 1 / 4, 1 / 8] @ cubics - abscissas[1::2])
    return np.column_stack([np.where(error < _SPLINE_TOLERANCE * increments, cubics, np.nan), np.full(4, np.nan)])


def _solve_quantile_abscissas(table: QuadratureTable, problems: Array, levels: Array) -> Array:
    """Solve for each quantile in its smaller tail."""
    abscissas = np.where(levels == 0, -np.inf, np.where(levels == 1, np.inf, np.nan))
    is_valid = (levels > 0) & (levels < 1) & np.isfinite(table.log_scale[problems])
    for side, is_in_tail, mass in ((LOWER_TAIL, levels <= 0.5, levels), (UPPER_TAIL, levels > 0.5, 1 - levels)):
        if (mask := is_valid & is_in_tail).any():
            abscissas[mask] = _invert_tail_mass(table, problems[mask], mass[mask], side)
    return abscissas


def _invert_tail_mass(table: QuadratureTable, problems: Array, probabilities: Array, side: int) -> Array:
    """Return the abscissas with these tail `probabilities`, by Newton's method on the log-mass in one subinterval."""
    direction, sums = 1 - 2 * side, table.cumulative_mass
    mass = probabilities * sums[0, problems, -1]
    log_mass = np.log(mass) + table.log_scale[problems]
    columns = _search_sorted_rows(sums[0, :, 1:] if side == LOWER_TAIL else -sums[1], problems, direction * mass)
    columns = np.minimum(columns, (table.right < np.inf).sum(1)[problems] - 1)
    bracket = np.array([table.left[problems, columns], table.right[problems, columns]])
    outer, inner = sums[side, problems, columns], sums[side, problems, np.maximum(columns + direction, 0)]
    fraction, length = np.log(inner / mass) / np.log(inner / outer), bracket[1] - bracket[0]
    start = bracket[1 - side] - direction * length * np.where((fraction > 0) & (fraction < 1), fraction, 0.5)
    bracket += np.outer([-_BRACKET_MARGIN, _BRACKET_MARGIN], length)
    bracket[side, mass < _EXTREME_TAIL_MASS] = -direction * np.inf

    def compute_residual(abscissas: Array, indices: Array) -> tuple[Array, Array]:
        log_tail = TailIntegral(table, problems[indices], abscissas).log_mass[side]
        log_density = table.transform.compute_log_density(abscissas, table.values[:, problems[indices]])
        return direction * (log_tail - log_mass[indices]), np.exp(log_density - log_tail)

    lower, upper = bracket
    return find_root(compute_residual, lower, upper, start, initial_step=length, residual_tolerance=_LOG_MASS_TOLERANCE)
