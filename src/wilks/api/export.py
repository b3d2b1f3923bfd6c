"""Conversion of internal arrays, which have groups on the last axis, to the values that users receive."""

from __future__ import annotations

import numpy as np

from wilks.numerics.arrays import Array, Numeric
from wilks.output.records import Interval


def export_array(values: Array, groups: Array | None) -> Numeric:
    """Return a copy of `values` with the group axis first, or without that axis if `groups` is None."""
    if groups is not None:
        return np.moveaxis(values, -1, 0).copy()
    return values.item() if values.ndim == 1 else values[..., 0].copy()


def copy_read_only(values: Array) -> Array:
    """Return a read-only view of a private copy of `values`."""
    private_copy = np.array(values)
    private_copy.flags.writeable = False
    return private_copy.view()


def export_interval(
    label: str, estimate: Array, limits: Array, level: float, methods: Array, groups: Array | None
) -> Interval:
    """Return the `Interval` of `limits`, (2, groups), and of each group's estimate and method name."""
    lower, upper = export_array(limits[0], groups), export_array(limits[1], groups)
    return Interval(label, export_array(estimate, groups), lower, upper, level, export_array(methods, groups))
