"""The range of an irregular target of two or three linear forms over their joint confidence region.

One profile path cannot follow a target that has a kink, an end of its domain or several branches near the estimate, as
`maximum(a, b)`, `sqrt(a) + b` and `a * b` may. The limits of linear combinations are regular, and trace the region's
boundary. That is interpolated, and the target is then searched over the region without derivatives.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import product

import numpy as np

from wilks.inference.inverter import invert_statistic
from wilks.inference.path_statistic import Statistic
from wilks.inference.target_composition import find_denominators, list_own_nodes
from wilks.inference.targets import Quantity
from wilks.models.simulation.replicates import IS_SIMULATING
from wilks.models.solution import Solution
from wilks.models.target import Target
from wilks.numerics.arrays import Array
from wilks.numerics.roots import find_root
from wilks.optimize.diagnosis import Status
from wilks.optimize.profile_path import Maximum, ProfilePath
from wilks.symbolic.cost import needs_quadrature
from wilks.symbolic.functions import absolute, floor, less, sign
from wilks.symbolic.graph import Call, Expr, Number, Symbol, get_terms, traverse_graph

_StatisticBuilder = Callable[[Solution, ProfilePath], Statistic]

_GRID_SIZES, _DIRECTION_COUNTS, _DEGREE = {2: 65, 3: 15}, {2: 24, 3: 96}, 7
"""By the number of forms: the points on each axis of the first search, and the limits that a polynomial fits."""
_PROBE_RADII = np.arange(1, 9) / 2
"""In standard errors: where the target's gradient is inspected. The largest is beyond a 99.99% limit."""
_MAX_KINK_COSINE = 1 - 1e-9
"""The gradient of a target with a kink has turned if its cosine with that at the estimate is below this."""
_NONSMOOTH_FUNCTIONS = (absolute, floor, less, sign)
_REFINEMENTS, _VALUE_TOLERANCE = 32, 1e-8
"""Halvings of the grid, which leave about this error relative to the spread of the target over the region."""
_MIN_DIVERGENCE = 0.05
"""A target that changes by this fraction of that spread in the second half of the refinements is unbounded."""
_MAX_CRITICAL_VALUE, _CRITICAL_VALUE_TOLERANCE = 8.3, 1e-5
"""Beyond the first, a p-value is below the rounding error of 1."""
_MAX_CHUNK_PROBLEMS = 128
"""Bounds the memory of the first search."""


@lru_cache(maxsize=2)
def _generate_directions(size: int) -> Array:
    """Return evenly spread unit vectors, (size, directions): on a circle, or on a Fibonacci spiral."""
    fractions = (np.arange(count := _DIRECTION_COUNTS[size]) + 0.5) / count
    if size == 2:
        return np.array([np.cos(2 * np.pi * fractions), np.sin(2 * np.pi * fractions)])
    heights, angles = 2 * fractions - 1, np.pi * (1 + 5**0.5) * np.arange(count)
    return np.array([*(np.sqrt(1 - heights**2) * [np.cos(angles), np.sin(angles)]), heights])


@lru_cache(maxsize=2)
def _list_exponents(size: int) -> Array:
    """Return the monomials, (size, count), of which each polynomial on the unit sphere is one combination."""
    return np.array(
        [each for each in product(range(_DEGREE + 1), repeat=size) if sum(each) <= _DEGREE and each[0] < 2]
    ).T


def _build_basis(points: Array) -> Array:
    """Return the monomials in the direction of `points`, (size, ...), on a new last axis."""
    length = np.maximum(np.sqrt((points**2).sum(0)), np.finfo(float).tiny)
    powers = np.polynomial.polynomial.polyvander(points / length, _DEGREE)
    basis: Array = np.prod([each[..., k] for each, k in zip(powers, _list_exponents(len(points)), strict=True)], axis=0)
    return basis


def _generate_grid(size: int, count: int) -> Array:
    """Return `count` points from -1 to 1 on each of `size` axes: (size, points)."""
    return np.linspace(-1, 1, count)[np.indices((count,) * size).reshape(size, -1)]


def _compute_interquartile_range(values: Array) -> Array:
    """Return that of the entries of each row that are not NaN, which sort last."""
    ranks = np.outer((~np.isnan(values)).sum(1), [0.25, 0.75]).astype(np.intp)
    spread: Array = np.diff(np.take_along_axis(np.sort(values), ranks, 1))[:, 0]
    return spread


def _select_forms(target: Target) -> Array:
    """Return the linear forms of the coordinates that occur in `target`."""
    matrix = np.eye(len(target.forms)) if target.matrix is None else target.matrix
    return matrix[[name in target.expr.free_names for name in target.forms]]


