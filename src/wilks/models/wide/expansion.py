"""The leading terms of r* in a wide regression, from the rows' third derivatives. docs/methods.md derives them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import linalg

from wilks.models.solution import Pivot
from wilks.models.wide.newton import WideObjective
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.bordered import BorderedMatrix

MIN_EXPANDED_ROWS = 20_000
"""With fewer rows, the terms that an expansion omits are seldom negligible."""
_RELATIVE_STEP = 1e-5
"""In step units, for forward differences of the rows' curvatures."""
_MAX_PROBES = 32
"""A trace over more coordinates is estimated with this many random vectors, to about 0.02 standard errors."""
_MAX_LYAPUNOV_RATIO = 0.1
"""With a larger sum of the rows' cubed scores, as from under 300 rows or 100 events, fourth derivatives matter."""
_MAX_SKEW, _MAX_IGNORED_SKEW = 0.017, 0.005
"""With the first, the next term is below 0.01 standard errors. The second bounds the error of a line."""
_MIN_LEVEL_SIZE, _MAX_SHIFT_ERROR = 50, 0.05
"""The variance and the bias have relative errors of 1 / (rows in a level). The second bounds the resulting shift."""


def invert_skewed_root(root: Array, skew: float) -> Array:
    """Return w such that w + `skew` * w² is `root`, to second order. It increases with `root` at any distance."""
    inverse: Array = root * np.exp(-np.tanh(skew * root))
    return inverse


def _invert_expansion(shift: float, skew: float, z: Array) -> Array:
    return invert_skewed_root(z - shift, skew)


class BiasExpansion:
    """The sums over rows that give the first-order bias and skewness of any target, at the maximum `point`."""

    def __init__(self, objective: WideObjective, point: Array, information: BorderedMatrix) -> None:
        model = self.model = objective.model
        self.objective, self.information, count = objective, information, len(model.coordinate_blocks)
        self.steps = model.compute_steps(point + objective.limit_shift)
        outputs = model.evaluate_rows(self.steps)
        outputs[:, objective.omitted_rows] = 0.0
        self.scores, self.curvature = outputs[1 : 1 + count], outputs[1 + count :].reshape(count, count, -1)
        self.step_units = [objective.compute_step_unit(self.curvature, index) for index in range(count)]
        self._has_random_curvature = not model.has_fixed_curvature
        """If not, the products of scores and curvatures have a mean of 0, and their sums are only noise."""
        self._curvature_derivatives: dict[int, Array] = {}

    def compute_effects(self, direction: Array) -> Array:
        """Return the change in the rows' steps along a `direction` in the coordinates: (steps, rows)."""
        return np.array([np.broadcast_to(step, self.scores.shape[1]) for step in self.model.compute_steps(direction)])

    def _iterate_curvature_derivatives(self) -> Iterator[Array]:
        """Yield the weighted derivative of `curvature` in each step. Those of up to three steps are kept."""
        for index, unit in enumerate(self.step_units):
            if (derivative := self._curvature_derivatives.get(index)) is None:
                steps = [step + _RELATIVE_STEP * unit * (other == index) for other, step in enumerate(self.steps)]
                moved = self.model.evaluate_rows(steps)[1 + len(steps) :].reshape(self.curvature.shape)
                derivative = self.objective.apply_weights((moved - self.curvature) / (_RELATIVE_STEP * unit))
                if len(steps) <= 3:
                    self._curvature_derivatives[index] = derivative
            yield derivative

    def _compute_step_covariances(self) -> Array:
        """Return the covariance of each row's fitted steps: (steps, steps, rows)."""
        model, information, covariances = self.model, self.information, np.zeros(self.curvature.shape)
        codes, _, first_level = model.widest_factor
        blocks = np.pad(information.inverse_blocks, ((0, 0), (0, 0), (first_level, 0)))
        covariances[np.ix_(model.level_steps, model.level_steps)] = blocks.take(codes, axis=-1)
        probes = np.eye(size := len(information.factor))
        if size > _MAX_PROBES:
            probes = np.random.default_rng(0).choice([-1.0, 1.0], (size, _MAX_PROBES)) / np.sqrt(_MAX_PROBES)
        for probe in linalg.solve_triangular(information.factor, probes, trans="T", lower=True).T if size else ():
            effects = self.compute_effects(information.elimination @ probe)
            covariances += effects[:, None] * effects
        return covariances

    @lazy_property
    def row_biases(self) -> Array:
        """Each row's term of the score whose Newton step is the bias of the estimates (Cox and Snell, 1968)."""
        covariances = self._compute_step_covariances()
        traces = [np.einsum("abr,abr->r", each, covariances) for each in self._iterate_curvature_derivatives()]
        products = np.einsum("abr,br->ar", self.curvature, np.einsum("abr,br->ar", covariances, self.scores))
        return -self.objective.apply_weights(products) * self._has_random_curvature - np.array(traces) / 2

    def build_pivots(self, gradients: Array) -> list[Pivot | None]:
        """Return the pivot of each row of `gradients`, or None if its estimate is not nearly normal."""
        level_size = self.model.count_informative_units()[0] / self.model.count_biasing_levels()
        directions, weights = self.information.solve(gradients.T).T, self.model.dataset.row_weights
        directions /= np.sqrt(np.einsum("tc,tc->t", directions, gradients))[:, None]
        effects = np.array([self.compute_effects(direction) for direction in directions])
        scores = np.einsum("tar,ar->tr", effects, self.scores)
        curvatures = np.einsum("tar,abr,tbr->tr", effects, self.curvature, effects)
        # The second sum finds a row with a leverage near 1, whose score is 0.
        is_normal = np.abs(scores * scores * scores) @ weights < _MAX_LYAPUNOV_RATIO
        is_normal &= (curvatures * curvatures) @ weights < _MAX_LYAPUNOV_RATIO**2
        skews = np.zeros(len(gradients))
        for index, derivative in enumerate(self._iterate_curvature_derivatives()):
            skews -= np.einsum("tar,abr,tbr,tr->t", effects, derivative, effects, effects[:, index]) / 6
        shifts = 2 * skews - np.einsum("tar,ar->t", effects, self.row_biases)
        shifts -= (scores * curvatures) @ weights / 2 * self._has_random_curvature
        is_accurate = (level_size >= _MIN_LEVEL_SIZE) & (np.abs(shifts) < _MAX_SHIFT_ERROR * level_size)
        is_normal &= np.abs(skews) < np.where(is_accurate, _MAX_SKEW, _MAX_IGNORED_SKEW)
        return [
            Pivot(partial(_invert_expansion, shifts[index], skews[index]), is_accurate[index]) if is_valid else None
            for index, is_valid in enumerate(is_normal)
        ]
