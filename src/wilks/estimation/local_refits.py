"""Refits of bootstrap replicates that start at the generating values, with a fixed limit on their iterations.

The full search for the highest maximum is costly where it must rule out ridges and singular endpoints. A replicate
needs none, since its generating values are known, and are a feasible start within sampling error of its maximum.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import numpy as np

from wilks.data.dataset import Dataset
from wilks.estimation.dispatch import estimate_parameters, get_estimator
from wilks.estimation.generating_model import GeneratingModel
from wilks.models.independent.likelihood import Likelihood
from wilks.models.independent.local_maximum import build_solution
from wilks.models.solution import Solution, has_rows
from wilks.numerics.arrays import Array
from wilks.optimize.newton import OptimizeResult, maximize_objective
from wilks.optimize.objective import Objective
from wilks.optimize.profile_path import NEAR_BOUNDARY_THRESHOLD

_MAX_ITERATIONS, _MAX_BACKTRACKS = 25, 8
"""A replicate that needs more is on a ridge, and has nearly attained its supremum."""
_ESTIMATE_TOLERANCE = 1e-7
"""The Newton decrement at which a replicate's estimate is accurate far beyond the Monte Carlo error."""
_PLATEAU_START = 3.0
"""On a log or logit scale: the start of a coordinate whose generating value is on a plateau near a boundary."""


def can_refit_locally(solution: Solution) -> bool:
    """Return whether one group's objective is smooth, and has ridges or endpoints on which the full search is costly.

    A complete sample with a fixed support keeps the full search, so that a pivot stays exact if it has several maxima.
    """
    if not has_rows(solution) or not solution.has_batched_refits or solution.has_kinks or solution.is_separated(0):
        return False
    model, family = solution.model, solution.model.parametrization.family
    if not model.has_scalar_rows or model.constrained_parameter_count:
        return False
    if family.has_components or family.predictor or family.atom:
        return False
    if family.discrete and (family.traits.has_levels or model.has_parameter_dependent_support):
        return False
    if solution.df is not None or solution.objective_factory:
        return solution.df is None and get_estimator(solution).objective_name is not None
    return model.dataset.is_censored or model.dataset.is_truncated or model.has_parameter_dependent_support


def get_replicate_start(truth: GeneratingModel) -> Array:
    """Return the generating point, moved off any plateau at a boundary unless that could exclude a row."""
    is_on_plateau = (np.abs(truth.point) > NEAR_BOUNDARY_THRESHOLD) & (truth.model.max_step < np.inf)
    is_on_plateau &= not truth.model.has_parameter_dependent_support
    return np.where(is_on_plateau, np.copysign(_PLATEAU_START, truth.point), truth.point)


def build_replicate_model(truth: GeneratingModel, replicates: Dataset) -> tuple[Likelihood, Array]:
    """Return the model of `replicates` in the coordinates of `truth`, and the start of each."""
    model, count = cast(Likelihood, truth.model), replicates.group_count
    model = model.with_dataset(replicates, model.reference_values.repeat(count, axis=1))
    return model, get_replicate_start(truth).repeat(count, axis=1)


def maximize_replicates(objective: Objective, start: Array, tolerance: float) -> OptimizeResult:
    """Maximize in every group from `start`, within the limits on a replicate's iterations."""
    return maximize_objective(objective, start, np.arange(start.shape[1]), tolerance, _MAX_ITERATIONS, _MAX_BACKTRACKS)


def refit_replicates(solution: Solution[Any, Any], replicates: Any) -> Solution[Any, Any]:
    """Return the estimates, without a sandwich covariance, of `replicates` of a solution with one group."""
    specification = replace(solution.specification, use_sandwich=False)
    if not can_refit_locally(solution):
        return estimate_parameters(specification, replicates)
    model, start = build_replicate_model(GeneratingModel.from_solution(solution, 0), replicates)
    objective = solution.objective_factory(model) if solution.objective_factory else model
    return build_solution(specification, model, maximize_replicates(objective, start, _ESTIMATE_TOLERANCE), objective)
