"""The decision whether to fit in chunks. Every fit imports this module, so it imports little itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.data.labels import is_dask
from wilks.data.rows import Between
from wilks.data.table import Table
from wilks.errors import warn_caller

if TYPE_CHECKING:
    from wilks.data.designs.reader import RegressionReader
    from wilks.families.family import Family

MAX_IN_MEMORY_ROWS = 6_000_000
"""A file with more rows is streamed."""


def is_large(table: Table | None) -> bool:
    """Return whether `table` is a Dask collection or a file of more than `MAX_IN_MEMORY_ROWS` rows."""
    if table is None:
        return False
    if isinstance(table.native, Mapping):
        return any(map(is_dask, table.native.values()))
    return is_dask(table.native) or table.estimated_row_count > MAX_IN_MEMORY_ROWS


def should_stream(
    table: Table | None,
    family: Family,
    user_arguments: Mapping[str, Any],
    options: Mapping[str, Any],
    reader: RegressionReader | None,
) -> bool:
    """Return whether `fit` can process `table` in chunks, and warn if a large table must be loaded."""
    if not is_large(table):
        return False
    response = user_arguments["response"]
    response_columns = (response.lower, response.upper) if isinstance(response, Between) else (response,)
    if family.is_vector or family.has_kinks or family.traits.has_levels:
        cause = f"The {family.name} family"
    elif user_arguments["estimator"] == "spacing":
        cause = 'estimator="spacing"'
    elif reader and reader.fixed_coefficients:
        cause = "A coefficient in fixed="
    elif "axis" in user_arguments:
        cause = "axis="
    elif any(map(np.ndim, (*response_columns, *options.values()))) or (reader and reader.matrices):
        cause = "An array passed in place of a column name"
    elif reader and (stateful := [role.text for role in reader.derived_roles.values() if role.transforms]):
        cause = stateful[0]
    else:
        return True
    warn_full_load(cause)
    return False


def warn_full_load(cause: str) -> None:
    """Warn that `cause` prevents streaming."""
    warn_caller(f"{cause} needs all rows at once, so the columns that it uses are loaded into memory.")


def as_dask_table(user_arguments: dict[str, Any], per_row: Sequence[str]) -> dict[str, Any]:
    """Rewrite the arguments of a fit to a Dask array, so that each array is a named column of `data`."""
    response, columns = user_arguments["response"], {}
    if "data" in user_arguments:
        return user_arguments
    if "axis" in user_arguments or "predictors" in user_arguments or np.ndim(response) > 1:
        warn_full_load("A Dask array with several columns, or with axis= or predictors=,")
        return user_arguments

    def register_column(name: str, values: Any) -> Any:
        if not is_dask(values) and not np.ndim(values):
            return values
        columns[name] = values
        return name

    arguments = {"missing": "raise", **user_arguments, "data": columns}
    if isinstance(response, Between):
        arguments["response"] = Between(*map(register_column, ("lower", "upper"), (response.lower, response.upper)))
    else:
        arguments["response"] = register_column("x", response)
    arguments |= {name: register_column(name, user_arguments[name]) for name in per_row if name in user_arguments}
    if "truncate" in user_arguments:
        arguments["truncate"] = tuple(
            map(register_column, ("truncation_lower", "truncation_upper"), user_arguments["truncate"])
        )
    design: Any = user_arguments.get("design")
    if np.ndim(design) == 2 and hasattr(design, "T") and not hasattr(design, "columns"):
        terms = [register_column(f"x{index}", design[:, index]) for index in range(design.shape[1])]
        left_side = "between(lower, upper)" if isinstance(response, Between) else "x"
        arguments["response"] = f"{left_side} ~ 0 + {' + '.join(terms)}"
        del arguments["design"]
    return arguments
