"""Conversion of array-likes and data frame columns to NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from wilks.data.labels import Factor, factorize, factorize_unsorted, get_library_name, stack_masked_items
from wilks.data.literals import BOOLEAN_LITERALS, Relation, split_relation
from wilks.data.table import ColumnType, LocationFormatter, format_index
from wilks.errors import DataError
from wilks.numerics.arrays import Array, compute_min_max
from wilks.numerics.threads import map_parallel_chunks

_CACHE_BLOCK_SIZE = 2**16
"""The number of values that fit in the CPU cache together with their copy."""


@dataclass(frozen=True)
class CensoredColumn:
    """A response in which some values were written as limits, such as <0.5."""

    values: Array
    relations: Array
    """A `Relation` code for each value."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array | slice) -> CensoredColumn:
        return CensoredColumn(self.values[rows], self.relations[rows])


def as_float_array(values: Any, display_name: str) -> Array:
    """Return a new float64 array, with NaN for each missing value."""
    numbers = convert_column(values, display_name, format_index, ColumnType.NUMERIC)
    assert isinstance(numbers, np.ndarray)
    return numbers


def convert_column(
    values: Any, display_name: str, format_location: LocationFormatter, column_type: ColumnType
) -> Array | CensoredColumn:
    """Convert `values` to floats. Only a `ColumnType.RESPONSE` may contain censored values such as "<0.5"."""
    if isinstance(values, CensoredColumn):
        return values
    if get_library_name(values) == "pandas" and values.ndim == 1 and values.dtype.kind in "fiub":
        return np.array(values.to_numpy(float, na_value=np.nan))
    if not isinstance(values, Factor):
        array = _as_array(values, display_name)
        if array.dtype.kind in "fiub":
            return np.ma.filled(numbers, np.nan) if _is_masked(numbers := array.astype(float, order="C")) else numbers
        if array.dtype.kind in "mM":
            raise _build_temporal_error(display_name, array.dtype.name)
        if array.dtype.kind not in "OUST":
            raise DataError(f"{display_name} contains {array.dtype.name} values. Convert them to real numbers.")
        factor = factorize_unsorted(array.ravel().tolist(), display_name)  # Masked entries become None.
        values = Factor(factor.levels, factor.codes.reshape(array.shape))
    if len(values.levels) and is_temporal(values.levels[0]):
        raise _build_temporal_error(display_name, type(values.levels[0]).__name__)
    return parse_levels(values, _parse_scalar, display_name, format_location, column_type)


def _is_masked(array: Array) -> bool:
    """Test the exact type first, since the first access to `np.ma` imports it."""
    return type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray)


def is_temporal(value: Any) -> bool:
    """Return whether `value` is a date, a time, a duration or a pandas period."""
    return isinstance(value, np.datetime64 | np.timedelta64 | date | time | timedelta) or hasattr(value, "freqstr")


def _build_temporal_error(display_name: str, type_name: str) -> DataError:
    return DataError(
        f"{display_name} contains dates or durations ({type_name}), which have no numeric unit. Convert them to "
        'numbers, for example a duration with `duration / pd.Timedelta("1h")`.'
    )


