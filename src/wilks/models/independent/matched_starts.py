"""Starting values for a location-scale family with shapes: a grid of shapes, each matched to quantiles of the data."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from wilks.families.family import Family, Values
from wilks.families.ranges import Range
from wilks.models.density_properties import find_location_parameters, find_scale_parameters
from wilks.models.parametrization import Parametrization
from wilks.numerics.arrays import Array
from wilks.optimize.multistart import generate_quasirandom_points

_LEVELS = np.array([0.005, 0.15, 0.85, 0.995])
"""The first and last are matched to the sample extremes, which keeps the data inside a bounded support."""
_LOWER_INDICES, _UPPER_INDICES = [1, 0, 1, 0], [2, 2, 3, 3]
"""The pairs of `_LEVELS` that determine a location and a scale."""
_GRID_SIZES = (1, 16, 48, 96)
"""Sets of shape values, by the number of shapes."""
_DRAW_COUNT = 1000
"""Enough for five draws beyond the extreme levels."""


def generate_matched_candidates(parametrization: Parametrization, x: Array) -> Array | None:
    """Return (parameters, groups, shape values, matches) candidates, or None without one free location and scale.

    Each row of `x` has a group's minimum, its maximum, and then evenly spaced quantiles.
    """
    if (grid := _build_shape_grid(parametrization)) is None:
        return None
    shapes, standard = grid
    (location_name,), (scale_name,) = find_location_parameters(parametrization), find_scale_parameters(parametrization)
    observed = x[:, None, [0, *(2 + (_LEVELS[1:3] * (x.shape[1] - 2)).astype(int)), 1]]
    lower, standard_lower = observed[..., _LOWER_INDICES], standard[:, _LOWER_INDICES]
    width = observed[..., _UPPER_INDICES] - lower
    scale = np.where(width > 0, width, 1.0) / (standard[:, _UPPER_INDICES] - standard_lower)
    values = shapes | {location_name: lower - scale * standard_lower, scale_name: scale}
    return np.array(np.broadcast_arrays(*(values[name] for name in parametrization.links)))


def generate_shape_grid(parametrization: Parametrization) -> dict[str, Array]:
    """Return quasirandom values of each free parameter that is neither a location nor a scale."""
    excluded = *find_location_parameters(parametrization), *find_scale_parameters(parametrization)
    names = [name for name in parametrization.links if name not in excluded]
    unit_points = generate_quasirandom_points(max(len(names), 1), _GRID_SIZES[min(len(names), 3)])
    return {name: _map_to_range(parametrization.links[name], u) for name, u in zip(names, unit_points, strict=False)}


@lru_cache(maxsize=256)
def _build_shape_grid(parametrization: Parametrization) -> tuple[dict[str, Array], Array] | None:
    """Return a column of values for each shape, and the quantiles at `_LEVELS` with location 0 and scale 1."""
    family, fixed_values = parametrization.family, parametrization.public_family.fixed_parameters
    locations, scales = find_location_parameters(parametrization), find_scale_parameters(parametrization)
    has_known_constants = family.columns == ("x",) and parametrization.fixed_parameters == fixed_values.keys()
    if len(locations) != 1 or len(scales) != 1 or family.discrete or not has_known_constants:
        return None
    shapes = {name: row[:, None] for name, row in generate_shape_grid(parametrization).items()}
    location = np.zeros((max(map(len, shapes.values()), default=1), 1))
    values = {**fixed_values, **shapes, locations[0]: location, scales[0]: 1.0}
    quantiles = _approximate_quantiles(family, values)
    is_valid = (np.diff(quantiles) > 0).all(1) & np.isfinite(quantiles).all(1)
    valid_shapes = {name: column[is_valid] for name, column in shapes.items()}
    return (valid_shapes, quantiles[is_valid]) if is_valid.any() else None


def _approximate_quantiles(family: Family, values: Values) -> Array:
    """Return (sets of `values`, `_LEVELS`) quantiles: from random draws if there is a sampler, which is faster."""
    if not family.shortcuts.draw:
        return np.asarray(family.evaluate_formula("quantile", values, _LEVELS))
    rng, rows = np.random.default_rng(0), np.hstack(np.broadcast_arrays(*values.values()))
    draws = [family.draw_variates(dict(zip(values, row, strict=True)), _DRAW_COUNT, rng) for row in rows]
    return np.quantile(draws, _LEVELS, axis=1).T


def _map_to_range(bounds: Range, unit_values: Array) -> Array:
    """Map (0, 1) to the usual values of a shape: about -7 to 7, 0.2 to 40 from an endpoint, or odds of 0.07 to 14."""
    steps = 2.65 * (2 * unit_values - 1)
    if bounds.link == "identity":
        return np.sinh(steps)
    return np.asarray(bounds.apply_step(bounds.typical_value, steps + (bounds.link == "log")))
