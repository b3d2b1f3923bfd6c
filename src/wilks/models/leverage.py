"""The scores and leverages of the independent units (rows or clusters) whose deletion would change a fit.

The working information is block diagonal, with one block for each parameter of the family, and a row contributes the
absolute value of its observed curvature. Units are described in whitened coordinates, in which that matrix is I.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.family import Family
from wilks.models.capabilities import SupportsCovariates, SupportsRows
from wilks.models.outer_products import ClusterTotals, sum_cross_products
from wilks.models.parametrization import Parametrization
from wilks.models.pointwise import compute_row_scores
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.calculus import differentiate
from wilks.symbolic.emit import compile_expressions

MIN_CORRELATED_FRACTION = 1e-3
"""Units with a smaller fraction of the variance count as uncorrelated, which bounds the cost in a wide regression."""
_MIN_INFLUENCE = 0.002
"""A unit with a smaller fraction of the information and of the variance changes a half-width by less than 0.1%."""
_ENDPOINT_CURVATURE_POWER = 0.75
"""The row nearest to a parameter-dependent endpoint has nearly all the curvature. For a GPD's shape at n = 40, a power
of 1 gave limits up to 40 times as wide as Wald's, and one of 0.5 covered 90%."""
_RANK_TOLERANCE = 1e-12
"""An eigenvalue below this fraction of its block's largest is rounding error."""


class Components(NamedTuple):
    """Vectors whose outer products add up to each unit's information in one block. Those of a unit are orthogonal."""

    unit_indices: Array
    vectors: Array
    """(the block's coordinates, components). The squared length of each is its leverage."""


@dataclass
class InfluentialUnits:
    """Units on the last axis. They add over chunks, of which several may hold rows of one cluster."""

    groups: Array
    cluster_indices: Array | None
    counts: Array
    """The number of identical units that each stands for."""
    totals: Array
    """The trace of the score's working variance, that of the information, and then the score."""
    components: list[Components]

    @property
    def scores(self) -> Array:
        """(coordinates, units)."""
        return self.totals[2:]

    @property
    def variance_ratios(self) -> Array:
        """The working variance of each unit's score over its information: its mean sampling weight, or 1."""
        ratios: Array = self.totals[0] / self.totals[1]
        return ratios

    def __add__(self, other: InfluentialUnits) -> InfluentialUnits:
        def concatenate_field(name: str) -> Array:
            return np.concatenate([getattr(self, name), getattr(other, name)], axis=-1)

        components = [
            Components(np.append(a.unit_indices, b.unit_indices + len(self.groups)), np.hstack([a.vectors, b.vectors]))
            for a, b in zip(self.components, other.components, strict=True)
        ]
        clusters = None if self.cluster_indices is None else concatenate_field("cluster_indices")
        groups, counts, totals = map(concatenate_field, ("groups", "counts", "totals"))
        return InfluentialUnits(groups, clusters, counts, totals, components).merge_clusters()

    def merge_clusters(self) -> InfluentialUnits:
        """Return the units with one entry for each cluster."""
        if self.cluster_indices is None or not len(self.groups):
            return self
        clusters, first, indices = np.unique(self.cluster_indices, return_index=True, return_inverse=True)
        totals = np.array([np.bincount(indices, row) for row in self.totals])
        components = [_orthogonalize_vectors(indices[units], vectors) for units, vectors in self.components]
        return InfluentialUnits(self.groups[first], clusters, self.counts[first], totals, components)


def _orthogonalize_vectors(unit_indices: Array, vectors: Array) -> Components:
    """Return the principal components of each unit's `vectors`. Units with equally many are one batch."""
    sizes, order = np.bincount(unit_indices), np.argsort(unit_indices, kind="stable")
    starts, batches = np.cumsum(sizes) - sizes, []
    for size in np.unique(sizes):
        units = np.flatnonzero(sizes == size)
        _, lengths, axes = np.linalg.svd(vectors.T[order[starts[units, None] + np.arange(size)]], full_matrices=False)
        batches.append((units.repeat(lengths.shape[1]), (axes * lengths[..., None]).reshape(-1, len(vectors)).T))
    return Components(*(np.concatenate(arrays, axis=-1) for arrays in zip(*batches, strict=True)))


def multiply_by_group(matrices: Array, vectors: Array, groups: Array) -> Array:
    """Return each column of `vectors` times the matrix of its group."""
    if matrices.shape[-1] == 1:
        product: Array = matrices[..., 0] @ vectors
        return product
    return np.add.reduce([matrices[:, index].take(groups, axis=1) * row for index, row in enumerate(vectors)])


@lru_cache(maxsize=256)
def _compile_curvatures(parametrization: Parametrization, kind: int) -> Callable[..., Numeric]:
    """Compile the second derivative of a row's log-likelihood in each step."""
    (term, columns), steps = parametrization.get_loglik_term(kind), parametrization.step_symbols
    curvatures = [differentiate(differentiate(term, step), step) for step in steps]
    return compile_expressions(tuple(curvatures), columns, parametrization.reference_symbols, steps)


def get_curvature_power(family: Family) -> float:
    """Return the power of a row's absolute curvature that is its working information. At a kink it is constant."""
    return 0.0 if family.kinks else _ENDPOINT_CURVATURE_POWER if family.support_parameters else 1.0


