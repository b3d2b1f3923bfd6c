"""The maximum of one function with finite-difference derivatives, and the checks that those can be trusted."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from wilks.errors import format_list
from wilks.models.function.finite_differences import Floats
from wilks.models.function.likelihood import FunctionLikelihood, build_function_model
from wilks.models.function.objective import NumericalObjective
from wilks.models.function.specification import FunctionSpecification
from wilks.models.maximization import NEWTON_TOLERANCE, compute_reference_values, diagnose_result, maximize_likelihood
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, all_true
from wilks.numerics.linalg import compute_scaled_eigenpairs
from wilks.optimize.diagnosis import Status
from wilks.optimize.newton import MAX_ITERATIONS, OptimizeResult, maximize_objective, update_result
from wilks.optimize.objective import Objective

FunctionSolution: TypeAlias = Solution[FunctionLikelihood, FunctionSpecification]

_SINGLE_GROUP = np.zeros(1, dtype=np.intp)
_QUASI_NEWTON_TOLERANCE = 1e-7
"""The Newton decrement that forward differences can still resolve."""
_MAX_CONTINUATIONS, _CONTINUATION_LENGTH, _MIN_CONTINUATION_GAIN = 20, 25, 1e-3
"""Further runs of Newton's method, their iterations, and the gain in log-likelihood that justifies another."""
_CHECK_STEP_RATIOS = (16, 4, 4)
"""The steps of the curvature check over those of the fit, for each update of the axes. A curved ridge needs less."""
_NEGLIGIBLE_CHANGE, _SMALL_CHANGE, _MAX_CHANGE = 1e-3, 0.05, 0.3
"""Relative changes of a curvature between the two step sizes. A smooth function stays far below the last."""
_WEAK_EIGENVALUE = 0.05
"""Of the information scaled to a unit diagonal. Below it, differences along the coordinates lose the direction."""
_FRAGILE_EIGENVALUE, _RIDGE_EIGENVALUE, _NULL_EIGENVALUE = 1e-4, 2e-3, 1e-8
"""Below these: a small change of curvature counts; a change indicates a ridge; the direction is flat regardless."""
_MIN_PRINCIPAL_EIGENVALUE = 0.5
"""Below this, principal axes are still correlated, which indicates a curved ridge."""
_MIN_LOADING = 0.05
"""The scaled component above which a parameter is named as part of a direction."""
_PLATEAU_TOLERANCE = 1e-3
"""The decrease in log-likelihood beyond a boundary estimate that shows it not to be a limit."""
_NOT_CONVERGED_MESSAGE = (
    "No maximum of the log-likelihood was found. Check that it has one and is smooth there, and that "
    "parameters= gives the ranges; or try another start=."
)


class _CheckedSolution(NamedTuple):
    """On a ridge, at a kink or under noise, differences give a curvature that depends on their step."""

    solution: FunctionSolution
    curvature_change: float = np.inf
    """The largest relative change."""

    @property
    def is_valid(self) -> bool:
        return bool(self.solution.status[0] == Status.OK)


def maximize_numerically(specification: FunctionSpecification, objective: NumericalObjective) -> FunctionSolution:
    """Return the solution of one group. A failure has a status and a `failure_message`."""
    model = build_function_model(specification, [objective])
    if not math.isfinite(objective.finite_differences.reference_stencil.center_value):
        return _reject_start(model)
    solution = _find_regular_maximum(model) or _search_for_maximum(model)
    is_level = False
    if solution.status[0] == Status.BOUNDARY:
        # The end of a curved ridge can resemble a limit, so the function must also stay level further out.
        step = solution.boundary_signs * np.where(model.max_step < np.inf, model.max_step, 10 * np.abs(solution.point))
        change = (solution.model.compute_loglik(solution.point + step, _SINGLE_GROUP) - solution.loglik).item()
        is_level = abs(change) < _PLATEAU_TOLERANCE
        if change < -_PLATEAU_TOLERANCE:
            solution = _mark_failure(solution, Status.NOT_CONVERGED, _NOT_CONVERGED_MESSAGE)
    if solution.status[0] != Status.OK and (minimum := _describe_minimum(specification, objective)):
        advice = f"{minimum} If it is a negative log-likelihood, negate it: fit_likelihood maximizes."
        if is_level:
            return replace(solution, notes=(f"The function has {advice}",))
        return _mark_failure(solution, Status.NO_MAXIMUM, f"No maximum of the function was found, but it has {advice}")
    if solution.status[0] == Status.NOT_CONVERGED and not solution.failure_message:
        return replace(solution, failure_message=_NOT_CONVERGED_MESSAGE)
    return solution


