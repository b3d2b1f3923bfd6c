"""Local maxima of a likelihood of rows: the diagnoses that need the data, and refits of some groups."""

from __future__ import annotations

import numpy as np

from wilks.data.dataset import EXACT, OFFSET, Dataset
from wilks.models.density_properties import find_location_parameters, find_scale_parameters
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.maximization import compute_reference_values, diagnose_result, maximize_likelihood, merge_solutions
from wilks.models.solution import ModelSpecification
from wilks.models.support_endpoints import compute_endpoint_bounds
from wilks.numerics.arrays import BLOCK_SIZE, Array, all_true, any_true
from wilks.numerics.linalg import get_diagonal
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.diagnosis import Status, diagnose_convergence
from wilks.optimize.newton import OptimizeResult
from wilks.optimize.objective import Objective

_LARGE_SAMPLE_ROW_COUNT = 4 * BLOCK_SIZE
"""Beyond this many rows in a group, a start from a subsample saves time: the full fit then takes about two passes."""
_MAX_SQUARED_OFFSET = 100
"""Totals lose digits if the estimate is over ten single-row standard errors from the reference value."""
_MAX_LOG_PRECISION = 20
"""A distribution whose width is below exp(-20) times its location has collapsed to within rounding error."""


def build_solution(
    specification: ModelSpecification, model: Likelihood, result: OptimizeResult, objective: Objective | None = None
) -> LikelihoodSolution:
    """Return the solution of `diagnose_result`, with each status corrected by what the group's rows show."""
    solution, dataset = diagnose_result(specification, model, result, objective), model.dataset
    status, covariance, boundary_signs = solution.status, solution.covariance, solution.boundary_signs
    if specification.family.discrete:
        if any_true(status) and not dataset.is_censored:
            # Identical counts can have probability 1, however many parameters must diverge for that.
            is_point_mass = (status == Status.NO_MAXIMUM) & (solution.loglik > -LOGLIK_TOLERANCE)
            status[is_point_mass] = Status.BOUNDARY
            covariance[..., is_point_mass] = np.where(boundary_signs.all(0), 0, np.nan)[is_point_mass]
            solution.point = np.where(is_point_mass & (boundary_signs == 0), 0.0, solution.point)
    elif len(model.names) > 1 and "x" in dataset.columns:
        flag_degenerate_groups(specification, dataset, solution.loglik, status, covariance)
    if any_true(status) and dataset.is_truncated and not dataset.designs and len(model.names) > 1:
        # If a scale or a real parameter diverges, the truncation interval holds only a tail, which is a limit.
        parametrization = model.parametrization
        names = [*find_location_parameters(parametrization), *find_scale_parameters(parametrization)]
        is_location_or_scale = np.isin(list(parametrization.links), names)
        is_divergent = boundary_signs[is_location_or_scale | np.isinf(model.max_step[:, 0])].any(0)
        status[is_divergent & (status == Status.BOUNDARY)] = Status.NO_MAXIMUM
    if not all_true(dataset.group_sizes):
        status[dataset.group_sizes == 0] = Status.INVALID_DATA
    if solution.point is not result.point:
        # A failed group keeps the solver's last point, from which its error message is derived.
        solution.point = np.where(status == Status.BOUNDARY, solution.point, result.point)
    return solution


