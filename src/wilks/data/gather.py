"""Collection of the response and the per-row options into aligned columns without missing values."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.data.columns import CensoredColumn, as_covariate, convert_column, copy_with_range, get_numeric_vector
from wilks.data.frequency_table import MIN_FREQUENCY_TABLE_ROWS, FrequencyTable, count_unique_values
from wilks.data.labels import factorize, get_library_name, is_dask
from wilks.data.missing_values import drop_rows, find_dropped_rows, validate_blank_indicators
from wilks.data.rows import LABEL_ROLES, RELATION, Between, InputRows
from wilks.data.table import ColumnRequest, ColumnType, Table, TableSlice, get_pandas_index, validate_indexes
from wilks.errors import DataError, format_list, make_unknown_name_error
from wilks.families.density import CAUSE
from wilks.numerics.arrays import Array
from wilks.numerics.lazy_import import LazyModule

if TYPE_CHECKING:
    from wilks.data import expression_parser, total_rows
else:
    expression_parser, total_rows = LazyModule("wilks.data.expression_parser"), LazyModule("wilks.data.total_rows")

FRAME_LIBRARIES = ("pandas", "polars")
_EXPRESSION_ROLES = ("event", "trials", "counts", "weights")
_ADDITIVE_ROLES = ("x", "lower", "counts", "weights", "trials")
"""Roles whose columns are searched for total rows."""
_COLUMN_TYPES = {"x": ColumnType.RESPONSE, "event": ColumnType.INDICATOR}
_COLUMN_TYPES |= dict.fromkeys(LABEL_ROLES, ColumnType.CATEGORICAL)
_DISPLAY_NAMES = {
    "x": "The data",
    "lower": "The lower bound",
    "upper": "The upper bound",
    "truncation_lower": "truncate[0]",
    "truncation_upper": "truncate[1]",
}


def parse_option_expressions(options: Mapping[str, Any], table: Table | None) -> dict[str, Any]:
    """Replace options such as event="state == 'F'" by their `Expression`. A column of that name takes precedence."""
    parsed = dict(options)
    if table is None:
        return parsed
    for role in _EXPRESSION_ROLES:
        text = options.get(role)
        if isinstance(text, str) and re.search(r"[-+*/<>=&|~`]|\w\(|\b(in|not) ", text):
            parsed[role] = text if text in table else expression_parser.parse_row_expression(text, role)
    return parsed


def build_column_requests(
    response: Any, options: Mapping[str, Any], covariates: Sequence[str] = (), factors: Sequence[str] = ()
) -> list[ColumnRequest]:
    """Return the columns that `gather_rows` reads for these arguments, with the covariates last."""
    sources = {**get_response_roles(response, options), **options}
    return [
        *(request for role, source in sources.items() for request in _build_source_requests(role, source)),
        *(ColumnRequest(n, ColumnType.CATEGORICAL if n in factors else ColumnType.INFERRED) for n in covariates),
    ]


def gather_rows(
    response: Any,
    options: Mapping[str, Any],
    table: Table | None = None,
    axis: int | None = None,
    missing: str | None = None,
    covariates: Sequence[str] = (),
    factors: Sequence[str] = (),
    is_chunk: bool = False,
    indexes: Mapping[str, Any] | None = None,
) -> InputRows:
    """Read, convert and align the columns of a fit, and drop or reject rows with missing values.

    `response` and the `options`, keyed by role, are values, column names or `Expression`s. `factors` are the
    `covariates` that occur only in C(). `indexes` are the pandas indexes of further per-row arguments. If `is_chunk`,
    all rows may be missing, and the caller runs the checks that need all rows.
    """
    if missing not in (None, "raise", "drop"):
        raise make_unknown_name_error("value of missing", missing, ("raise", "drop"))
    if table is None and axis is None and not options and not indexes:
        vector = get_numeric_vector(response)
        if vector is not None and not math.isnan((copied := copy_with_range(vector))[1][0]):
            rows = InputRows({"x": copied[0]}, {"x": _DISPLAY_NAMES["x"]}, value_ranges={"x": copied[1]})
            rows.source_copies[id(response)] = copied[0]
            return rows
    rows, options, loaded = InputRows({}, {}), parse_option_expressions(options, table), None
    sources, indexes = {**get_response_roles(response, options), **options}, dict(indexes or {})
    if table is not None:
        requests = build_column_requests(response, options, covariates, factors)
        loaded = table.select_columns(requests)
        rows.format_source_location = loaded.format_location
        for request in requests[len(requests) - len(covariates) :]:
            column, display_name = loaded.get_column(request), f"Column {request.name!r}"
            convert = factorize if request.name in factors else as_covariate
            rows.covariates[request.name] = convert(column, display_name)
            indexes[display_name] = get_pandas_index(column)
    rows.source_views |= rows.covariates
    for role, source in sources.items():
        _add_column(rows, role, source, loaded, indexes)
    if is_chunk:
        rows.source_copies, rows.source_views = {}, {}
    if CAUSE in sources:
        _encode_unknown_causes(rows)
    if axis is None:
        validate_indexes(indexes)
    else:
        _validate_matrix_labels(sources, rows, axis)
    _align_columns(rows, axis)
    drop_mask = find_dropped_rows(rows, missing == "drop" or (missing is None and table is not None), is_chunk)
    if table is not None and loaded is not None and not table.keep_totals:
        _scan_for_totals(rows, sources, loaded, drop_mask)
    if drop_mask is not None:
        drop_rows(rows, drop_mask)
    if table is not None and not is_chunk:
        validate_complete_table(rows, [rows.total_scans], table, missing)
    return rows


def validate_complete_table(
    rows: InputRows, chunk_scans: Sequence[Mapping[str, total_rows.ColumnScan]], table: Table, missing: str | None
) -> None:
    """Reject total rows, and indicators whose blanks may mean 0. `rows` may be a subsample with all extremes."""
    for name in chunk_scans[0]:
        if all(name in scans for scans in chunk_scans):
            total_rows.validate_table_column(name, [scans[name] for scans in chunk_scans], table)
    if missing is None:
        validate_blank_indicators(rows)


def validate_detached_columns(response: Any, options: Mapping[str, Any], rows: InputRows) -> None:
    """Reject total rows in pandas or Polars columns that were passed without their table, as in `fit(table.hours)`."""
    for role, source in {"x": response, **options}.items():
        if role in _ADDITIVE_ROLES and get_library_name(source) in FRAME_LIBRARIES:
            total_rows.validate_detached_column(source, rows.source_indices)


def gather_frequency_table(
    response: Any, options: Mapping[str, Any], table: Table | None, missing: str | None
) -> InputRows | None:
    """Return many i.i.d. counts as their distinct values, without copying them. Return None for any other input."""
    trials = options.get("trials", 0)
    if options.keys() - {"trials"} or not isinstance(trials, Real) or not float(trials) >= 0:
        return None
    values = response
    if table is not None and isinstance(response, str):
        values = table.select_columns(requests := _build_source_requests("x", response)).get_column(*requests)
    if (vector := get_numeric_vector(values)) is None or len(vector) < MIN_FREQUENCY_TABLE_ROWS:
        return None
    if (frequency_table := count_unique_values(vector)) is None:
        return None
    if table is not None and isinstance(response, str) and not table.keep_totals:
        total_rows.validate_table_column(response, [total_rows.scan_column(vector)], table)
    rows = gather_rows(frequency_table[0], {**options, "counts": frequency_table[1]}, missing=missing)
    rows.source_copies = {response if isinstance(response, str) else id(response): FrequencyTable(*frequency_table)}
    return rows


def _is_expression(source: Any) -> bool:
    """Test by attribute, so that a fit without expressions does not import their modules."""
    return hasattr(type(source), "evaluate_column")


def _build_source_requests(role: str, source: Any) -> list[ColumnRequest]:
    if isinstance(source, str):
        return [ColumnRequest(source, _COLUMN_TYPES.get(role, ColumnType.NUMERIC))]
    return source.build_column_requests() if _is_expression(source) else []


def _add_column(rows: InputRows, role: str, source: Any, table: Table | None, indexes: dict[str, Any]) -> None:
    """Convert `source` to the column of `role`, and record its pandas index in `indexes`."""
    display_name = _DISPLAY_NAMES.get(role, role.removeprefix("@known "))
    source_key = source if isinstance(source, str) else None if _is_expression(source) else id(source)
    if requests := _build_source_requests(role, source):
        if table is None:
            raise DataError(f"{requests[0].name!r} looks like a column name, but no table was given as data=.")
        columns = [table.get_column(request) for request in requests]
        indexes |= {f"Column {r.name!r}": get_pandas_index(c) for r, c in zip(requests, columns, strict=True)}
        display_name = f"Column {source!r}" if isinstance(source, str) else source.text
        if isinstance(source, str):
            source = columns[0]
        else:
            inputs = {r: as_covariate(c, f"Column {r.name!r}") for r, c in zip(requests, columns, strict=True)}
            rows.source_views |= {request.name: column for request, column in inputs.items()}
            source = source.evaluate_column(TableSlice(inputs, table.format_location))
    else:
        source = source.compute() if is_dask(source) else source
        indexes.setdefault(display_name, get_pandas_index(source))
    rows.display_names[role] = display_name
    if role == "by":
        factor = factorize(source, display_name).sort_levels(display_name)
        rows.labels, rows.columns[role] = factor.levels, factor.codes
    elif role == "cluster":
        rows.columns[role] = (factor := factorize(source, display_name)).codes
    elif (vector := get_numeric_vector(source)) is not None:
        rows.columns[role], rows.value_ranges[role] = copy_with_range(vector)
    else:
        column_type = _COLUMN_TYPES.get(role, ColumnType.NUMERIC)
        column = convert_column(source, display_name, rows.format_source_location, column_type)
        if isinstance(column, CensoredColumn):
            rows.columns[RELATION], rows.display_names[RELATION], column = column.relations, display_name, column.values
        rows.columns[role] = column
    if source_key is None:
        return
    if role in LABEL_ROLES:  # Labels can be converted to numbers if the column has both uses, but not the reverse.
        rows.source_copies[source_key] = factor
    elif role == "x" and RELATION in rows.columns:
        rows.source_copies[source_key] = CensoredColumn(rows.columns[role], rows.columns[RELATION])
    else:
        rows.source_copies.setdefault(source_key, rows.columns[role])


def get_response_roles(response: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the response as the role `x`, or as `lower` and `upper`."""
    if isinstance(response, Between):
        if "event" in options:
            raise DataError("between() already specifies which rows are censored, so omit event=.")
        return {"lower": response.lower, "upper": response.upper}
    if type(response).__name__ != "CensoredData":
        return {"x": response}
    if per_row := [role for role, source in options.items() if _build_source_requests(role, source) or np.ndim(source)]:
        raise DataError(
            f"CensoredData does not keep the order of its rows, so it cannot be combined with {format_list(per_row)}. "
            "Use between()."
        )
    exact, left, right, intervals = response._uncensored, response._left, response._right, response._interval
    return {
        "lower": np.concatenate([exact, np.full(len(left), -np.inf), right, intervals[:, 0]]),
        "upper": np.concatenate([exact, left, np.full(len(right), np.inf), intervals[:, 1]]),
    }


