"""The values of a family's known columns: in the fitted rows, in new rows, and at one point."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from wilks.data.columns import as_float_array
from wilks.data.table import ColumnRequest, ColumnType, Table
from wilks.errors import DataError
from wilks.families.density import KnownColumn
from wilks.numerics.arrays import Array


def is_per_row(value: Any) -> bool:
    """Return whether a value of `fixed=` is a column name or an array."""
    return isinstance(value, str) or np.ndim(value) > 0


def read_known_column(column: KnownColumn, table: Table) -> Array | None:
    """Return the validated values of `column` in `table`, or None if it has neither of the column's names."""
    if (name := next((name for name in (column.column_name, column.name) if name in table), None)) is None:
        return None
    request = ColumnRequest(name, ColumnType.NUMERIC)
    values = np.ravel(as_float_array(table.select_columns([request]).get_column(request), f"Column {name!r}"))
    if len(invalid := np.flatnonzero(~column.bounds.contains(values))):
        location = table.format_location(int(invalid[0]))
        raise DataError(f"{name} is {values[invalid[0]]:g} at {location}, outside its range, {column.bounds}.")
    return values


def read_known_point(column: KnownColumn, at: Mapping[str, Any] | None, fitted_values: Array) -> float:
    """Return the value of `column` in `at`, or else the value that all fitted rows share."""
    if at is not None and not hasattr(at, "keys"):
        raise DataError("at must be a dict from covariate names to values.")
    values = None if at is None else read_known_column(column, Table(dict(at)))
    if values is None and np.ptp(fitted_values):
        name = column.column_name
        raise DataError(f"This target depends on {name}, which varies between rows. Give it in at={{{name!r}: ...}}.")
    if values is not None and len(values) != 1:
        raise DataError("at takes one value of each covariate. For many rows, use predict().")
    return float((fitted_values if values is None else values)[0])
