"""The steps of maximum likelihood that every model shares: maximize, diagnose, refit some groups and merge."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from wilks.models.base import Model, ParametrizedModel
from wilks.models.capabilities import SupportsRows
from wilks.models.solution import Solution, Specification, compute_newton_tolerance
from wilks.numerics.arrays import Array, all_true, any_true
from wilks.numerics.linalg import get_diagonal
from wilks.numerics.tolerances import LOGLIK_RELATIVE_ROUNDING, LOGLIK_ROUNDING
from wilks.optimize.diagnosis import Status, diagnose_convergence, set_status_where
from wilks.optimize.newton import OptimizeResult, maximize_objective
from wilks.optimize.objective import Objective

_ModelT = TypeVar("_ModelT", bound=Model)
_SpecificationT = TypeVar("_SpecificationT", bound=Specification)
_MERGED_FIELDS = ("point", "loglik", "information", "covariance", "status", "boundary_signs")
NEWTON_TOLERANCE = 1e-9
"""The Newton decrement at which to stop if the sample size may be unknown: 3e-5 standard errors."""
_PROBE_OFFSETS = np.linspace(-1e-5, 1e-5, 8)
"""Steps, in conditional standard errors, that change the exact log-likelihood by far less than `LOGLIK_ROUNDING`."""


def maximize_likelihood(model: Model, start: Array | None = None, **limits: int) -> OptimizeResult:
    """Maximize in every group from `start`, by default 0. `limits` go to `maximize_objective`."""
    count = model.group_count
    start = np.zeros((len(model.max_step), count)) if start is None else start
    tolerance = compute_newton_tolerance(model.dataset) if isinstance(model, SupportsRows) else NEWTON_TOLERANCE
    return maximize_objective(model, start, np.arange(count), tolerance, **limits)


def diagnose_result(
    specification: _SpecificationT, model: _ModelT, result: OptimizeResult, objective: Objective | None = None
) -> Solution[_ModelT, _SpecificationT]:
    """Return the solution at `result`, which maximized `objective` (by default `model`) in every group."""
    point, evaluation = result.point, result.evaluation
    status, boundary_signs, covariance = diagnose_convergence(objective or model, result, np.arange(point.shape[1]))
    if any_true(status) and len(point):
        # A coordinate that has no effect in the boundary limit has moved by rounding error alone.
        point = np.where((status == Status.BOUNDARY) & np.isnan(covariance[0, 0]) & (boundary_signs == 0), 0.0, point)
    return Solution(
        specification, model, point, evaluation.value, evaluation.information, covariance, status, boundary_signs
    )


def evaluate_as_converged(model: Model) -> OptimizeResult:
    """Return the result of a maximization that converged at the reference values without taking a step."""
    count = model.group_count
    point = np.zeros((len(model.max_step), count))
    return OptimizeResult(point, model(point, np.arange(count)), np.ones(count, dtype=bool), np.zeros(count, dtype=int))


def compute_reference_values(model: ParametrizedModel, point: Array) -> Array:
    """Return the reference values at which coordinates of 0 give the parameters at `point`."""
    parametrization = model.parametrization
    values = parametrization.compute_parameter_values(model.reference_values, point)
    return np.array(parametrization.compute_reference_values(values))


def reject_rounding_artifacts(solution: Solution[_ModelT, _SpecificationT]) -> Solution[_ModelT, _SpecificationT]:
    """Set the status NOT_CONVERGED at each maximum whose log-likelihood is dominated by rounding error.

    Far along the ridge of a truncated likelihood, cancellation alone can create a well-conditioned maximum.
    """
    offsets = _PROBE_OFFSETS[:, None] / np.sqrt(get_diagonal(solution.information))[:, None]
    probes = (solution.point[:, None] + offsets).reshape(len(offsets), -1)
    logliks = solution.model(probes, np.tile(solution.group_indices, len(_PROBE_OFFSETS))).value
    noise = np.ptp(logliks.reshape(len(_PROBE_OFFSETS), -1), axis=0)
    is_artifact = (solution.status == Status.OK) & (
        noise > LOGLIK_ROUNDING + LOGLIK_RELATIVE_ROUNDING * np.abs(solution.loglik)
    )
    return replace(solution, status=set_status_where(solution.status, is_artifact, Status.NOT_CONVERGED))


def compute_max_variance_inflation(solution: Solution) -> Array:
    """Return the largest variance inflation factor of each group."""
    return np.fmax.reduce(get_diagonal(solution.covariance) * get_diagonal(solution.information), initial=1.0)


def merge_solutions(
    solution: Solution[_ModelT, _SpecificationT],
    groups: Array,
    refit: Solution[_ModelT, _SpecificationT],
    is_selected: Array,
) -> Solution[_ModelT, _SpecificationT]:
    """Return `solution` with the selected `groups` taken from `refit`, a fit to `groups` in the same coordinates.

    Only a model with rows may have other reference values in `refit`.
    """
    if not any_true(is_selected):
        return solution
    if len(groups) == len(solution.status) and all_true(is_selected):
        return refit

    def merge_arrays(full_array: Array, subset: Array) -> Array:
        full_array = full_array.copy()
        full_array[..., groups[is_selected]] = subset[..., is_selected]
        return full_array

    changes: dict[str, Any] = {
        name: merge_arrays(getattr(solution, name), getattr(refit, name)) for name in _MERGED_FIELDS
    }
    if isinstance(model := solution.model, SupportsRows) and isinstance(refit.model, SupportsRows):
        reference_values = merge_arrays(model.reference_values, refit.model.reference_values)
        changes["model"] = model.with_dataset(model.dataset, reference_values)
    return replace(
        solution, nonregular_parameters=solution.nonregular_parameters | refit.nonregular_parameters, **changes
    )
