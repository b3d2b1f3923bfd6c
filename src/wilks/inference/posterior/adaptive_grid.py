"""A nested quadrature grid that adapts to a posterior.

Each node of an outer axis has its own one-dimensional subgrid on the next axis, centered and scaled to the conditional
distribution there, so the grid follows curved ridges and funnels. A subgrid is uniform near its center, sparser in
the tails, and denser near constraints. Unlike elsewhere, groups are on the first axis, before the grid's axes.
"""

from __future__ import annotations

import copy

import numpy as np

from wilks.inference.posterior.constraints import Constraint
from wilks.inference.posterior.density import PosteriorDensity
from wilks.inference.posterior.mode import PosteriorMode
from wilks.inference.posterior.parameter_roles import detect_parameter_roles
from wilks.inference.posterior.propriety import MIN_DECAY, has_nondecaying_tail
from wilks.models.capabilities import SupportsRows
from wilks.numerics.arrays import Array
from wilks.numerics.roots import find_threshold
from wilks.numerics.special import expit, softplus
from wilks.numerics.tolerances import TINY
from wilks.symbolic.graph import make_symbol

_INITIAL_ITERATIONS, _REFINEMENT_ITERATIONS = (40, 6), (20, 2)
"""The most realignments, and those forced by a tail that does not decay, of a new grid and of a refined one."""
_LINEAR_COEFFICIENT, _TAIL_EXPONENT = 2.7, 11
"""For t uniform on (-1, 1), nodes lie at sinh(linear * t + tail * t ** exponent) widths; `tail` sets the extent."""
DEFAULT_EXTENT, MAX_EXTENT = 25.0, 250.0
"""The extent of a subgrid on a link scale. Formulas may cancel far out, so the second is only for heavy tails."""
_IDENTITY_EXTENT = 1e5
"""The extent of a subgrid on the identity scale, in widths."""
_MAX_LOG_MASS_DROP = 100.0
"""Further below the total than this, the log-mass of a subgrid is too inaccurate to show how a tail decays."""
_MAX_MISALIGNMENT, _MAX_MISALIGNED_MASS = 0.4, 1e-3
"""A subgrid is misaligned if its center (in widths) or log-width is off by the first. Those may hold the second."""
_ESCAPE_LINK_DISTANCE, _ESCAPE_DISTANCE = 12.0, 1e4
"""The distance from the mode at which a node is distant: on a link scale, or else in standard deviations."""
_BOUNDARY_TOLERANCE = 1e-15
"""In standard deviations: a constraint is located to rounding error, since the density may jump there."""


