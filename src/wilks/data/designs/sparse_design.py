"""`SparseDesign`: a design that keeps its wide factors as level codes, and the products of its blocks of columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from wilks.data.designs.formula import MAX_COLUMNS
from wilks.errors import DataError
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.bordered import BorderedMatrix, to_dense

_MAX_CELLS_PER_ROW = 16
"""Two factors' cross-tabulation is dense up to this many cells for each row, which keeps memory linear in the rows."""
_MAX_EXPANDED_ELEMENTS = MAX_COLUMNS**2
"""A design with more than `MAX_COLUMNS` columns is expanded only for a few rows, such as those of a target."""


class Indicators(NamedTuple):
    """The indicator columns of a factor's levels, from `first_level` on."""

    codes: Array
    level_count: int
    first_level: int


ColumnBlock: TypeAlias = "Indicators | Array"
"""Indicator columns, or dense ones with shape (columns, rows)."""


def count_columns(block: ColumnBlock) -> int:
    return block.level_count - block.first_level if isinstance(block, Indicators) else len(block)


def sum_columns(block: ColumnBlock, values: Array) -> Array:
    """Return the sum over rows of `values` times each column."""
    if isinstance(block, Indicators):
        return np.bincount(block.codes, values, block.level_count)[block.first_level :]
    return block @ values


def _multiply_blocks(first: ColumnBlock, weights: Array, second: ColumnBlock) -> Any:
    """Return the sum over rows of `first` * `weights` * `second`, which for two factors may be sparse."""
    if not isinstance(first, Indicators):
        if not isinstance(second, Indicators):
            return (first * weights) @ second.T
        return np.array([sum_columns(second, column * weights) for column in first])
    if not isinstance(second, Indicators):
        return _multiply_blocks(second, weights, first).T
    if first.codes is second.codes and first.first_level == second.first_level:
        return np.diag(sum_columns(first, weights))
    shape = first.level_count, second.level_count
    if shape[0] * shape[1] > _MAX_CELLS_PER_ROW * len(weights):
        table = sparse.csr_array((weights, (first.codes, second.codes)), shape)
    else:
        table = np.bincount(first.codes * shape[1] + second.codes, weights, shape[0] * shape[1]).reshape(shape)
    return table[first.first_level :, second.first_level :]


def compute_level_blocks(levels: Sequence[tuple[int, ColumnBlock]], weights: Any) -> Array:
    """Return each level's cross products between `levels`, which are one factor in several linear predictors.

    Each block of columns is paired with the index of its predictor, and `weights[a][b]` has the rows' weights for two.
    """
    return np.array([[sum_columns(block, weights[a][b]) for b, _ in levels] for a, block in levels])


def compute_cross_products(
    first: Sequence[tuple[int, ColumnBlock]], second: Sequence[tuple[int, ColumnBlock]], weights: Any
) -> Any:
    """Return the cross products of two sets of columns, given as for `compute_level_blocks`. They may be sparse."""
    products = [[_multiply_blocks(left, weights[a][b], right) for b, right in second] for a, left in first]
    if any(sparse.issparse(product) for row in products for product in row):
        return sparse.block_array([[*map(sparse.csr_array, row)] for row in products], format="csr")
    empty = np.zeros((0, sum(count_columns(block) for _, block in second)))
    return np.concatenate([empty, *(np.concatenate(row, axis=1) for row in products)])