def _compute_axes(forms: Array, covariance: Array) -> Array:
    """Return combinations of `forms` that are uncorrelated with unit variance: (groups, forms, coordinates)."""
    variances, vectors = np.linalg.eigh(forms @ covariance.T @ forms.T)
    axes: Array = vectors.mT @ forms / np.sqrt(variances)[..., None]
    return axes


def _is_affine(expr: Expr) -> bool:
    return all(isinstance(term, Symbol | Number) for term, _ in get_terms(expr))


def find_irregular_groups(solution: Solution, quantity: Quantity) -> Array:
    """Return where an expression is undefined, has a kink or turns by a right angle within a few standard errors."""
    is_irregular = np.zeros(len(solution.status), dtype=bool)
    nodes = list_own_nodes(solution.model, quantity)
    # The path of a ratio is regular up to its pole, which `infinite_limits` handles.
    if not nodes or needs_quadrature(quantity.expr) or any(map(_is_affine, find_denominators(quantity.expr))):
        return is_irregular
    forms = _select_forms(target := quantity.compile_target(solution.model))
    groups = np.flatnonzero(solution.status == Status.OK)
    if len(forms) not in _GRID_SIZES or np.linalg.matrix_rank(forms) < len(forms) or not len(groups):
        return is_irregular
    steps = (axes := _compute_axes(forms, covariance := solution.covariance[..., groups])) @ covariance.T
    offsets = np.hstack([0 * axes[0, :, :1], *(radius * _generate_directions(len(forms)) for radius in _PROBE_RADII)])
    points = solution.point[:, groups, None] + np.einsum("gkc,kn->cgn", steps, offsets)
    values, gradients = target.compute_value_and_gradient(
        points.reshape(len(points), -1), groups.repeat(points.shape[2])
    )
    gradients = np.einsum("gkc,cgn->kgn", steps, gradients.reshape(points.shape))
    gradients /= np.sqrt((gradients**2).sum(0))
    has_kinks = any(isinstance(node, Call) and node.function in _NONSMOOTH_FUNCTIONS for node in nodes)
    has_turned = ~((gradients * gradients[..., :1]).sum(0) > (_MAX_KINK_COSINE if has_kinks else 0.0))
    # A smooth function of distribution functions has one branch, on which r* also allows for its curvature.
    has_turned &= has_kinks or nodes.issuperset(traverse_graph(quantity.expr))
    is_undefined = np.isnan(values).reshape(has_turned.shape)
    is_irregular[groups] = (has_turned | is_undefined).any(1) & ~is_undefined[:, 0]
    return is_irregular