def expand_axes(values: Array, like: Array) -> Array:
    """Append axes of length 1 to `values`, so that it broadcasts against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def logsumexp(log_mass: Array) -> Array:
    """Return the log of the total mass along the last axis."""
    maximum = np.nan_to_num(log_mass.max(-1), neginf=0.0)
    return maximum + np.log(np.exp(log_mass - maximum[..., None]).sum(-1))


def _order_axes(density: PosteriorDensity) -> list[int]:
    """Return the coordinates, outermost first: shapes, scales, then locations, whose conditionals are simplest."""
    model = density.model
    if not isinstance(model, SupportsRows) or model.covariate_parameters:
        return sorted(range(density.dimension), key=lambda axis: density.max_step[axis, 0])
    family, links = model.parametrization.family, model.parametrization.links
    location, scale = detect_parameter_roles(family)
    # A threshold is outermost, since the family is regular given its value.
    is_threshold = any(endpoint is make_symbol(str(location)) for endpoint in family.support)
    depths = {name: int(is_threshold and link.link == "identity") for name, link in links.items()}
    depths |= {str(scale): 1, str(location): -1 if is_threshold else 2}
    return sorted(range(density.dimension), key=[depths[name] for name in links].__getitem__)


class AdaptiveGrid:
    """`centers[depth]` and `widths[depth]` describe the subgrids of `axes[depth]`: one for each outer node."""

    def __init__(
        self, density: PosteriorDensity, mode: PosteriorMode, groups: Array, node_count: int, extent: float
    ) -> None:
        self.density, self.groups, self.extent = density, groups, extent
        self.has_ridges = isinstance(model := density.model, SupportsRows) and model.dataset.is_truncated
        self.has_ridges |= bool(model.covariate_parameters)
        """Whether the grid may follow diverging coefficients, or distributions that leave the truncation interval."""
        self.axes = axes = _order_axes(density)
        self.has_link = density.max_step[axes, 0] < np.inf
        self.unit_nodes = np.linspace(-1, 1, node_count)
        self.start = mode.point[:, groups]
        self.has_escaped = np.zeros(len(groups), dtype=bool)
        """Whether, under an improper prior, most of the mass was at distant nodes in some iteration."""
        self.has_diverged = np.zeros(len(groups), dtype=bool)
        """Whether such a grid has also followed a ridge with a tail that does not decay, for too many iterations."""
        self.cholesky = np.linalg.cholesky(mode.covariance[..., groups][axes][:, axes].transpose(2, 0, 1))
        self.constraints: list[list[Constraint]] = [[] for _ in axes]
        for constraint in density.constraints:
            self.constraints[max(map(axes.index, constraint.coordinate_indices))].append(constraint)
        self.centers: list[Array] = []
        self.widths: list[Array] = []
        self.nodes: list[Array] = []
        self.constraint_masks: list[Array] = []
        """Whether each subgrid ends at a constraint, below and above."""

    def build_refinement(self, indices: Array, node_count: int) -> AdaptiveGrid:
        """Return the grid of `groups[indices]` with `node_count` nodes, which starts from this grid's alignment."""
        grid = copy.copy(self)
        grid.groups, grid.start, grid.cholesky = self.groups[indices], self.start[:, indices], self.cholesky[indices]
        grid.centers, grid.widths, grid.nodes = (
            [array[indices] for array in arrays] for arrays in (self.centers, self.widths, self.nodes)
        )
        grid.unit_nodes, grid.has_escaped = np.linspace(-1, 1, node_count), self.has_escaped[indices]
        grid.has_diverged = self.has_diverged[indices]
        return grid

    def adapt_nodes(self) -> tuple[Array, Array, Array]:
        """Align the subgrids with their conditionals. Return the nodes, their log-mass, and which groups converged."""
        active = np.ones(len(self.groups), dtype=bool)
        log_mass = np.empty((len(self.groups), *[len(self.unit_nodes) + 2] * len(self.axes)))
        max_iterations, tail_check_iterations = _REFINEMENT_ITERATIONS if self.nodes else _INITIAL_ITERATIONS
        divergence_counts, is_converged = np.zeros(len(active)), ~active
        for iteration in range(max_iterations):
            log_weight = self._update_nodes()
            point = self._build_points(self.nodes)
            active_points = point[:, active].reshape(len(point), -1)
            values = self.density.compute_log_density(active_points, np.repeat(self.groups[active], log_mass[0].size))
            log_mass[active] = np.fmax(values.reshape(-1, *log_mass.shape[1:]) + log_weight[active], -np.inf)
            if not self.density.prior.is_proper:
                self.has_escaped |= self._compute_distant_mass(log_mass) > 0.5
            # Distant subgrids hold no mass and are seldom aligned, so a tail that seems not to decay is realigned.
            is_diverging = self.estimate_tail_mass(log_mass)[1]
            divergence_counts = np.where(is_diverging, divergence_counts + 1, divergence_counts * self.has_escaped)
            needs_tail_check = active & is_diverging & (iteration < tail_check_iterations)
            is_misaligned = self._realign_subgrids(log_mass, needs_tail_check, active)
            is_converged |= active & ~is_misaligned
            is_on_ridge = is_misaligned & self.has_ridges & (divergence_counts >= 2 * tail_check_iterations)
            self.has_diverged |= is_on_ridge & self.has_escaped
            active = is_misaligned & ~is_on_ridge & ~self.has_diverged
            if not active.any():
                break
        return point, log_mass, is_converged

    def _compute_distant_mass(self, log_mass: Array) -> Array:
        """Return the fraction of each group's mass at nodes that are distant from the mode in some coordinate."""
        sds, is_distant = np.linalg.norm(self.cholesky, axis=2).T, np.zeros(len(log_mass), dtype=bool)
        for nodes, start, has_link, sd in zip(self.nodes, self.start[self.axes], self.has_link, sds, strict=True):
            max_distance = _ESCAPE_LINK_DISTANCE if has_link else expand_axes(_ESCAPE_DISTANCE * sd, nodes)
            is_distant = is_distant[..., None] | (np.abs(nodes - expand_axes(start, nodes)) > max_distance)
        distant, total = (
            logsumexp(values.reshape(len(log_mass), -1))
            for values in (np.where(is_distant, log_mass, -np.inf), log_mass)
        )
        fraction: Array = np.exp(distant - total)
        return fraction

    def estimate_tail_mass(self, log_mass: Array) -> tuple[Array, Array]:
        """Return the fraction of the mass beyond the grid, and whether the posterior is improper."""
        count = len(log_mass)
        total = logsumexp(log_mass.reshape(count, -1))
        tail_mass, diverges = np.zeros(count), np.zeros(count, dtype=bool)
        for depth, is_constrained in enumerate(self.constraint_masks):
            faces = np.moveaxis(log_mass.take([0, -1, 1, -2], depth + 1), depth + 1, 0)
            probe, last = logsumexp(faces.reshape(2, 2, count, -1))
            tail_mass += np.nan_to_num(np.exp(last - total) / np.fmax(last - probe, MIN_DECAY)).sum(0)
            if is_constrained.any():
                faces = np.where(expand_axes(np.moveaxis(is_constrained, -1, 0)[[0, 1, 0, 1]], faces), -np.inf, faces)
                probe, last = logsumexp(faces.reshape(2, 2, count, -1))
            max_drop = _MAX_LOG_MASS_DROP if self.has_link[depth] else _MAX_LOG_MASS_DROP / 4
            diverges |= has_nondecaying_tail(probe - total, last - total, max_drop)
        diverges &= self.extent == DEFAULT_EXTENT and not self.density.prior.is_proper
        return np.where(np.isfinite(total), tail_mass, np.nan), diverges

    def _build_points(self, nodes: list[Array]) -> Array:
        """Return the points at the `nodes` of the outer axes, with the other coordinates at their start."""
        point = np.empty((len(self.axes), *nodes[-1].shape))
        for depth, axis in enumerate(self.axes):
            point[axis] = expand_axes(nodes[depth] if depth < len(nodes) else self.start[axis], nodes[-1])
        return point

    def _update_nodes(self) -> Array:
        """Compute the nodes from the outermost axis inward, and return their log-weights."""
        previous_nodes, self.nodes, self.constraint_masks = self.nodes, [], []
        log_weight = np.zeros(len(self.groups))
        for depth in range(len(self.axes)):
            if not previous_nodes:
                self._initialize_axis(depth)
            nodes, log_step = self._build_subgrids(depth)
            self.nodes.append(nodes)
            log_weight = log_weight[..., None] + log_step
            if previous_nodes and depth + 1 < len(self.axes):
                self._interpolate_inner_axes(depth, previous_nodes)
        return log_weight

    def _initialize_axis(self, depth: int) -> None:
        """Set the centers and widths of one axis from the conditionals of the normal approximation."""
        like = self.nodes[-1] if depth else self.groups
        center = expand_axes(self.start[self.axes[depth]], like) + np.zeros(like.shape)
        for outer, nodes in enumerate(self.nodes):
            slope = self.cholesky[:, depth, outer] / self.cholesky[:, outer, outer]
            center += expand_axes(slope, like) * expand_axes(nodes - self.centers[outer][..., None], like)
        self.centers.append(center)
        self.widths.append(2 * expand_axes(self.cholesky[:, depth, depth], like) + np.zeros(like.shape))

    def _interpolate_inner_axes(self, depth: int, previous_nodes: list[Array]) -> None:
        """Interpolate the centers and widths of the inner axes to the new nodes at `depth`."""
        indices, fraction = _locate_in_knots(previous_nodes[depth], self.nodes[depth])

        def interpolate_values(values: Array) -> Array:
            below, above = (np.take_along_axis(values, expand_axes(indices + k, values), depth + 1) for k in (0, 1))
            return below * expand_axes(1 - fraction, values) + above * expand_axes(fraction, values)

        for inner in range(depth + 1, len(self.axes)):
            precision = 1 / self.widths[inner]  # A wide subgrid's center is known less precisely.
            self.centers[inner] = interpolate_values(self.centers[inner] * precision) / interpolate_values(precision)
            self.widths[inner] = np.exp(interpolate_values(np.log(self.widths[inner])))
            if inner + 1 < len(self.axes):
                previous_nodes[inner] = interpolate_values(previous_nodes[inner])

    def _build_subgrids(self, depth: int) -> tuple[Array, Array]:
        """Return one axis's nodes and log-weights, with a probe node at each end that measures the tail's decay."""
        center, width, has_link = self.centers[depth][..., None], self.widths[depth][..., None], self.has_link[depth]
        if has_link:
            # An inner subgrid may have to follow a ridge as far as the outer ones extend.
            start, max_shift = expand_axes(self.start[self.axes[depth]], center), self.extent * (1.2 if depth else 0.6)
            center, width = np.clip(center, start - max_shift, start + max_shift), np.minimum(width, self.extent / 8)
        lower, upper = self._find_feasible_interval(depth) if self.constraints[depth] else (-np.inf, np.inf)
        center, width = np.clip(center, lower, upper), np.minimum(width, np.abs(upper - lower) + TINY)
        margin, sign, ends = width / 4, np.sign(self.unit_nodes), (..., [0, -1])
        constraint_distance = np.where(sign < 0, center - lower, upper - center) + DEFAULT_EXTENT * margin
        extent = (
            np.maximum(self.extent + sign * (start - center), 0.4 * self.extent)
            if has_link
            else _IDENTITY_EXTENT * width
        )
        extent = np.maximum(extent, np.sinh(_LINEAR_COEFFICIENT) * width)
        tail_coefficient = np.arcsinh(np.minimum(constraint_distance, extent) / width) - _LINEAR_COEFFICIENT
        tail_term = tail_coefficient * np.abs(self.unit_nodes) ** (_TAIL_EXPONENT - 1)
        argument = self.unit_nodes * (_LINEAR_COEFFICIENT + tail_term)
        nodes = center + width * np.sinh(argument)
        log_step = np.log(width * np.cosh(argument) * (_LINEAR_COEFFICIENT + _TAIL_EXPONENT * tail_term))
        self.constraint_masks.append(is_constrained := (constraint_distance < extent)[ends])
        probe_step = np.where(is_constrained, margin, 1.0 if has_link else np.abs(nodes - center)[ends])
        nodes = _pad_ends(nodes, sign[ends] * probe_step)
        log_step = _pad_ends(log_step, np.where(is_constrained | has_link, 0.0, np.log(2)))
        if not self.constraints[depth]:
            return nodes, log_step
        # A softplus change of variable maps the nodes beyond a constraint to just inside it.
        under, over = (lower - nodes) / margin, (nodes - upper) / margin
        log_step = log_step + np.log(expit(-under) * expit(-over) * -np.expm1((lower - upper) / margin))
        return nodes + margin * (softplus(under) - softplus(over)), log_step

    def _find_feasible_interval(self, depth: int) -> tuple[Array, Array]:
        """Return the interval of each subgrid in which the constraints hold: (0, 0) if it is empty."""
        axis, center, has_link = self.axes[depth], self.centers[depth][..., None], self.has_link[depth]
        point = self._build_points([*self.nodes, center]).reshape(len(self.axes), -1)
        groups = np.repeat(self.groups, center[0].size)
        scale = np.ones(len(groups)) if has_link else np.repeat(self.cholesky[:, depth, depth], center[0].size)
        extent = scale * (MAX_EXTENT if has_link else 1 / _BOUNDARY_TOLERANCE)
        bounds = [
            _solve_constraint(constraint, point, groups, axis, scale, extent) for constraint in self.constraints[depth]
        ]
        lower, upper = np.max(bounds, axis=0)[0].reshape(center.shape), np.min(bounds, axis=0)[1].reshape(center.shape)
        return np.where(lower < upper, lower, 0.0), np.where(lower < upper, upper, 0.0)

    def _realign_subgrids(self, log_mass: Array, is_forced: Array, is_active: Array) -> Array:
        """Fit the subgrids to `log_mass` in each active group that is misaligned or forced; return those groups."""
        count = len(self.groups)
        total, needs_update, updates = logsumexp(log_mass.reshape(count, -1)), is_forced.copy(), []
        for depth in reversed(range(len(self.axes))):
            subgrid_log_mass = logsumexp(log_mass)
            mass = np.exp(log_mass - subgrid_log_mass[..., None])
            indices, fraction = _locate_in_knots(mass.cumsum(-1) - mass / 2, np.array([0.16, 0.5, 0.84]))
            below, above = (np.take_along_axis(self.nodes[depth], indices + k, -1) for k in (0, 1))
            low, center, high = np.moveaxis(below + fraction * (above - below), -1, 0)
            width, is_valid = high - low, np.isfinite(subgrid_log_mass) & (high > low)
            offset = np.fmax(np.abs(center - self.centers[depth]) / width, np.abs(np.log(width / self.widths[depth])))
            is_misaligned = is_valid & (offset > _MAX_MISALIGNMENT)
            misaligned_mass = np.where(is_misaligned, np.exp(subgrid_log_mass - expand_axes(total, is_valid)), 0.0)
            needs_update |= misaligned_mass.reshape(count, -1).sum(1) > _MAX_MISALIGNED_MASS
            # Moving a subgrid misaligns those inside it, so only the innermost move when they need not.
            updates.append((depth, is_valid if 0 < depth == len(self.axes) - 1 else is_misaligned, center, width))
            log_mass = subgrid_log_mass
        needs_update &= is_active
        for depth, mask, center, width in updates:
            mask = mask & expand_axes(needs_update, mask)
            self.centers[depth] = np.where(mask, center, self.centers[depth])
            self.widths[depth] = np.where(mask, width, self.widths[depth])
        return needs_update


