"""The arithmetic in refitting one replicate, and the default number of replicates that it allows.

Like the cost of one evaluation, it follows from the model's structure and is not timed.
"""

from __future__ import annotations

from wilks.estimation.dispatch import get_estimator
from wilks.models.capabilities import SupportsRows
from wilks.models.density_properties import is_unimodal
from wilks.models.evaluation_cost import MAX_COSTED_ROWS, count_operations, select_distinct_rows
from wilks.models.parametrization import get_default_parametrization
from wilks.models.solution import Solution, has_rows
from wilks.symbolic.cost import needs_quadrature
from wilks.symbolic.graph import Expr

_REPLICATE_COUNTS = (1999, 999, 399, 199)
"""With each of these, a Monte Carlo test at 1%, 5% or 10% has an exact size on either side."""
MAX_OPERATION_COUNT = 1e9
"""The multiplications in all replicates of a group, which take a second or two."""
_SOLVER_COST = 100
"""The multiplications of a Newton step and its bookkeeping, for each entry of the information."""
_REGULAR_EVALUATION_COUNT, _IRREGULAR_EVALUATION_COUNT = 12, 60
"""The mean evaluations in a refit and a constrained refit: of a concave likelihood, and with ridges, endpoints or
several maxima."""
_SEARCH_EVALUATION_COUNT = 500
"""The same for a refit that scans kinks, profiles an endpoint, or fits components from many starts."""
_JOINT_COST_FACTOR = 3
"""A joint fit repeats the separate ones, and then searches from each of their estimates."""
_MOMENT_COST = 1e7
"""The cost of matching a third or fourth moment, each evaluation of which is a quadrature over quantiles."""


def count_refit_operations(solution: Solution, is_local: bool) -> float:
    """Return the multiplications in fitting a replicate of a solution with one group; 0 if unknown.

    A refit that `is_local` starts at the generating values, and searches for no other maximum.
    """
    if (components := solution.list_components()) != [solution]:
        return _JOINT_COST_FACTOR * sum(count_refit_operations(each, is_local) for each in components)
    if not has_rows(solution) or not solution.model.has_scalar_rows:
        return 0.0
    model, family, dataset = solution.model, solution.model.parametrization.family, solution.model.dataset
    size = len(model.parametrization.links) + model.constrained_parameter_count
    if get_estimator(solution).has_own_sandwich and size > 2:
        return _MOMENT_COST
    is_complete = not (dataset.is_censored or dataset.is_truncated)
    is_kinked = family.has_kinks and not (model.has_iid_rows and is_complete and size <= 2)
    has_moving_endpoint = model.has_parameter_dependent_support
    has_free_endpoint = has_moving_endpoint and not (is_complete and model.constrained_parameter_count)
    if family.has_components or is_kinked or (has_free_endpoint and not is_local):
        evaluation_count = _SEARCH_EVALUATION_COUNT
    elif has_moving_endpoint or dataset.is_truncated or family.has_kinks or not _is_family_unimodal(model):
        evaluation_count = _IRREGULAR_EVALUATION_COUNT
    else:
        evaluation_count = _REGULAR_EVALUATION_COUNT
    # Without a rule for starting values, the search needs more starts and iterations as the parameters multiply.
    evaluation_count *= 1 if family.shortcuts.start or family.has_components else size
    objective = solution.objective if get_estimator(solution).objective_name else model
    assert isinstance(objective, SupportsRows)
    # A replicate has a row for each count, and those that are equal are merged again.
    row_factor = min(dataset.n[0], MAX_COSTED_ROWS) / dataset.row_count
    costed_model = select_distinct_rows(objective) if model.has_iid_rows and not is_complete else objective
    return float(evaluation_count * (count_operations(costed_model, 2)[0] * row_factor + _SOLVER_COST * size**2))


def _is_family_unimodal(model: SupportsRows) -> bool:
    """Judge the family without the model's links and offsets."""
    return is_unimodal(get_default_parametrization(model.family))


def select_replicate_count(operation_count: float, target: Expr | None = None, min_count: float = 0) -> int:
    """Return the largest usual number of replicates that their cost allows, or else the fewest from `min_count`.

    A `target` that needs quadrature costs more than any refit.
    """
    counts = [count for count in _REPLICATE_COUNTS if count >= min(min_count, _REPLICATE_COUNTS[0])]
    if target is not None and needs_quadrature(target):
        return counts[-1]
    return next((count for count in counts if count * operation_count <= MAX_OPERATION_COUNT), counts[-1])
