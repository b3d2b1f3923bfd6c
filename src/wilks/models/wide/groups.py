"""`GroupedWideSolution`: the groups of a regression with wide factors, each of which is fitted by itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from wilks.data.dataset import Dataset
from wilks.data.designs.wide_encoder import find_dependent_columns
from wilks.errors import ConvergenceError
from wilks.models.partitioned_solution import PartitionedSolution
from wilks.models.solution import ModelSpecification, Solution
from wilks.models.wide.deferred_matrices import DEFERRED_FIELDS, DeferredMatrices
from wilks.models.wide.likelihood import WideLikelihood
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.progress import track_progress
from wilks.optimize.diagnosis import Status

_MAX_NAMED_GROUP_NOTES = 5
"""Notes on separation name each group's own levels, so more than this many are left to each group's status."""


@dataclass(eq=False, repr=False)
class GroupedWideSolution(DeferredMatrices, PartitionedSolution):
    """Each of its `group_subsets` is one group. A group that failed has only a status."""

    has_separate_groups: ClassVar[bool] = True

    def compute_dense_matrix(self, name: str) -> Array:
        return self._join_groups(lambda _, solution: getattr(solution, name), (len(self.point),) * 2)

    def _join_groups(self, compute: Callable[[int, Solution], Array], shape: tuple[int, ...]) -> Array:
        """Return `compute(group, solution)` of each group on the last axis, with NaN for a group that failed."""
        arrays = [
            compute(group, solution) if solution.is_usable[0] else np.full((*shape, 1), np.nan)
            for group, (_, solution) in enumerate(self.group_subsets)
        ]
        return np.concatenate(arrays, axis=-1)

    def select_groups(self, groups: Array) -> Solution[Any, Any]:
        if len(groups) == len(self.status):
            return self
        solutions = [self.group_subsets[group][1] for group in groups.tolist()]
        return join_solutions(solutions, self.model.dataset.select_groups(groups)) if len(groups) > 1 else solutions[0]

    def apply_sandwich_covariance(self) -> GroupedWideSolution:
        solutions = [each.apply_sandwich_covariance() if each.is_usable[0] else each for _, each in self.group_subsets]
        return join_solutions(solutions, self.model.dataset)

    @lazy_property
    def estimates(self) -> Array:
        return self._join_groups(lambda _, solution: solution.estimates, (len(self.point),))

    @lazy_property
    def standard_errors(self) -> Array:
        return self._join_groups(lambda _, solution: solution.standard_errors, (len(self.point),))

    @lazy_property
    def estimates_and_covariance(self) -> tuple[Array, Array]:
        shape = (len(self.point),) * 2
        return self.estimates, self._join_groups(lambda _, solution: solution.estimates_and_covariance[1], shape)

    @property
    def information_rank(self) -> Array:
        return self._join_groups(lambda _, solution: solution.information_rank, ())


def join_solutions(solutions: Sequence[Solution[Any, Any]], dataset: Dataset) -> GroupedWideSolution:
    """Return the solution of `dataset`, given that of each of its groups."""
    specification = solutions[0].specification
    reference_values = np.hstack([solution.model.reference_values for solution in solutions])
    fields: dict[str, Any] = dict(DEFERRED_FIELDS) | {
        name: np.concatenate([getattr(solution, name) for solution in solutions], axis=-1)
        for name in ("point", "loglik", "status", "boundary_signs")
    }
    if any(solution.df is not None for solution in solutions):
        fields["df"] = np.concatenate([[np.nan] if solution.df is None else solution.df for solution in solutions])
    joined = GroupedWideSolution(
        specification,
        WideLikelihood(specification.regression, dataset, reference_values),
        notes=_merge_notes(solutions),
        has_kinks=any(solution.has_kinks for solution in solutions),
        objective_factory=next(filter(None, (solution.objective_factory for solution in solutions)), None),
        **fields,
    )
    joined.group_subsets = tuple((np.array([group]), solution) for group, solution in enumerate(solutions))
    return joined


def _merge_notes(solutions: Sequence[Solution[Any, Any]]) -> tuple[str, ...]:
    """Return the notes that all fitted groups share, and then the first few others with their numbers of groups."""
    counts = Counter(note for solution in solutions for note in solution.notes)
    fitted_count = sum(solution.is_usable[0] for solution in solutions)
    shared = [note for note, count in counts.items() if count == fitted_count]
    others = [f"In {count:,} of the groups: {note}" for note, count in counts.most_common() if count < fitted_count]
    return (*shared, *others[:_MAX_NAMED_GROUP_NOTES])


def fit_each_group(
    fit_group: Callable[[ModelSpecification, Dataset], Solution[Any, Any]],
    specification: ModelSpecification,
    dataset: Dataset,
) -> GroupedWideSolution:
    """Apply `fit_group` to each group whose rows determine every coefficient."""
    solutions = []
    for group in track_progress(range(dataset.group_count), "Fitting", dataset.group_count):
        rows = dataset.select_groups(np.array([group]))
        model = WideLikelihood(specification.regression, rows, np.full((len(specification.family.ranges), 1), np.nan))
        if not rows.row_count:
            solutions.append(_build_failure(specification, model, Status.INVALID_DATA))
        elif any(find_dependent_columns(design).any() for design in model.step_designs):
            solutions.append(_build_failure(specification, model, Status.NOT_IDENTIFIABLE))
        else:
            try:
                solutions.append(fit_group(specification, rows))
            except ConvergenceError:
                solutions.append(_build_failure(specification, model, Status.NOT_CONVERGED))
    return join_solutions(solutions, dataset)


def _build_failure(specification: ModelSpecification, model: WideLikelihood, status: Status) -> Solution[Any, Any]:
    """Return the solution of one group without estimates. Its matrices are views that take no memory."""
    size = len(model.names)
    point, matrix = np.full((size, 1), np.nan), np.broadcast_to(np.nan, (size, size, 1))
    statuses, signs = np.array([status], dtype=np.int8), np.zeros((size, 1), dtype=np.int8)
    return Solution(specification, model, point, np.full(1, np.nan), matrix, matrix, statuses, signs)
