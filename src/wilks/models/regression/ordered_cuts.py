"""An ordinal regression in groups that lack a level, where the maximum has the two cuts around that level equal.

A logarithmic barrier of negligible weight keeps the cuts in order, so that Newton's method and profile paths apply.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.data.dataset import Dataset
from wilks.models.independent.likelihood import LikelihoodSolution
from wilks.models.independent.local_maximum import build_solution
from wilks.models.maximization import maximize_likelihood
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.separation import resolve_separation
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import Array, lazy_property
from wilks.optimize.diagnosis import Status, set_status_where
from wilks.optimize.objective import ObjectiveEvaluation

_BARRIER_WEIGHT = 1e-5
"""The number of rows that an empty level counts as. With fewer, the information would be too ill-conditioned."""


def find_empty_levels(model: RegressionLikelihood) -> list[tuple[str, str, Array]]:
    """Return each pair of adjacent free cuts between which some groups have no rows, and the mask of those groups."""
    if not model.family.traits.has_cuts:
        return []
    dataset, cuts, codes = model.dataset, list(model.family.ranges), list(model.family.level_codes.values())
    levels = [
        (lower, upper, dataset.reduce_by_group(np.add, dataset.columns["x"] == code) == 0)
        for code, lower, upper in zip(codes[1:-1], cuts, cuts[1:], strict=False)
        if lower in model.parametrization.names and upper in model.parametrization.names
    ]
    return [level for level in levels if level[2].any()]


class OrderedCutsLikelihood(RegressionLikelihood):
    """The log-likelihood plus, for each empty level, a barrier in the distance between its cuts."""

    evaluate_scalar = None

    def with_dataset(self, dataset: Dataset, reference_values: Array) -> OrderedCutsLikelihood:
        return OrderedCutsLikelihood(self.regression, dataset, reference_values)

    @lazy_property
    def barriers(self) -> list[tuple[int, int, Array, Array]]:
        """For each empty level: the coordinates of its cuts, their distance at 0, and the mask of its groups."""
        spans, get_value = self.get_coordinate_spans(), self.get_reference_value
        return [
            (spans[lower].start, spans[upper].start, get_value(upper) - get_value(lower), is_empty)
            for lower, upper, is_empty in find_empty_levels(self)
        ]

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        evaluation = super().__call__(point, groups)
        for lower, upper, offsets, is_empty in self.barriers:
            form, weight = np.zeros((len(point), 1)), _BARRIER_WEIGHT * is_empty[groups]
            form[lower], form[upper] = -1.0, 1.0
            distance = np.where(is_empty[groups], offsets[groups] + point[upper] - point[lower], 1.0)
            # The linear term bounds the barrier where one of the cuts is infinite.
            evaluation.value += weight * (np.log(distance) + 1 - distance)
            evaluation.score[:] += form * weight * (1 / distance - 1)
            evaluation.information[:] += (form @ form.T)[..., None] * weight / distance**2
        return evaluation

    def compute_loglik(self, point: Array, groups: Array) -> Array:
        return self(point, groups).value


def fit_with_empty_levels(
    specification: ModelSpecification, model: RegressionLikelihood, start: Array
) -> LikelihoodSolution:
    """Fit every group. One that lacks a level gets the status BOUNDARY."""
    model = OrderedCutsLikelihood(model.regression, model.dataset, model.reference_values)
    start, has_empty_level = start.copy(), np.zeros(model.group_count, dtype=bool)
    for lower, upper, offsets, is_empty in model.barriers:
        # From a distance below the optimal one, no Newton step crosses the barrier.
        start[upper, is_empty] = (start[lower] - offsets + _BARRIER_WEIGHT / model.dataset.n)[is_empty]
        has_empty_level |= is_empty
    result = maximize_likelihood(model, start)
    solution = resolve_separation(build_solution(specification, model, result), result)
    has_empty_level &= solution.is_usable
    note = f"In {has_empty_level.sum():,} of the groups a level has no rows, so the two cuts around it are equal."
    status = set_status_where(solution.status, has_empty_level, Status.BOUNDARY)
    return replace(solution, status=status, notes=(*solution.notes, note))