def _solve_constraint(
    constraint: Constraint, point: Array, groups: Array, axis: int, scale: Array, extent: Array
) -> tuple[Array, Array]:
    """Return the bounds on coordinate `axis` of each point between which a monotone `constraint` holds."""

    def is_feasible(values: Array, indices: Array | slice) -> Array:
        trial = point[:, indices].copy()
        trial[axis] = values
        return constraint.compute_slack(trial, groups[indices]) > 0

    holds_below, holds_above = is_feasible(-extent, slice(None)), is_feasible(extent, slice(None))
    step, limit = np.where(holds_above, scale, -scale), np.where(holds_below == holds_above, 0.0, extent / scale)
    boundary = step * find_threshold(
        lambda t, indices: is_feasible(t * step[indices], indices),
        -limit,
        limit,
        absolute_tolerance=_BOUNDARY_TOLERANCE,
    )
    return np.where(holds_below, -np.inf, boundary), np.where(holds_above, np.inf, boundary)


def _pad_ends(values: Array, changes: Array) -> Array:
    """Extend the last axis at both ends, by its first and last values plus the two `changes`."""
    padding = values[..., [0, -1]] + changes
    return np.concatenate([padding[..., :1], values, padding[..., 1:]], axis=-1)


def _locate_in_knots(knots: Array, values: Array) -> tuple[Array, Array]:
    """Return the index of the interval of increasing `knots` that holds each value, and its position in that."""
    indices = np.clip((knots[..., None, :] <= values[..., None]).sum(-1) - 1, 0, knots.shape[-1] - 2)
    below, above = (np.take_along_axis(knots, indices + k, -1) for k in (0, 1))
    return indices, np.clip(np.nan_to_num((values - below) / (above - below)), 0, 1)
