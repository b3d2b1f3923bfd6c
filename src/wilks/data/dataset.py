"""`Dataset`: the validated, immutable observations of one or more groups."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import MappingProxyType
from typing import Any

import numpy as np

from wilks.data.batches import FIRST_GROUP, ObservationBatch, build_batches, take_rows
from wilks.data.chunks import ChunkedDataset
from wilks.data.deferred_designs import DeferredDesigns, defer_designs, get_stored_designs
from wilks.data.frequency_table import MIN_FREQUENCY_TABLE_ROWS, count_unique_values
from wilks.errors import DataError
from wilks.numerics.arrays import Array, Numeric, all_true, compute_min_max, lazy_property

EXACT, RIGHT_CENSORED, LEFT_CENSORED, INTERVAL_CENSORED = 0, 1, 2, 3
"""Censoring codes: X = x, X > x, X <= x, and x < X <= the `UPPER` column."""
CENSORING_MASK, LEFT_TRUNCATED, RIGHT_TRUNCATED = 3, 4, 8
"""A row's kind is its censoring code plus a flag for each bound of `TRUNCATION_LOWER` < X <= `TRUNCATION_UPPER`."""
UNINFORMATIVE = 16 + LEFT_CENSORED
"""The kind of a row whose probability is 1 for all parameter values, such as a lifetime censored at 0."""
UPPER, TRUNCATION_LOWER, TRUNCATION_UPPER, OFFSET = "@upper", "@truncation_lower", "@truncation_upper", "@offset"

_GOLDEN_RATIO_FRACTION = 0.6180339887498949
"""Its multiples modulo 1 are a low-discrepancy sequence, so a subsample cannot alias with periodic data."""
_NO_DESIGNS: MappingProxyType[str, Array] = MappingProxyType({})


def format_offset_column(parameter: str) -> str:
    """Return the column of an offset that applies to `parameter` alone. `OFFSET` is that of the main formula."""
    return f"{OFFSET} {parameter}"


def is_offset_column(name: str) -> bool:
    return name.startswith(OFFSET)


