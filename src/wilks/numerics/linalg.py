"""Linear algebra on a batch of small matrices, with the batch on the last axis."""

from __future__ import annotations

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np

from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.scalarize import MAX_SCALAR_DIMENSION, scalarize_small_batches

MAX_VARIANCE_INFLATION = 1e5
"""A coordinate with a larger variance inflation factor is checked for divergence and identifiability."""
_EIGENVALUE_ROUNDING = 1e-15
"""Times dimension ** 1.5, the smallest eigenvalue of a unit-diagonal matrix for which Cholesky is sure to succeed."""
_MIN_ABSOLUTE_EIGENVALUE = 1e-13
"""Eigenvalues of a unit-diagonal matrix are floored at this, just above rounding error, to keep its inverse finite."""
_MIN_EINSUM_BATCH_SIZE = 32
"""Above this batch size, `einsum` along the batch axis is faster than a stacked product of small matrices."""


@cache
def get_lapack() -> Any:
    from scipy.linalg import lapack

    return lapack


@lru_cache(maxsize=64)
def get_identity_matrix(size: int) -> Array:
    """Return a shared, read-only identity matrix."""
    identity = np.eye(size)
    identity.flags.writeable = False
    return identity


def dot(a: Array, b: Array) -> Array:
    """Return the inner product of each pair of vectors."""
    return np.add.reduce(a * b)


def matvec(matrix: Array, vector: Array) -> Array:
    """Return each matrix-vector product."""
    return np.add.reduce(matrix * vector, 1)


def get_diagonal(matrix: Array) -> Array:
    """Return the diagonals, with shape (dimension, batch)."""
    return matrix.diagonal().T


def invert_with_log_determinant(matrix: Array) -> tuple[Array, Array]:
    """Return the inverse and log-determinant of each symmetric matrix, or NaN unless it is positive definite.

    Outside scalarized functions, call `invert_positive_definite`, which is faster on small batches.
    """
    return _invert_by_sweep(matrix) if 0 < len(matrix) <= MAX_SCALAR_DIMENSION else _invert_by_cholesky(matrix)


invert_positive_definite = scalarize_small_batches(invert_with_log_determinant)


@scalarize_small_batches
def compute_newton_step(information: Array, score: Array) -> tuple[Array, Array]:
    """Return the Newton step and the squared Newton decrement."""
    step = matvec(invert_with_log_determinant(information)[0], score)
    return step, dot(step, score)


@scalarize_small_batches
def compute_variance_inflation(information: Array, max_step: Array) -> tuple[Array, Array]:
    """Return the inverse of `information` and the variance inflation factors, each plus variance / `max_step`."""
    covariance = invert_with_log_determinant(information)[0]
    return covariance, get_diagonal(covariance) * (get_diagonal(information) + 1 / max_step)


def _invert_by_sweep(matrix: Array) -> tuple[Array, Array]:
    """Apply the sweep operator to the whole batch, which is much faster than a LAPACK call for each matrix."""
    indices = range(len(matrix))
    a = {(i, j): matrix[i, j] for i in indices for j in indices if i <= j}
    log_determinant: Numeric = 0.0
    for k in indices:
        root = np.sqrt(a[k, k])  # NaN for a negative pivot, which propagates to every entry
        inverse, log_determinant = 1 / (root * root), log_determinant + 2 * np.log(root)
        column = [a[min(i, k), max(i, k)] for i in indices]
        scaled = [-inverse if i == k else entry * inverse for i, entry in enumerate(column)]
        for i, j in a:
            a[i, j] = scaled[i + j - k] if k in (i, j) else a[i, j] - scaled[i] * column[j]
    return -np.array([[a[min(i, j), max(i, j)] for j in indices] for i in indices]), log_determinant


