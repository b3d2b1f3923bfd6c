"""The limit of a target under separation in a family of labels, where several linear predictors diverge together."""

from __future__ import annotations

import numpy as np

from wilks.numerics.arrays import Array

_NEGLIGIBLE_DERIVATIVE, _LIMIT_DIGITS = 1e-6, 6
"""At the solver's last point, the probability of a separated outcome is far below the first, and rounds to 0."""


def resolve_level_limit(value: Array, limit: Array, drift: Array, gradient_norm: Array) -> tuple[Array, Array]:
    """Return the target's limit, and where it is a regular estimate of the limiting model.

    `limit` is from infinite linear predictors, which lose the finite differences between them. It is replaced by the
    `value` at the solver's last point if the `drift`, the derivative along the directions of recession, is negligible.
    """
    is_saturated = gradient_norm < _NEGLIGIBLE_DERIVATIVE
    is_regular = (drift < _NEGLIGIBLE_DERIVATIVE * gradient_norm) & ~is_saturated
    return np.select([is_regular, is_saturated], [value, np.round(value, _LIMIT_DIGITS)], limit), is_regular
