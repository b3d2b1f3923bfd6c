"""The smooth objective of a joint model whose components have kinks, or endpoints at their data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from wilks.models.barrier import BarrierObjective
from wilks.models.independent.likelihood import Likelihood
from wilks.models.joint.component import Component
from wilks.models.joint.likelihood import JointLikelihood
from wilks.models.regression.smoothing import SmoothedRegressionLikelihood
from wilks.numerics.arrays import Array, Numeric
from wilks.optimize.objective import Objective, ObjectiveEvaluation
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.graph import Expr, make_symbol

STAGE_FACTORS = 5.0 ** -np.arange(11)
"""The successive multiples of a barrier or a smoothing width. The last leaves the information invertible."""
_MAX_SMOOTHING_WIDTH = 0.05
"""Relative to the spread of the rows. The search starts at the separate estimates, so it needs no wider one."""
_MAX_RESTORATION_STEPS = 8
"""An endpoint is nearly linear in the coordinates, so that one step usually suffices."""


class _WeightedBarrier:
    """The likelihood `model` plus `weight` times the penalty in `barrier`."""

    def __init__(self, model: Objective, barrier: Objective, weight: float) -> None:
        self.model, self.barrier, self.weight, self.max_step = model, barrier, weight, model.max_step

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        packed = self.weight * self.barrier(point, groups).packed + (1 - self.weight) * self.model(point, groups).packed
        return ObjectiveEvaluation(packed, len(point))


def _find_binding_endpoints(model: JointLikelihood) -> list[list[Numeric]]:
    """Return, for each side of each component's support, where no other component bounds that endpoint more tightly.

    The extreme row of all data sets is sufficient for a shared endpoint, so a barrier at any other only adds noise.
    """
    is_binding: list[list[Numeric]] = [[True, True] for _ in model.parts]
    sharers: dict[tuple[int, Expr], list[tuple[int, Array]]] = {}
    for index, (part, joint_names) in enumerate(model.iterate_parts()):
        if part.has_barrier and isinstance(own := part.model, Likelihood) and not own.covariate_parameters:
            names = {name: make_symbol(joint_name) for name, joint_name in joint_names.items()}
            for side, extreme in enumerate(BarrierObjective(own).extremes):
                position = substitute_symbols(own.family.support[side], {**names, **own.fixed_parameters})
                sharers.setdefault((side, position), []).append((index, extreme * (2 * side - 1)))
    for (side, _), pairs in sharers.items():
        for rank, (index, _) in enumerate(pairs):
            is_binding[index][side] = np.argmax([extreme for _, extreme in pairs], axis=0) == rank
    return is_binding


def _build_part_objective(part: Component, is_binding: Sequence[Numeric], factor: float | None) -> Objective:
    """Return the objective of `part` at one of `STAGE_FACTORS`, or for None the one that its profiles follow."""
    objective: Any = part.objective_factory(part.model) if part.objective_factory else part.model
    if isinstance(objective, BarrierObjective):
        weight = factor or STAGE_FACTORS[-1]
        return BarrierObjective(objective.model, [weight * each for each in is_binding])
    if part.has_barrier:
        return _WeightedBarrier(part.model, objective, factor or STAGE_FACTORS[-1])
    if factor and isinstance(objective, SmoothedRegressionLikelihood):
        return SmoothedRegressionLikelihood(part.model, factor * _MAX_SMOOTHING_WIDTH)  # type: ignore[arg-type]
    return objective


class JointObjective:
    """The sum of the components' own objectives."""

    def __init__(self, model: JointLikelihood, factor: float | None = None) -> None:
        self.model, self.max_step = model, model.max_step
        self.objectives = list(
            map(partial(_build_part_objective, factor=factor), model.parts, _find_binding_endpoints(model))
        )

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        return self.model.sum_objectives(self.objectives, point, groups)

    @property
    def has_stages(self) -> bool:
        """Whether the objective differs from the likelihood by an amount that `STAGE_FACTORS` reduce."""
        is_smoothed = (isinstance(objective, SmoothedRegressionLikelihood) for objective in self.objectives)
        return any(is_smoothed) or any(part.has_barrier for part in self.model.parts)


def compute_endpoint_distances(model: JointLikelihood, point: Array, groups: Array) -> tuple[Array, Array]:
    """Return each endpoint's distance from the data in mean row gaps, (problems, endpoints), and its gradient."""
    distances, gradients = [np.zeros((0, len(groups)))], [np.zeros((0, *point.shape))]
    for part, (own_model, own_point, jacobian) in zip(
        model.parts, model.iterate_components(point, groups), strict=True
    ):
        if isinstance(own_model, JointLikelihood):
            values, own_gradients = compute_endpoint_distances(own_model, own_point, groups)
            distances.append(values.T)
            gradients.append(np.einsum("gea,aig->eig", own_gradients, jacobian))
        elif part.has_barrier and not own_model.covariate_parameters:
            barrier = BarrierObjective(own_model)
            gaps = (barrier.data_range / own_model.observation_counts)[groups]
            for target in barrier.endpoint_distances:
                value, gradient = target.compute_value_and_gradient(own_point, groups)
                distances.append((value / gaps)[None])
                gradients.append(np.einsum("ag,aig->ig", gradient / gaps, jacobian)[None])
    return np.concatenate(distances).T, np.concatenate(gradients).transpose(2, 0, 1)


def restore_feasibility(model: JointLikelihood, point: Array, groups: Array) -> Array:
    """Return `point`, moved where necessary so that every row is inside the support of its component."""
    for _ in range(_MAX_RESTORATION_STEPS):
        distances, gradients = compute_endpoint_distances(model, point, groups)
        if not (is_violated := distances <= 0).any():
            break
        inverse = np.linalg.pinv(np.where(is_violated[..., None], np.nan_to_num(gradients), 0.0))
        steps = np.einsum("gce,ge->cg", inverse, np.where(is_violated, 1 - distances, 0.0))
        point = point + np.clip(steps, -model.max_step, model.max_step)
    return point
