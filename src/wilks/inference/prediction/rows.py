"""Build prediction points from the training rows, or from new rows encoded in the same way."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from wilks.data.columns import as_float_array
from wilks.data.designs.encoder import as_matrix
from wilks.data.designs.layout import ContrastCoding
from wilks.data.designs.specification import DesignSpecification, EncodedRows
from wilks.data.expressions import CategoricalValue
from wilks.data.files import open_table
from wilks.data.gather import parse_option_expressions
from wilks.data.known_columns import read_known_column
from wilks.data.labels import factorize, get_library_name
from wilks.data.table import ColumnRequest, ColumnType, Table
from wilks.errors import DataError, format_list
from wilks.families.density import KnownColumn
from wilks.inference.prediction.points import PredictionPoints
from wilks.models.capabilities import SupportsCovariates
from wilks.models.solution import RowSolution
from wilks.numerics.arrays import Array


def get_specification(solution: RowSolution) -> DesignSpecification:
    """Return the design specification of a regression, or an empty one."""
    return solution.model.design if isinstance(solution.model, SupportsCovariates) else DesignSpecification()


def build_training_points(solution: RowSolution) -> tuple[PredictionPoints, Array]:
    """Return the training rows in input order, and their indices in the input."""
    dataset, index = solution.model.dataset, get_specification(solution).source_indices
    if dataset.chunks is not None:
        raise DataError("This fit streamed its rows in chunks and does not store them. Pass data= to predict().")
    rows = EncodedRows.from_dataset(dataset)
    columns = {name: dataset.columns[name] for name in solution.model.parametrization.family.columns[1:]}
    points = PredictionPoints(solution, rows, dataset.compute_group_indices(), columns)
    if index is None:
        return points, np.arange(dataset.row_count)
    order = np.argsort(index)
    return points.select_points(order), index[order]


def build_new_points(
    solution: RowSolution,
    labels: Array | None,
    call: Mapping[str, Any],
    data: Any,
    offset: Any,
    trials: Any,
    needs_trials: bool,
    required_symbols: Collection[str] = (),
) -> tuple[PredictionPoints, tuple[int, ...]]:
    """Return the points for `data` and the shape of their results. Rows without a group are repeated for each group."""
    specification, model = get_specification(solution), solution.model
    table, by = _read_table(data, specification), call.get("by")
    rows = specification.encode_rows(
        table, specification.encoders, specification.has_offset, _resolve_column(offset, table)
    )
    known_columns, fitted = model.family.known_columns, model.dataset.columns
    columns = {
        name: _resolve_known_column(known_columns[name], table, fitted[name], name in required_symbols)
        if name in known_columns
        else _resolve_trials(trials, table, call.get(name), fitted[name], needs_trials)
        for name in model.parametrization.family.columns[1:]
    }
    has_group_column = labels is not None and isinstance(by, str) and by in table
    groups = _resolve_group_indices(labels, table, by) if has_group_column else np.zeros(1, dtype=np.intp)
    lengths = {rows.row_count, *map(len, columns.values()), len(groups)}
    if len(lengths - {1}) > 1:
        raise DataError(f"data, trials and the group column differ in length: {format_list(sorted(lengths))}.")
    count = max(lengths)
    shape: tuple[int, ...] = () if data is None and count == 1 and not np.ndim(offset) + np.ndim(trials) else (count,)
    if labels is not None and not has_group_column:
        shape, groups = (len(labels), *shape), np.repeat(solution.group_indices, count)
    elif len(groups) < count:
        groups = np.repeat(groups, count)
    if rows.row_count < len(groups):
        rows = rows.select_rows(np.arange(len(groups)) % rows.row_count)
    columns = {name: np.tile(column, len(groups) // len(column)) for name, column in columns.items()}
    return PredictionPoints(solution, rows, groups, columns), shape


def _read_table(data: Any, specification: DesignSpecification) -> Table:
    """Return `data` as a table. A design's columns, found by label or position, get their coefficients' names."""
    encoders = [encoder for encoder in specification.encoders.values() if encoder.layout is None]
    if len(encoders) > 1:
        raise DataError("data= is not supported for a fit with several design matrices. Use formulas.")
    if data is None:
        return Table({})
    is_array = isinstance(data, list | tuple) or (get_library_name(data) == "numpy" and not data.dtype.names)
    names, labels = (encoders[0].names, encoders[0].labels) if encoders else ((), ())
    if labels and not is_array and getattr(data, "ndim", 2) == 2:
        table = open_table(data)
        if any(label in table for label in labels):
            return Table({name: table[label] for name, label in zip(names, labels, strict=True)})
    if not encoders or not (is_array or names[0] not in getattr(data, "columns", names)):
        return open_table(data)
    matrix = as_matrix(data, "data")
    matrix = matrix.T if np.ndim(data) == 1 and len(names) > 1 else matrix
    if matrix.shape[1] != len(names):
        raise DataError(f"data has {matrix.shape[1]:,} columns, but the design had {len(names):,}.")
    return Table(dict(zip(names, matrix.T, strict=True)))


def _resolve_column(user_value: Any, table: Table) -> Any:
    return table[user_value] if isinstance(user_value, str) else user_value


def _resolve_known_column(column: KnownColumn, table: Table, training_values: Array, is_required: bool) -> Array:
    """Return the values in `table`, else the common training value, else NaN if the target does not need them."""
    if (values := read_known_column(column, table)) is not None:
        return values
    if is_required and np.ptp(training_values):
        raise DataError(f"A value is needed for {column.column_name} in the new rows.")
    return np.array([np.nan if np.ptp(training_values) else training_values[0]])


def _resolve_trials(user_value: Any, table: Table, name: Any, training_trials: Array, is_required: bool) -> Array:
    """Return the trials from `user_value`, else from the training column's name, else the common training value."""
    if user_value is None:
        user_value = next((n for n in (name, "trials") if isinstance(n, str) and n in table), None)
    if user_value is None and isinstance(name, str):
        expression = parse_option_expressions({"trials": name}, table)["trials"]
        if not isinstance(expression, str) and all(column in table for column in expression.variables):
            user_value = expression.evaluate_column(table.select_columns(expression.variables))
    if user_value is None and is_required and np.ptp(training_trials):
        raise DataError('The number of trials varies between training rows. Pass trials=, or use the target "p".')
    if user_value is None:
        return np.array([np.nan if np.ptp(training_trials) else training_trials[0]])
    values = np.ravel(as_float_array(_resolve_column(user_value, table), "trials"))
    if not (np.isfinite(values) & (values >= 0) & (values == np.floor(values))).all():
        raise DataError("trials must be non-negative integers.")
    return values


def _resolve_group_indices(training_labels: Any, table: Table, by: Any) -> Array:
    """Return the index in `training_labels` of each label in the column `by`."""
    column_request = ColumnRequest(by, ColumnType.CATEGORICAL)
    table = table.select_columns([column_request])
    labels = table.get_column(column_request)
    factor = factorize(labels if np.ndim(labels) else [labels], f"Column {by!r}")
    return ContrastCoding(by, tuple(training_labels.tolist())).encode_labels(
        CategoricalValue(factor), table.format_location
    )
