"""`GeneratingModel`: a model at known parameter values, whose replicates are refitted as the data were."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from wilks.estimation.dispatch import estimate_parameters
from wilks.models.capabilities import Simulator, SupportsSimulation, require_capability
from wilks.models.solution import Solution, Specification
from wilks.numerics.arrays import Array


class GeneratingModel(NamedTuple):
    """One group's model at `point`. The model's data give the sampling design."""

    specification: Specification
    model: SupportsSimulation
    point: Array

    @staticmethod
    def from_solution(solution: Solution, group: int, feature: str = "Simulation") -> GeneratingModel:
        """Return `group` at its estimates, or raise DataError, naming `feature`, if it cannot be simulated."""
        group_solution = solution.select_groups(np.array([group]))
        model = require_capability(group_solution.model, SupportsSimulation, feature)
        return GeneratingModel(group_solution.specification, model, group_solution.point)

    def build_simulator(self, allow_subsample: bool = False, allow_frequency_table: bool = True) -> Simulator:
        """Return the simulator at `point`."""
        return self.model.build_simulator(self.point, allow_subsample, allow_frequency_table)

    def fit_replicates(self, replicates: Any) -> Solution:
        """Return the fit of a batch from the simulator, with one group for each replicate."""
        solution: Solution[Any] = estimate_parameters(self.specification, replicates)
        model = self.model.align_replicates(solution.model)
        return solution if model is solution.model else replace(solution, model=model)
