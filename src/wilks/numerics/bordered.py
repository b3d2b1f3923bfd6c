"""`BorderedMatrix`: a large block-diagonal matrix with a small border, factorized through its Schur complement."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, sparse

from wilks.numerics.arrays import Array, lazy_property

_MAX_CHUNK_ELEMENTS = 2**21
"""Bounds each temporary array at 16 MB."""


def to_dense(matrix: Any) -> Array:
    """Return a dense or sparse matrix as an array."""
    dense: Array = matrix.toarray() if sparse.issparse(matrix) else matrix
    return dense


def split_into_chunks(count: int, element_count: int) -> list[slice]:
    """Split `count` items, each of which needs `element_count` temporary values, into chunks of bounded memory."""
    size = max(1, _MAX_CHUNK_ELEMENTS // max(1, element_count))
    return [slice(start, start + size) for start in range(0, count if element_count else 0, size)]


def embed_columns(matrix: Any, start: int, column_count: int) -> Any:
    """Return `matrix` as a CSR array with `column_count` columns, of which its own begin at `start`."""
    matrix = sparse.csr_array(matrix)
    return sparse.csr_array((matrix.data, matrix.indices + start, matrix.indptr), (matrix.shape[0], column_count))


def invert_blocks(blocks: Array) -> tuple[Array, Array]:
    """Return the inverses of `blocks`, (size, size, count), and the pivots of their elimination, (size, count)."""
    inverse, pivots = blocks.copy(), np.empty(blocks.shape[1:])
    for index in range(len(blocks)):
        pivots[index], column = inverse[index, index], inverse[:, index].copy()
        inverse[:, index], inverse[index, index], column[index] = 0.0, 1.0, 0.0
        inverse[index] /= pivots[index]
        inverse -= column[:, None] * inverse[index]
    return inverse, pivots


def embed_blocks(blocks: Array, indices: Array, size: int) -> Any:
    """Return a CSR array of this `size` that has each of `blocks` in the rows and columns of its `indices`."""
    rows, columns = (np.broadcast_to(each, blocks.shape).ravel() for each in (indices[:, None], indices))
    return sparse.csr_array((blocks.ravel(), (rows, columns)), (size, size))


class BorderedMatrix:
    """The matrix [[D, `upper`.T], [`lower`, `corner`]], where D is block diagonal and the borders may be sparse.

    `blocks` is (size, size, count), and row `a * count + i` of D is row `a` of block `i`. `order` has the coordinate of
    each row, if they differ. Without `upper` the matrix is symmetric, and `failed_index` is the first row of `corner`
    with a non-positive pivot, if any.
    """

    def __init__(self, blocks: Array, lower: Any, corner: Array, upper: Any = None, order: Array | None = None) -> None:
        self.blocks, self.is_symmetric, self.upper = blocks, upper is None, lower if upper is None else upper
        self.inverse_blocks, self.block_pivots = invert_blocks(blocks)
        size = self.block_pivots.size
        self.order = np.arange(size + len(corner)) if order is None else order
        self.block_indices, self.border_indices = self.order[:size].reshape(blocks.shape[1:]), self.order[size:]
        if sparse.issparse(lower):
            self.multipliers = lower @ embed_blocks(self.inverse_blocks, np.arange(size).reshape(len(blocks), -1), size)
        else:
            stacked = lower.reshape(len(lower), *blocks.shape[1:])
            self.multipliers = np.einsum("pai,abi->pbi", stacked, self.inverse_blocks).reshape(lower.shape)
        self.factor, self.failed_index = corner - to_dense(self.multipliers @ self.upper.T), None
        if len(corner) and self.is_symmetric:
            self.factor, info = linalg.lapack.dpotrf(self.factor.T, lower=True, overwrite_a=True)
            self.failed_index = info - 1 if info else None
        elif len(corner):
            self.factor, self.permutation, _ = linalg.lapack.dgetrf(self.factor)

    @property
    def is_positive_definite(self) -> bool:
        return self.failed_index is None and bool((self.block_pivots > 0).all())

    @property
    def pivots(self) -> Array:
        """The pivots of the Schur complement."""
        return self.factor.diagonal() ** (2 if self.is_symmetric else 1)

    @property
    def complement(self) -> Array:
        """The Schur complement of a symmetric, positive definite matrix."""
        product: Array = self.factor @ self.factor.T
        return product

    @property
    def log_determinant(self) -> float:
        """The logarithm of the absolute determinant."""
        return float(np.log(np.abs(self.block_pivots)).sum() + np.log(np.abs(self.pivots)).sum())

    def _solve_complement(self, right_sides: Array) -> Array:
        if not right_sides.size:
            return right_sides
        if self.is_symmetric:
            return np.asarray(linalg.lapack.dpotrs(self.factor, right_sides, lower=True)[0])
        return np.asarray(linalg.lapack.dgetrs(self.factor, self.permutation, right_sides)[0])

    def solve(self, right_sides: Array) -> Array:
        """Return the inverse times `right_sides`, a dense matrix."""
        head, result = right_sides.take(self.block_indices.ravel(), axis=0), np.empty(right_sides.shape)
        tail = self._solve_complement(right_sides[self.border_indices] - self.multipliers @ head)
        head = (head - self.upper.T @ tail).reshape(*self.block_indices.shape, right_sides.shape[1])
        result[self.block_indices] = np.einsum("abi,bic->aic", self.inverse_blocks, head)
        result[self.border_indices] = tail
        return result

    @lazy_property
    def inverse_complement(self) -> Array:
        """The inverse of the Schur complement."""
        return np.ascontiguousarray(self._solve_complement(np.eye(len(self.factor))))

    @lazy_property
    def elimination(self) -> Any:
        """The columns along which the border's coordinates are orthogonal to those of the blocks."""
        if sparse.issparse(self.multipliers):
            columns = sparse.vstack([-self.multipliers.T, sparse.eye_array(len(self.factor))], format="csr")
        else:
            columns = np.vstack([-self.multipliers.T, np.eye(len(self.factor))])
        return columns[np.argsort(self.order)]

    def compute_inverse_forms(self, first: Any, second: Any, first_start: int = 0, second_start: int = 0) -> Array:
        """Return the diagonal of `first` @ inverse @ `second`.T, whose columns begin at these indices.

        The matrix must be symmetric.
        """
        size = len(self.order)
        first, second = embed_columns(first, first_start, size), embed_columns(second, second_start, size)
        result = (first @ embed_blocks(self.inverse_blocks, self.block_indices, size)).multiply(second) @ np.ones(size)
        left, inverse = self.elimination, self.inverse_complement
        # If it is dense, multiplying `elimination` costs less than multiplying the result for every form.
        solved = left @ inverse if not sparse.issparse(left) and first.shape[0] > size else None
        for rows in split_into_chunks(first.shape[0], len(self.factor)):
            products = first[rows] @ left @ inverse if solved is None else first[rows] @ solved
            result[rows] += ((second[rows] @ left) * products).sum(axis=1)
        return np.asarray(result)
