"""The maximum of each function in a batch: with exact derivatives where it can be traced, else with numerical ones."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from wilks.models.function.likelihood import FunctionLikelihood, build_function_model
from wilks.models.function.numerical_maximum import FunctionSolution, maximize_numerically, maximize_while_improving
from wilks.models.function.objective import NumericalObjective
from wilks.models.function.specification import FunctionBatch, FunctionSpecification
from wilks.models.function.traced import replace_reference_values, trace_batch
from wilks.models.independent.likelihood import Likelihood
from wilks.models.maximization import diagnose_result
from wilks.models.search import find_maximum
from wilks.numerics.arrays import Array, all_true, any_true
from wilks.numerics.linalg import dot, get_diagonal, matvec
from wilks.optimize.diagnosis import Status
from wilks.optimize.newton import maximize_objective

_COARSE_TOLERANCE, _FINE_TOLERANCE = 1e-4, 1e-12
"""Newton decrements: near enough to recenter, and then at the limit of rounding."""
_CHECK_DISTANCE, _CHECK_TOLERANCE = 0.1, 0.05
"""At this many standard errors, the function must fall as the information predicts, to this relative error."""
_MAX_VARIANCE_INFLATION, _SHORT_CHECK_DISTANCE = 1e4, 0.005
"""Beyond the first, the maximum may be on a curved ridge, which is quadratic only over the shorter distance."""
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 1e-11, 1e-9
"""The largest difference between the function and its traced form that rounding explains."""
_PER_GROUP_FIELDS = ("point", "loglik", "information", "covariance", "status", "boundary_signs")


@find_maximum.register
def maximize_functions(specification: FunctionSpecification, batch: FunctionBatch) -> FunctionSolution:
    """Return the maximum that is reached from `batch.start` in each group."""
    space = specification.space
    reference_values = np.array(space.compute_reference_values(batch.start))[:, None].repeat(batch.group_count, 1)
    traced = trace_batch(space, batch, reference_values)
    solution = None if traced is None else _maximize_traced(specification, batch, reference_values, traced)
    is_accepted = _verify_traced_maximum(solution) if solution else np.zeros(batch.group_count, dtype=bool)
    if solution and all_true(is_accepted):
        return solution
    refits = {
        group: maximize_numerically(specification, NumericalObjective(space, batch.functions[group], start))
        for group, start in enumerate(reference_values.T)
        if not is_accepted[group]
    }
    combined = _combine_solutions(solution if any_true(is_accepted) else None, refits)
    return replace(combined, notes=("The derivatives of the log-likelihood are numerical.", *combined.notes))


def _build_traced_model(
    specification: FunctionSpecification, batch: FunctionBatch, reference_values: Array, traced: Likelihood
) -> FunctionLikelihood:
    pairs = zip(batch.functions, reference_values.T, strict=True)
    objectives = [NumericalObjective(specification.space, function, values) for function, values in pairs]
    return build_function_model(specification, objectives, traced)


def _maximize_traced(
    specification: FunctionSpecification, batch: FunctionBatch, reference_values: Array, traced: Likelihood
) -> FunctionSolution | None:
    """Maximize all groups at once with exact derivatives. Return None if none converges."""
    space, groups = specification.space, np.arange(batch.group_count)
    origin = np.zeros((len(space.step_symbols), len(groups)))
    result = maximize_while_improving(traced, origin, _COARSE_TOLERANCE, 40)
    if not any_true(result.converged):
        return None
    # Totals about reference values that are far from the maximum lose digits.
    values = space.compute_parameter_values(reference_values, np.where(result.converged, result.point, 0.0))
    reference_values = np.array(space.compute_reference_values(values))
    traced = replace_reference_values(traced, reference_values)
    refined = maximize_objective(traced, origin, groups, _FINE_TOLERANCE, max_iterations=6)
    model = _build_traced_model(specification, batch, reference_values, traced)
    solution = diagnose_result(specification, model, refined)
    solution.status[~result.converged] = Status.NOT_CONVERGED
    return solution


def _verify_traced_maximum(solution: FunctionSolution) -> Array:
    """Return where the maximum is interior, and calls of the function itself confirm its value and curvature.

    On a ridge of equal values the curvature is spurious, so the test step leaves the ridge and the function falls more.
    """
    curvatures = get_diagonal(solution.information)
    is_regular = solution.status == Status.OK.value
    # An arbitrary direction, which the covariance turns toward the weakest one.
    direction = np.sqrt(curvatures) * np.cos(np.arange(len(curvatures)))[:, None]
    step = matvec(solution.covariance, direction)
    is_well_conditioned = (curvatures * get_diagonal(solution.covariance) < _MAX_VARIANCE_INFLATION).all(0)
    distance = np.where(is_well_conditioned, _CHECK_DISTANCE, _SHORT_CHECK_DISTANCE)
    step *= np.where(is_regular, distance / np.sqrt(dot(direction, step)), np.nan)
    points = np.concatenate([solution.point + sign * step for sign in (0, 1, -1)], axis=1)
    groups = np.arange(points.shape[1]) % len(is_regular)
    center, above, below = solution.model.compute_loglik(points, groups).reshape(3, -1)
    values_agree = np.abs(center - solution.loglik) <= _ABSOLUTE_ROUNDING + _RELATIVE_ROUNDING * np.abs(center)
    curvature_agrees = np.abs((2 * center - above - below) / distance**2 - 1) < _CHECK_TOLERANCE
    is_confirmed: Array = values_agree & curvature_agrees
    return is_confirmed


def _combine_solutions(traced: FunctionSolution | None, refits: dict[int, FunctionSolution]) -> FunctionSolution:
    """Return one solution: `refits` for their groups, and `traced` for any others."""
    first, objectives = next(iter(refits.values())), {g: refit.model.objectives[0] for g, refit in refits.items()}
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(r, name) for r in refits.values()], axis=-1) for name in _PER_GROUP_FIELDS
    }
    if traced is None:
        return replace(first, model=build_function_model(first.specification, list(objectives.values())), **arrays)
    for name, array in arrays.items():
        getattr(traced, name)[..., list(refits)] = array
    is_traced = ~np.isin(traced.group_indices, list(refits))
    merged = [objectives.get(group, objective) for group, objective in enumerate(traced.model.objectives)]
    return replace(traced, model=build_function_model(first.specification, merged, traced.model.traced, is_traced))
