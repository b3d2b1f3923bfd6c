"""Adaptive quadrature of a posterior in one to three coordinates, which extends or refines a grid until it is accurate.

Groups are on the first axis, as in `adaptive_grid`.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from wilks.inference.posterior.adaptive_grid import DEFAULT_EXTENT, MAX_EXTENT, AdaptiveGrid, expand_axes, logsumexp
from wilks.inference.posterior.density import PosteriorDensity
from wilks.inference.posterior.mode import PosteriorMode
from wilks.inference.posterior.propriety import is_improper
from wilks.numerics.arrays import Array
from wilks.numerics.progress import track_progress

MAX_GRID_DIMENSION = 3
_NODE_COUNTS = {1: (257, 1025, 4097), 2: (49, 97, 193, 385), 3: (33, 65, 97)}
"""By dimension, the successive numbers of nodes on each axis."""
_PILOT_NODE_COUNT = 17
"""A grid in three dimensions is first aligned with this many nodes, at a sixth of the cost of each iteration."""
_NODES_PER_CHUNK = 2**16
"""Bounds the memory of a batch of groups."""
_MAX_DISCRETIZATION_ERROR, _MAX_TAIL_MASS = 0.01, 1e-4
"""These keep a 95% limit within 1% of the half-width. The first bounds an estimate that far exceeds the true error."""


class PosteriorStatus(IntEnum):
    """The outcome of computing one group's posterior."""

    OK = 0
    IMPROPER = 1
    FAILED = 2


class PosteriorGrid(NamedTuple):
    """The nodes, (coordinates, groups, nodes, ...), and their posterior mass, for groups with the same node count."""

    groups: Array
    point: Array
    mass: Array
    status: Array


def integrate_posterior(
    density: PosteriorDensity, mode: PosteriorMode, groups: Array, has_kinks: bool
) -> Iterator[PosteriorGrid]:
    """Yield grids that together cover `groups`. A density with kinks skips the coarsest node count."""
    node_counts = _NODE_COUNTS[density.dimension][has_kinks:]
    for chunk in track_progress(_split_into_chunks(groups, node_counts[0] ** density.dimension), "Posteriors"):
        # A few probes show most improper posteriors, whose grids would spend every iteration following the tail.
        if len(improper := chunk[(is_excluded := is_improper(density, mode.point[:, chunk], chunk))]):
            status = np.full(len(improper), PosteriorStatus.IMPROPER)
            yield PosteriorGrid(improper, mode.point[:, improper, None], np.ones((len(improper), 1)), status)
        if len(others := chunk[~is_excluded]):
            grid = _build_grid(density, mode, others, node_counts[0], DEFAULT_EXTENT)
            yield from _integrate_chunk(grid, mode, node_counts)


def _build_grid(
    density: PosteriorDensity, mode: PosteriorMode, groups: Array, node_count: int, extent: float
) -> AdaptiveGrid:
    """Return a grid with `node_count` nodes, which in three dimensions starts from the alignment of a coarser one."""
    if density.dimension < MAX_GRID_DIMENSION:
        return AdaptiveGrid(density, mode, groups, node_count, extent)
    pilot = AdaptiveGrid(density, mode, groups, _PILOT_NODE_COUNT, extent)
    pilot.adapt_nodes()
    return pilot.build_refinement(np.arange(len(groups)), node_count)


def _split_into_chunks(groups: Array, node_count: int) -> list[Array]:
    size = max(1, _NODES_PER_CHUNK // node_count)
    return [groups[start : start + size] for start in range(0, len(groups), size)]


def _integrate_chunk(grid: AdaptiveGrid, mode: PosteriorMode, node_counts: tuple[int, ...]) -> Iterator[PosteriorGrid]:
    """Yield the groups that are finished at the first of `node_counts`, and retry the others."""
    density, groups = grid.density, grid.groups
    point, log_mass, converged = grid.adapt_nodes()
    interior: Any = (..., *[slice(1, -1)] * density.dimension)
    mass = np.exp(log_mass - expand_axes(logsumexp(log_mass.reshape(len(groups), -1)), log_mass))[interior]
    tail_mass, improper = grid.estimate_tail_mass(log_mass)
    # A grid that fails to converge shows divergence only where it follows a ridge.
    improper &= converged | grid.has_ridges
    # The mass of a proper posterior would have come to rest where the grid could align with it.
    improper |= grid.has_escaped & ~converged
    is_truncated, error = ~improper & ~(tail_mass < _MAX_TAIL_MASS), _estimate_discretization_error(mass)
    needs_extension = is_truncated & converged & (grid.extent < MAX_EXTENT)
    can_refine = (len(node_counts) > 1) & (converged | (density.dimension < MAX_GRID_DIMENSION))
    needs_refinement = can_refine & ~improper & ~is_truncated & ~(converged & (error < _MAX_DISCRETIZATION_ERROR))
    failed = is_truncated | ~converged | ~(error < 3 * _MAX_DISCRETIZATION_ERROR)
    improper |= failed & grid.has_escaped & ~needs_extension & ~needs_refinement
    status = np.where(improper, PosteriorStatus.IMPROPER, np.where(failed, PosteriorStatus.FAILED, PosteriorStatus.OK))
    if (finished := ~needs_extension & ~needs_refinement).any():
        yield PosteriorGrid(groups[finished], point[interior][:, finished], mass[finished], status[finished])
    if needs_extension.any():
        extended = _build_grid(density, mode, groups[needs_extension], node_counts[0], MAX_EXTENT)
        yield from _integrate_chunk(extended, mode, node_counts)
    if needs_refinement.any():
        for indices in _split_into_chunks(np.flatnonzero(needs_refinement), node_counts[1] ** density.dimension):
            yield from _integrate_chunk(grid.build_refinement(indices, node_counts[1]), mode, node_counts[1:])


def _estimate_discretization_error(mass: Array) -> Array:
    """Return the largest difference, over the axes, between the mass on the even nodes and on the odd ones."""
    max_error = np.zeros(len(mass))
    while mass.ndim > 1:
        difference = np.abs(mass[..., ::2].sum(-1) - mass[..., 1::2].sum(-1))
        max_error, mass = np.maximum(max_error, difference.reshape(len(mass), -1).sum(1)), mass.sum(-1)
    return max_error
