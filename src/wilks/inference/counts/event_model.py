"""The events in discrete or censored rows, and the model of the same rows had no event occurred."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

import numpy as np

from wilks.data.dataset import CENSORING_MASK, RIGHT_CENSORED, UNINFORMATIVE, Dataset
from wilks.estimation.dispatch import get_estimator
from wilks.inference.targets import Quantity
from wilks.models.capabilities import SupportsRows
from wilks.models.solution import RowSolution, Solution, has_rows
from wilks.numerics.arrays import Array
from wilks.symbolic.graph import ZERO


def has_discrete_outcomes(solution: Solution) -> TypeGuard[RowSolution]:
    """Return whether the solution maximizes the likelihood of discrete or censored values on a fixed support."""
    if not has_rows(solution) or solution.objective_factory or not get_estimator(solution).maximizes_likelihood:
        return False
    family = solution.model.parametrization.family
    if family.is_vector or solution.model.has_parameter_dependent_support:
        return False
    return family.discrete or solution.model.dataset.is_censored


def has_events(solution: Solution) -> TypeGuard[RowSolution]:
    """Return whether those values are complete counts from 0, or censored continuous values."""
    if not has_discrete_outcomes(solution):
        return False
    family = solution.model.parametrization.family
    return not family.discrete or (solution.model.dataset.kinds is None and family.support[0] is ZERO)


def has_counts(model: SupportsRows) -> bool:
    """Return whether the events are counts and not failures. The rows cannot tell: a chunk may have no censored one."""
    return model.parametrization.family.discrete


def _get_kinds(dataset: Dataset) -> Array:
    return dataset.censoring_codes if dataset.kinds is None else dataset.kinds


def count_row_events(model: SupportsRows) -> Array:
    """Return each row's count, or else 1 for a failure and 0 for a survivor."""
    dataset = model.dataset
    if has_counts(model):
        return dataset.columns["x"]
    return 1.0 * ((dataset.censoring_codes != RIGHT_CENSORED) & (_get_kinds(dataset) < UNINFORMATIVE))


def replace_counts(model: SupportsRows, count: float) -> SupportsRows:
    """Return the model in which every row has this `count`, without censoring or truncation."""
    columns = {**model.dataset.columns, "x": np.full(model.dataset.row_count, count)}
    return model.with_dataset(replace(model.dataset, columns=columns, kinds=None), model.reference_values)


def build_event_free_model(model: SupportsRows) -> SupportsRows:
    """Return the model in which every count is 0, or every row is right-censored at its value."""
    if has_counts(model):
        return replace_counts(model, 0.0)
    kinds = _get_kinds(model.dataset)
    kinds = np.where(kinds < UNINFORMATIVE, kinds - (kinds & CENSORING_MASK) + RIGHT_CENSORED, kinds)
    return model.with_dataset(replace(model.dataset, kinds=kinds), model.reference_values)


def compute_target_covariances(solution: Solution, quantities: Sequence[Quantity]) -> Array:
    """Return the covariance of each quantity with the coordinates: (quantities, coordinates, groups)."""
    targets = (quantity.compile_target(solution.model) for quantity in quantities)
    gradients = [target.compute_value_and_gradient(solution.point, solution.group_indices)[1] for target in targets]
    return np.array([solution.apply_covariance(gradient) for gradient in gradients])


def project_rows(directions: Array, scores: Array, groups: Array) -> Array:
    """Multiply each row of `scores`, (coordinates, rows), by its group's `directions`, (forms, coordinates, groups)."""
    if directions.shape[-1] == 1:
        return directions[..., 0] @ scores
    return np.array([(direction[:, groups] * scores).sum(0) for direction in directions])
