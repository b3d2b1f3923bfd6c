"""Solutions whose groups are handled in subsets, so that no group changes another's results.

Subsets arise if an endpoint of the support touches the data in only some groups, which changes their parametrization,
or if only some groups are censored.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wilks.data.dataset import CENSORING_MASK, TRUNCATION_LOWER, TRUNCATION_UPPER, UPPER, Dataset
from wilks.models.expectation import has_too_many_integrals
from wilks.models.solution import RowSolution, Solution, has_rows
from wilks.numerics.arrays import Array, lazy_property

GroupSubset = tuple[Array, Solution[Any, Any]]
"""Increasing group indices, and the solution of those groups."""

_COMPLETE, _TRUNCATED, _CENSORED = 0, 1, 2


@dataclass(eq=False)
class PartitionedSolution(Solution[Any, Any]):
    """A solution in one common parametrization, which reports each group from the solution of its subset."""

    group_subsets: tuple[GroupSubset, ...] = field(default=(), init=False)
    """Empty in a copy made by `replace`, which they would no longer describe."""

    @staticmethod
    def from_subsets(full_solution: Solution, group_subsets: Sequence[GroupSubset]) -> PartitionedSolution:
        """Return `full_solution` with `group_subsets` attached."""
        partitioned = PartitionedSolution.from_solution(full_solution)
        partitioned.group_subsets = tuple(group_subsets)
        return partitioned

    def select_groups(self, groups: Array) -> Solution[Any, Any]:
        if len(groups) == len(self.status) or not self.group_subsets:
            return super().select_groups(groups)
        subsets = [
            (np.flatnonzero(np.isin(groups, indices)), solution.select_groups(np.flatnonzero(is_selected)))
            for indices, solution in self.group_subsets
            if (is_selected := np.isin(indices, groups)).any()
        ]
        return subsets[0][1] if len(subsets) == 1 else self.from_subsets(super().select_groups(groups), subsets)

    @lazy_property
    def estimates_and_covariance(self) -> tuple[Array, Array]:
        if not (subsets := self.group_subsets):
            return super().estimates_and_covariance
        estimates, covariances = zip(*(solution.estimates_and_covariance for _, solution in subsets), strict=True)
        return concatenate_in_group_order(subsets, estimates), concatenate_in_group_order(subsets, covariances)


def get_group_subsets(solution: Solution) -> tuple[GroupSubset, ...]:
    """Return the subsets of a `PartitionedSolution`, and none for any other solution."""
    return solution.group_subsets if isinstance(solution, PartitionedSolution) else ()


def partition_by_observation_kind(solution: Solution) -> Sequence[GroupSubset]:
    """Return the subsets of complete, truncated and censored groups, small and large, or none if there is only one.

    The interval methods that apply to a group, and their variants, depend on its own rows alone.
    """
    if not has_rows(solution) or (solution.model.dataset.kinds is None and len(solution.status) == 1):
        return ()
    dataset, group_kinds = solution.model.dataset, np.full(len(solution.status), _COMPLETE)
    if (kinds := dataset.kinds) is not None:
        row_kinds = np.where(kinds & CENSORING_MASK, _CENSORED, _TRUNCATED * (kinds > 0))
        group_kinds = dataset.reduce_by_group(np.maximum, row_kinds, _CENSORED)
        group_kinds[dataset.group_sizes < dataset.full_group_sizes] = _CENSORED  # A subsample may lack censored rows.
    keys = 2 * group_kinds + has_too_many_integrals(dataset)
    if keys.min() == keys.max() and (kinds is None or group_kinds[0] != _COMPLETE):
        return ()
    subsets: list[GroupSubset] = []
    for key in np.unique(keys):
        subset = solution.select_groups(groups := np.flatnonzero(keys == key))
        subsets.append((groups, _remove_limit_columns(subset) if key // 2 == _COMPLETE else subset))
    return subsets


def _remove_limit_columns(solution: RowSolution) -> RowSolution:
    """Return the solution of complete rows without the columns of censoring and truncation limits."""
    model, limit_columns = solution.model, (UPPER, TRUNCATION_LOWER, TRUNCATION_UPPER)
    columns = {name: column for name, column in model.dataset.columns.items() if name not in limit_columns}
    dataset = replace(model.dataset, columns=columns, kinds=None)
    return replace(solution, model=model.with_dataset(dataset, model.reference_values))


def get_group_statuses(solution: Solution) -> Array:
    """Return each group's status in its own subset. The common parametrization constrains every group alike."""
    subsets = get_group_subsets(solution)
    return concatenate_in_group_order(subsets, [subset.status for _, subset in subsets]) if subsets else solution.status


def collect_subset_notes(group_subsets: Sequence[GroupSubset]) -> tuple[str, ...]:
    """Return each subset's notes, with the number of groups that they concern."""
    counts: Counter[str] = Counter()
    for groups, solution in group_subsets:
        counts.update({re.sub("^The ", "the ", note): len(groups) for note in solution.notes})
    return tuple(note if note.startswith("In ") else f"In {n:,} of the groups, {note}" for note, n in counts.items())


def concatenate_solutions(group_subsets: Sequence[GroupSubset], dataset: Dataset) -> Solution[Any, Any]:
    """Return one solution for all of `dataset`, from subsets that have the same parametrization."""
    solutions = [solution for _, solution in group_subsets]
    arrays: dict[str, Any] = {
        name: concatenate_in_group_order(group_subsets, [getattr(solution, name) for solution in solutions])
        for name in ("point", "loglik", "information", "covariance", "status", "boundary_signs")
    }
    reference_values = concatenate_in_group_order(group_subsets, [s.model.reference_values for s in solutions])
    nonregular_parameters = frozenset().union(*(solution.nonregular_parameters for solution in solutions))
    model = solutions[0].model.with_dataset(dataset, reference_values)
    return replace(solutions[0], model=model, nonregular_parameters=nonregular_parameters, **arrays)


def concatenate_in_group_order(group_subsets: Sequence[GroupSubset], arrays: Sequence[Array]) -> Array:
    """Join one array for each subset along the last axis, in the order of the groups."""
    return np.concatenate(arrays, axis=-1)[..., np.argsort(np.concatenate([groups for groups, _ in group_subsets]))]
