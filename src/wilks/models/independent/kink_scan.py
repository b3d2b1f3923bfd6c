"""Scans over the positions of a kink relative to the rows, each of which may hold a local maximum."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from wilks.data.dataset import EXACT
from wilks.families.density import generate_test_values
from wilks.families.family import Values
from wilks.models.density_properties import find_location_parameters
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.local_maximum import build_solution
from wilks.models.maximization import maximize_likelihood
from wilks.models.parametrization import Parametrization
from wilks.models.solution import ModelSpecification
from wilks.models.support_endpoints import find_dependent_parameters
from wilks.numerics.arrays import Array, any_true
from wilks.numerics.linalg import compute_newton_step
from wilks.optimize.diagnosis import FixedCoordinateObjective, Status, set_status_where
from wilks.optimize.multistart import run_multistart, select_top_per_group
from wilks.optimize.newton import update_result
from wilks.optimize.objective import Objective
from wilks.symbolic.calculus import build_derivatives, differentiate
from wilks.symbolic.emit import compile_expressions, evaluate_expression
from wilks.symbolic.graph import Expr, sum_expressions
from wilks.symbolic.kernels import Kernel

_MAX_PREDICTED_GAIN = 1e3
"""A larger gain predicted by one Newton step shows that the quadratic approximation has failed."""
_PROBE_OFFSETS = np.array([1e-7, 1e-10])
"""Values of a kink's expression between which the exponent of the density is measured."""
_MIN_EXPONENT, _MAX_EXPONENT_CHANGE = 0.01, 1e-4
"""At a singular kink the exponent is larger than the first, and the same at other distances to within the second."""
_OFFSET_ULPS = 8
"""An offset from a row, in units in the last place, that survives rounding."""
_GAP_TOLERANCE = 1e-12
"""The Newton decrement of a final fit, since the best start is not refitted."""


@lru_cache(maxsize=64)
def _compile_kink_step_kernel(parametrization: Parametrization, kink: Expr, axis: int) -> Kernel:
    """Compile the Newton step along `axis` that makes `kink` 0."""
    symbols = parametrization.reference_symbols, parametrization.step_symbols
    distance, derivative = build_derivatives(parametrization.reparametrize(kink), symbols[1][axis : axis + 1], order=1)
    return compile_expressions((-distance / derivative,), parametrization.family.columns, *symbols)


@lru_cache(maxsize=64)
def is_undefined_at_kink(parametrization: Parametrization, kink: Expr) -> bool:
    """Return whether the formula of a score is NaN at the kink itself, as that of abs(x - loc)**shape is."""
    family = parametrization.family
    values = next(generate_test_values(family)) | dict.fromkeys(("x", *find_location_parameters(parametrization)), 0.0)
    scores = build_derivatives(family.log_density, list(parametrization.links), order=1)
    return bool(
        evaluate_expression(kink, values) == 0 and np.isnan(evaluate_expression(sum_expressions(scores), values))
    )


def compute_steps_to_kinks(model: Likelihood, kink: Expr, axis: int, point: Array) -> Array:
    """Return, for each row, the step along `axis` that moves the kink to it; NaN for a censored row."""
    parametrization, dataset = model.parametrization, model.dataset
    rows = dataset.compute_group_indices() if dataset.group_count > 1 else 0
    columns = [dataset.columns[name] for name in parametrization.family.columns]
    kernel = _compile_kink_step_kernel(parametrization, kink, axis)
    steps: Array = kernel(columns, model.reference_values[:, rows], point[:, rows])[0]
    if is_undefined_at_kink(parametrization, kink):
        steps = steps + _OFFSET_ULPS * np.spacing(np.abs(columns[0]) + np.abs(steps) + np.abs(point[axis, rows]))
    return steps if dataset.kinds is None else np.where(dataset.censoring_codes == EXACT, steps, np.nan)


def predict_maxima(objective: Objective, points: Array, problems: Array) -> Array:
    """Return the maximum of `objective` near each of `points`, as one Newton step predicts it."""
    evaluation = objective(points, problems)
    gains = compute_newton_step(evaluation.information, evaluation.score)[1] / 2
    maxima: Array = evaluation.value + np.where(gains < _MAX_PREDICTED_GAIN, gains, 0.0)
    return maxima