@dataclass(frozen=True, eq=False)
class SparseDesign:
    """The columns of each of `factors`, then the `covariates`. At most the first has a column for its baseline."""

    factors: tuple[Indicators, ...]
    covariates: Array

    @property
    def blocks(self) -> list[ColumnBlock]:
        return [*self.factors, *[self.covariates] * bool(len(self.covariates))]

    @property
    def column_count(self) -> int:
        return self.column_offsets[-1] + len(self.covariates)

    @property
    def size(self) -> int:
        """The number of elements in `dense_matrix`, by which a simulation limits its batches."""
        return self.column_count * self.covariates.shape[1]

    @lazy_property
    def column_offsets(self) -> list[int]:
        """The index of each factor's first column, and last that of the first covariate."""
        return [0, *np.cumsum([count_columns(factor) for factor in self.factors]).tolist()]

    def select_rows(self, rows: Array | slice) -> SparseDesign:
        factors = tuple(factor._replace(codes=factor.codes[rows]) for factor in self.factors)
        return SparseDesign(factors, self.covariates[:, rows])

    def compute_predictors(self, coordinates: Array) -> Array:
        """Return each row's linear predictor for a vector of `coordinates`."""
        predictors: Array = coordinates[self.column_offsets[-1] :] @ self.covariates
        for factor, start in zip(self.factors, self.column_offsets, strict=False):
            effects = coordinates[start : start + count_columns(factor)]
            predictors += np.concatenate([np.zeros(factor.first_level), effects]).take(factor.codes)
        return predictors

    def factorize_gram(self, weights: Array, added_diagonal: Array | None = None) -> BorderedMatrix:
        """Return the cross products of the columns for the rows' `weights`, plus any `added_diagonal`."""
        first: ColumnBlock = self.factors[0] if self.factors else self.covariates[:0]
        levels, border = [(0, first)], [(0, block) for block in self.blocks[bool(self.factors) :]]
        blocks = compute_level_blocks(levels, [[weights]])
        corner = to_dense(compute_cross_products(border, border, [[weights]]))
        if added_diagonal is not None:
            blocks = np.maximum(blocks + added_diagonal[: blocks.size], np.finfo(float).tiny)
            corner[np.diag_indices(len(corner))] += added_diagonal[blocks.size :]
        return BorderedMatrix(blocks, compute_cross_products(border, levels, [[weights]]), corner)

    @property
    def row_keys(self) -> Array:
        """An array whose columns are equal where the design's rows are."""
        return np.vstack([*(factor.codes for factor in self.factors), self.covariates])

    def with_row_keys(self, keys: Array) -> SparseDesign:
        """Return the design of the rows whose `row_keys` are `keys`."""
        factors = (f._replace(codes=codes.astype(np.intp)) for f, codes in zip(self.factors, keys, strict=False))
        return SparseDesign(tuple(factors), keys[len(self.factors) :])

    def to_csr(self, row_factors: Array | float = 1.0) -> Any:
        """Return the design times `row_factors` as a CSR array with shape (rows, columns)."""
        width, row_count = len(self.factors) + len(self.covariates), self.covariates.shape[1]
        values, indices = np.empty((width, row_count)), np.empty((width, row_count), dtype=np.int32)
        for index, ((codes, _, first_level), start) in enumerate(zip(self.factors, self.column_offsets, strict=False)):
            # A baseline row has an explicit 0, so that every row has as many entries.
            values[index], indices[index] = codes >= first_level, start + np.maximum(codes - first_level, 0)
        values[len(self.factors) :] = self.covariates
        indices[len(self.factors) :] = np.arange(self.column_offsets[-1], self.column_count)[:, None]
        values *= row_factors
        row_starts = np.arange(row_count + 1, dtype=np.min_scalar_type(-max(values.size + 1, 2**31))) * width
        return sparse.csr_array((values.T.ravel(), indices.T.ravel(), row_starts), (row_count, self.column_count))

    @lazy_property
    def dense_matrix(self) -> Array:
        """The design with shape (columns, rows), for the methods that have no sparse form."""
        if self.size > _MAX_EXPANDED_ELEMENTS:
            require_dense_size(self.column_count)
        matrix: Array = self.to_csr().T.toarray(order="C")
        matrix.setflags(write=False)
        return matrix

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseDesign, (self.factors, self.covariates)


def require_dense_size(column_count: int) -> None:
    """Raise DataError if a matrix with `column_count` columns is too wide to be held densely."""
    if column_count > MAX_COLUMNS:
        raise DataError(
            f"This needs a dense matrix over all {column_count:,} coefficients; the limit is {MAX_COLUMNS:,}. Wider "
            "models exclude cov, posteriors, random effects and mixtures."
        )
