"""`DampedObjective`: an objective with shorter Newton steps in some coordinates, and optionally a linear term."""

from __future__ import annotations

import numpy as np

from wilks.numerics.arrays import Array
from wilks.optimize.objective import Objective, ObjectiveEvaluation


class DampedObjective:
    """Adds `damping` to the information's diagonal, and `tilt` @ point to the value. Both are (coordinates, groups)."""

    def __init__(self, objective: Objective, damping: Array, tilt: Array | None = None) -> None:
        self.objective, self.damping, self.tilt, self.max_step = objective, damping, tilt, objective.max_step

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        evaluation = self.objective(point, groups)
        evaluation.information[np.diag_indices(len(point))] += self.damping[:, groups]
        if self.tilt is not None:
            evaluation.value += (self.tilt[:, groups] * point).sum(0)
            evaluation.score += self.tilt[:, groups]
        return evaluation
