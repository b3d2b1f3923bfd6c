"""Numerical detection of an improper posterior, from its tails on the log and logit scales."""

from __future__ import annotations

from itertools import permutations, product

import numpy as np

from wilks.inference.posterior.density import PosteriorDensity
from wilks.numerics.arrays import Array

MIN_DECAY = 2e-3
"""A decrease of the log-density over a unit step that is within its numerical error."""
_PROBE_DISTANCE, _PROBE_OFFSET = 25.0, 10.0
"""On a link scale: far enough for a tail to have its limiting slope, and near enough to avoid cancellation."""
_MAX_LOG_DENSITY_DROP = 1e8
"""Further below the mode than this, differences of the log-density are rounding error."""
_MAX_DESIGN_DROP = 200.0
"""The density omits a prior from the design where the likelihood is negligible, so lower values are not comparable."""
_MAX_PAIRED_AXES = 6
"""The number of probes grows with the square of the number of axes."""


def has_nondecaying_tail(outer: Array, inner: Array, max_drop: float = _MAX_LOG_DENSITY_DROP) -> Array:
    """Return whether any direction (the first axis) fails to decay from `inner` to `outer`: log-ratios to the mode."""
    return np.asarray(((outer - inner > -MIN_DECAY) & (inner > -max_drop)).any(0))


def is_improper(density: PosteriorDensity, mode: Array, groups: Array) -> Array:
    """Return whether the density fails to decay as a parameter tends to a boundary of its range."""
    axes = np.eye(density.dimension)[density.max_step[:, 0] < np.inf]
    if density.prior.is_proper or not len(axes):
        return np.zeros(len(groups), dtype=bool)
    outer, inner = _probe_tails(density, mode, groups, 0.0, np.concatenate([axes, -axes]), 2)
    diverges = has_nondecaying_tail(outer, inner, _MAX_DESIGN_DROP if density.design_prior else _MAX_LOG_DENSITY_DROP)
    if density.prior.marginals and not density.model.covariate_parameters and 2 <= len(axes) <= _MAX_PAIRED_AXES:
        # With one parameter displaced, the likelihood may level off in another whose flat prior has a log-density
        # of slope 1: as for a Weibull scale at shapes below 1 / n. Nothing near the mode shows this.
        pairs = product(permutations(axes, 2), (1, -1), (1, -1))
        offsets, directions = np.array([(a * first, b * second) for (first, second), a, b in pairs]).swapaxes(0, 1)
        outer, middle, inner = _probe_tails(density, mode, groups, _PROBE_OFFSET * offsets, directions, 3)
        is_linear = np.abs(outer - 2 * middle + inner) < 0.01
        diverges |= (is_linear & (np.abs(outer - middle - 1) < 0.5) & (middle > -_MAX_LOG_DENSITY_DROP)).any(0)
    return diverges


def _probe_tails(
    density: PosteriorDensity, mode: Array, groups: Array, offsets: Array | float, directions: Array, count: int
) -> Array:
    """Return the log-ratio to the mode at `count` distant points, outermost first: (count, directions, groups)."""
    displacements = [offsets + (_PROBE_DISTANCE + 1 - index) * directions for index in range(count)]
    stencil = np.vstack([*displacements, np.zeros(len(mode))])
    points, repeated = (mode[:, None] + stencil.T[..., None]).reshape(len(mode), -1), np.tile(groups, len(stencil))
    values = density.compute_log_density(points, repeated)
    for constraint in density.constraints:
        values[~(constraint.compute_slack(points, repeated) > 0)] = -np.inf
    return values[: -len(groups)].reshape(count, len(directions), -1) - values[-len(groups) :]
