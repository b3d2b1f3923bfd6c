"""Evaluate a costly smooth function of one variable at many points, through its Chebyshev interpolant."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from wilks.numerics.arrays import Array

NODE_COUNT = 48
"""Enough for a survival probability over the range of linear predictors that a regression usually has."""
_TAIL_LENGTH, _TAIL_TOLERANCE = 4, 1e-8
"""The interpolant has converged if its last coefficients are below this fraction of the largest. That is the noise of
an adaptive quadrature."""


def interpolate_function(function: Callable[[Array], Array], x: Array) -> Array | None:
    """Return `function(x)`, or None if the interpolant over the range of each column of `x` has not converged.

    `function` maps (points, problems) to (outputs, points, problems).
    """
    from numpy.polynomial import chebyshev

    center, radius = (x.max(0) + x.min(0)) / 2, (x.max(0) - x.min(0)) / 2
    nodes = chebyshev.chebpts1(NODE_COUNT)
    values = function(center + radius * nodes[:, None])
    coefficients = np.tensordot(chebyshev.chebvander(nodes, NODE_COUNT - 1), values, (0, 1)) * (2 / NODE_COUNT)
    coefficients[0] /= 2
    magnitudes = np.abs(coefficients)
    if not (magnitudes[-_TAIL_LENGTH:].max(0) <= _TAIL_TOLERANCE * magnitudes.max(0)).all():
        return None
    scaled = (x - center) / np.where(radius > 0, radius, 1.0)
    result: Array = chebyshev.chebval(scaled, coefficients[:, :, None], tensor=False)
    return result
