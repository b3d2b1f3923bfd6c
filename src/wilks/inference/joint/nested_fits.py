"""Two separate fits as nested models. The smaller is located in the larger's coordinates numerically."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wilks.data.dataset import Dataset, is_offset_column
from wilks.data.deferred_designs import get_stored_designs
from wilks.estimation.dispatch import estimate_parameters
from wilks.inference.exact.method import is_normal_linear_model
from wilks.inference.joint.calibration import NestedModels
from wilks.models.capabilities import Simulator, SupportsRows, SupportsSimulation
from wilks.models.effects_solution import has_effects
from wilks.models.expectation import build_expected_likelihood
from wilks.models.maximization import maximize_likelihood
from wilks.models.pointwise import compute_row_scores
from wilks.models.solution import RowSolution, Solution, Specification, has_rows
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import invert_positive_definite, matmul
from wilks.optimize.constrained import ConstrainedMaximum

_LARGER_PREFIX = "@larger "
"""Marks the larger model's designs and offsets in a dataset that also holds the smaller one's."""
_MAX_LOGLIK_DISCREPANCY = 0.01
"""The located null model must reproduce the smaller fit's log-likelihood to within this quadrature error."""


def attach_larger_designs(smaller: SupportsRows, larger: SupportsRows) -> SupportsRows:
    """Return the smaller model on rows that also carry the larger one's designs and offsets."""
    small, large = smaller.dataset, larger.dataset
    columns = {_LARGER_PREFIX * is_offset_column(name) + name: column for name, column in large.columns.items()}
    columns |= small.offset_columns
    designs = {_LARGER_PREFIX + name: design for name, design in get_stored_designs(large.designs).items()}
    designs |= get_stored_designs(small.designs)
    return smaller.with_dataset(large.replace_columns(columns, designs), smaller.reference_values)


def split_dataset(dataset: Dataset) -> tuple[Dataset, Dataset]:
    """Return the smaller and the larger model's datasets, from rows that carry both models' designs."""
    mappings = dataset.columns, get_stored_designs(dataset.designs)
    own = [
        {name: array for name, array in arrays.items() if not name.startswith(_LARGER_PREFIX)} for arrays in mappings
    ]
    columns, designs = (
        {name.removeprefix(_LARGER_PREFIX): array for name, array in arrays.items() if name.startswith(_LARGER_PREFIX)}
        for arrays in mappings
    )
    shared = {name: column for name, column in own[0].items() if not is_offset_column(name)}
    return dataset.replace_columns(*own), dataset.replace_columns(shared | columns, designs)


def _compute_replicate_statistics(specifications: tuple[Specification, Specification], replicates: Dataset) -> Array:
    smaller, larger = map(estimate_parameters, specifications, split_dataset(replicates))
    statistic = 2 * np.maximum(larger.loglik - smaller.loglik, 0)
    return np.where(smaller.is_usable & larger.is_usable, statistic, np.nan)


class NestedFits(NestedModels):
    """Fits to the same rows, whose families or designs may differ. A `full` one gives the residual variance."""

    def __init__(
        self, smaller: Solution, larger: Solution, statistic: Array, is_on_boundary: bool, full: Solution | None = None
    ) -> None:
        self.smaller, self.larger, self.solution = smaller, larger, full or larger
        self.statistic, self.is_on_boundary = statistic, is_on_boundary
        self.df = larger.parameter_count - smaller.parameter_count

    def apply_dispersions(self, solution: Solution, dispersions: Array) -> NestedFits:
        smaller = self.smaller
        loglik = (
            smaller.refit_with_dispersions(dispersions).loglik if has_effects(smaller) else smaller.loglik / dispersions
        )
        return NestedFits(smaller, solution, 2 * np.maximum(solution.loglik - loglik, 0.0), self.is_on_boundary)

    def _select_row_solutions(self, groups: Array) -> tuple[RowSolution, RowSolution] | None:
        """Return both solutions in `groups`, if their rows are in memory."""
        smaller, larger = self.smaller.select_groups(groups), self.larger.select_groups(groups)
        if has_rows(smaller) and has_rows(larger) and not (smaller.model.dataset.chunks or larger.model.dataset.chunks):
            return smaller, larger
        return None

    def compute_residual_ratios(self) -> Array | None:
        smaller, larger, n = self.smaller, self.larger, self.solution.model.observation_counts
        if not has_rows(smaller) or ("sigma" in smaller.model.names) != ("sigma" in larger.model.names):
            return None
        if "mu" not in smaller.model.fixed_parameters and not is_normal_linear_model(smaller.model.parametrization):
            return None
        ratios: Array = np.exp(2 * (self.solution.loglik - larger.loglik) / n) * np.expm1(self.statistic / n)
        return ratios

    def locate_maxima(self, groups: Array) -> tuple[ConstrainedMaximum, ConstrainedMaximum] | None:
        """Fit the larger model to the smaller fit's distribution, and regress the smaller's scores on the larger's."""
        if not self.solution.has_batched_refits or (solutions := self._select_row_solutions(groups)) is None:
            return None
        smaller, larger = solutions
        nodes = build_expected_likelihood(attach_larger_designs(smaller.model, larger.model), smaller.point).dataset
        inner, outer = (
            each.model.with_dataset(dataset, each.model.reference_values)
            for each, dataset in zip(solutions, split_dataset(nodes), strict=True)
        )
        point = maximize_likelihood(outer, larger.point).point
        scores = np.concatenate([compute_row_scores(outer, point), compute_row_scores(inner, smaller.point)])
        weighted = np.split(scores[: len(point)] * nodes.weights, nodes.group_offsets[1:], axis=1)
        pairs = zip(weighted, np.split(scores, nodes.group_offsets[1:], axis=1), strict=True)
        products = np.stack([first @ second.T for first, second in pairs], axis=-1)
        basis = matmul(invert_positive_definite(products[:, : len(point)])[0], products[:, len(point) :])
        value = larger.model.compute_loglik(point, larger.group_indices)
        is_located = (np.abs(value - smaller.loglik) < _MAX_LOGLIK_DISCREPANCY) & (smaller.status == 0)
        identity = np.broadcast_to(np.eye(len(point))[..., None], larger.information.shape)
        return (
            ConstrainedMaximum(larger.point, larger.loglik, identity, larger.information),
            ConstrainedMaximum(point, np.where(is_located, value, np.nan), basis, smaller.information),
        )

    def build_null_simulation(self, group: int) -> tuple[Simulator, Callable[[Any], Array]] | None:
        if (solutions := self._select_row_solutions(np.array([group]))) is None:
            return None
        smaller, larger = solutions
        if not isinstance(model := attach_larger_designs(smaller.model, larger.model), SupportsSimulation):
            return None
        statistic = partial(_compute_replicate_statistics, (smaller.specification, larger.specification))
        return model.build_simulator(smaller.point, allow_subsample=True), statistic
