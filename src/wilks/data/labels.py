"""`Factor`: integer codes for the labels of groups, clusters and categorical covariates."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, count
from typing import Any

import numpy as np

from wilks.errors import DataError
from wilks.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Factor:
    """A column of labels: the distinct `levels`, and each row's index into them, or -1 for a missing label."""

    levels: Array
    codes: Array
    is_sorted: bool = False
    """Whether the levels are known to be sorted."""
    categories: Array | None = None
    """If the column has a categorical dtype, all its categories in their declared order, used or not."""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> Factor:
        return Factor(self.levels, self.codes[rows], self.is_sorted, self.categories)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(np.append(self.levels.astype(object), np.array([None]))[self.codes], dtype)

    def relabel_levels(self, labels: Any, display_name: str) -> Factor:
        """Replace each level by its entry in `labels` and sort the result. Levels with equal labels are merged."""
        relabeled = factorize(labels, display_name)
        return Factor(relabeled.levels, np.append(relabeled.codes, -1)[self.codes], is_sorted=True)

    def drop_unused_levels(self) -> Factor:
        """Remove the levels that occur in no row."""
        is_used = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        return self if is_used.all() else self._select_levels(np.flatnonzero(is_used))

    def sort_levels(self, display_name: str) -> Factor:
        """Recode so that the levels are in ascending order."""
        if self.is_sorted:
            return self
        return replace(self._select_levels(self._argsort_levels(display_name)), is_sorted=True)

    def _argsort_levels(self, display_name: str) -> Array:
        if self.levels.dtype.kind != "O":
            return np.argsort(self.levels, kind="stable")
        try:
            # Python's sort specialises comparisons for a list of one type; NumPy's object sort does not.
            order = sorted(range(len(self.levels)), key=self.levels.tolist().__getitem__)
        except TypeError:
            raise DataError(f"{display_name} mixes label types, such as numbers and text. Use one type.") from None
        return np.array(order, dtype=np.intp)

    def _select_levels(self, indices: Array) -> Factor:
        """Keep the levels at `indices`, in that order. Rows of other levels become missing."""
        if len(indices) == len(self.levels) and (indices[1:] > indices[:-1]).all():
            return self
        code_map = np.full(len(self.levels) + 1, -1)
        code_map[indices] = np.arange(len(indices))
        return Factor(self.levels[indices], code_map[self.codes], categories=self.categories)


def get_library_name(values: Any) -> str:
    """Return the top-level package that defines the type of `values`, so that no library need be imported."""
    value_type: Any = type(values)
    return _get_package_name(value_type)


@lru_cache(maxsize=64)
def _get_package_name(value_type: Any) -> str:
    return str(value_type.__module__).partition(".")[0]


def is_dask(values: Any) -> bool:
    """Return whether `values` is a Dask collection."""
    return get_library_name(values) in ("dask", "dask_expr")


def stack_masked_items(values: Any) -> Any:
    """Convert a list that contains masked arrays to one masked array, since `np.asarray` would discard the masks."""
    if not isinstance(values, list | tuple) or "numpy.ma" not in sys.modules:
        return values
    has_masked_item = any(issubclass(item_type, np.ma.MaskedArray) for item_type in set(map(type, values)))
    return np.ma.stack(values) if has_masked_item else values


def factorize(values: Any, display_name: str) -> Factor:
    """Encode labels, with a categorical's levels in their declared order and all others sorted."""
    if isinstance(values, Factor):
        return values
    library = get_library_name(values)
    if library == "pandas" and getattr(values, "ndim", 0) == 1:
        return _factorize_pandas(values, display_name)
    if library == "polars" and hasattr(values, "dtype"):
        return _factorize_polars(values, display_name)
    if library == "pyarrow" and hasattr(values, "dictionary_encode"):
        return _factorize_arrow(values, display_name)
    if isinstance(values := stack_masked_items(values), np.ma.MaskedArray):
        return _factorize_with_missing(values.compressed(), np.ma.getmaskarray(values).ravel(), display_name)
    if isinstance(values, list | tuple) and any(isinstance(label, str) for label in values):
        # NumPy would convert a NaN among strings to "nan".
        return factorize_unsorted(values, display_name).sort_levels(display_name)
    labels = np.asarray(list(values) if hasattr(values, "__next__") else values)
    if labels.ndim == 0 or labels.size != len(labels):
        raise _build_shape_error(display_name)
    return _factorize_array(labels.ravel(), display_name)


def _build_shape_error(display_name: str) -> DataError:
    return DataError(f"{display_name} must contain one label per row.")


def concatenate_factors(factors: Sequence[Factor], display_name: str) -> Factor:
    """Concatenate the rows of `factors`. Declared categories keep their order, and other levels are sorted."""
    levels = [factor.levels for factor in factors if len(factor.levels)]  # An empty array may have another dtype.
    merged = factorize(np.concatenate(levels or [factors[0].levels]), display_name)
    if declared := [factor.categories.tolist() for factor in factors if factor.categories is not None]:
        categories = list(dict.fromkeys(chain(*declared, merged.levels.tolist())))
        if all(order == sorted(order) for order in declared):  # Each chunk may have inferred its own categories.
            categories.sort()
        ranks = {category: rank for rank, category in enumerate(categories)}
        merged = merged._select_levels(np.argsort([ranks[level] for level in merged.levels.tolist()]))
        merged = replace(merged, categories=np.array(categories, dtype=object))
    code_maps = np.split(merged.codes, np.cumsum([len(factor.levels) for factor in factors]))
    codes = [np.append(code_map, -1)[factor.codes] for code_map, factor in zip(code_maps, factors, strict=False)]
    return Factor(merged.levels, np.concatenate(codes), categories=merged.categories)


