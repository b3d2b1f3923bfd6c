"""Expectation propagation (Minka, 2001), for several factors and a density with a kink.

Laplace's approximation expands each row's term at the mode, where a kink has no useful curvature. Here each row's
quadratic is instead the one with which its predictor has the same posterior mean and variance as with the row's own
term. At that fixed point the score is that of the quadratics, so it needs no derivative of them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from wilks.models.mixed.connected_rows import ConnectedRows, Mode
from wilks.models.mixed.elimination import EffectPrecision
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.graph import Expr
from wilks.symbolic.kernels import build_rows_kernel

_NODE_COUNT, _NODE_SCALE, _NODE_LIMIT = 64, 2.5, 11.0
"""A midpoint rule in t, at 2.5 sinh(t) posterior sds up to 11. It resolves a smoothed kink, and an exponential tail."""
_MAX_BLOCK_ROWS = 512
"""The rows that are integrated together, so that their nodes stay in cache."""
_TOLERANCE, _MAX_ITERATIONS = 1e-8, 300
"""For the changes of the slopes and curvatures, in the units of a row's mean information."""
_DAMPING_RECOVERY = 1.15
"""All rows are updated at once, by a fraction that is halved if they overshoot, and then recovers."""
_MIN_SD = 1e-5
"""In the units of a row's mean information. A quadratic that is matched over less is lost in rounding error."""


@cache
def _get_rule() -> tuple[Array, Array]:
    """Return the nodes and the log weights of an integral over a standard normal deviate."""
    t = np.linspace(-1, 1, _NODE_COUNT) * np.arcsinh(_NODE_LIMIT / _NODE_SCALE)
    nodes = _NODE_SCALE * np.sinh(t)
    log_weights = np.log(np.cosh(t)) - nodes**2 / 2
    return nodes[:, None], (log_weights - np.logaddexp.reduce(log_weights))[:, None]


class _RowPosteriors(NamedTuple):
    """The normal posterior of each row's predictor, and the row's quadratic about its mean, for a weight of 1."""

    steps: list[Array]
    sds: Array
    slopes: Array
    curvatures: Array
    unit: float
    """The reciprocal root of a row's mean information."""


