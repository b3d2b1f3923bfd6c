"""`FunctionLikelihood`: a batch of Python functions as a `Model`, which a simulator extends."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from wilks.errors import DataError
from wilks.families.ranges import Range
from wilks.models.base import ParametrizedModel
from wilks.models.capabilities import Simulator, SupportsSimulation
from wilks.models.function.objective import NumericalObjective, SequentialObjective
from wilks.models.function.specification import FunctionBatch, FunctionSpecification, validate_values
from wilks.models.independent.likelihood import Likelihood
from wilks.models.simulation.replicates import ChunkedSimulator
from wilks.numerics.arrays import Array, all_true
from wilks.optimize.objective import ObjectiveEvaluation


class FunctionLikelihood(ParametrizedModel):
    """One of `objectives` for each group. Where `is_traced`, the equivalent `traced` model gives the derivatives."""

    def __init__(
        self,
        specification: FunctionSpecification,
        objectives: Sequence[NumericalObjective],
        traced: Likelihood | None = None,
        is_traced: Array | None = None,
    ) -> None:
        self.specification, self.objectives, self.traced = specification, objectives, traced
        self.is_traced = np.full(len(objectives), traced is not None) if is_traced is None else is_traced
        self.parametrization = space = specification.space
        self.names, self.max_step = space.names, space.max_step
        self.reference_values = np.array([objective.reference_values for objective in objectives]).T

    @property
    def name(self) -> str:
        return "custom"

    @property
    def ranges(self) -> Mapping[str, Range]:
        return self.parametrization.links

    @property
    def fixed_parameters(self) -> Mapping[str, float]:
        return self.specification.fixed_parameters

    @property
    def observation_counts(self) -> Array:
        return np.full(len(self.objectives), self.specification.observation_count)

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        evaluation = self.traced(point, groups) if self.traced else ObjectiveEvaluation.create_filled(point.shape)
        if not all_true(self.is_traced):
            for index in np.flatnonzero(~self.is_traced[groups]).tolist():
                evaluation.packed[:, index] = self.objectives[groups[index]].evaluate_scalar(point[:, index].tolist())
        return evaluation

    def compute_loglik(self, point: Array, groups: Array) -> Array:
        problems = zip(groups.tolist(), point.T.tolist(), strict=True)
        return np.array([self.objectives[group].compute_loglik(steps) for group, steps in problems])

    @property
    def evaluate_scalar(self) -> Any:
        """The objective of a single group on floats."""
        if len(self.objectives) > 1:
            return None
        return (self.traced if self.traced and self.is_traced[0] else self.objectives[0]).evaluate_scalar

    @property
    def build_profile_objective(self) -> Callable[[Array, float, Array], SequentialObjective] | None:
        """Builds a cheaper objective for the profile limits of a single group with numerical derivatives."""
        is_numerical = len(self.objectives) == 1 and not self.is_traced[0]
        return self.objectives[0].build_profile_objective if is_numerical else None

    def select_groups(self, groups: Array) -> Self:
        objectives = [self.objectives[group] for group in groups.tolist()]
        traced = self.traced and self.traced.select_groups(groups)
        return type(self)(self.specification, objectives, traced, self.is_traced[groups])

    def compute_coordinates(self, values: Mapping[str, float]) -> Array:
        space = self.parametrization
        return space.compute_steps(self.reference_values, validate_values(space.ranges, values, self.fixed_parameters))


class SimulableFunctionLikelihood(FunctionLikelihood, SupportsSimulation):
    """A `FunctionLikelihood` whose specification has a `simulate`."""

    def build_simulator(
        self, point: Array, allow_subsample: bool = False, allow_frequency_table: bool = True
    ) -> Simulator:
        values = self.parametrization.compute_parameter_values(self.reference_values[:, 0], point[:, 0])
        return _FunctionSimulator(self.specification, {name: float(value) for name, value in values.items()})

    def compute_design_keys(self) -> Array:
        return np.zeros(self.group_count)  # Every group has the same simulator.


def build_function_model(
    specification: FunctionSpecification,
    objectives: Sequence[NumericalObjective],
    traced: Likelihood | None = None,
    is_traced: Array | None = None,
) -> FunctionLikelihood:
    """Return the model with the capabilities that `specification` allows."""
    model_class = FunctionLikelihood if specification.simulate is None else SimulableFunctionLikelihood
    return model_class(specification, objectives, traced, is_traced)


class _FunctionSimulator(ChunkedSimulator):
    """Calls the user's `simulate` once for each replicate."""

    def __init__(self, specification: FunctionSpecification, values: dict[str, float]) -> None:
        self.specification, self.values, self.n = specification, values, specification.observation_count
        self.elements_per_replicate = max(_count_elements(self._draw_data(np.random.default_rng(0))), 1)

    def _draw_data(self, rng: np.random.Generator) -> Any:
        assert self.specification.simulate is not None
        if (data := self.specification.simulate(rng, *self.values.values())) is None:
            raise DataError("simulate must return one new value of data=, but it returned None.")
        return copy.deepcopy(data)  # The function may fill and return the same buffer on each call.

    def draw_replicates(self, count: int, rng: np.random.Generator) -> FunctionBatch:
        functions = [partial(self.specification.loglik, self._draw_data(rng)) for _ in range(count)]
        return FunctionBatch(functions, self.values)


def _count_elements(data: Any) -> int:
    """Return the approximate number of values in arrays, tables and containers of them, to bound a batch's memory."""
    if isinstance(data, Mapping):
        data = list(data.values())
    if isinstance(data, list | tuple):
        return sum(map(_count_elements, data))
    if hasattr(data, "shape"):
        return math.prod(data.shape)
    return _count_elements(vars(data)) if is_dataclass(data) and hasattr(data, "__dict__") else 1
