"""Conversion of numbers and labels to the types of strict JSON."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def to_json_numbers(numbers: Any) -> Any:
    """Convert a number, or an array to nested lists. Infinities become "inf" and "-inf", and NaN becomes None."""
    values = np.asarray(numbers, dtype=float)
    cells = values.astype(object)
    cells[np.isnan(values)], cells[values == np.inf], cells[values == -np.inf] = None, "inf", "-inf"
    return cells.tolist()


def to_json(value: Any) -> Any:
    """Convert nested dicts, sequences and arrays. A label that JSON has no type for, such as a date, becomes text."""
    if isinstance(value, Mapping):
        return {name: to_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [to_json(item) for item in value]
    if isinstance(value, np.number | np.bool_ | np.str_) and value.dtype.kind != "m":
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else to_json_numbers(value)
    return value if value is None or isinstance(value, str | int) else str(value)
