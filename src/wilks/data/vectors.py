"""Datasets whose observations are vectors, from a matrix or a list of column names."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from wilks.data.columns import as_float_array
from wilks.data.dataset import Dataset
from wilks.data.gather import gather_rows
from wilks.data.rows import RELATION, Between, InputRows
from wilks.data.table import Table
from wilks.data.validation import Violation, build_dataset, drop_invalid_groups, summarize_violations
from wilks.errors import DataError
from wilks.families.family import Family
from wilks.families.vector import VectorFamily, get_component_names

_UNSUPPORTED_OPTIONS = {"event": "event", "truncation_lower": "truncate", "truncation_upper": "truncate"}
_PROPORTION_SUM_TOLERANCE = 1e-6
"""The largest accepted deviation of a sum of proportions from 1, which allows for single precision."""
_ROUNDING_ERROR = 1e-15
"""Renormalizing proportions whose sum is this close to 1 would only add rounding error."""


def build_vector_dataset(
    response: Any,
    family: Family,
    options: Mapping[str, Any],
    table: Table | None,
    axis: int | None,
    missing: str | None,
) -> tuple[Family, InputRows, Dataset]:
    """Return the family specialized to the data's dimension, the retained rows, and their dataset."""
    assert isinstance(family, VectorFamily)
    unsupported = [_UNSUPPORTED_OPTIONS[role] for role in options if role in _UNSUPPORTED_OPTIONS]
    if unsupported := unsupported + ["axis"] * (axis is not None) + ["between()"] * isinstance(response, Between):
        raise DataError(f"{unsupported[0]} cannot be used with the {family.name} family, whose rows are vectors.")
    if table is None and hasattr(response, "columns"):
        table = Table(response, keep_totals=True)
        if not all(isinstance(name, str) for name in table.names):
            table = Table({str(name): table[name] for name in table.names})
        response = table.names
    if table is not None and isinstance(response, list | tuple) and all(isinstance(name, str) for name in response):
        components = tuple(response)
        family = family.specialize_dimension(len(components)).with_column_names(components)
    else:
        matrix = _as_response_matrix(response, family)
        family, components = family.specialize_dimension(matrix.shape[1]), tuple(matrix.T)
        if table is None and not any(isinstance(option, str) for option in options.values()):
            # With a table, an error message can name the column.
            table = Table({str(index): column for index, column in enumerate(components, 1)})
            components, missing = tuple(table.names), missing or "raise"
    roles = get_component_names(family.dimension)
    other_components = dict(zip(roles[1:], components[1:], strict=True))
    rows = gather_rows(components[0], {**other_components, **options}, table, None, missing)
    if RELATION in rows.columns:
        raise DataError(f"{rows.display_names['x']} has censored values, which the {family.name} family cannot use.")
    if family.spec.has_counts or family.spec.has_proportions:
        rows.columns["sum"] = total = rows.columns[roles[0]] + rows.columns[roles[1]]
        for role in roles[2:]:
            total += rows.columns[role]
        rows.display_names["sum"] = "The sum of each row"
    error = drop_invalid_groups(rows, *summarize_violations(rows, list(_iter_violations(rows, family))))
    if error is not None and not len(rows):
        raise error
    if family.spec.has_counts:
        rows.columns["trials"], rows.display_names["trials"] = rows.columns.pop("sum"), "trials"
    elif family.spec.has_proportions:
        (minimum, maximum), total = rows.get_range("sum"), rows.columns.pop("sum")
        if max(1 - minimum, maximum - 1) > _ROUNDING_ERROR:
            rows.value_ranges = {}
            for role in roles:
                rows.columns[role] /= total
    return family, rows, build_dataset(rows, family)


def _as_response_matrix(response: Any, family: VectorFamily) -> Any:
    """Return a matrix with one row per observation. A numeric array is not copied, since each column is later."""
    if isinstance(response, str) or (isinstance(response, list | tuple) and str in set(map(type, response))):
        matrix = np.empty(())
    elif type(response) is np.ndarray and response.dtype.kind in "fiub":
        matrix = response
    else:
        matrix = as_float_array(response, "The data")
    if matrix.ndim == 1 and family.spec.has_counts:
        matrix = matrix[None]
    if matrix.ndim != 2:
        raise DataError(
            f"The {family.name} family needs a matrix with one row per observation, or a list of column names "
            "with data=."
        )
    return matrix


def _iter_violations(rows: InputRows, family: VectorFamily) -> Iterator[Violation]:
    """Check each component and each row's sum."""
    for role in get_component_names(family.dimension):
        x, (minimum, maximum) = rows.columns[role], rows.get_range(role)
        if math.isinf(maximum - minimum) or math.isinf(minimum):
            yield Violation(role, np.isinf(x), "must be finite")
        if family.spec.has_counts:
            hint = "For proportions, use the dirichlet family."
            yield Violation(role, (x < 0) | (x != np.floor(x)), "must be counts", hint)
        if family.spec.has_proportions and minimum <= 0:
            hint = "Merge rare categories, or fit the counts with the multinomial family."
            yield Violation(role, x <= 0, "must be above 0", hint)
    if (
        family.spec.has_proportions
        and not np.abs(np.subtract(rows.get_range("sum"), 1)).max() <= _PROPORTION_SUM_TOLERANCE
    ):
        is_invalid = np.abs(rows.columns["sum"] - 1) > _PROPORTION_SUM_TOLERANCE
        yield Violation("sum", is_invalid, "must be 1", "Divide each row by its sum.")
    if family.spec.has_counts and "trials" in rows.columns:
        is_invalid = rows.columns["sum"] != rows.columns["trials"]
        yield Violation("sum", is_invalid, "must equal trials", "Add a column for the other outcomes.")
