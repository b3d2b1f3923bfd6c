"""The exact interval for the correlation of a bivariate normal distribution."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wilks.families.pivots import Pivot, TailProbabilities
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.quadrature import integrate_log_cubic
from wilks.numerics.special import get_scipy_special

_UNIT_GRID = np.linspace(-1, 1, 401)


@dataclass(frozen=True)
class CorrelationPivot(Pivot):
    """The exact confidence distribution of a correlation, whose density is integrated on Fisher's z scale."""

    estimate: Array
    n: Array
    bounds = (-1.0, 1.0)

    @cached_property
    def _confidence_curve(self) -> tuple[Array, Array]:
        """(groups, nodes): true values of z, and the normal quantile of the confidence distribution at each."""
        special, observed_z, n = get_scipy_special(), np.arctanh(self.estimate)[:, None], self.n[:, None]
        width, max_distance = 1 / np.sqrt(n - 2), np.arcsinh(9 + 30 / np.sqrt(n - 2))
        offsets = width * np.sinh(max_distance * _UNIT_GRID)
        true_z = observed_z + offsets
        density = np.cosh(max_distance * _UNIT_GRID) * np.cosh(offsets) ** (1.5 - n) / np.sqrt(np.cosh(true_z))
        density *= special.hyp2f1(1.5, -0.5, n - 0.5, (1 + np.tanh(observed_z) * np.tanh(true_z)) / 2)
        subinterval_masses = integrate_log_cubic(density)
        subinterval_masses /= subinterval_masses.sum(1, keepdims=True)
        below, above = subinterval_masses.cumsum(1)[:, :-1], subinterval_masses[:, ::-1].cumsum(1)[:, -2::-1]
        return true_z[:, 1:-1], np.where(below < above, 1, -1) * special.ndtri(np.minimum(below, above))

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        true_z, scores = self._confidence_curve
        return np.tanh(_interpolate_rows(scores, true_z, get_scipy_special().ndtri(tail) * (-1 if upper else 1)))

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        score, ndtr = _interpolate_rows(*self._confidence_curve, np.arctanh(value)), get_scipy_special().ndtr
        return self.estimate, ndtr(score), ndtr(-score)


def _interpolate_rows(knots: Array, ordinates: Array, at: Numeric) -> Array:
    """Interpolate each row linearly, and extrapolate beyond its first and last knots."""
    at = np.broadcast_to(at, len(knots))[:, None]
    index = np.clip((knots < at).sum(1, keepdims=True), 1, knots.shape[1] - 1)
    (a, b), (c, d) = ([np.take_along_axis(array, index - k, 1) for k in (1, 0)] for array in (knots, ordinates))
    return (c + (d - c) * (at - a) / (b - a))[:, 0]