class PropagatedRows(ConnectedRows):
    """Rows with one predictor. A `Mode` has the posterior mean of the effects, and the rows' quadratics about it."""

    difference_step = 1e-4
    """Its square is the tolerance of the fixed point."""

    def find_mode(self, point: Array, nearby: Mode | None = None) -> Mode:
        """Iterate from `nearby`, or else from the mode with widely smoothed kinks. The value is NaN if that fails."""
        mode, (index,) = nearby or super().find_mode(point), self.predictors
        loadings, steps = self._compute_loadings(point), self._compute_fixed_steps(point)
        # Each quadratic is held as its curvature and its slope at a shift of 0.
        curvatures, damping, previous_error = mode.cross_information[0, index], 1.0, np.inf
        slopes = mode.scores[index] + curvatures * self._sum_effects(mode.precision.loadings, mode.effects)[0]
        for _ in range(_MAX_ITERATIONS):
            precision = EffectPrecision(self.pattern, loadings, curvatures * loadings)
            effects = precision.solve(self._project_rows(loadings, slopes[None]))
            (shifts,) = self._sum_effects(loadings, effects)
            posteriors = self._describe_rows(steps, shifts, precision, slopes - curvatures * shifts, curvatures)
            results = self._match_moments(posteriors)
            error = np.abs(results[1:3] * [[posteriors.unit], [posteriors.unit**2]]).max()
            values, slope_changes, curvature_changes, *scores = results * self.weights
            if not np.isfinite(error + precision.log_determinant):
                break
            if error < _TOLERANCE:
                information = np.broadcast_to(curvatures, (1, len(scores), len(curvatures)))
                value = values.sum() - 0.5 * effects @ effects
                return Mode(effects, precision, value, np.array(scores), information, 0 * information[None])
            damping = damping / 2 if error > previous_error else min(damping * _DAMPING_RECOVERY, 1.0)
            slopes = slopes + damping * (slope_changes + curvature_changes * shifts)
            curvatures, previous_error = curvatures + damping * curvature_changes, error
        return mode._replace(value=np.nan)

    def _describe_rows(
        self, steps: list[Array], shifts: Array, precision: EffectPrecision, slopes: Array, curvatures: Array
    ) -> _RowPosteriors:
        (loadings,), covariances = precision.loadings, precision.compute_row_covariances()
        unit = float(np.mean(np.abs(curvatures) / self.weights) ** -0.5)
        sds = np.maximum(np.sqrt(np.einsum("ir,ijr,jr->r", loadings, covariances, loadings)), _MIN_SD * unit)
        steps = [step + shifts if index in self.predictors else step for index, step in enumerate(steps)]
        return _RowPosteriors(steps, sds, slopes / self.weights, curvatures / self.weights, unit)

    def _integrate_rows(
        self, term: Expr, posteriors: _RowPosteriors
    ) -> Iterator[tuple[slice, Array, Array, list[Numeric]]]:
        """Replace each row's quadratic by its `term` in turn.

        Yield some rows, the value of the quadratic with the same integral, and the nodes' probabilities and scores.
        """
        rows, (index,), (nodes, log_weights) = self.rows, self.predictors, _get_rule()
        kernel = build_rows_kernel(term, rows.column_names, rows.references, rows.steps, 1)
        steps, sds, slopes, curvatures, _ = posteriors
        for span in (slice(start, start + _MAX_BLOCK_ROWS) for start in range(0, len(sds), _MAX_BLOCK_ROWS)):
            own_steps, shifts = [step[span] if np.ndim(step) else step for step in steps], nodes * sds[span]
            own_steps[index] = own_steps[index] + shifts
            invariants = kernel.prepare([column[span] for column in self.columns], self.references)
            values, *scores = kernel.evaluate(invariants, self.references, own_steps)
            log_terms = values + log_weights - shifts * (slopes[span] - 0.5 * curvatures[span] * shifts)
            weights = np.exp(log_terms - (log_maxima := log_terms.max(0)))
            totals = weights.sum(0)
            yield span, log_maxima + np.log(totals), weights / totals, scores

    def _match_moments(self, posteriors: _RowPosteriors) -> Array:
        """Return each quadratic's value, the changes of its slope and curvature, and the mean score in each step."""
        (steps, sds, slopes, curvatures, _), nodes = posteriors, _get_rule()[0]
        results = np.empty((3 + len(steps), len(sds)))
        for span, values, weights, scores in self._integrate_rows(self.rows.term, posteriors):
            # By Stein's identity the moments follow from the remainder's derivative, also where an sd is nearly 0.
            remainders = scores[self.predictors[0]] - slopes[span] + (curvatures[span] * sds[span]) * nodes
            means = (weights * remainders).sum(0)
            covariances = (weights * nodes * (remainders - means)).sum(0)
            variances = 1 + sds[span] * covariances
            results[:3, span] = values, means / variances, -covariances / (sds[span] * variances)
            results[3:, span] = [(weights * score).sum(0) for score in scores]
        return results

    def estimate_loglik(self, point: Array, term: Expr) -> tuple[float, float]:
        """Return the log-likelihood with the rows' `term` in place of the smoothed one, and the error that remains.

        That is a sum over the pairs of rows in one level (Opper, Paquet and Winther, 2013).
        """
        mode, (index,), nodes = self.find_mode(point), self.predictors, _get_rule()[0]
        precision, (shifts,) = mode.precision, self._sum_effects(mode.precision.loadings, mode.effects)
        quadratics = mode.scores[index], mode.cross_information[0, index]
        posteriors = self._describe_rows(self._compute_fixed_steps(point), shifts, precision, *quadratics)
        values, cumulants = np.empty(len(shifts)), np.empty((2, len(shifts)))
        for span, values[span], weights, _ in self._integrate_rows(term, posteriors):
            deviations = nodes - (weights * nodes).sum(0)
            second, third, fourth = ((weights * deviations**order).sum(0) for order in (2, 3, 4))
            cumulants[:, span] = third, fourth - 3 * second**2
        loglik = np.sum(values * self.weights) - 0.5 * (mode.effects @ mode.effects + precision.log_determinant)
        covariances = precision.compute_row_covariances().T
        if not np.isfinite(mode.value + covariances.sum()):
            return np.nan, np.nan
        cross = covariances @ (precision.loadings[0] / posteriors.sds).T[..., None]

        def sum_pairs(codes: Array, slots: slice) -> float:
            """Sum over the pairs with equal `codes`, as if only the effects in `slots` connected them."""
            vectors = np.linalg.solve(np.linalg.cholesky(covariances[:, slots, slots]), cross[:, slots])[..., 0].T
            return _sum_cumulant_products(codes, vectors, cumulants, self.weights)

        cells = np.unique([each.codes for each in self.levels], axis=1, return_inverse=True)[1].ravel()
        error = sum(sum_pairs(self.levels[i].codes, slots) - sum_pairs(cells, slots) for i, slots in self.slots.items())
        return float(loglik), error + sum_pairs(cells, slice(None))


def _sum_cumulant_products(codes: Array, vectors: Array, cumulants: Array, weights: Numeric) -> float:
    """Sum c c' r**k / k! over pairs of rows with equal `codes`, for their `cumulants` c and c' of orders k = 3 and 4.

    The correlation r is the inner product of their `vectors`, so its power separates into terms of each row.
    """
    total = 0.0
    for order, cumulant in enumerate(cumulants, 3):
        for factors in product(vectors, repeat=order):
            terms = cumulant * math.prod(factors)
            squares = np.sum(np.bincount(codes, weights * terms) ** 2) - np.sum(weights * terms**2)
            total += squares / (2 * math.factorial(order))
    return total