def _compute_row_factors(model: SupportsRows, point: Array) -> Array:
    """Return (coordinates, rows): in each block, the vector whose outer product is the row's unweighted information."""
    factors, parametrization = np.zeros((len(point), model.dataset.row_count)), model.parametrization
    power = get_curvature_power(parametrization.family)
    for batch in model.dataset.observation_batches:
        group_rows, names = np.arange(len(batch.groups)), parametrization.get_loglik_term(batch.kind)[1]
        curvatures = _compile_curvatures(parametrization, batch.kind)(
            [batch.gather_column(model.dataset.columns[name]) for name in names],
            model.reference_values[:, batch.groups, None],
            model.compute_observation_steps(batch, point[:, batch.groups], group_rows),
        )
        roots = [
            np.broadcast_to(np.abs(value) ** (power / 2), (len(group_rows), batch.shape[-1])) for value in curvatures
        ]
        factors[:, batch.rows] = np.reshape(
            model.compute_observation_scores(batch, group_rows, roots), (len(point), -1)
        )
    return np.nan_to_num(factors, copy=False, posinf=0, neginf=0)


def split_weights(dataset: Dataset) -> tuple[Array, Array, Array]:
    """Return each row's number of identical units, its weight within a unit, and its sampling weight."""
    ones, weights = np.ones(dataset.row_count), dataset.row_weights
    if dataset.has_sampling_weights:
        return ones, weights, weights
    return (weights, ones, ones) if dataset.clusters is None else (ones, weights, ones)


def _sum_working_matrices(point: Array, model: SupportsRows) -> Array:
    """Return the information and the variance of the score, before their off-diagonal blocks are removed."""
    dataset, factors = model.dataset, _compute_row_factors(model, point)
    counts, weights, sampling_weights = split_weights(dataset)
    weighted, groups = factors * (counts * weights), dataset.compute_group_indices()
    information = sum_cross_products(weighted, factors, groups, dataset.group_count)
    if not dataset.has_sampling_weights:
        return np.array([information, information])
    return np.array(
        [information, sum_cross_products(weighted * sampling_weights, factors, groups, dataset.group_count)]
    )


class WorkingInformation:
    """The working information of each group, as (coordinates, coordinates, groups) matrices. It takes one pass."""

    def __init__(self, model: SupportsRows, point: Array) -> None:
        self.point = point
        self.spans: Sequence[slice] = [slice(index, index + 1) for index in range(len(point))]
        if isinstance(model, SupportsCovariates):
            self.spans = list(model.get_coordinate_spans().values())
        information, variance = model.sum_over_chunks(partial(_sum_working_matrices, point))
        self.root, self.inverse_root, self.score_variance = np.zeros((3, *information.shape))
        """The symmetric square root, its pseudo-inverse, and the whitened variance of the score."""
        for span in self.spans:
            values, axes = np.linalg.eigh(information[span, span].T)
            lengths = np.sqrt(np.where(values > _RANK_TOLERANCE * values[:, -1:], values, 0.0))[:, None]
            inverse_root = (axes / np.where(lengths > 0, lengths, np.inf)) @ axes.mT
            self.root[span, span], self.inverse_root[span, span] = ((axes * lengths) @ axes.mT).T, inverse_root.T
            self.score_variance[span, span] = (inverse_root @ variance[span, span].T @ inverse_root).T

    def find_influential_units(self, model: SupportsRows) -> InfluentialUnits:
        """Return the units whose influence exceeds `_MIN_INFLUENCE`, in one pass, or two with clusters."""
        clusters = None
        if model.dataset.clusters is not None:
            groups, labels, (influence,) = model.sum_over_chunks(self._sum_cluster_influence).merge_blocks()
            levels, codes = np.unique(labels[is_influential := influence > _MIN_INFLUENCE], return_inverse=True)
            clusters = levels, np.sort(groups[is_influential] * len(levels) + codes)
        units: InfluentialUnits = model.sum_over_chunks(partial(self._select_rows, clusters))
        return units

    def _whiten_rows(self, model: SupportsRows) -> tuple[Array, Array, Array]:
        """Return the rows' groups, their weighted and whitened factors, and their influence."""
        groups, (_, weights, sampling_weights) = model.dataset.compute_group_indices(), split_weights(model.dataset)
        factors = multiply_by_group(self.inverse_root, _compute_row_factors(model, self.point), groups) * weights**0.5
        mean_weights = np.trace(self.score_variance) / len(factors)
        return groups, factors, (factors * factors).sum(0) * np.fmax(sampling_weights / mean_weights[groups], 1)

    def _sum_cluster_influence(self, model: SupportsRows) -> ClusterTotals:
        groups, _, influence = self._whiten_rows(model)
        assert model.dataset.clusters is not None
        return ClusterTotals.from_rows(groups, model.dataset.clusters, influence[None])

    def _select_rows(self, clusters: tuple[Array, Array] | None, model: SupportsRows) -> InfluentialUnits:
        """Return the influential units of a chunk. `clusters` has their labels, and their keys by group and label."""
        groups, factors, influence = self._whiten_rows(model)
        is_selected, cluster_indices = influence > _MIN_INFLUENCE, None
        if clusters is not None:
            levels, keys = clusters
            labels: Numeric = model.dataset.clusters
            row_keys = groups * len(levels) + np.searchsorted(levels, labels)
            is_selected = np.isin(labels, levels) & np.isin(row_keys, keys)
            cluster_indices = np.searchsorted(keys, row_keys[is_selected])
        rows = np.flatnonzero(is_selected)
        counts, weights, sampling_weights = (values[rows] for values in split_weights(model.dataset))
        groups, factors = groups[rows], factors[:, rows]
        scores = multiply_by_group(self.inverse_root, compute_row_scores(model, self.point)[:, rows], groups) * weights
        traces = (factors * factors).sum(0)
        components = [Components(np.arange(len(rows)), factors[span]) for span in self.spans]
        totals = np.vstack([traces * sampling_weights, traces, scores])
        return InfluentialUnits(groups, cluster_indices, counts, totals, components).merge_clusters()
