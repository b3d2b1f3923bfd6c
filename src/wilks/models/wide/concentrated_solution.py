"""`ConcentratedSolution`: the fit of a `ConcentratedLikelihood`, from which one target's profile paths start."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wilks.models.solution import ModelSpecification, Solution
from wilks.models.wide.concentrated import ConcentratedLikelihood
from wilks.numerics.arrays import Array


@dataclass(eq=False, repr=False, kw_only=True)
class ConcentratedSolution(Solution[ConcentratedLikelihood, ModelSpecification]):
    """The fit of `full_solution` in the coordinates of one target's linear forms."""

    full_solution: Solution
    level_signs: Array
    """The sign of each form's limit along the separated levels: 0 if it is finite, and NaN if undetermined."""

    def expand_directions(self, directions: Array) -> tuple[Solution, Array]:
        return self.full_solution, self.model.complete_changes(self.model.maximum.tangents) @ directions

    def expand_point(self, point: Array) -> tuple[Solution, Array]:
        return self.full_solution, self.model.expand_point(point)

    def classify_recession_directions(self, forms: Array, groups: Array) -> Array:
        rates = forms * self.level_signs[:, None]
        can_increase = ((rates > 0) | (np.isnan(rates) & (forms != 0))).any(0)
        return np.where(can_increase, 1.0, -1.0 * (rates < 0).any(0))