def _align_columns(rows: InputRows, axis: int | None) -> None:
    """Broadcast all columns to vectors of one length. Slices of a matrix along `axis` become groups."""
    columns = rows.columns
    response = max((role for role in ("x", "lower", "upper") if role in columns), key=lambda role: columns[role].ndim)
    if axis is None:  # A frame or matrix with one column is treated as that column.
        columns.update({role: column.ravel() for role, column in columns.items() if column.shape[1:] == (1,)})
    shape = columns[response].shape or (1,)
    if 0 in shape:
        raise DataError(f"{rows.display_names[response]} is empty.".replace("data is", "data are"))
    if axis is None and len(shape) > 1:
        raise DataError(f"The data have shape {shape}. Give axis= for one fit per row or column, or flatten them.")
    if axis is not None and "by" in columns:
        raise DataError("Give by= or axis=, not both.")
    if axis is not None and (not -len(shape) <= axis < len(shape) or len(shape) > 2):
        raise DataError(f"axis={axis} is invalid for data of shape {shape}: it must be 0 or 1, for a matrix.")
    for role, column in columns.items():
        if len(shape) == 2 and column.shape == (shape[axis or 0],):
            column = np.expand_dims(column, 1 - (axis or 0) % 2)
        elif column.ndim and column.shape != shape:
            raise _build_length_error(rows.display_names[role], column.size, math.prod(shape))
        if len(shape) == 2:
            columns[role] = np.moveaxis(np.broadcast_to(column, shape), axis or 0, -1).ravel()
        elif not column.ndim:
            columns[role] = np.full(shape, column)
    for name, covariate in rows.covariates.items():
        if len(covariate) != len(rows):
            raise _build_length_error(f"Column {name!r}", len(covariate), len(rows))
    if axis is not None and len(shape) == 2:
        rows.labels = np.arange(shape[1 - axis % 2])
        columns["by"], rows.display_names["by"] = np.repeat(rows.labels, shape[axis]), "axis"
        rows.value_ranges["by"] = (0, len(rows.labels) - 1)
        length, step = shape[axis], 1 if axis % 2 else -1
        rows.format_source_location = lambda index: f"index {list(divmod(index, length)[::step])}"


