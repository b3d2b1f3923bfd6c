"""Sums of outer products over independent units (rows or clusters): the meat of a sandwich covariance."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from wilks.data.dataset import Dataset
from wilks.data.labels import Factor, factorize
from wilks.models.capabilities import SupportsRows
from wilks.models.pointwise import compute_row_scores
from wilks.numerics.arrays import Array


def sum_outer_products(dataset: Dataset, compute_terms: Callable[[Dataset], Array]) -> tuple[Array, Array]:
    """Return the sum of outer products of each unit's weighted total, (k, k, groups), and the number of units.

    `compute_terms` gives (k, rows) for a chunk of the rows.
    """
    return _finalize_outer_products(dataset, dataset.sum_over_chunks(partial(_accumulate_terms, compute_terms)))


def sum_score_outer_products(model: SupportsRows, point: Array) -> tuple[Array, Array]:
    """Return `sum_outer_products` of the rows' scores at a point in each group."""
    return _finalize_outer_products(model.dataset, model.sum_over_chunks(partial(_accumulate_scores, point)))


@dataclass
class ClusterTotals:
    """Totals by group and cluster, which add over chunks. A cluster may occur in several `blocks`."""

    blocks: list[tuple[Array, Array, Array]]
    """Groups, clusters, and their totals: (k, entries)."""

    @staticmethod
    def from_rows(groups: Array, clusters: Array, terms: Array) -> ClusterTotals:
        """Return the totals of `terms`, (k, rows)."""
        return ClusterTotals([_sum_by_cluster(groups, clusters, terms)])

    def __add__(self, other: ClusterTotals) -> ClusterTotals:
        combined = ClusterTotals(self.blocks + other.blocks)
        # Merging only once the entries have doubled keeps the time linear in rows, and the memory linear in clusters.
        first, *later = (len(groups) for groups, _, _ in combined.blocks)
        return ClusterTotals([combined.merge_blocks()]) if sum(later) > first else combined

    def merge_blocks(self) -> tuple[Array, Array, Array]:
        """Return one block, with one entry for each cluster in each group."""
        if len(self.blocks) == 1:
            return self.blocks[0]
        return _sum_by_cluster(*(np.concatenate(arrays, axis=-1) for arrays in zip(*self.blocks, strict=True)))


def _sum_by_cluster(groups: Array, clusters: Array, terms: Array) -> tuple[Array, Array, Array]:
    """Return the group, cluster and totals of each cluster in each group, in the order of the groups."""
    factor = factorize(clusters, "cluster")
    cluster_count = max(len(factor.levels), 1)
    if groups.any():
        units = factorize(groups * cluster_count + factor.codes, "cluster")
    else:
        units = Factor(np.arange(len(factor.levels)), factor.codes)
    totals = np.array([np.bincount(units.codes, term) for term in terms]).reshape(len(terms), len(units.levels))
    return units.levels // cluster_count, factor.levels[units.levels % cluster_count], totals


def _accumulate_terms(compute_terms: Callable[[Dataset], Array], dataset: Dataset) -> Array | ClusterTotals:
    return _accumulate_rows(dataset, compute_terms(dataset))


def _accumulate_scores(point: Array, model: SupportsRows) -> Array | ClusterTotals:
    return _accumulate_rows(model.dataset, compute_row_scores(model, point))


def _accumulate_rows(dataset: Dataset, terms: Array) -> Array | ClusterTotals:
    """Return what adds over chunks: the rows' outer products, or the clusters' totals, which may be incomplete."""
    weights = 1.0 if dataset.weights is None else dataset.weights
    if dataset.clusters is not None:
        weighted = terms if dataset.weights is None else terms * weights
        return ClusterTotals.from_rows(dataset.compute_group_indices(), dataset.clusters, weighted)
    # A frequency weight stands for separate rows, whereas a sampling weight scales one row.
    scaled = terms * (weights if dataset.has_sampling_weights else np.sqrt(weights))
    return sum_cross_products(scaled, scaled, dataset.compute_group_indices(), dataset.group_count)


def _finalize_outer_products(dataset: Dataset, total: Array | ClusterTotals) -> tuple[Array, Array]:
    """Return the sum of outer products and the unit counts, from the total over all chunks."""
    if not isinstance(total, ClusterTotals):
        return total, dataset.n.astype(float)
    groups, _, totals = total.merge_blocks()
    unit_counts = np.bincount(groups, minlength=dataset.group_count).astype(float)
    return sum_cross_products(totals, totals, groups, dataset.group_count), unit_counts


def sum_cross_products(first: Array, second: Array, groups: Array, group_count: int) -> Array:
    """Return the sum in each group of the outer products of two (k, entries) arrays: (k, k, groups)."""
    if group_count == 1:
        return (first @ second.T)[:, :, None]
    sums = [[np.bincount(groups, a * b, group_count) for b in second] for a in first]
    return np.array(sums, dtype=float).reshape(len(first), len(second), group_count)
