"""The targets of a peaks-over-threshold fit whose estimate is below the modeled tail."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from wilks.errors import DataError
from wilks.inference.targets import Quantity, build_quantity
from wilks.models.solution import Solution, get_threshold


def build_modeled_quantity(
    solution: Solution, target: str | Callable[..., Any], at: Mapping[str, Any] | None
) -> Quantity:
    """Return the quantity of `target`, or raise DataError if its estimate is below the threshold in every group."""
    quantity = build_quantity(solution.model, target, at)
    if (threshold := get_threshold(solution)) and solution.is_usable.any():
        values = quantity.compute_value(solution.model, solution.point)
        if np.isnan(values[solution.is_usable]).all():
            raise DataError(
                f"{quantity.label} is undefined in this fit, which does not model levels below threshold="
                f"{threshold.value:g}. A return period must exceed 1 / (exceedance * rows_per_period), and the "
                "probability of a quantile 1 - exceedance."
            )
    return quantity
