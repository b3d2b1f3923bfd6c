"""The quantiles of any target, from the posterior mass on a grid. Groups are on the first axis, as in the grid."""

from __future__ import annotations

from functools import cache

import numpy as np

from wilks.families.family import Bounds
from wilks.families.ranges import Range
from wilks.inference.posterior.grid import PosteriorGrid
from wilks.inference.wald import build_link_transform
from wilks.models.target import Target
from wilks.numerics.arrays import Array
from wilks.numerics.tolerances import TINY

_SUBDIVISION_COUNT = 6
"""Subintervals between adjacent nodes: enough that a uniform density on each adds less error than the grid has."""
_MIN_MASS = 1e-9
"""A one-dimensional slice with less mass than this cannot move a quantile, and is skipped."""
_MAX_UNDEFINED_MASS = 1e-4
"""A target may be undefined on as much mass as the grid itself may omit in its tails."""
_MIN_SPACING = 1e-9
"""The relative spacing that separates equal values, so that every subinterval has a finite density."""
_MAX_ARCSINH = 40.0
"""On the arcsinh scale, this represents an infinite value."""


def compute_grid_quantiles(grid: PosteriorGrid, target: Target, bounds: Bounds, levels: Array) -> Array:
    """Return the quantiles, (levels, groups); NaN where the target is undefined on part of the posterior."""
    mass, count, link = grid.mass, len(grid.groups), build_link_transform(Range(*bounds))
    values = target.compute_value(grid.point.reshape(len(grid.point), -1), np.repeat(grid.groups, mass[0].size))
    values, flat_mass = link.forward(np.clip(values, *bounds)).reshape(count, -1), mass.reshape(count, -1)
    is_undefined = np.where(np.isnan(values), flat_mass, 0.0).sum(1) > _MAX_UNDEFINED_MASS

    # On the arcsinh scale the target changes evenly from node to node, even in the tails.
    center, scale = _compute_location_and_scale(values, flat_mass)
    values = np.clip(np.nan_to_num(np.arcsinh((values - center) / scale)), -_MAX_ARCSINH, _MAX_ARCSINH).reshape(
        mass.shape
    )
    # The distribution function is a smooth sum over slices along the axis in which the target changes most.
    variations = [
        (np.abs(np.gradient(values, axis=axis)) * mass).reshape(count, -1).sum(1) for axis in range(1, mass.ndim)
    ]
    steepest_axes, result = 1 + np.argmax(variations, axis=0), np.empty((count, len(levels)))
    for axis in np.unique(steepest_axes):
        mask = steepest_axes == axis
        slices = (
            np.moveaxis(array[mask], axis, -1).reshape(mask.sum(), -1, mass.shape[-1]) for array in (values, mass)
        )
        result[mask] = _compute_slice_quantiles(levels, *slices)
    quantiles = np.where(np.abs(result) < _MAX_ARCSINH - 1, center + scale * np.sinh(result), result * np.inf)
    return np.where(is_undefined, np.nan, link.inverse(quantiles).T)


def _compute_location_and_scale(values: Array, mass: Array) -> tuple[Array, Array]:
    """Return each group's weighted median and interdecile range of the finite `values`."""
    order = np.argsort(values, axis=1)
    cdf = np.take_along_axis(np.where(np.isfinite(values), mass, 0.0), order, 1).cumsum(1)
    ranks = np.array([(cdf < level * cdf[:, -1:]).sum(1) for level in (0.1, 0.5, 0.9)]).T
    low, median, high = np.nan_to_num(np.take_along_axis(values, np.take_along_axis(order, ranks, 1), 1).T[:, :, None])
    return median, np.where(high > low, high - low, np.maximum(_MIN_SPACING * np.abs(median), TINY))


@cache
def _build_cubic_interpolation_matrix(offset: float) -> Array:
    """Return the weights, (4, subdivisions), from four consecutive nodes to points between the middle two."""
    abscissas = (np.arange(_SUBDIVISION_COUNT) + offset) / _SUBDIVISION_COUNT
    return np.linalg.solve(np.vander([-1.0, 0, 1, 2]).T, np.vander(abscissas, 4).T)


def _interpolate_cubic(values: Array, offset: float) -> Array:
    """Interpolate along the last axis, at the fraction `offset` of each subinterval."""
    padded = np.concatenate([values[..., :1], values, values[..., -1:]], axis=-1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 4, axis=-1)
    return (windows.reshape(-1, 4) @ _build_cubic_interpolation_matrix(offset)).reshape(*values.shape[:-1], -1)


def _compute_slice_quantiles(levels: Array, values: Array, mass: Array) -> Array:
    """Return quantiles from arrays (groups, slices, nodes), with a uniform density on each subinterval of a slice."""
    if (values == values[:, :1]).all():
        values, mass = values[:, :1], mass.sum(1, keepdims=True)
    count, is_used = len(mass), (mass.sum(-1) > _MIN_MASS).any(0) | (np.arange(mass.shape[1]) == 0)
    values, mass = values[:, is_used], mass[:, is_used]
    # The fourth root of a Gaussian curve is a wider one, which cubics approximate closely.
    fine_mass = np.square(np.square(_interpolate_cubic(np.sqrt(np.sqrt(mass)), 0.5)))
    fine_mass *= np.nan_to_num(mass.sum(-1) / fine_mass.sum(-1))[..., None]
    knots = np.concatenate([_interpolate_cubic(values, 0.0), values[..., -1:]], axis=-1)
    knots += _MIN_SPACING * np.arange(knots.shape[-1])
    # The target's density jumps at the knots, so two cumulative sums give its distribution function.
    density = np.nan_to_num(fine_mass / np.diff(knots), posinf=0, neginf=0)
    jumps, knots = np.diff(density, prepend=0, append=0).reshape(count, -1), knots.reshape(count, -1)
    order = np.argsort(knots, axis=1)
    knots = np.take_along_axis(knots, order, 1)
    cdfs = (np.take_along_axis(jumps, order, 1).cumsum(1)[:, :-1] * np.diff(knots)).cumsum(1)
    return np.array([np.interp(levels * cdf[-1], cdf, x[1:]) for cdf, x in zip(cdfs, knots, strict=True)])
