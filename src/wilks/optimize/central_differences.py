"""Two derivatives of a batched function that gives only its value."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from wilks.numerics.arrays import Array
from wilks.optimize.objective import ObjectiveEvaluation


def evaluate_by_differences(
    function: Callable[[Array, Array], Array], point: Array, groups: Array, steps: Array
) -> ObjectiveEvaluation:
    """Return `function(point, groups)` and its central differences with these `steps`, from one batched call."""
    size, identity = len(point), np.eye(len(point))
    rows, columns = np.triu_indices(size, 1)
    directions = np.hstack([identity, identity[:, rows] + identity[:, columns]])
    stencil = np.hstack([np.zeros((size, 1)), directions, -directions])
    points = (point[:, None] + stencil[:, :, None] * steps[:, None]).reshape(size, -1)
    values = function(points, np.tile(groups, stencil.shape[1])).reshape(-1, len(groups))
    forward, backward = np.split(values[1:] - values[0], 2)
    second, hessian = forward + backward, np.empty((size, size, len(groups)))
    hessian[range(size), range(size)] = second[:size]
    hessian[rows, columns] = hessian[columns, rows] = (second[size:] - second[rows] - second[columns]) / 2
    gradient = (forward - backward)[:size] / (2 * steps)
    return ObjectiveEvaluation.from_components(values[0], gradient, -hessian / steps / steps[:, None])