def _parse_scalar(value: Any) -> float | None:
    try:
        return float(BOOLEAN_LITERALS.get(value.strip().lower(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return None


def parse_levels(
    factor: Factor,
    parse_value: Callable[[Any], float | None],
    display_name: str,
    format_location: LocationFormatter,
    column_type: ColumnType,
) -> Array | CensoredColumn:
    """Convert each distinct value once. `parse_value` returns None for a non-number, or raises ValueError(reason)."""
    numbers = np.full(len(factor.levels) + 1, np.nan)  # The last entry is for the missing code -1.
    relations = np.zeros(len(numbers), dtype=np.int8)
    for code, level in enumerate(factor.levels.tolist()):
        try:
            if (number := parse_value(level)) is None:
                relation, limit = split_relation(level) if isinstance(level, str) else (Relation.EQUAL, "")
                if not relation or (number := parse_value(limit)) is None or not np.isfinite(number):
                    raise ValueError(f"is not a number. {_NON_NUMBER_HINTS.get(column_type, _DEFAULT_HINT)}")
                if column_type is not ColumnType.RESPONSE:
                    raise ValueError("is a censored value. Only an untransformed response can be censored.")
                relations[code] = relation
            numbers[code] = number
        except ValueError as reason:
            location = format_location(int(np.argmax(factor.codes == code)))
            text = level.strip()[:60] if isinstance(level, str) else level
            raise DataError(f"{display_name} has {text!r} at {location}, which {reason}") from None
    return CensoredColumn(numbers[factor.codes], relations[factor.codes]) if relations.any() else numbers[factor.codes]


_DEFAULT_HINT = "Correct it, or leave it empty if the value is missing."
_NON_NUMBER_HINTS = {
    ColumnType.RESPONSE: "Correct it, or remove the row if it is not an observation. Write a value beyond a detection "
    "limit as <0.5 or >10, since dropping it would bias the fit.",
    ColumnType.INDICATOR: "For other codes than 1/0, true/false or Y/N, give an expression, such as "
    "event=\"state == 'failed'\".",
}


def get_numeric_vector(values: Any) -> Array | None:
    """Return `values` without copying if they are a non-empty 1-D array of NumPy numbers, and otherwise None."""
    if type(values) is not np.ndarray:
        library, dtype = get_library_name(values), getattr(values, "dtype", None)
        is_pandas = library == "pandas" and isinstance(dtype, np.dtype)
        if not is_pandas and not (library == "polars" and dtype is not None and dtype.is_numeric()):
            return None
        values = values.to_numpy()
    return values if values.ndim == 1 and values.dtype.kind in "fiub" and len(values) else None


def copy_with_range(values: Array) -> tuple[Array, tuple[float, float]]:
    """Return a float64 copy of a vector with its minimum and maximum, which are NaN if any value is."""
    if len(values) <= _CACHE_BLOCK_SIZE:
        copy = values.astype(float)
        return copy, compute_min_max(copy)
    copy = np.empty(len(values))

    def copy_block(start: int) -> tuple[float, float]:
        block = copy[start : start + _CACHE_BLOCK_SIZE]
        block[:] = values[start : start + _CACHE_BLOCK_SIZE]
        return block.min(), block.max()

    block_ranges = map_parallel_chunks(copy_block, range(0, len(values), _CACHE_BLOCK_SIZE), min_chunk_size=6)
    return copy, compute_min_max(np.ravel(block_ranges))


def as_covariate(values: Any, display_name: str) -> Array | Factor:
    """Return numbers and Booleans as an array with NaN for missing values, and anything else as a `Factor`."""
    type_name = str(getattr(values, "dtype", getattr(values, "type", ""))).lower()
    if isinstance(values, Factor) or type_name.startswith(("cat", "enum", "dict", "str", "large_str")):
        return factorize(values, display_name)
    array = _as_array(values, display_name)
    if array.ndim == 0 or array.size != len(array):
        raise DataError(f"{display_name} must contain one value per row.")
    if array.dtype.kind in "fiub":
        if _is_masked(array):
            return as_float_array(array, display_name).ravel()
        return np.asarray(array, float if array.dtype.kind == "f" else None).reshape(-1)
    factor = factorize(values, display_name)
    if array.dtype.kind == "O" and all(isinstance(level, Real | Decimal | np.bool_) for level in factor.levels):
        return as_float_array(factor, display_name)
    return factor


def _as_array(values: Any, display_name: str) -> Array:
    """Return `values` as an array, which is masked if they or their items are."""
    if isinstance(values, np.ndarray):
        return values if _is_masked(values) else np.asarray(values)
    if isinstance(values, set | frozenset | type({}.values())) or hasattr(values, "__next__"):
        values = list(values)
    try:
        return np.asanyarray(stack_masked_items(values))
    except ValueError:
        raise DataError(f"{display_name} has rows of different lengths. For unequal group sizes, use by=.") from None
