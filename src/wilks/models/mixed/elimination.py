"""The effects' precision matrix for several factors: block elimination of the largest, and a dense remainder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from wilks.models.mixed.integrator import invert_stacked, sum_by_index
from wilks.numerics.arrays import Array

_MAX_DENSE_FILL = 16
"""A matrix with up to this many elements for each nonzero is multiplied faster as a dense one."""
_MAX_PAIR_COUNT = 2**17
"""The pairs of nonzeros in a row of the off-diagonal block that are processed together, so that they stay in cache."""
_MAX_STORED_PAIR_COUNT = 2**23
"""Their indices take 100 MB. Those of more pairs are computed again for each product."""
_TRANSPOSE_BLOCK_SIZE = 64


def multiply_slots(first: Array, second: Array) -> Array:
    """Return each row's outer product of slot values, (predictors, slots, rows), summed over the predictors."""
    products: Array = np.einsum("pir,pjr->ijr", first, second)
    return products


class EffectPattern:
    """The effects that each row depends on. `codes` are each factor's levels from 0, with the largest factor first.

    Each row has one slot for each effect of each factor, and `indices`, (slots, rows), locate them among all effects.
    """

    def __init__(self, codes: Sequence[Array], dimensions: Sequence[int]) -> None:
        level_counts = [int(each.max()) + 1 for each in codes]
        starts = np.cumsum([0, *np.multiply(level_counts, dimensions)])
        self.indices = np.vstack(
            [
                start + each * q + np.arange(q)[:, None]
                for start, each, q in zip(starts, codes, dimensions, strict=False)
            ]
        )
        self.codes, self.level_count, self.dimension = codes[0], level_counts[0], dimensions[0]
        self.size, self.eliminated_size = int(starts[-1]), int(starts[1])
        self.dense_size = self.size - self.eliminated_size
        self.dense_indices = self.indices[self.dimension :] - self.eliminated_size
        self.dense_positions = (self.dense_indices[:, None] * self.dense_size + self.dense_indices).ravel()
        self.coupling_positions = (self.indices[: self.dimension, None] * self.dense_size + self.dense_indices).ravel()
        """The flat index into the off-diagonal block of each pair of an eliminated and a dense slot."""
        self.is_sparse = self.eliminated_size * self.dense_size > _MAX_DENSE_FILL * len(self.coupling_positions)
        if self.is_sparse:
            positions, self.nonzero_indices = np.unique(self.coupling_positions, return_inverse=True)
            self.nonzero_rows, self.nonzero_columns = np.array(np.divmod(positions, self.dense_size), np.int32)
            self.row_starts = np.searchsorted(self.nonzero_rows, np.arange(self.eliminated_size + 1)).astype(np.int32)
            pair_count = np.square(np.diff(self.row_starts), dtype=float).sum()
            self._pairs = list(self._index_pairs()) if pair_count <= _MAX_STORED_PAIR_COUNT else None

    def build_coupling(self, eliminated: Array, dense: Array) -> Any:
        """Return the off-diagonal block that is the sum over rows of the outer products of these slot values."""
        values, shape = multiply_slots(eliminated, dense).ravel(), (self.eliminated_size, self.dense_size)
        if self.is_sparse:
            return sparse.csr_array(
                (np.bincount(self.nonzero_indices, values), self.nonzero_columns, self.row_starts), shape
            )
        return np.bincount(self.coupling_positions, values, shape[0] * shape[1]).reshape(shape)

    def _index_pairs(self) -> Iterator[tuple[Array, slice, Any]]:
        """Yield the results of `_iterate_pairs` for a block whose values are the indices of its nonzeros."""
        indices = sparse.csr_array((np.arange(len(self.nonzero_rows)), self.nonzero_columns, self.row_starts))
        order = np.argsort(self.nonzero_columns, kind="stable")
        chunk_indices = np.diff(self.row_starts)[self.nonzero_rows[order]].cumsum() // _MAX_PAIR_COUNT
        for nonzeros in np.split(order, np.flatnonzero(np.diff(chunk_indices)) + 1):
            rows, starts = indices[self.nonzero_rows[nonzeros]], self.nonzero_columns[nonzeros] * self.dense_size
            rows.indices += (starts - starts[0]).repeat(np.diff(rows.indptr))
            yield nonzeros, slice(starts[0], starts[-1] + self.dense_size), rows

    def _iterate_pairs(self, coupling: Any) -> Iterator[tuple[Array, slice, Any]]:
        """Yield some nonzeros (i, j), the flat range of their rows j in a dense matrix, and a sparse matrix on it.

        That has row i of `coupling` at the position of each row j. Nonzeros are sorted by j, so access is local.
        """
        for nonzeros, span, rows in self._pairs or self._index_pairs():
            shape = len(nonzeros), span.stop - span.start
            yield nonzeros, span, sparse.csr_array((coupling.data.take(rows.data), rows.indices, rows.indptr), shape)

    def subtract_cross_product(self, matrix: Array, first: Any, second: Any) -> None:
        """Subtract first' @ second, for two results of `build_coupling`, from the dense `matrix` in place."""
        if not self.is_sparse:
            matrix -= first.T @ second
            return
        for nonzeros, span, pairs in self._iterate_pairs(second):
            matrix.ravel()[span] -= first.data[nonzeros] @ pairs

    def sample_product(self, coupling: Any, symmetric: Array) -> Array:
        """Return the entries of coupling @ symmetric at `coupling_positions`."""
        if not self.is_sparse:
            entries: Array = (coupling @ symmetric).take(self.coupling_positions)
            return entries
        entries = np.empty(len(self.nonzero_columns))
        for nonzeros, span, pairs in self._iterate_pairs(coupling):
            entries[nonzeros] = pairs @ symmetric.ravel()[span]
        return entries.take(self.nonzero_indices)

    def project_rows(self, slot_values: Array) -> Array:
        """Return the sum of `slot_values` for each effect."""
        return np.bincount(self.indices.ravel(), slot_values.ravel(), self.size)