def flag_degenerate_groups(
    specification: ModelSpecification, dataset: Dataset, loglik: Array, status: Array, covariance: Array
) -> None:
    """Set `status` to NO_MAXIMUM where one value is consistent with every row, so that any maximum is spurious."""
    x, is_single_group = dataset.columns["x"], dataset.group_count == 1
    # Most datasets are cleared by a few rows that differ.
    if dataset.kinds is None and all_true(dataset.group_sizes):
        if (
            x[0] != x[-1]
            if is_single_group
            else all_true(x[dataset.group_offsets] != x[dataset.group_sizes.cumsum() - 1])
        ):
            return
    elif is_single_group and not status[0]:
        exact_values = x[:BLOCK_SIZE][dataset.censoring_codes[:BLOCK_SIZE] == EXACT]
        if len(exact_values) and exact_values[0] != exact_values[-1]:
            return
    lowest, highest = compute_endpoint_bounds(dataset)[0]
    if any_true(status) and dataset.kinds is not None:
        # Without exact rows, the probability mass can also move to the endpoints of the support.
        is_fully_censored = dataset.reduce_by_group(np.add, dataset.censoring_codes == EXACT) == 0
        status[is_fully_censored & (status == Status.BOUNDARY) & np.isnan(covariance[0, 0])] = Status.NO_MAXIMUM
    if any_true(has_common_value := highest <= lowest) and len(specification.family.parameters) > 1:
        # A fixed parameter or a covariate may prevent the collapse, so then the fitted width decides.
        is_restricted = specification.family.fixed_parameters or dataset.designs or OFFSET in dataset.columns
        has_collapsed = loglik / dataset.n + np.log(np.abs(lowest)) > _MAX_LOG_PRECISION
        status[has_common_value & (has_collapsed | (not is_restricted))] = Status.NO_MAXIMUM


def is_large_sample(dataset: Dataset) -> bool:
    """Return whether the fit should start from the fit to a subsample."""
    return dataset.row_count > _LARGE_SAMPLE_ROW_COUNT and dataset.group_sizes.max() > _LARGE_SAMPLE_ROW_COUNT


def update_reference_values(model: Likelihood, result: OptimizeResult) -> Array:
    """Return the reference values at `result` in groups with an interior maximum, and the old ones elsewhere."""
    is_regular = diagnose_convergence(model, result, np.arange(len(result.converged))).status == Status.OK
    return np.where(is_regular, compute_reference_values(model, result.point), model.reference_values)


def recenter_groups(model: Likelihood, point: Array, is_selected: Array) -> tuple[Likelihood, Array]:
    """Return the model with the reference values of the selected groups at `point`, and `point` in its coordinates."""
    reference_values = np.where(is_selected, compute_reference_values(model, point), model.reference_values)
    return model.with_dataset(model.dataset, reference_values), point * ~is_selected


def recenter_solution(solution: LikelihoodSolution) -> LikelihoodSolution:
    """Refit the groups whose estimates are far from their reference values, about which the totals lose digits."""
    model, point = solution.model, solution.point
    is_distant = point * point * get_diagonal(solution.information) > _MAX_SQUARED_OFFSET * model.dataset.n
    is_distant |= np.abs(point) > model.max_step
    if not len(groups := np.flatnonzero(is_distant.any(0) & (solution.status == Status.OK))):
        return solution
    refit = _refit_groups(solution, groups, compute_reference_values(model, point)[:, groups], None)
    return merge_solutions(solution, groups, refit, refit.is_usable)


def restart_groups(
    solution: LikelihoodSolution, groups: Array, reference_values: Array, start: Array | None = None, **limits: int
) -> LikelihoodSolution:
    """Refit `groups` from `start` about `reference_values`, and keep each result that improves on `solution`."""
    refit = _refit_groups(solution, groups, reference_values, start, **limits)
    is_no_better = solution.is_usable[groups] & (solution.loglik[groups] >= refit.loglik)
    # A search that had not converged is diagnosed where it has got furthest.
    has_progressed = (solution.status[groups] == Status.NOT_CONVERGED) & (refit.loglik > solution.loglik[groups])
    return merge_solutions(solution, groups, refit, (refit.is_usable & ~is_no_better) | has_progressed)


def _refit_groups(
    solution: LikelihoodSolution, groups: Array, reference_values: Array, start: Array | None, **limits: int
) -> LikelihoodSolution:
    subset = solution.model.with_dataset(solution.model.dataset.select_groups(groups), reference_values)
    return build_solution(solution.specification, subset, maximize_likelihood(subset, start, **limits))