def select_kink_starts(
    model: Likelihood, kink: Expr, axis: int, center: Array, is_between_rows: bool = False
) -> tuple[Array, Array]:
    """Return the (groups, points) near `center` that predict the highest maxima with the kink at or between rows."""
    steps, groups = compute_steps_to_kinks(model, kink, axis, center), model.dataset.compute_group_indices()
    rows = select_top_per_group(groups, -np.abs(steps), 256 if model.dataset.group_sizes.max() <= 8192 else 32)
    groups, steps = groups[rows], steps[rows]
    if is_between_rows:
        steps = steps[np.lexsort((steps, groups))]
        is_gap = (np.diff(groups) == 0) & (np.diff(steps) > 0)
        groups, steps = groups[1:][is_gap], ((steps[1:] + steps[:-1]) / 2)[is_gap]
    points = center[:, groups]
    points[axis] += steps
    if not len(groups):  # Every row is censored.
        return groups, points
    top = select_top_per_group(groups, predict_maxima(FixedCoordinateObjective(model, axis), points, groups), 8)
    return groups[top], points[:, top]


def _estimate_exponent(parametrization: Parametrization, kink: Expr, values: Values, factor: float = 1.0) -> Array:
    """Return the power of the distance from `kink`, which is linear in x, that the density follows close to it."""
    slope, intercept = (evaluate_expression(e, {**values, "x": 0.0}) for e in (differentiate(kink, "x"), kink))
    x = (factor * _PROBE_OFFSETS[:, None] - intercept) / slope
    far, near = parametrization.family.evaluate_formula("log_density", values, x)
    return np.asarray((far - near) / np.log(_PROBE_OFFSETS[0] / _PROBE_OFFSETS[1]))


@lru_cache(maxsize=64)
def is_singular_kink(parametrization: Parametrization, kink: Expr) -> bool:
    """Return whether the density is 0 or infinite at `kink`, as a double Weibull's is."""
    if "x" in differentiate(kink, "x").free_names:
        return False
    values = {**next(generate_test_values(parametrization.family)), **parametrization.public_family.fixed_parameters}
    first, second = (_estimate_exponent(parametrization, kink, values, factor).item() for factor in (1.0, 10.0))
    return bool(abs(first) > _MIN_EXPONENT and abs(first - second) < _MAX_EXPONENT_CHANGE)


def maximize_between_rows(
    specification: ModelSpecification, model: Likelihood, kink: Expr, axis: int
) -> LikelihoodSolution:
    """Maximize a likelihood with a singular kink, which has a smooth local maximum in each gap between rows."""
    result = maximize_likelihood(model, max_iterations=30)
    groups, points = select_kink_starts(model, kink, axis, result.point * result.converged, is_between_rows=True)
    groups, points = np.append(groups, np.arange(model.group_count)), np.hstack([points, result.point])
    best = run_multistart(model, points, groups, _GAP_TOLERANCE, max_iterations=30)
    update_result(result, best.groups, best.result)
    solution = build_solution(specification, model, result)
    is_unbounded = (solution.status == Status.NOT_CONVERGED) & (_estimate_fitted_exponent(solution, kink) < 0)
    return replace(solution, status=set_status_where(solution.status, is_unbounded, Status.NO_MAXIMUM))


def _estimate_fitted_exponent(solution: LikelihoodSolution, kink: Expr) -> Array:
    parametrization = solution.model.parametrization
    values = parametrization.compute_parameter_values(solution.model.reference_values, solution.point)
    return _estimate_exponent(parametrization, kink, values)


def flag_infinite_information(solution: LikelihoodSolution, kink: Expr) -> LikelihoodSolution:
    """Set the status NON_REGULAR where the density vanishes at a singular `kink` no faster than linearly."""
    if not any_true(is_nonregular := (solution.status == Status.OK) & (_estimate_fitted_exponent(solution, kink) <= 1)):
        return solution
    parametrization = solution.model.parametrization
    slope = differentiate(kink, "x")
    names = (kink.free_names - slope.free_names or kink.free_names) & parametrization.links.keys()
    note = (
        "The model is non-regular: the fitted density vanishes no faster than linearly at a point inside the support, "
        "so the parameters that determine this point have no standard errors."
    )
    return replace(
        solution,
        status=set_status_where(solution.status, is_nonregular, Status.NON_REGULAR),
        nonregular_parameters=find_dependent_parameters(parametrization, names, solution.model.names),
        notes=(*solution.notes, note),
    )