@dataclass(frozen=True, eq=False, init=False)
class Dataset:
    """Rows sorted by group. A group with invalid data has no rows. All arrays and mappings are read-only."""

    columns: MappingProxyType[str, Array] | dict[str, Array]
    """Always a read-only mapping. The type admits the dict that `dataclasses.replace` passes to the constructor."""
    group_sizes: Array
    weights: Array | None
    """Frequency weights, or sampling weights with mean 1 in each group."""
    kinds: Array | None
    """None if every row is exact and untruncated."""
    designs: Mapping[str, Array]
    """For each parameter with covariates, a matrix of shape (coefficients, rows)."""
    clusters: Array | None
    has_sampling_weights: bool
    chunks: ChunkedDataset | None = field(default=None, init=False)
    """If set, the rows in memory are a subsample that includes each group's extremes. `n` and the likelihood still
    refer to all rows. `dataclasses.replace` does not copy it."""

    def __init__(
        self,
        columns: Mapping[str, Array],
        group_sizes: Array,
        weights: Array | None = None,
        kinds: Array | None = None,
        designs: Mapping[str, Array] = _NO_DESIGNS,
        clusters: Array | None = None,
        has_sampling_weights: bool = False,
    ) -> None:
        vars(self).update(
            columns=_freeze_mapping(columns),
            group_sizes=_freeze_array(group_sizes),
            weights=None if weights is None else _freeze_array(weights),
            kinds=None if kinds is None else _freeze_array(kinds),
            designs=_freeze_designs(designs) if designs else _NO_DESIGNS,
            clusters=None if clusters is None else _freeze_array(clusters),
            has_sampling_weights=has_sampling_weights,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fields, without the cached properties."""
        designs = dict(get_stored_designs(self.designs))
        fields = dict(self.columns), self.group_sizes, self.weights, self.kinds, designs, self.clusters
        return Dataset, (*fields, self.has_sampling_weights), {"chunks": self.chunks}

    def replace_columns(self, columns: Mapping[str, Array], designs: Mapping[str, Array]) -> Dataset:
        """Return the same rows with other columns and designs."""
        return Dataset(
            columns, self.group_sizes, self.weights, self.kinds, designs, self.clusters, self.has_sampling_weights
        )

    def attach_chunks(self, chunks: ChunkedDataset) -> Dataset:
        """Return a dataset of all rows in `chunks`, with these rows as its subsample."""
        dataset = replace(self)
        vars(dataset)["chunks"] = chunks
        return dataset

    def sum_over_chunks(self, summand: Callable[[Dataset], Any]) -> Any:
        """Evaluate `summand`, which must be additive over rows, on all rows."""
        return summand(self) if self.chunks is None else self.chunks.sum_over_chunks(summand)

    def require_in_memory(self, purpose: str) -> None:
        """Raise DataError for a chunked dataset. `purpose` is the subject of the message."""
        if self.chunks is not None:
            raise DataError(
                f"{purpose} needs all rows in memory, but this fit was computed in chunks. "
                "Load a subset of the data and fit that."
            )

    @lazy_property
    def design_size(self) -> int:
        return sum(design.size for design in get_stored_designs(self.designs).values())

    @property
    def full_group_sizes(self) -> Array:
        return self.group_sizes if self.chunks is None else self.chunks.group_sizes

    @property
    def group_count(self) -> int:
        return len(self.group_sizes)

    @property
    def row_count(self) -> int:
        return len(next(iter(self.columns.values())))

    @lazy_property
    def group_offsets(self) -> Array:
        return _freeze_array(self.group_sizes.cumsum() - self.group_sizes)

    @lazy_property
    def n(self) -> Array:
        """The number of observations in each group."""
        if self.chunks is not None:
            return _freeze_array(self.chunks.n)
        if self.weights is None or self.has_sampling_weights:
            return self.group_sizes
        return _freeze_array(self.reduce_by_group(np.add, self.weights, 0))

    @lazy_property
    def extrema(self) -> Array:
        """The minimum and maximum of x, with shape (2, groups)."""
        x = self.columns["x"]
        if self.group_count == 1 and len(x):
            return _freeze_array(np.array(compute_min_max(x))[:, None])
        return _freeze_array(np.array([self.reduce_by_group(np.minimum, x), self.reduce_by_group(np.maximum, x)]))

    @property
    def row_weights(self) -> Array:
        """`weights`, or ones."""
        return np.ones(self.row_count) if self.weights is None else self.weights

    @property
    def offset_columns(self) -> dict[str, Array]:
        """The offsets of the linear predictors, by column name."""
        return {name: column for name, column in self.columns.items() if is_offset_column(name)}

    @property
    def censoring_codes(self) -> Array:
        """Each row's kind without its truncation flags."""
        return np.zeros(self.row_count, np.uint8) if self.kinds is None else self.kinds & CENSORING_MASK

    @property
    def censoring_bounds(self) -> tuple[Array, Array]:
        """Each row as (lower, upper], with an infinite limit if it is one-sided and equal limits if it is exact."""
        x = self.columns["x"]
        if self.kinds is None:
            return x, x
        codes = self.censoring_codes
        upper = np.where(codes == INTERVAL_CENSORED, self.columns.get(UPPER, x), x)
        return np.where(codes == LEFT_CENSORED, -np.inf, x), np.where(codes == RIGHT_CENSORED, np.inf, upper)

    @property
    def truncation_limits(self) -> tuple[Numeric, Numeric]:
        """The lower and upper limit of each row, or an infinite float for a side without truncation."""
        return self.columns.get(TRUNCATION_LOWER, -np.inf), self.columns.get(TRUNCATION_UPPER, np.inf)

    @property
    def is_simple_sample(self) -> bool:
        """Whether the rows have no censoring, truncation, clusters or sampling weights."""
        return self.kinds is None and self.clusters is None and not self.has_sampling_weights

    @property
    def is_censored(self) -> bool:
        return self.kinds is not None and bool(np.count_nonzero(self.kinds & CENSORING_MASK))

    @property
    def is_truncated(self) -> bool:
        return self.kinds is not None and bool(np.count_nonzero(self.kinds & (LEFT_TRUNCATED | RIGHT_TRUNCATED)))

    def compute_group_indices(self) -> Array:
        """Return the group index of each row."""
        return np.arange(self.group_count).repeat(self.group_sizes)

    def reduce_by_group(self, operation: np.ufunc, values: Array, fill_value: float = np.nan) -> Array:
        """Reduce per-row `values` within each group. An empty group gets `fill_value`."""
        if len(values) and all_true(is_nonempty := self.group_sizes > 0):
            return operation.reduceat(values, self.group_offsets, dtype=float)
        result = np.full(self.group_count, fill_value, dtype=float)
        if len(values):
            result[is_nonempty] = operation.reduceat(values, self.group_offsets[is_nonempty], dtype=float)
        return result

    def sum_by_group(self, values: Array) -> Array:
        """Return the weighted sum in each group of `values`, whose last axis is the rows."""
        weighted, is_nonempty = values if self.weights is None else values * self.weights, self.group_sizes > 0
        sums = np.zeros((*values.shape[:-1], self.group_count))
        if self.row_count:
            sums[..., is_nonempty] = np.add.reduceat(weighted, self.group_offsets[is_nonempty], axis=-1, dtype=float)
        return sums

    def select_rows(self, rows: Array | slice, sizes: Array | None = None) -> Dataset:
        """Return the selected `rows`, which form consecutive groups of these `sizes`: by default, one group."""
        columns = {name: take_rows(column, rows) for name, column in self.columns.items()}
        sizes = np.array([len(next(iter(columns.values())))]) if sizes is None else sizes
        designs = select_design_rows(self.designs, rows)
        weights, kinds, clusters = (
            None if values is None else take_rows(values, rows) for values in (self.weights, self.kinds, self.clusters)
        )
        return Dataset(columns, sizes, weights, kinds, designs, clusters, self.has_sampling_weights)

    def compute_finite_ranges(self) -> Array:
        """Return the largest less the smallest finite value of x in each group."""
        x = np.where(np.isfinite(self.columns["x"]), self.columns["x"], np.nan)
        ranges: Array = self.reduce_by_group(np.fmax, x) - self.reduce_by_group(np.fmin, x)
        return ranges

    def select_groups(self, groups: Array) -> Dataset:
        """Return the groups at these indices, which may repeat."""
        if len(groups) == self.group_count and np.array_equal(groups, np.arange(len(groups))):
            return self
        sizes = self.group_sizes[groups]
        rows = np.repeat(self.group_offsets[groups], sizes) + _compute_within_group_indices(sizes)
        subset = self.select_rows(rows, sizes)
        return subset if self.chunks is None else subset.attach_chunks(self.chunks.select_groups(groups))

    def subsample_rows(self, max_group_size: int) -> Dataset:
        """Return at most `max_group_size` rows of each group, without chunks."""
        if self.row_count <= max_group_size or self.group_sizes.max() <= max_group_size:
            return self if self.chunks is None else replace(self)
        sizes = np.minimum(self.group_sizes, max_group_size)
        return self.select_rows(select_subsample_indices(self.group_sizes, sizes), sizes)

    def to_frequency_table(self) -> Dataset:
        """Reduce one i.i.d. sample of counts to its distinct values. Return any other dataset unchanged."""
        is_iid = not self.designs and self.is_simple_sample
        if self.row_count < MIN_FREQUENCY_TABLE_ROWS or not is_iid or self.group_count > 1 or self.chunks:
            return self
        auxiliary_columns = {name: column for name, column in self.columns.items() if name != "x"}
        if any(column.min() != column.max() for column in auxiliary_columns.values()):
            return self
        if (frequency_table := count_unique_values(self.columns["x"], self.weights)) is None:
            return self
        x, counts = frequency_table
        columns = {"x": x, **{name: np.full(len(x), column[0]) for name, column in auxiliary_columns.items()}}
        return Dataset(columns, np.array([len(x)]), counts)

    @lazy_property
    def observation_batches(self) -> list[ObservationBatch]:
        """Batches of one kind each, without the uninformative rows."""
        if self.kinds is None:
            return self.mixed_kind_batches
        batches: list[ObservationBatch] = []
        boundaries = np.concatenate((FIRST_GROUP, self.group_sizes.cumsum()))
        present_kinds = self.kinds.astype(np.uint8).tobytes()  # A byte search is far faster than `bincount`.
        for kind in filter(present_kinds.__contains__, range(UNINFORMATIVE)):
            (rows,) = (self.kinds == kind).nonzero()
            offsets = rows.searchsorted(boundaries)
            batches += build_batches(kind, rows, offsets[1:] - offsets[:-1], self.weights)
        return batches

    @lazy_property
    def mixed_kind_batches(self) -> list[ObservationBatch]:
        """Batches that contain all rows of their groups, whatever their kinds."""
        return list(build_batches(EXACT, None, self.group_sizes, self.weights))


def _freeze_array(values: Array) -> Array:
    """Return a read-only view, so that the caller's array stays writeable."""
    if not values.flags.writeable:
        return values
    view = values.view()
    view.setflags(write=False)
    return view


def _freeze_mapping(arrays: Mapping[str, Array]) -> MappingProxyType[str, Array]:
    if type(arrays) is MappingProxyType:  # That of another dataset.
        return arrays
    return MappingProxyType({name: _freeze_array(values) for name, values in arrays.items()})


def _freeze_designs(designs: Mapping[str, Array]) -> Mapping[str, Array]:
    return deferred if type(deferred := defer_designs(designs)) is DeferredDesigns else _freeze_mapping(designs)


def select_design_rows(designs: Mapping[str, Array], rows: Array | slice) -> dict[str, Any]:
    """Return `rows` of each design, keeping a sparse one sparse."""
    return {
        name: take_rows(design, rows) if isinstance(design, np.ndarray) else design.select_rows(rows)
        for name, design in get_stored_designs(designs).items()
    }


def select_subsample_indices(sizes: Array, requested_sizes: Array) -> Array:
    """Return the indices of a systematic subsample of `requested_sizes` rows from consecutive groups of `sizes`."""
    positions = _compute_jittered_indices(int(requested_sizes.max()))
    strides = sizes / np.maximum(requested_sizes, 1)
    if len(sizes) == 1:
        return (positions * strides[0]).astype(np.intp)
    within_group = positions[_compute_within_group_indices(requested_sizes)] * np.repeat(strides, requested_sizes)
    return np.repeat(np.cumsum(sizes) - sizes, requested_sizes) + within_group.astype(np.intp)


@lru_cache(maxsize=4)
def _compute_jittered_indices(count: int) -> Array:
    """Return one quasi-random point in each interval [i, i + 1), clear of its upper end despite rounding."""
    indices = np.arange(count)
    return indices + 0.999 * np.modf(indices * _GOLDEN_RATIO_FRACTION)[0]


def _compute_within_group_indices(sizes: Array) -> Array:
    """Return each row's zero-based index within its group, for consecutive groups of `sizes` rows."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
