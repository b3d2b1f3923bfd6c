"""The integral over a cluster's effects if their posterior is far from normal, or may have several modes.

The midpoint rule converges exponentially for any smooth posterior. Its cells start as a grid over the prior. Then the
half with the least mass is dropped and the others are bisected, for as long as the dropped mass is negligible.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from wilks.models.mixed.clusters import ClusterBlock
from wilks.numerics.arrays import Array, any_true

_NEGLIGIBLE_MASS = 2e-8
"""The posterior probability of the cells that may be dropped at once."""
_RADIUS, _RADIUS_FACTOR, _MAX_EXPANSIONS = 7.0, 1.6, 6
"""In prior sds, the half-width of the first grid. It grows for an outlying cluster, whose outer cells have mass."""
_MAX_BISECTIONS = 14
"""For each effect. The cells then resolve a posterior sd of 1e-4 prior sds."""
_PROBE_FRACTIONS = np.array([0.0, 0.02, 0.08, 0.2])
"""The ranks, as fractions of the cells in order of density, at which the curvature along each axis is measured."""


class Lattice(NamedTuple):
    """The equal cells of each cluster."""

    nodes: Array
    """Their centers: (clusters, cells, effects)."""
    log_densities: Array
    log_weights: Array
    """(clusters, 1): the log of a cell's volume, divided by the normalizing constant of the prior."""

    def find_best_nodes(self) -> Array:
        best_nodes: Array = self.nodes[np.arange(len(self.nodes)), self.log_densities.argmax(1)]
        return best_nodes

    def compute_covariances(self) -> Array:
        masses = _normalize_densities(self.log_densities)[:, None]
        deviations = self.nodes - masses @ self.nodes
        covariances: Array = (deviations.mT * masses) @ deviations
        return covariances


def build_lattice(block: ClusterBlock, node_count: int) -> Lattice:
    """Cover each cluster's posterior with as many cells as a grid of about `node_count` on each axis has."""
    nodes, log_densities, widths = _cover_prior(block, node_count + node_count % 2)
    active, half = np.arange(len(nodes)), nodes.shape[1] // 2
    for _ in range(_MAX_BISECTIONS * widths.shape[1]):
        order = np.argsort(-log_densities[active], axis=1)
        masses = _normalize_densities(log_densities[active[:, None], order])
        if not any_true(can_bisect := masses[:, half:].sum(1) < _NEGLIGIBLE_MASS):
            break
        active, order = active[can_bisect], order[can_bisect, :half]
        own, kept = block.select_clusters(active), nodes[active[:, None], order]
        changes = 0.5 * widths[active] * _select_roughest_axis(own, kept, widths[active])
        widths[active] -= changes
        nodes[active] = kept = np.hstack([kept - 0.5 * changes[:, None], kept + 0.5 * changes[:, None]])
        log_densities[active] = own.compute_log_posterior(kept)
    return Lattice(nodes, log_densities, np.log(widths / math.sqrt(math.tau)).sum(1, keepdims=True))


def _normalize_densities(log_densities: Array) -> Array:
    """Return the posterior probability of each cell: (clusters, cells)."""
    densities = np.exp(log_densities - log_densities.max(1, keepdims=True))
    masses: Array = densities / densities.sum(1, keepdims=True)
    return masses


def _cover_prior(block: ClusterBlock, side: int) -> tuple[Array, Array, Array]:
    """Return the centers of a grid that contains each posterior, the log-densities there, and the cells' widths."""
    _, cluster_count, dimension, _ = block.loadings.shape
    indices = np.indices([side] * dimension).reshape(dimension, -1).T
    grid, is_outer = (2 * indices + 1) / side - 1, ((indices == 0) | (indices == side - 1)).any(1)
    radii = np.full((cluster_count, 1, 1), _RADIUS)
    log_densities = block.compute_log_posterior(radii * grid)
    for _ in range(_MAX_EXPANSIONS):
        if not len(outlying := np.flatnonzero(_normalize_densities(log_densities) @ is_outer > _NEGLIGIBLE_MASS)):
            break
        radii[outlying] *= _RADIUS_FACTOR
        log_densities[outlying] = block.select_clusters(outlying).compute_log_posterior(radii[outlying] * grid)
    return radii * grid, log_densities, (2 * radii[:, 0] / side).repeat(dimension, 1)


def _select_roughest_axis(block: ClusterBlock, nodes: Array, widths: Array) -> Array:
    """Return the indicators, (clusters, effects), of the axis along which the log-density curves most within a cell."""
    identity = np.eye(widths.shape[1])
    if len(identity) == 1:
        return np.ones(widths.shape)
    offsets = 0.5 * np.vstack([0 * identity[:1], identity, -identity]) * widths[:, None]
    probes = nodes[:, None, (_PROBE_FRACTIONS * nodes.shape[1]).astype(np.intp)] + offsets[:, :, None]
    values = block.compute_log_posterior(probes.reshape(len(nodes), -1, len(identity))).reshape(probes.shape[:3])
    center, forward, backward = np.split(values, [1, 1 + len(identity)], axis=1)
    return identity[np.abs(forward + backward - 2 * center).sum(2).argmax(1)]