def _fill_lower_triangle(matrix: Array) -> Array:
    """Make an upper triangular `matrix` symmetric in place, by blocks that stay in cache."""
    for start in range(0, len(matrix), _TRANSPOSE_BLOCK_SIZE):
        span = slice(start, start + _TRANSPOSE_BLOCK_SIZE)
        matrix[span, span] += np.triu(matrix[span, span], 1).T
        matrix[span.stop :, span] = matrix[span, span.stop :].T
    return matrix


class EffectPrecision:
    """The factorization of I + Z' W Z, which is NaN unless that is positive definite.

    Z has the `loadings`, (predictors, slots, rows), and W Z has `weighted`.
    """

    def __init__(self, pattern: EffectPattern, loadings: Array, weighted: Array) -> None:
        self.pattern, self.loadings, self.weighted = pattern, loadings, weighted
        q, size = pattern.dimension, pattern.dense_size
        blocks = sum_by_index(pattern.codes, multiply_slots(weighted[:, :q], loadings[:, :q]), pattern.level_count)
        self.block_inverses, log_determinants = invert_stacked(blocks.transpose(2, 0, 1) + np.eye(q))
        solved = np.einsum("rij,pjr->pir", self.block_inverses.take(pattern.codes, axis=0), weighted[:, :q])
        self.solved_coupling = pattern.build_coupling(solved, dense := loadings[:, q:])
        schur: Array = np.bincount(pattern.dense_positions, multiply_slots(weighted[:, q:], dense).ravel(), size * size)
        schur = schur.astype(float, copy=False).reshape(size, size)
        pattern.subtract_cross_product(schur, pattern.build_coupling(weighted[:, :q], dense), self.solved_coupling)
        schur[np.diag_indices(size)] += 1.0
        self.cholesky: Array
        self.cholesky, failed = lapack.dpotrf(schur.T, lower=True, overwrite_a=True) if size else (schur, 0)
        self.log_determinant = np.nan if failed else log_determinants.sum() + 2 * np.log(self.cholesky.diagonal()).sum()

    def solve(self, right_side: Array) -> Array:
        """Apply the inverse to a vector, or to the columns of a matrix."""
        pattern = self.pattern
        first, second = right_side[: pattern.eliminated_size], right_side[pattern.eliminated_size :]
        if pattern.dense_size:
            second = lapack.dtrtrs(self.cholesky, second - self.solved_coupling.T @ first, lower=True)[0]
            second = lapack.dtrtrs(self.cholesky, second, lower=True, trans=True)[0]
        solved = self.block_inverses @ first.reshape(pattern.level_count, pattern.dimension, -1)
        return np.concatenate([solved.reshape(first.shape) - self.solved_coupling @ second, second])

    def compute_row_covariances(self) -> Array:
        """Return the entries of the inverse for each pair of a row's slots: (slots, slots, rows)."""
        pattern, q, size = self.pattern, self.pattern.dimension, self.pattern.dense_size
        covariances = np.empty((len(pattern.indices), *pattern.indices.shape))
        if size:
            inverse = _fill_lower_triangle(lapack.dpotri(self.cholesky, lower=True)[0].T)
            covariances[q:, q:] = inverse.take(pattern.dense_positions).reshape(covariances[q:, q:].shape)
            cross = -pattern.sample_product(self.solved_coupling, inverse)
            covariances[:q, q:] = cross.reshape(covariances[:q, q:].shape)
            covariances[q:, :q] = covariances[:q, q:].swapaxes(0, 1)
        # The diagonal blocks follow from the first block row of (precision) @ (inverse) = I.
        coupled = multiply_slots(
            self.weighted[:, :q], np.einsum("ijr,pjr->pir", covariances[:q, q:], self.loadings[:, q:])
        )
        blocks = self.block_inverses @ (
            np.eye(q) - sum_by_index(pattern.codes, coupled, pattern.level_count).transpose(2, 0, 1)
        )
        covariances[:q, :q] = blocks.transpose(1, 2, 0).take(pattern.codes, axis=2)
        return covariances