def hash_labels(levels: Array) -> Array:
    """Return a 64-bit key for each label that is the same in every chunk. Integers are their own keys."""
    import pandas as pd

    if levels.dtype.kind == "O":
        levels = np.asarray(pd.Index(levels).infer_objects())
    if levels.dtype.kind == "f":  # A chunk with missing values has floats where the others have integers.
        integers = levels.astype(np.int64)
        return np.where(integers == levels, integers, levels.astype(float).view(np.int64))
    if levels.dtype.kind in "iubmM":
        return levels.astype(np.int64)
    return pd.util.hash_array(levels.astype(object), categorize=False).view(np.int64)


def factorize_unsorted(labels: Sequence[Any], display_name: str) -> Factor:
    """Encode labels, with the levels in order of first occurrence."""
    code_map: dict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(code_map.__getitem__, labels), dtype=np.intp, count=len(labels))
    except TypeError:
        raise _build_shape_error(display_name) from None
    factor = Factor(np.fromiter(code_map, dtype=object, count=len(code_map)), codes)
    if set(map(type, code_map)) == {str}:
        return factor
    # pandas.NA has no truth value, so it is identified by its type.
    is_present = [label is not None and type(label).__name__ != "NAType" and label == label for label in code_map]
    return factor._select_levels(np.flatnonzero(is_present))


def _factorize_array(labels: Array, display_name: str) -> Factor:
    """Hash strings and objects, count integers of a narrow range, and sort anything else."""
    kind = labels.dtype.kind
    if kind in "OUT":
        return factorize_unsorted(labels.tolist(), display_name).sort_levels(display_name)
    if kind in "iub" and len(labels) and (span := int(labels.max()) - int(minimum := labels.min())) < 4 * len(labels):
        shifted = np.subtract(labels, minimum, dtype=np.intp, casting="unsafe")
        is_observed = np.zeros(span + 1, dtype=bool)
        is_observed[shifted] = True
        levels = np.flatnonzero(is_observed).astype(labels.dtype) + minimum
        return Factor(levels, shifted if is_observed.all() else (np.cumsum(is_observed) - 1)[shifted])
    levels, codes = np.unique(labels, return_inverse=True)
    return Factor(levels, codes)._select_levels(np.flatnonzero(levels == levels))


def _factorize_with_missing(present_labels: Array, missing_mask: Array, display_name: str) -> Factor:
    factor = _factorize_array(present_labels, display_name)
    codes = np.full(len(missing_mask), -1)
    codes[~missing_mask] = factor.codes
    return Factor(factor.levels, codes)


def _factorize_pandas(series: Any, display_name: str) -> Factor:
    """Return the levels and codes of a pandas column, keeping the order of a categorical's categories."""
    if series.dtype.name == "category":
        categorical = getattr(series, "array", series)
        categories = np.array(categorical.categories)
        return Factor(categories, categorical.codes.astype(np.intp), categories=categories).drop_unused_levels()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iub":
        return _factorize_array(np.asarray(series), display_name)
    try:
        codes, levels = sys.modules["pandas"].factorize(series)
    except TypeError:
        raise _build_shape_error(display_name) from None
    return Factor(np.asarray(levels), codes).sort_levels(display_name)


def _factorize_polars(series: Any, display_name: str) -> Factor:
    """Return the levels and codes of a Polars column."""
    polars = sys.modules["polars"]
    is_declared = series.dtype in (polars.Enum, polars.Categorical)
    if is_unordered := series.dtype in (polars.String, polars.Categorical):
        series = series.cast(polars.Enum(series.drop_nulls().unique().cast(polars.String).sort()))
    if series.dtype != polars.Enum:
        return _factorize_with_missing(series.drop_nulls().to_numpy(), series.is_null().to_numpy(), display_name)
    levels, codes = series.dtype.categories.to_numpy(), series.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
    return Factor(levels, codes, is_unordered, levels if is_declared else None).drop_unused_levels()


def _factorize_arrow(column: Any, display_name: str) -> Factor:
    column = column.combine_chunks() if hasattr(column, "combine_chunks") else column
    encoded = column.dictionary_encode()
    levels = encoded.dictionary.to_numpy(zero_copy_only=False)
    codes = encoded.indices.cast("int64").fill_null(-1).to_numpy()
    if hasattr(column, "indices"):
        return Factor(levels, codes, categories=levels).drop_unused_levels()
    return Factor(levels, codes).relabel_levels(levels, display_name)


def argsort_by_group(codes: Array, group_count: int) -> Array | slice:
    """Return the stable permutation that sorts rows by their group `codes`, or a full slice if they are sorted."""
    if (codes[1:] >= codes[:-1]).all():
        return slice(None)
    # NumPy uses radix sort for 16-bit keys, and two such passes are faster than one comparison sort.
    order = np.argsort(codes.astype(np.uint8 if group_count <= 2**8 else np.uint16), kind="stable")
    if group_count <= 2**16:
        return order
    return order[np.argsort((codes[order] >> 16).astype(np.uint16), kind="stable")]
