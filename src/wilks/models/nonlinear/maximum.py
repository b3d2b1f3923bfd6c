"""Maximum likelihood for a nonlinear formula: a damped search from the starting values, then Newton's method."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.data.dataset import Dataset
from wilks.errors import format_list
from wilks.families.density import KnownColumn, NonlinearPredictor
from wilks.families.family import Family, Values
from wilks.families.ranges import REAL, Range
from wilks.families.substitution import substitute_parameters
from wilks.models.density_properties import find_tail_shape_parameter
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.starting_values import compute_initial_reference_values
from wilks.models.maximization import (
    compute_max_variance_inflation,
    compute_reference_values,
    diagnose_result,
    maximize_likelihood,
    merge_solutions,
)
from wilks.models.nonlinear.damped_search import GaussNewtonObjective, Strategy, search_coefficients
from wilks.models.nonlinear.formula import PREDICTOR
from wilks.models.nonlinear.whitening import whiten_coefficients
from wilks.models.parametrization import Parametrization, get_cached_parametrization, get_default_parametrization
from wilks.models.regression.extreme_value import fit_extreme_value_regression
from wilks.models.regression.least_absolute_deviations import fit_least_absolute_deviations
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.starting_values import absorb_reference_value
from wilks.models.regression.structure import Regression, select_modeled_parameter
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import BLOCK_SIZE, Array, Numeric, any_true
from wilks.numerics.linalg import compute_newton_step
from wilks.optimize.diagnosis import Status, set_status_where
from wilks.symbolic.emit import evaluate_expression

_STRATEGIES = (Strategy(1e-3, False, 100), Strategy(1.0, True, 1500), Strategy(1e-3, False, 1500))
"""Tried in turn in each group. Relative steps keep a rate from jumping to where it no longer has an effect."""
_RETRIED_STATUSES = (Status.NOT_CONVERGED, Status.NOT_IDENTIFIABLE)
_SUBSAMPLE_SIZE = BLOCK_SIZE // 2
"""The first search uses at most this many rows of a group, from which Newton's method needs about three passes."""
_ROUNDED_LOG_PRECISION, _MAX_LOG_PRECISION = 18.0, 31.5
"""The log of the responses over their scale at which rounding error shows in the likelihood, and dominates it."""
_ROUNDED_DECREMENT = 0.1
"""The Newton decrement that counts as converged where rounding error shows."""
_MIN_INFORMATION = 1e-3
"""On a log or logit scale, less information than this means that a parameter is at a boundary."""
_MAX_INFLATION = 1e8
"""With a greater variance inflation factor, the rounding error of the information shows in r*."""
_MAX_WHITENED_CONDITION = 100.0
"""At a maximum, the information in whitened coordinates is nearly a multiple of the identity."""
_COLLINEARITY_MESSAGE = (
    "The formula's derivatives in the coefficients are collinear to within rounding error, so the coefficients cannot "
    "be estimated. Center or rescale the covariates, as in (year - 2000), or use fewer coefficients."
)
_FAILURE_MESSAGES = {
    Status.INVALID_DATA: (
        "The log-likelihood or its gradient is not finite at the starting values. Choose values in coefficients= at "
        "which every row has a finite formula{constraint}."
    ),
    Status.NO_MAXIMUM: (
        "The formula fits the response exactly, so the likelihood is unbounded and the MLE does not exist. "
        "Use more rows, or set the dispersion parameter with fixed=."
    ),
    Status.NOT_CONVERGED: (
        "No maximum was found from the starting values; the search stopped at {values}. There may be none with "
        "finite coefficients{constraint}. Try other values in coefficients=, centered covariates, or a simpler formula."
    ),
}


def estimate_nonlinear_regression(specification: ModelSpecification, dataset: Dataset) -> LikelihoodSolution:
    """Fit every group from the starting values of the formula's coefficients."""
    family, predictor = specification.family, specification.family.predictor
    assert predictor is not None
    subsample = dataset.subsample_rows(_SUBSAMPLE_SIZE)
    start = _compute_start(specification, predictor, subsample)
    solution = _fit_from_start(specification, predictor, dataset, subsample, start, _STRATEGIES[0])
    for strategy in _STRATEGIES[1:]:
        if not len(groups := np.flatnonzero(np.isin(solution.status, _RETRIED_STATUSES))):
            break
        subset = dataset.select_groups(groups)
        refit = _fit_from_start(specification, predictor, subset, replace(subset), start[:, groups], strategy)
        is_better = refit.is_usable | (refit.status == Status.NO_MAXIMUM)
        solution = merge_solutions(solution, groups, refit, is_better)
    solution = _refit_collinear_groups(solution, subsample)
    if text := predictor.response_expression:
        note = f"The response is {text}: predictions and the log-likelihood are on that scale."
        solution = replace(solution, notes=(*solution.notes, note))
    if dataset.group_count > 1 or (status := Status(solution.status[0])) not in _FAILURE_MESSAGES:
        return solution
    if not np.isfinite(GaussNewtonObjective(family, predictor, subsample)(start, solution.group_indices)).all():
        status, solution = Status.INVALID_DATA, replace(solution, status=np.array([Status.INVALID_DATA], np.int8))
    values = dict(zip(family.ranges, solution.model.reference_values[:, 0], strict=True))
    bounds = family.without_formula.ranges[predictor.parameter]
    message = _FAILURE_MESSAGES[status].format(
        constraint=f" and {predictor.parameter} inside {bounds}" * (bounds.link != "identity"),
        values=format_list([f"{name} = {values[name]:.4g}" for name in predictor.start], 10),
    )
    return replace(solution, failure_message=message)


