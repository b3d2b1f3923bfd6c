"""The probability that a value belongs to each component of a mixture or of competing risks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from wilks.data.columns import as_float_array
from wilks.data.files import open_table
from wilks.data.labels import get_library_name
from wilks.errors import DataError
from wilks.families.ranges import UNIT
from wilks.inference.distribution_targets import DistributionFunctions
from wilks.inference.prediction.point_targets import PointTarget
from wilks.inference.prediction.rows import build_new_points, build_training_points
from wilks.inference.targets import Quantity
from wilks.models.solution import RowSolution
from wilks.numerics.arrays import Array
from wilks.symbolic.graph import make_number, make_symbol

if TYPE_CHECKING:
    from wilks.families.combinators.components import ComponentFamily


def build_membership_targets(
    solution: RowSolution, labels: Array | None, call: Mapping[str, Any], data: Any, offset: Any, trials: Any
) -> tuple[dict[int, PointTarget], tuple[int, ...], Array | None]:
    """Return each component's target at the responses in `data`, the results' shape, and any fitted rows' indices."""
    family, dataset = cast("ComponentFamily", solution.model.parametrization.family), solution.model.dataset
    rows = None
    shape: tuple[int, ...]
    if data is None:
        if labels is not None or dataset.is_censored or dataset.weights is not None:
            raise DataError(
                "The rows of this fit are grouped, censored, weighted or tabulated, so membership probabilities need "
                "the values: predict(values), or predict(table) with the response column."
            )
        (points, rows), shape = build_training_points(solution), (dataset.row_count,)
        x = dataset.columns["x"]
    else:
        data, x = _read_responses(data, call.get("response"))
        points, shape = build_new_points(solution, labels, call, data, offset, trials, True, family.columns)
        if shape[-1] != len(x):
            points, shape = points.select_points(np.arange(len(points.groups)).repeat(len(x))), (*shape[:-1], len(x))
    points = replace(points, columns=points.columns | {"x": np.tile(x, len(points.groups) // len(x))})
    build_membership = DistributionFunctions(family).build_function_table()["membership"]
    quantities = {
        k: Quantity(f"membership({k})", build_membership(make_number(k), make_symbol("x")), UNIT, None, False)
        for k in range(1, len(family.components) + 1)
    }
    return {k: PointTarget(points, quantity) for k, quantity in quantities.items()}, shape, rows


def _read_responses(data: Any, response: Any) -> tuple[Any, Array]:
    """Return `data` as a table, and its responses. `data` may be just those."""
    is_vector = isinstance(data, list | tuple | int | float) or get_library_name(data) == "numpy"
    if is_vector or getattr(data, "ndim", 2) == 1:
        data, name = {"x": np.ravel(data)}, "x"
    else:
        name = response.partition("~")[0].strip() if isinstance(response, str) else "x"
    if name not in (table := open_table(data)):
        raise DataError(
            f"Membership probabilities need the response, {name!r}, in data. For the mean or a prediction interval, "
            'use predict(data, "mean()").'
        )
    x = np.ravel(as_float_array(table[name], name))
    if not len(x):
        raise DataError("data has no rows.")
    return data, x
