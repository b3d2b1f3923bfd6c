"""Detection and removal of rows with missing values."""

from __future__ import annotations

import math

import numpy as np

from wilks.data.labels import Factor
from wilks.data.rows import LABEL_ROLES, InputRows
from wilks.errors import DataError, format_list
from wilks.numerics.arrays import Array

_OPTIONAL_BOUND_ROLES = ("lower", "upper", "truncation_lower", "truncation_upper")
"""Roles in which a missing value means that there is no bound."""


def _find_missing(column: Array | Factor, is_label: bool = False) -> Array | None:
    """Return the mask of missing values, or None if there are none."""
    if isinstance(column, Factor):
        column, is_label = column.codes, True
    if is_label:
        return column < 0 if column.min() < 0 else None
    return np.isnan(column) if column.dtype.kind == "f" and math.isnan(column.item(column.argmin())) else None


def find_dropped_rows(rows: InputRows, may_drop: bool, allow_empty: bool) -> Array | None:
    """Return the mask of rows with a missing value, or None. Raise DataError for such rows unless `may_drop`."""
    columns, names = rows.columns, rows.display_names
    complete_roles = {role for role, (minimum, _) in rows.value_ranges.items() if not math.isnan(minimum)}
    roles = [role for role in columns if role not in complete_roles and role not in _OPTIONAL_BOUND_ROLES]
    results = [(role, names[role], _find_missing(columns[role], role in LABEL_ROLES)) for role in roles]
    results += [("", f"Column {name!r}", _find_missing(column)) for name, column in rows.covariates.items()]
    if "lower" in columns and (lacks_bounds := np.isnan(columns["lower"]) & np.isnan(columns["upper"])).any():
        results.append(("lower", names["lower"], lacks_bounds))
    if rows.labels is not None:
        rows.dropped_count = np.zeros(len(rows.labels), dtype=np.intp)
    if not (masks := [(role, name, mask) for role, name, mask in results if mask is not None]):
        return None
    if not may_drop:
        _, name, mask = masks[0]
        locations = format_list(np.flatnonzero(mask), 3, rows.format_location)
        raise DataError(f'{name}: missing value (NaN) at {locations}. Remove those rows, or pass missing="drop".')
    missing_counts = np.add.reduce([mask for _, _, mask in masks], dtype=np.int16)
    if missing_counts.all() and not allow_empty:
        raise DataError(f"No rows are left: each has a missing value in {format_list(name for _, name, _ in masks)}.")
    rows.blank_counts = {r: int((missing_counts[mask] == 1).sum()) for r, _, mask in masks if r in ("x", "event")}
    return missing_counts > 0


def drop_rows(rows: InputRows, drop_mask: Array) -> None:
    """Remove and count the rows in `drop_mask`."""
    if rows.labels is None:
        rows.dropped_count = int(drop_mask.sum())
    else:
        counts = np.bincount(rows.columns["by"][drop_mask] + 1, minlength=len(rows.labels) + 1)
        rows.unlabelled_count, rows.dropped_count = int(counts[0]), counts[1:]
    rows.retain_rows(~drop_mask)
    rows.covariates |= {name: c.drop_unused_levels() for name, c in rows.covariates.items() if isinstance(c, Factor)}


def validate_blank_indicators(rows: InputRows) -> None:
    """Raise DataError if blanks were dropped from an indicator that has only one value, such as 1 and blank."""
    for role, blank_count in rows.blank_counts.items():
        minimum, maximum = rows.get_range(role)
        if blank_count and minimum == maximum and (minimum == 1 or (minimum == 0 and role == "event")):
            raise DataError(
                f"{rows.display_names[role]} contains only {minimum:g} and blanks ({blank_count:,}), so a blank may "
                f"mean {1 - minimum:g}, and dropping those rows would bias the fit. Fill in the blanks or, if their "
                'values are unknown, pass missing="drop" (--missing drop).'
            )
