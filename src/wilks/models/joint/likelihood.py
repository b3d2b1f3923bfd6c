"""`JointLikelihood`: the sum of its components' log-likelihoods, with each capability that they all have."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wilks.families.ranges import Range
from wilks.models.base import Model, ParametrizedModel
from wilks.models.capabilities import (
    ScoreProducts,
    Simulator,
    SupportsComponents,
    SupportsScores,
    SupportsSimulation,
)
from wilks.models.function.specification import validate_values
from wilks.models.joint.component import Component
from wilks.models.joint.specification import JointSpecification
from wilks.models.simulation.replicates import ChunkedSimulator
from wilks.numerics.arrays import Array
from wilks.optimize.objective import Objective, ObjectiveEvaluation


@dataclass
class JointBatch:
    """The data of a joint model: a batch of data for each component."""

    batches: Sequence[Any]

    @property
    def group_count(self) -> int:
        return int(self.batches[0].group_count)


class JointLikelihood(ParametrizedModel, SupportsComponents):
    """The coordinates are steps from `link_values`, the joint parameters on their link scales: (names, groups)."""

    def __init__(self, specification: JointSpecification, parts: Sequence[Component], link_values: Array) -> None:
        self.specification, self.parts, self.link_values = specification, parts, link_values
        self.parametrization = space = specification.space
        self.names, self.max_step = space.names, space.max_step
        self.reference_values = np.array(list(map(_convert_link_value, space.ranges.values(), link_values)))
        self.selections = [
            np.array([[joint_name == name for name in self.names] for joint_name in names.values()], dtype=float)
            for names in specification.joint_names.values()
        ]
        """For each component, the matrix that selects its parameters from the joint ones."""

    @property
    def name(self) -> str:
        return "joint"

    @property
    def ranges(self) -> Mapping[str, Range]:
        return self.parametrization.ranges

    @property
    def fixed_parameters(self) -> Mapping[str, float]:
        components = self.components.items()
        return {f"{label}_{k}": v for label, (model, _) in components for k, v in model.fixed_parameters.items()}

    @property
    def observation_counts(self) -> Array:
        counts = np.array([part.model.observation_counts for part in self.parts])
        return counts.sum(0) * counts.all(0)

    @property
    def components(self) -> Mapping[str, tuple[Model, Mapping[str, str]]]:
        joint_names = self.specification.joint_names
        return {label: (part.model, joint_names[label]) for label, part in zip(joint_names, self.parts, strict=True)}

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        return self.sum_objectives([part.model for part in self.parts], point, groups)

    def sum_objectives(
        self, objectives: Sequence[Objective | None], point: Array, groups: Array
    ) -> ObjectiveEvaluation:
        """Return the sum of one of `objectives`, or of nothing, for each component."""
        values = self.link_values[:, groups] + point
        total = ObjectiveEvaluation.create_filled(point.shape)
        for part, selection, objective in zip(self.parts, self.selections, objectives, strict=True):
            if objective is not None:
                evaluation = part.evaluate_objective(objective, selection @ values, groups)
                total.value += evaluation.value
                total.score += selection.T @ evaluation.score
                total.information += selection.T @ np.tensordot(selection, evaluation.information, (0, 0))
        return total

    def iterate_parts(self) -> Iterator[tuple[Component, Mapping[str, str]]]:
        """Yield each component with the joint name of each of its parameters."""
        return zip(self.parts, self.specification.joint_names.values(), strict=True)

    def with_dataset(self, data: JointBatch, reference_values: Array) -> Self:
        """Return this model of one group for each replicate in `data`. `reference_values` must be its own."""
        parts = [part.with_replicates(batch) for part, batch in zip(self.parts, data.batches, strict=True)]
        return type(self)(self.specification, parts, self.link_values.repeat(data.group_count, axis=1))

    def iterate_components(self, point: Array, groups: Array) -> Iterator[tuple[Any, Array, Array]]:
        """Yield each component's model, its point, and that point's Jacobian: (its coordinates, names, problems)."""
        values = self.link_values[:, groups] + point
        for part, selection in zip(self.parts, self.selections, strict=True):
            own_point, inverse, _ = part.compute_coordinates(selection @ values, groups)
            yield part.model, own_point, selection.T @ inverse

    def select_groups(self, groups: Array) -> Self:
        parts = [part.select_groups(groups) for part in self.parts]
        return type(self)(self.specification, parts, self.link_values[:, groups])

    def compute_coordinates(self, values: Mapping[str, float]) -> Array:
        return self.parametrization.compute_steps(self.reference_values, validate_values(self.ranges, values, {}))


class JointSampleLikelihood(JointLikelihood, SupportsScores, SupportsSimulation):
    """A `JointLikelihood` whose components all have scores and can be simulated."""

    def build_score_products(self, point: Array, observed: bool = False) -> ScoreProducts:
        return _JointScoreProducts(self, point, observed)

    def _sum_matrices(self, point: Array, groups: Array, compute: Callable[[Any, Array], Array]) -> Array:
        """Return the sum of `compute(model, its point)`, a matrix in its coordinates, in the joint coordinates."""
        terms = [
            _apply_jacobians(jacobian, compute(model, own), jacobian)
            for model, own, jacobian in self.iterate_components(point, groups)
        ]
        return np.sum(terms, axis=0)

    def compute_expected_information(self, point: Array) -> Array:
        groups = np.arange(self.group_count)
        return self._sum_matrices(point, groups, lambda model, own: model.compute_expected_information(own))

    def compute_score_variance(self, point: Array, groups: Array) -> Array:
        return self._sum_matrices(point, groups, lambda model, own: model.compute_score_variance(own, groups))

    def sum_score_outer_products(self, point: Array) -> tuple[Array, Array]:
        groups = np.arange(self.group_count)
        products = self._sum_matrices(point, groups, lambda model, own: model.sum_score_outer_products(own)[0])
        return products, self.observation_counts

    def count_informative_units(self) -> Array:
        models: list[Any] = [part.model for part in self.parts]
        return np.min([model.count_informative_units() for model in models], axis=0)

    def build_simulator(
        self, point: Array, allow_subsample: bool = False, allow_frequency_table: bool = True
    ) -> Simulator:
        # A subsample of one component would change its weight in the shared parameters.
        components = self.iterate_components(point, np.zeros(1, dtype=np.intp))
        return _JointSimulator(
            [model.build_simulator(own, False, allow_frequency_table) for model, own, _ in components]
        )


class _JointScoreProducts:
    """The components are independent, so their score products add."""

    def __init__(self, model: JointLikelihood, point: Array, observed: bool) -> None:
        self.model, groups = model, np.arange(model.group_count)
        components = model.iterate_components(point, groups)
        self.terms = [(own.build_score_products(base, observed), jacobian) for own, base, jacobian in components]
        self.base_products = self(point, groups)

    def __call__(self, point: Array, groups: Array) -> Array:
        total = np.zeros((len(point), 1 + len(point), len(groups)))
        components = self.model.iterate_components(point, groups)
        for (compute_products, base_jacobian), (_, own, jacobian) in zip(self.terms, components, strict=True):
            products, left = compute_products(own, groups), base_jacobian[..., groups]
            total[:, 0] += np.einsum("aig,ag->ig", left, products[:, 0])
            total[:, 1:] += _apply_jacobians(left, products[:, 1:], jacobian)
        return total


class _JointSimulator(ChunkedSimulator):
    def __init__(self, simulators: Sequence[Simulator]) -> None:
        self.simulators, self.n = simulators, sum(simulator.n for simulator in simulators)
        self.elements_per_replicate = sum(simulator.elements_per_replicate for simulator in simulators)

    def draw_replicates(self, count: int, rng: np.random.Generator) -> JointBatch:
        return JointBatch([simulator.draw_replicates(count, rng) for simulator in self.simulators])


def _apply_jacobians(left: Array, matrix: Array, right: Array) -> Array:
    """Return left.T @ matrix @ right for each problem."""
    return np.einsum("aig,ajg->ijg", left, np.einsum("abg,bjg->ajg", matrix, right))


def _convert_link_value(bounds: Range, value: Array) -> Array:
    """Return the reference value of the parameter whose link-scale value is `value`."""
    return value if bounds.link != "log" else np.exp(value if np.isfinite(bounds.lower) else -value)
