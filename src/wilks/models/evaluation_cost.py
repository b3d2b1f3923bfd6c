"""The arithmetic in one evaluation of a likelihood, from which methods with many evaluations bound their work.

It is a count of operations, not a timing, so that no result depends on the machine.
"""

from __future__ import annotations

import numpy as np

from wilks.data.distinct_rows import merge_equal_rows
from wilks.models.base import Model
from wilks.models.capabilities import SupportsRows
from wilks.models.shared_limits import find_shared_limits
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.work_budget import WorkBudget
from wilks.symbolic.cost import count_call_overhead, count_kernel_operations

MAX_COSTED_ROWS = 200
"""Bounds on work are set for groups of up to this many rows. A longer one may take proportionally longer."""
_SOLVER_CALL_COST = 300_000
"""The overhead of one iteration of the batched solver."""
_MAX_SORTED_ROWS = 20_000
"""A longer dataset gets methods with few evaluations, which would not repay a sort."""


def select_distinct_rows(model: SupportsRows, ignore_response: bool = False) -> SupportsRows:
    """Return `model` with its equal rows merged, if it is small and dense."""
    dataset = model.dataset
    if dataset.chunks is not None or dataset.row_count > _MAX_SORTED_ROWS or not model.has_scalar_rows:
        return model
    if not all(isinstance(design, np.ndarray) for design in dataset.designs.values()):
        return model
    return model.with_dataset(merge_equal_rows(dataset, ignore_response), model.reference_values)


def count_operations(model: SupportsRows, order: int) -> Array:
    """Return the cost, in multiplications, of each group's log-likelihood and its derivatives up to `order`."""
    parametrization, dataset, costs = model.parametrization, model.dataset, np.zeros(model.group_count)
    for batch in dataset.observation_batches:
        term, columns = parametrization.get_loglik_term(batch.kind)
        row_names = {*columns, *(f"@step {name}" for name in dataset.designs)} - find_shared_limits(
            dataset, batch
        ).keys()
        row_cost, shared_cost = count_kernel_operations(term, parametrization.step_symbols, order, frozenset(row_names))
        row_counts = batch.shape[-1] if batch.weights is None else np.count_nonzero(batch.weights, axis=-1)
        costs[batch.groups] += shared_cost + row_cost * row_counts
    return costs


def count_call_operations(model: Model) -> Numeric:
    """Return the cost of one evaluation in the solver that does not depend on the number of rows, for each group."""
    if not isinstance(model, SupportsRows) or not model.has_scalar_rows:
        return _SOLVER_CALL_COST
    parametrization, costs = model.parametrization, np.full(model.group_count, float(_SOLVER_CALL_COST))
    for batch in model.dataset.observation_batches:
        term = parametrization.get_loglik_term(batch.kind)[0]
        costs[batch.groups] += count_call_overhead(term, parametrization.step_symbols)
    return costs


def create_work_budget(model: Model, operation_count: float) -> WorkBudget:
    """Return a budget for work on `model`, in which a group has at most `MAX_COSTED_ROWS` rows."""
    call_cost = float(np.max(count_call_operations(model)))
    if not isinstance(model, SupportsRows) or not model.has_scalar_rows:
        return WorkBudget(operation_count, call_cost)
    row_fractions = np.minimum(MAX_COSTED_ROWS / np.maximum(model.dataset.group_sizes, 1), 1)
    problem_costs = count_operations(model, 2) * row_fractions
    return WorkBudget(operation_count, call_cost, 0.0 if model.has_sufficient_statistics else problem_costs.mean())
