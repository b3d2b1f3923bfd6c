"""Changes of variable that make a cluster's posterior nearly normal, so that a Gauss-Hermite rule needs few nodes.

Each takes the rule's `nodes`, (nodes, effects), and the `scales` that standardize each cluster's effects about their
`modes`. It returns the standardized nodes of each cluster, and the logarithms of their Jacobians.
"""

from __future__ import annotations

import numpy as np

from wilks.models.mixed.clusters import ClusterBlock
from wilks.numerics.arrays import Array, any_true

_TRANSITION_WIDTH, _MAX_SKEW = 3.0, 0.8
"""The slope of the map changes from 1 - skew to 1 + skew over about this many sds. Both minimize the nodes needed for
Weibull and binomial clusters with few events."""
_SECTION_COUNT, _SECTION_ROUNDS, _NO_LIMIT = 12, 5, 1e9
"""A limit of the support is sought within 12 posterior sds, to 12**-5 of one. A farther one has no effect."""


def skew_nodes(block: ClusterBlock, modes: Array, scales: Array, nodes: Array) -> tuple[Array, Array]:
    """Stretch each axis toward the longer tail of the posterior, and compress it toward the shorter."""
    effects = modes[:, None] + np.concatenate([scales.mT, -scales.mT], axis=1)
    log_densities = block.evaluate_rows(effects, 0)[0] - 0.5 * np.vecdot(effects, effects)
    # The difference at one sd on either side is a third of the standardized third derivative, which the map cancels.
    differences = log_densities[:, : modes.shape[1]] - log_densities[:, modes.shape[1] :]
    skews = _MAX_SKEW * np.tanh(differences * (_TRANSITION_WIDTH / _MAX_SKEW))
    skews, radii = np.where(np.isnan(skews), 0.0, skews)[:, None], np.hypot(nodes, _TRANSITION_WIDTH)
    return nodes + skews * (radii - _TRANSITION_WIDTH), np.log((1 + skews * (nodes / radii)).prod(2))


def confine_nodes(block: ClusterBlock, modes: Array, scales: Array, nodes: Array) -> tuple[Array, Array]:
    """Map to infinity the value of one effect at which a row leaves its support, where the posterior is not smooth."""
    distances = _locate_support_limits(block, modes, scales[:, 0])
    log_jacobians = -nodes.T / distances
    return (-distances * np.expm1(log_jacobians))[..., None], log_jacobians


def _locate_support_limits(block: ClusterBlock, modes: Array, sds: Array) -> Array:
    """Return the signed distance, in `sds` from the mode of one effect, at which a row first leaves its support."""

    def count_valid_steps(distances: Array) -> Array:
        logliks = block.evaluate_rows((modes + sds * distances)[..., None], 0)[0]
        counts: Array = np.isfinite(logliks).cumprod(1).sum(1, keepdims=True)
        return counts

    steps = np.arange(1.0, _SECTION_COUNT + 1)
    below, above = count_valid_steps(-steps), count_valid_steps(steps)
    signs, distances = np.where(below < above, -1.0, 1.0), np.minimum(below, above)
    has_limit = distances < _SECTION_COUNT
    for width in float(_SECTION_COUNT) ** -np.arange(1, 1 + _SECTION_ROUNDS * any_true(has_limit)):
        distances = distances + width * count_valid_steps(signs * (distances + width * steps))
    return np.where(has_limit, signs * distances, _NO_LIMIT)