def _scale_to_unit_diagonal(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the matrices scaled to a unit diagonal (batch first), the scales, and a mask of the finite ones."""
    stacked = matrix.transpose(2, 0, 1)
    scale = np.sqrt(np.abs(stacked.diagonal(axis1=1, axis2=2)))
    scale = np.where(scale > 0, scale, 1.0)
    scaled_matrix = stacked / scale[:, :, None] / scale[:, None, :]
    is_finite: Numeric = np.isfinite(scaled_matrix).all(axis=(1, 2))
    scaled_matrix[~is_finite] = np.eye(len(matrix))
    return scaled_matrix, scale, is_finite


def _invert_by_cholesky(matrix: Array) -> tuple[Array, Array]:
    """Return the inverses and log-determinants by Cholesky factorization, or NaN where it fails."""
    if matrix.shape[-1] == 1 and len(matrix):
        # Cholesky factorization is scale-invariant, and LAPACK has a tenth of the overhead of NumPy's wrappers.
        factor, failed = get_lapack().dpotrf(matrix[..., 0], lower=True)
        if failed:
            return np.full(matrix.shape, np.nan), np.full(1, np.nan)
        root = get_lapack().dtrtri(factor, lower=True)[0]
        return root.T.dot(root)[..., None], np.array([2 * sum(map(math.log, factor.diagonal().tolist()))])
    scaled_matrix, scale, is_valid = _scale_to_unit_diagonal(matrix)
    try:
        factor, inverse = np.linalg.cholesky(scaled_matrix), np.linalg.inv(scaled_matrix)
    except np.linalg.LinAlgError:
        is_valid &= np.linalg.eigvalsh(scaled_matrix)[:, 0] > _EIGENVALUE_ROUNDING * len(matrix) ** 1.5
        scaled_matrix[~is_valid] = np.eye(len(matrix))
        factor, inverse = np.linalg.cholesky(scaled_matrix), np.linalg.inv(scaled_matrix)
    scale[~is_valid] = np.nan
    inverse /= scale[:, :, None] * scale[:, None, :]
    return inverse.transpose(1, 2, 0), 2 * np.log(factor.diagonal(axis1=1, axis2=2) * scale).sum(-1)


def compute_scaled_eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Return the ascending eigenvalues of each matrix scaled to a unit diagonal, and the unscaled eigenvectors.

    The vectors v have shape (dimension, eigenvalue, batch), and v @ matrix @ v is the eigenvalue.
    """
    scaled_matrix, scale, is_finite = _scale_to_unit_diagonal(matrix)
    eigenvalues, eigenvectors = np.linalg.eigh(scaled_matrix)
    eigenvalues[~is_finite] = np.nan
    return eigenvalues.T, (eigenvectors / scale[:, :, None]).transpose(1, 2, 0)


def invert_absolute_eigenvalues(matrix: Array) -> Array:
    """Return the inverse with each eigenvalue made positive, which maps a gradient to an ascent direction."""
    return compose_absolute_inverse(*compute_scaled_eigenpairs(matrix))


def compose_absolute_inverse(eigenvalues: Array, eigenvectors: Array) -> Array:
    """Return `invert_absolute_eigenvalues` from the result of `compute_scaled_eigenpairs`."""
    scaled = (eigenvectors / np.sqrt(np.maximum(np.abs(eigenvalues), _MIN_ABSOLUTE_EIGENVALUE))).transpose(2, 0, 1)
    inverse: Array = np.matmul(scaled, scaled.transpose(0, 2, 1)).transpose(1, 2, 0)
    return inverse


def fill_rows_and_columns(matrix: Array, is_filled: Array, fill_value: Numeric) -> Array:
    """Return `matrix` with `fill_value` in the rows and columns that `is_filled`, (dimension, batch), selects."""
    return np.where(is_filled[:, None] | is_filled[None, :], fill_value, matrix)


def solve_or_nan(matrix: Array, right_sides: Array) -> Array:
    """Return `np.linalg.solve`, whose batch is on the first axes, with NaN for each singular system."""
    try:
        return np.linalg.solve(matrix, right_sides)
    except np.linalg.LinAlgError:
        is_singular = np.linalg.slogdet(matrix).sign == 0
        return np.linalg.solve(np.where(is_singular[..., None, None], np.nan, matrix), right_sides)


def transform_covariance(jacobian: Array, matrix: Array) -> Array:
    """Return jacobian @ matrix @ jacobian.T for each problem of the batch."""
    if matrix.shape[-1] == jacobian.shape[-1] == 1:
        return jacobian[..., 0].dot(matrix[..., 0]).dot(jacobian[..., 0].T)[..., None]
    if matrix.shape[-1] > _MIN_EINSUM_BATCH_SIZE and len(matrix) <= MAX_SCALAR_DIMENSION:
        result: Array = np.einsum("ikb,jkb->ijb", np.einsum("ilb,lkb->ikb", jacobian, matrix), jacobian)
        return result
    first = jacobian.transpose(2, 0, 1)
    return (first @ matrix.transpose(2, 0, 1) @ first.transpose(0, 2, 1)).transpose(1, 2, 0)


def compute_bordered_determinant(matrix: Array, column: Array, row: Array) -> Array:
    """Return det(matrix) * row @ inverse(matrix) @ column. Without pivoting, `matrix` must be near the identity."""
    size = len(matrix)
    bordered = np.concatenate([np.concatenate([matrix, column[:, None]], 1), np.concatenate([row, 0 * row[:1]])[None]])
    if size > MAX_SCALAR_DIMENSION:
        return -np.linalg.det(bordered.transpose(2, 0, 1))
    determinant: Numeric = -1.0
    for _ in range(size):
        determinant = determinant * bordered[0, 0]
        bordered = bordered[1:, 1:] - bordered[1:, :1] * (bordered[:1, 1:] / bordered[0, 0])
    return determinant * bordered[0, 0]


def matmul(first: Array, second: Array) -> Array:
    """Return the product of each pair of matrices."""
    if len(first) <= MAX_SCALAR_DIMENSION:
        return np.add.reduce(first[:, :, None] * second, 1)
    return (first.transpose(2, 0, 1) @ second.transpose(2, 0, 1)).transpose(1, 2, 0)