def compute_approximate_estimates(family: Family, dataset: Dataset) -> dict[str, Numeric]:
    """Return every parameter in each group after one damped search from the formula's starting values."""
    assert family.predictor is not None
    start = _compute_start(ModelSpecification(family), family.predictor, dataset)
    objective = GaussNewtonObjective(family, family.predictor, dataset)
    values = search_coefficients(objective, start, _STRATEGIES[0])[0]
    return _fit_other_parameters(family, family.predictor, dataset, values)


def _get_base_parametrization(base: Family) -> Parametrization:
    """Return the parametrization of `base` in its own parameters."""
    return get_cached_parametrization(base, PREDICTOR, lambda: Parametrization(base, base.fixed_parameters, base))


def _compute_start(specification: ModelSpecification, predictor: NonlinearPredictor, dataset: Dataset) -> Array:
    """Return (parameters, groups): the user's values, and for the others the base family's start without a formula."""
    family, base = specification.family, specification.family.without_formula
    values = {**predictor.start, **(specification.start or {}), **family.fixed_parameters}
    if family.ranges.keys() - values.keys():
        space = _get_base_parametrization(base)
        reference_values = compute_initial_reference_values(
            ModelSpecification(base), space, dataset.replace_columns(dataset.columns, {})
        )
        values = space.compute_parameter_values(reference_values, np.zeros(len(space.links))) | values
    if specification.start:
        family.fix(**specification.start)  # Validates the names and ranges.
    return np.array([np.full(dataset.group_count, values[name], dtype=float) for name in family.ranges])


def _fit_from_start(
    specification: ModelSpecification,
    predictor: NonlinearPredictor,
    dataset: Dataset,
    search_rows: Dataset,
    start: Array,
    strategy: Strategy,
) -> LikelihoodSolution:
    """Search for the coefficients on `search_rows`, fit the other parameters given them, then maximize over all."""
    family, base = specification.family, specification.family.without_formula
    if shape := find_tail_shape_parameter(_get_base_parametrization(base.release_fixed_parameters())):
        # With a shape of 0 the support does not depend on the curve, so that every step is feasible.
        family, start = family.fix(**{shape: 0.0}), start * (np.array(list(family.ranges)) != shape)[:, None]
    values, is_located = search_coefficients(GaussNewtonObjective(family, predictor, search_rows), start, strategy)
    estimates = _fit_other_parameters(family, predictor, search_rows, values)
    estimates |= specification.family.fixed_parameters
    model, point = _build_model(specification, base, dataset, estimates)
    if isinstance(model, RegressionLikelihood) and (base.has_kinks or base.support_parameters):
        fit = fit_least_absolute_deviations if base.has_kinks else fit_extreme_value_regression
        solution = fit(specification, model, point)
    else:
        solution = _maximize_smooth_likelihood(specification, model, point, search_rows)
    # With a kink or linear predictors, the damped search only gives a start for another objective.
    is_located |= base.has_kinks or bool(dataset.designs)
    is_diverging = ((solution.boundary_signs != 0) & (model.max_step == np.inf)).any(0)
    has_failed = np.where(solution.is_usable, ~is_located | is_diverging, solution.status == Status.NO_MAXIMUM)
    status = set_status_where(solution.status, has_failed, Status.NOT_CONVERGED)
    is_exact = _compute_log_precision(family, search_rows, solution.loglik / dataset.n) > _MAX_LOG_PRECISION
    status = set_status_where(status, is_exact, Status.NO_MAXIMUM)
    return replace(solution, status=set_status_where(status, dataset.group_sizes == 0, Status.INVALID_DATA))


def _build_model(
    specification: ModelSpecification, base: Family, dataset: Dataset, values: Values
) -> tuple[Likelihood, Array]:
    """Return the likelihood, and the point at which every row has the parameters `values`."""
    family, regression = specification.family, specification.regression
    if regression is None and (base.has_kinks or base.support_parameters):
        regression = Regression(family, select_modeled_parameter(family))  # Its searches handle such families.
    space = regression.parametrization if regression else get_default_parametrization(family)
    reference_values = np.array(np.broadcast_arrays(*space.compute_reference_values(values)))
    if regression is None:
        return Likelihood(space, dataset, reference_values), np.zeros((len(space.links), dataset.group_count))
    point = np.zeros((len(regression.coordinate_layout.names), dataset.group_count))
    for name in space.links:
        absorb_reference_value(regression, dataset, name, reference_values, point)
    return RegressionLikelihood(regression, dataset, reference_values), point


