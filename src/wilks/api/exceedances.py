"""The `threshold` and `rows_per_period` options of `wilks.fit`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from wilks.data.dataset import Dataset
from wilks.errors import DataError
from wilks.families.exceedances import build_exceedance_family, parse_threshold
from wilks.families.family import Family
from wilks.families.resolve import resolve_family


def resolve_exceedance_family(user_options: Mapping[str, Any]) -> Family:
    """Return the family of all rows, for the family of the excesses that the user named."""
    threshold = parse_threshold(user_options.get("threshold"), user_options.get("rows_per_period"))
    if "truncate" in user_options:
        raise DataError("threshold= estimates the rate of exceedances from all rows, so it conflicts with truncate=.")
    if (estimator := user_options["estimator"]) != "mle":
        raise DataError(f'threshold= needs estimator="mle", not estimator="{estimator}".')
    return build_exceedance_family(resolve_family(user_options["family"]), threshold)


def require_exceedances(dataset: Dataset, threshold: float) -> None:
    """Raise DataError unless some row exceeds `threshold`."""
    if not (maximum := np.nanmax(dataset.extrema[1])) > threshold:
        raise DataError(f"No row exceeds threshold={threshold:g}: the largest value is {maximum:g}.")
