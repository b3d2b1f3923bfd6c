"""The in-memory subsample of a chunked table: systematically sampled rows, plus boundary rows that those could miss."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.data.dataset import UNINFORMATIVE, UPPER, Dataset, select_subsample_indices
from wilks.data.labels import Factor
from wilks.data.rows import InputRows
from wilks.numerics.arrays import Array

if TYPE_CHECKING:
    from wilks.data.designs.formula import Formula

ROW_ID = "@row_id"
"""A column for deduplication, since a boundary row may also be among the sampled rows."""
_SUBSAMPLE_SIZE, _MIN_ROWS_PER_GROUP = 2**16, 32
_MAX_COMBINATIONS = 5000
"""The largest number of combinations of levels that are each represented by a row."""


def allocate_subsample_sizes(sizes: Array, chunks: Sequence[tuple[Array, Array]]) -> list[Array]:
    """Return each chunk's sample size per group. `chunks` has the indices and the sizes of each chunk's groups."""
    rate = np.minimum(max(_SUBSAMPLE_SIZE // len(sizes), _MIN_ROWS_PER_GROUP) / np.maximum(sizes, 1), 1.0)
    cumulative_sizes, chunk_quotas = np.zeros(len(sizes)), []
    for groups, chunk_sizes in chunks:
        before = cumulative_sizes[groups]
        chunk_quotas.append(np.ceil((before + chunk_sizes) * rate[groups]) - np.ceil(before * rate[groups]))
        np.add.at(cumulative_sizes, groups, chunk_sizes)
    return chunk_quotas


def draw_subsample(rows: InputRows, requested_sizes: Array) -> InputRows:
    """Sample `requested_sizes` rows per group from `rows`, which must be sorted by group."""
    groups = rows.columns.get("by")
    sizes = np.array([len(rows)]) if groups is None else np.bincount(groups, minlength=len(requested_sizes))
    return concatenate_rows([rows], select_subsample_indices(sizes, np.minimum(requested_sizes, sizes)))


def concatenate_columns(segments: Sequence[Any]) -> Any:
    """Concatenate arrays, or factors that have the same levels."""
    if isinstance(segments[0], Factor):
        return replace(segments[0], codes=np.concatenate([segment.codes for segment in segments]))
    return np.concatenate(segments)


def concatenate_rows(subsets: Sequence[InputRows], selection: Array | slice = slice(None)) -> InputRows:
    """Concatenate the `selection` of each of the `subsets`, which must have the same levels."""
    first = subsets[0]
    columns = {role: concatenate_columns([s.columns[role][selection] for s in subsets]) for role in first.columns}
    covariates = {n: concatenate_columns([s.covariates[n][selection] for s in subsets]) for n in first.covariates}
    return InputRows(columns, first.display_names, covariates, first.labels)


def merge_subsamples(
    chunk_selections: Iterable[tuple[InputRows, InputRows] | None], find_boundary: Callable[[InputRows], Array]
) -> InputRows:
    """Merge the chunks' sampled rows with those of their boundary rows that are boundary rows of the whole table."""
    subsamples: list[InputRows] = []
    boundary_rows: list[InputRows] = []
    for subset, chunk_boundary in filter(None, chunk_selections):
        subsamples.append(subset)
        candidates = concatenate_rows([*boundary_rows, chunk_boundary])
        boundary_rows = [concatenate_rows([candidates], find_boundary(candidates))]
    rows = concatenate_rows(subsamples + boundary_rows)
    return concatenate_rows([rows], np.unique(rows.columns.pop(ROW_ID), return_index=True)[1])


def find_boundary_rows(rows: InputRows, dataset: Dataset, formulas: Iterable[Formula]) -> Array:
    """Return the indices of the extremes of each group and kind and of each covariate, and a row of each level."""
    keys = None
    if dataset.group_count > 1 or dataset.kinds is not None:
        keys = dataset.compute_group_indices() * (UNINFORMATIVE + 1) + (0 if dataset.kinds is None else dataset.kinds)
    row_indices = [
        _find_extremum_indices(c, keys if name in ("x", UPPER) else None) for name, c in dataset.columns.items()
    ]
    row_indices += [_find_extremum_indices(c, None) for c in rows.covariates.values() if not isinstance(c, Factor)]
    categories = []
    for factor in (factor for formula in formulas for factor in formula.factors if not factor.transforms):
        value = factor.evaluate(rows.covariates, {})
        if not isinstance(value, np.ndarray):
            categories.append(value.factor)
            continue
        row_indices.append(_find_extremum_indices(value, None))
        if ((value == 0) | (value == 1)).all():
            categories.append(Factor(np.arange(2), value.astype(np.intp)))
    return np.unique(np.concatenate([*row_indices, *_find_level_representatives(dataset, categories)]))


def _find_level_representatives(dataset: Dataset, categories: Sequence[Factor]) -> Iterator[Array]:
    """Yield a row of each outcome per level and combination of levels, so that rare events cannot mimic separation."""
    if not categories:
        return
    x, kinds = dataset.columns["x"], 0 if dataset.kinds is None else dataset.kinds
    outcomes = 4 * kinds + 2 * (x > x.min()) + (x < dataset.columns.get("trials", x.max()))
    count, combination = int(outcomes.max()) + 1, np.zeros(1, dtype=np.intp)
    for factor in categories:
        yield _find_first_occurrences(factor.codes * count + outcomes)
        if (combination.max() + 1) * len(factor.levels) <= _MAX_COMBINATIONS:
            combination = combination * len(factor.levels) + factor.codes
    yield _find_first_occurrences(combination * count + outcomes)


def _find_first_occurrences(keys: Array) -> Array:
    """Return the index of the first row with each key."""
    first = np.full(keys.max(initial=0) + 1, len(keys))
    np.minimum.at(first, keys, np.arange(len(keys)))
    return first[first < len(keys)]


def _find_extremum_indices(values: Array, keys: Array | None) -> Array:
    """Return the argmin and argmax of `values`, within each key if `keys` are given."""
    if keys is None:
        return np.array([values.argmin(), values.argmax()])
    row_indices = []
    for signed in (values, -values):
        minima = np.full(keys.max() + 1, np.inf)
        np.minimum.at(minima, keys, signed)
        argmin_indices = np.flatnonzero(signed == minima[keys])
        row_indices.append(argmin_indices[_find_first_occurrences(keys[argmin_indices])])
    return np.concatenate(row_indices)