def _maximize_smooth_likelihood(
    specification: ModelSpecification, model: Likelihood, start: Array, search_rows: Dataset
) -> LikelihoodSolution:
    """Apply Newton's method, with a tolerance that allows for the rounding error of a nearly exact fit."""
    result = maximize_likelihood(model, start)
    log_precision = _compute_log_precision(model.family, search_rows, result.evaluation.value / model.dataset.n)
    if any_true(is_rounded := log_precision > _ROUNDED_LOG_PRECISION):
        decrement = compute_newton_step(result.evaluation.information, result.evaluation.score)[1]
        result = result._replace(converged=result.converged | (is_rounded & (decrement < _ROUNDED_DECREMENT)))
    return diagnose_result(specification, model, result)


def _refit_collinear_groups(solution: LikelihoodSolution, search_rows: Dataset) -> LikelihoodSolution:
    """Return the fit in whitened coordinates, if rounding error in the information has hidden or blurred a maximum."""
    model = solution.model
    is_suspect = (solution.status > Status.INVALID_DATA) | (compute_max_variance_inflation(solution) > _MAX_INFLATION)
    if isinstance(model, RegressionLikelihood) or not len(first := np.flatnonzero(is_suspect)[:1]):
        return solution
    reference_values = np.where(
        solution.is_usable, compute_reference_values(model, solution.point), model.reference_values
    )
    values = dict(zip(model.family.ranges, reference_values[:, first[0]], strict=True))
    if (space := whiten_coefficients(model.family, search_rows.select_groups(first), values)) is None:
        return solution
    whitened = Likelihood(space, model.dataset, reference_values)
    refit = _maximize_smooth_likelihood(solution.specification, whitened, 0 * solution.point, search_rows)
    # Where coefficients diverge along a ridge, the formula's curvature distorts the information.
    size, information = len(space.transform), np.nan_to_num(refit.information)
    eigenvalues = np.linalg.eigvalsh(information[:size, :size].T)
    is_regular = (refit.status == Status.OK) & (eigenvalues[:, -1] < _MAX_WHITENED_CONDITION * eigenvalues[:, 0])
    is_regular &= _compute_log_precision(model.family, search_rows, refit.loglik / model.dataset.n) < _MAX_LOG_PRECISION
    if any_true(is_regular & is_suspect) and not any_true(solution.is_usable & (refit.status != solution.status)):
        return replace(refit, status=set_status_where(solution.status, is_regular & is_suspect, Status.OK))
    if model.group_count == 1 and solution.status[0] in (Status.NO_MAXIMUM, Status.NOT_IDENTIFIABLE):
        status = np.array([Status.NOT_IDENTIFIABLE], np.int8)
        return replace(solution, status=status, failure_message=_COLLINEARITY_MESSAGE)
    return solution


def _fit_other_parameters(
    family: Family, predictor: NonlinearPredictor, dataset: Dataset, values: Array
) -> dict[str, Numeric]:
    """Return `values` by name, with each parameter other than a coefficient at its maximum, if that is interior."""
    by_name, sizes = dict(zip(family.ranges, values, strict=True)), dataset.group_sizes
    if family.parameters.keys() <= predictor.start.keys():
        return by_name
    row_values = {name: by_name[name].repeat(sizes) for name in predictor.start} | dict(dataset.columns)
    columns = dataset.columns | {PREDICTOR: evaluate_expression(predictor.formula, row_values)}
    known_columns = {PREDICTOR: KnownColumn(PREDICTOR, PREDICTOR, Range(*REAL))}
    expressions = {predictor.parameter: predictor.inverse_link}
    space = get_default_parametrization(substitute_parameters(family.without_formula, expressions, {}, known_columns))
    model = Likelihood(space, dataset.replace_columns(columns, {}), np.array(space.compute_reference_values(by_name)))
    result = maximize_likelihood(model)
    # A parameter that diverges to a limit, as a Student t's df can, is left for the final fit to diagnose.
    has_curvature = result.evaluation.information.diagonal().T > _MIN_INFORMATION
    return by_name | space.compute_parameter_values(model.reference_values, np.where(has_curvature, result.point, 0.0))


def _compute_log_precision(family: Family, dataset: Dataset, mean_loglik: Array) -> Array:
    """Return the log of the responses' mean magnitude over their fitted scale, or -inf if no scale can collapse."""
    if family.discrete or family.predictor is None or family.parameters.keys() <= family.predictor.start.keys():
        return np.full(len(mean_loglik), -np.inf)
    magnitudes = np.nan_to_num(np.abs(dataset.columns["x"]), posinf=0.0)
    log_precision: Array = mean_loglik + np.log(dataset.reduce_by_group(np.add, magnitudes) / dataset.group_sizes)
    return log_precision