def _describe_minimum(specification: FunctionSpecification, objective: NumericalObjective) -> str | None:
    """Return where the function has a regular minimum near its start, if it has one."""
    negated = NumericalObjective(
        objective.space, lambda *values: -objective.function(*values), objective.reference_values
    )
    if (solution := _find_regular_maximum(build_function_model(specification, [negated]))) is None:
        return None
    pairs = zip(solution.model.names, solution.model.compute_parameters(solution.point)[0][:, 0], strict=True)
    return f"a minimum at {format_list([f'{name} = {value:.4g}' for name, value in pairs])}."


def maximize_while_improving(
    objective: Objective, start: Array, tolerance: float, max_iterations: int
) -> OptimizeResult:
    """Maximize in every group, and continue past `max_iterations` where the value still increases.

    Newton's steps are short on the curved ridge of an ill-conditioned curve, such as a * exp(b / (x + c)).
    """
    groups = np.arange(start.shape[1])
    result = maximize_objective(objective, start, groups, tolerance, max_iterations)
    is_improving = result.iteration_counts == max_iterations
    for _ in range(_MAX_CONTINUATIONS):
        if not len(groups := groups[is_improving & ~result.converged[groups]]):
            break
        continued = maximize_objective(objective, result.point[:, groups], groups, tolerance, _CONTINUATION_LENGTH)
        is_improving = continued.evaluation.value > result.evaluation.value[groups] + _MIN_CONTINUATION_GAIN
        is_improving &= continued.iteration_counts == _CONTINUATION_LENGTH
        continued.iteration_counts[:] += result.iteration_counts[groups]
        update_result(result, groups, continued)
    return result


def _mark_failure(solution: FunctionSolution, status: Status, message: str) -> FunctionSolution:
    return replace(solution, status=np.full_like(solution.status, status), failure_message=message)


def _reject_start(model: FunctionLikelihood) -> FunctionSolution:
    """Return the failure of a function that is not finite at its start. An exception that it raises propagates."""
    values = model.parametrization.compute_parameter_values(model.reference_values[:, 0], np.zeros(len(model.names)))
    loglik, result = model.objectives[0].function(*map(float, values.values())), maximize_likelihood(model)
    message = f"The log-likelihood is {loglik} at the start. Give values in start= at which it is finite."
    return _mark_failure(diagnose_result(model.specification, model, result), Status.INVALID_DATA, message)


def _find_regular_maximum(model: FunctionLikelihood) -> FunctionSolution | None:
    """Return the maximum if BFGS, which needs few function calls, reaches a regular one."""
    origin = np.zeros((len(model.names), 1))
    objective, max_iterations = model.objectives[0].build_quasi_newton_objective(), 30 + 5 * len(origin)
    result = maximize_objective(objective, origin, _SINGLE_GROUP, _QUASI_NEWTON_TOLERANCE, max_iterations, 10)
    if result.converged[0] and (checked := _refine_maximum(model, result, max_iterations=6)).is_valid:
        return checked.solution
    return None


def _search_for_maximum(model: FunctionLikelihood) -> FunctionSolution:
    """Maximize by Newton's method, and diagnose the outcome."""
    origin, specification = np.zeros((len(model.names), 1)), model.specification
    result = maximize_while_improving(model, origin, NEWTON_TOLERANCE, MAX_ITERATIONS)
    # Differences can reach a plateau in so few iterations that the diagnosis would not look for divergence.
    forced_diagnosis = result._replace(iteration_counts=result.iteration_counts + MAX_ITERATIONS)
    if (solution := diagnose_result(specification, model, forced_diagnosis)).status[0] == Status.BOUNDARY:
        return solution
    solution, checked = diagnose_result(specification, model, result), _refine_maximum(model, result, MAX_ITERATIONS)
    has_diagnosis = solution.status[0] not in (Status.OK, Status.NOT_CONVERGED)
    return solution if has_diagnosis and not checked.is_valid else checked.solution


