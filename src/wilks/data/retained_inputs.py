"""Private copies of the arguments of a fit, for saving. An array that the fit already owns is shared, not copied."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wilks.data.dataset import Dataset
from wilks.data.labels import Factor
from wilks.data.rows import Between, InputRows
from wilks.numerics.arrays import Array

if TYPE_CHECKING:
    from wilks.data.designs.encoder import DesignEncoder
    from wilks.data.designs.specification import DesignSpecification

_READER_OPTIONS = frozenset(("data", "encoding", "sheet", "decimal", "keep_totals"))
"""These have no effect once the columns are read."""
_MIN_LARGE_SIZE = 2**16
"""The memory of an array with fewer elements is not worth the time to reduce it."""


class ColumnStack(NamedTuple):
    """A matrix that is kept as its columns."""

    columns: tuple[Array, ...]

    def build_array(self) -> Array:
        return np.column_stack(self.columns)


class Indicator(NamedTuple):
    """Floats that are all 0 or 1, kept as Booleans."""

    mask: Array

    def build_array(self) -> Array:
        return self.mask.astype(float)


class WhitenedMatrix(NamedTuple):
    """A design matrix that is kept in the whitened form that the fit uses, which determines it to rounding error."""

    encoder: DesignEncoder
    design: Array

    def build_array(self) -> Array:
        matrix: Array = self.encoder.recover_raw_design(self.design).T
        if (intercept := self.encoder.intercept) is not None:
            matrix[:, intercept != 0] = 1 / intercept[intercept != 0]
        return matrix


def retain_arguments(
    user_options: Mapping[str, Any],
    rows: InputRows,
    dataset: Dataset,
    design: DesignSpecification | None,
    is_vector: bool,
) -> dict[str, Any]:
    """Return arguments of `fit` that are equivalent to `user_options`, with `data` as a dict of the columns read."""
    copies = {key: _narrow_dtype(column, dataset) for key, column in rows.source_copies.items()}
    if rows.source_views:
        owned = design.covariates if design and rows.source_indices is None else {}
        for name, view in rows.source_views.items():
            copies[name] = owned[name] if name in owned else _narrow_dtype(deepcopy(view), dataset)
    response, has_table = user_options["response"], "data" in user_options
    if design and rows.source_indices is None:
        copies.update(_find_whitened_matrices(user_options, dataset, design).items())
    elif is_vector and not has_table:
        names = [key for key in copies if isinstance(key, str)]
        has_table = hasattr(response, "columns")
        copies[id(response)] = names if has_table else ColumnStack(tuple(copies[name] for name in names))
    arguments = {
        name: value if name == "family" or type(value) is str else _copy_argument(value, copies)
        for name, value in user_options.items()
        if name not in _READER_OPTIONS
    }
    if has_table:
        arguments["data"] = {key: column for key, column in copies.items() if isinstance(key, str)}
    return arguments


def _find_whitened_matrices(
    user_options: Mapping[str, Any], dataset: Dataset, design: DesignSpecification
) -> dict[int, WhitenedMatrix]:
    """Return the large matrices of `design=` and `predictors=`, keyed by the identity of the user's object."""
    predictors = user_options.get("predictors", {})
    return {
        id(predictors.get(name, user_options.get("design"))): WhitenedMatrix(encoder, dataset.designs[name])
        for name, encoder in design.encoders.items()
        if encoder.layout is None and dataset.designs[name].size >= _MIN_LARGE_SIZE
    }


def _narrow_dtype(column: Any, dataset: Dataset) -> Any:
    """Return long label codes, and long indicators that `dataset` does not share, in the smallest integer type."""
    if isinstance(column, Factor):
        if len(column) < _MIN_LARGE_SIZE:
            return column
        return replace(column, codes=column.codes.astype(np.min_scalar_type(-1 - len(column.levels))))
    if type(column) is not np.ndarray or column.size < _MIN_LARGE_SIZE or column.dtype.kind != "f":
        return column
    if not np.isin(column.flat[:100], (0, 1)).all() or np.may_share_memory(column, dataset.columns["x"]):
        return column
    is_one = column == 1
    return Indicator(is_one) if (is_one | (column == 0)).all() else column


def _copy_argument(value: Any, copies: Mapping[str | int, Any]) -> Any:
    """Return a copy of `value`, taking each array from `copies` if it is there."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if isinstance(value, Mapping):
        return {key: _copy_argument(item, copies) for key, item in value.items()}
    if isinstance(value, Between):
        return Between(_copy_argument(value.lower, copies), _copy_argument(value.upper, copies))
    if isinstance(value, list | tuple):
        return [_copy_argument(item, copies) for item in value]
    return ... if hasattr(value, "__next__") else deepcopy(value)