class _RegionRange:
    """The limits and the statistic of `target`. Both are NaN where the region is unbounded."""

    def __init__(self, maximum: Maximum, target: Target, build_statistic: Callable[[ProfilePath], Statistic]) -> None:
        self.maximum, self.target, self.build_statistic = maximum, target, build_statistic
        self.forms = _select_forms(target)

    def find_limits(self, critical_values: Array, groups: Array) -> tuple[Array, Array]:
        """Return the least value for a positive critical value and else the greatest, with the target's spread."""
        results = np.full((2, len(groups)), np.nan)
        for start in range(0, len(groups), _MAX_CHUNK_PROBLEMS):
            chunk = slice(start, start + _MAX_CHUNK_PROBLEMS)
            boundary = self._fit_boundary(np.abs(critical_values[chunk]), groups[chunk])
            results[:, chunk] = self._search_region(boundary, -np.sign(critical_values[chunk]), groups[chunk])
        return results[0], results[1]

    def compute_statistic(self, values: Array, groups: Array) -> Array:
        """Return the critical value at which a limit reaches `values`."""
        signs = np.sign(values - self.target.compute_value(self.maximum.point[:, groups], groups))

        def compute_residual(sizes: Array, indices: Array) -> Array:
            limits, spread = self.find_limits(-signs[indices] * sizes, groups[indices])
            residual: Array = signs[indices] * (limits - values[indices]) + _VALUE_TOLERANCE * spread
            return residual

        sizes = find_root(
            compute_residual, 0.0, _MAX_CRITICAL_VALUE, 2 * np.abs(signs), absolute_tolerance=_CRITICAL_VALUE_TOLERANCE
        )
        is_reached = ~(sizes > _MAX_CRITICAL_VALUE - 2 * _CRITICAL_VALUE_TOLERANCE)
        return np.where(signs == 0, 0.0, -signs * np.where(is_reached, sizes, np.inf))

    def _fit_boundary(self, sizes: Array, groups: Array) -> Array:
        """Return the coefficients of `_build_basis` for the step to the boundary: (problems, basis, coordinates)."""
        directions = _generate_directions(len(self.forms))
        combinations = directions.T @ _compute_axes(self.forms, self.maximum.covariance[..., groups])
        count, flat = combinations.shape[1], combinations.reshape(-1, combinations.shape[2])
        path = ProfilePath(self.maximum, list(flat), np.arange(len(flat)), groups.repeat(count))
        search = invert_statistic(path, self.build_statistic(path), -sizes.repeat(count))
        steps = np.where(search.open_direction == 0, search.point - path.argmax, np.nan)
        coefficients: Array = np.linalg.pinv(_build_basis(directions)) @ steps.T.reshape(combinations.shape)
        return coefficients

    def _search_region(self, boundary: Array, signs: Array, groups: Array) -> tuple[Array, Array]:
        """Return the extremum of `signs` on a grid that is refined around its best point, and the target's spread.

        A second search keeps to the boundary, since the first can stall on a ridge that leads there.
        """
        size, min_lengths = len(self.forms), np.array([0.0, 1.0])[:, None, None]

        def evaluate_grid(grid: Array) -> Array:
            lengths = np.clip(np.sqrt((grid**2).sum(0)), min_lengths, 1.0)
            points = self.maximum.point[:, groups].T[:, None] + lengths[..., None] * (_build_basis(grid) @ boundary)
            indices = np.broadcast_to(groups[:, None], points.shape[:-1])
            values = self.target.compute_value(points.reshape(-1, points.shape[-1]).T, indices.ravel())
            return signs[:, None] * values.reshape(indices.shape)

        grid, stencil = (_generate_grid(size, count)[:, None, None] for count in (_GRID_SIZES[size], 5))
        values = evaluate_grid(grid)
        spread = _compute_interquartile_range(values[0]) / 2
        history = []
        for refinement in range(_REFINEMENTS):
            best = np.fmax(values, -np.inf).argmax(-1)[None, ..., None]
            history.append(np.fmax.reduce(values, axis=(0, 2)))
            grid = np.take_along_axis(grid, best, -1) + stencil * (4 / (_GRID_SIZES[size] - 1) / 2**refinement)
            values = evaluate_grid(grid)
        extrema = np.where(np.abs(history[-1]) < _VALUE_TOLERANCE * spread, 0.0, history[-1])
        is_unbounded = (extrema - history[_REFINEMENTS // 2] > _MIN_DIVERGENCE * spread) & (spread > 0)
        return signs * np.where(is_unbounded, np.inf, extrema) + 0.0, spread


def _iterate_regions(
    solution: Solution, maximum: Maximum, quantities: Sequence[Quantity], build_statistic: _StatisticBuilder
) -> Iterator[tuple[int, Array, _RegionRange]]:
    """Yield the index of each quantity that is irregular in some groups, those groups, and its search."""
    for index, quantity in enumerate(quantities):
        if len(groups := np.flatnonzero(find_irregular_groups(solution, quantity))):
            target = quantity.compile_target(solution.model)
            yield index, groups, _RegionRange(maximum, target, partial(build_statistic, solution))


def find_limits(
    solution: Solution,
    maximum: Maximum,
    quantities: Sequence[Quantity],
    build_statistic: _StatisticBuilder,
    critical_values: Array,
) -> Array:
    """Return the limits at `critical_values`, (quantities, 2, groups), or NaN where a profile path is needed."""
    limits = np.full(critical_values.shape, np.nan)
    for index, groups, region in _iterate_regions(solution, maximum, quantities, build_statistic):
        own_limits = region.find_limits(critical_values[index][:, groups].ravel(), np.tile(groups, 2))[0]
        limits[index][:, groups] = own_limits.reshape(2, -1)
    return limits


def compute_statistics(
    solution: Solution,
    maximum: Maximum,
    quantities: Sequence[Quantity],
    build_statistic: _StatisticBuilder,
    values: Array,
) -> Array:
    """Return the statistics at `values`, (quantities, groups), or NaN where a profile path is needed."""
    statistics = np.full((len(quantities), len(values)), np.nan)
    if IS_SIMULATING.get():  # A dozen searches for each replicate of a bootstrap would take minutes.
        return statistics
    for index, groups, region in _iterate_regions(solution, maximum, quantities, build_statistic):
        statistics[index, groups] = region.compute_statistic(values[groups], groups)
    return statistics