def _refine_maximum(model: FunctionLikelihood, result: OptimizeResult, max_iterations: int) -> _CheckedSolution:
    """Maximize again from reference values at `result`, about which the difference steps suit the curvature."""

    def refit_from(
        reference_values: Array, curvatures: Floats, axes: Array | None = None, step_ratio: int = _CHECK_STEP_RATIOS[0]
    ) -> _CheckedSolution:
        function = model.objectives[0].function
        objective = NumericalObjective(model.parametrization, function, reference_values[:, 0], curvatures, axes)
        recentered = build_function_model(model.specification, [objective])
        refit = maximize_likelihood(recentered, max_iterations=max_iterations)
        solution = diagnose_result(model.specification, recentered, refit)
        if solution.status[0] != Status.OK:
            return _CheckedSolution(solution)
        return _check_curvature(solution, step_ratio, is_at_origin=not refit.iteration_counts[0])

    curvatures = result.evaluation.information[..., 0].diagonal().tolist() if result.converged[0] else ()
    first = refit_from(compute_reference_values(model, result.point), curvatures)
    if first.curvature_change < _NEGLIGIBLE_CHANGE or first.solution.status[0] == Status.BOUNDARY:
        return first
    # A weak direction, such as that of an intercept and the slope on a calendar year, needs differences along it.
    latest = first
    for step_ratio in _CHECK_STEP_RATIOS:
        solution = latest.solution
        eigenvalues, eigenvectors = (array[..., 0] for array in compute_scaled_eigenpairs(solution.information))
        axes = eigenvectors / np.sqrt(np.abs(eigenvalues))
        if not 0 < abs(eigenvalues[0]) < _WEAK_EIGENVALUE or not np.isfinite(axes).all():
            break
        reference_values = compute_reference_values(solution.model, solution.point)
        latest = refit_from(reference_values, [1.0] * len(axes), axes, step_ratio)
        if latest.is_valid and latest.curvature_change < min(first.curvature_change, _SMALL_CHANGE):
            return latest
    return first


def _check_curvature(solution: FunctionSolution, step_ratio: int, is_at_origin: bool) -> _CheckedSolution:
    """Compare the information with that from wider differences, which also give a correction to the estimate."""
    objective, names = solution.model.objectives[0], np.array(solution.model.names)
    differences, axes = objective.finite_differences, objective.axes
    center = objective.to_axis_coordinates(solution.point[:, 0]).tolist(), solution.loglik.item()
    wide = differences.build_stencil(*center, step_ratio)
    narrow = differences.reference_stencil if is_at_origin else differences.build_stencil(*center)
    information, covariance = solution.information[..., 0], solution.covariance[..., 0]
    narrow_information = information if axes is None else axes.T @ information @ axes
    ratios = np.divide(wide.steps, narrow.steps)
    changes = np.where(ratios > 1, np.abs(wide.curvatures / narrow_information.diagonal() - 1), np.inf)
    change, is_nonsmooth, is_unidentified = changes.max(), ~(changes <= _MAX_CHANGE), np.zeros(len(names), dtype=bool)
    if axes is not None or not all_true(information.diagonal() * covariance.diagonal() < 1 / _WEAK_EIGENVALUE):
        # Among correlated parameters, a direction can be weak although no single parameter is.
        eigenvalues, eigenvectors = (a[..., 0] for a in compute_scaled_eigenpairs(narrow_information[..., None]))
        wide_information = np.reshape(differences.compute_information(wide), narrow_information.shape)
        changes = np.abs(np.einsum("ia,ij,ja->a", eigenvectors, wide_information, eigenvectors) / eigenvalues - 1)
        has_changed = changes > np.where(eigenvalues < _FRAGILE_EIGENVALUE, _SMALL_CHANGE, _MAX_CHANGE)
        change = max(change, changes.max())
        loadings = np.abs(eigenvectors[:, has_changed.argmax()]) * np.sqrt(narrow_information.diagonal())
        is_nonsmooth |= (loadings > _MIN_LOADING) & has_changed.any()
        is_flat = eigenvalues[0] < (_NULL_EIGENVALUE if axes is None else _MIN_PRINCIPAL_EIGENVALUE)
        if is_flat or (has_changed[0] and eigenvalues[0] < _RIDGE_EIGENVALUE):
            is_unidentified = loadings > _MIN_LOADING
    # Richardson extrapolation: the score's error is quadratic in the step, and the narrow score is 0.
    score = np.where(ratios > 1, np.divide(wide.score, 1 - ratios * ratios), 0.0)
    step = covariance.dot(score if objective.inverse_axes is None else score.dot(objective.inverse_axes))
    solution = replace(solution, point=solution.point + step[:, None])
    if is_unidentified.any():
        message = (
            f"The likelihood cannot determine {format_list(names[is_unidentified].tolist())}: the model is not "
            "identifiable, and other values fit equally well. Set one of them with fixed=."
        )
        solution = _mark_failure(solution, Status.NOT_IDENTIFIABLE, message)
    elif is_nonsmooth.any():
        message = (
            f"The log-likelihood is not smooth in {format_list(names[is_nonsmooth].tolist())} at its maximum, so there "
            "are no standard errors. Look for a kink, such as abs(), or noise from a simulation or a loose tolerance."
        )
        solution = _mark_failure(solution, Status.NOT_CONVERGED, message)
    return _CheckedSolution(solution, change)