def _validate_matrix_labels(sources: Mapping[str, Any], rows: InputRows, axis: int) -> None:
    """Raise DataError if pandas objects have different labels on an axis. A Series lies along `axis`."""
    labels: tuple[dict[str, Any], ...] = ({}, {})
    for role, source in sources.items():
        if get_pandas_index(source) is not None:
            for source_axis, index in enumerate(source.axes):
                labels[source_axis if source.ndim == 2 else axis % 2][rows.display_names[role]] = index
    for axis_labels in labels:
        validate_indexes(axis_labels)


def _build_length_error(display_name: str, length: int, expected: int) -> DataError:
    return DataError(f"{display_name} has {length:,} values, but the data have {expected:,}.")


def _scan_for_totals(rows: InputRows, sources: Mapping[str, Any], table: Table, drop_mask: Array | None) -> None:
    """Scan the table columns behind the additive roles, before any transformation."""
    for role in _ADDITIVE_ROLES:
        for request in _build_source_requests(role, source := sources.get(role)):
            column = rows.columns[role] if isinstance(source, str) else as_covariate(table.get_column(request), "")
            if isinstance(column, np.ndarray):
                rows.total_scans[request.name] = total_rows.scan_column(column, drop_mask)


def _encode_unknown_causes(rows: InputRows) -> None:
    """Replace each missing cause by 0, so that its row is kept."""
    causes = rows.columns[CAUSE]
    if "event" not in rows.columns and "lower" not in rows.columns and np.any(causes == 0):
        raise DataError("cause= contains 0, which may mean a censored row or an unknown cause. Give event= as well.")
    rows.columns[CAUSE] = np.where(np.isnan(causes), 0.0, causes)
    rows.value_ranges.pop(CAUSE, None)
