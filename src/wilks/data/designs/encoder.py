"""`DesignEncoder`: centering and whitening of a design, which make the solver invariant to column units and shifts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import lapack

from wilks.data.columns import as_float_array
from wilks.data.designs.formula import MAX_COLUMNS, Formula
from wilks.data.designs.layout import DesignLayout, infer_layout
from wilks.data.expressions import Expression
from wilks.data.labels import Factor, stack_masked_items
from wilks.data.table import LocationFormatter
from wilks.errors import DataError, NotIdentifiableError, format_list
from wilks.numerics.arrays import BLOCK_SIZE, Array, all_true
from wilks.numerics.threads import limit_blas_threads, map_parallel

_COLLINEARITY_TOLERANCE = 1e-7
"""A column is collinear if the others leave less than this fraction of its standard deviation unexplained."""
_MIN_GRAM_PIVOT = 1e-8
"""Below this relative pivot, a Cholesky factor of the Gram matrix has lost half its digits, and QR is used."""
_UNDERFLOW_THRESHOLD = 1e-250
_CENTERING_ERROR = 4e-15
"""The rounding error of a centered column, relative to its mean."""
_UNCENTERED_TOLERANCE = 1e-3 * _COLLINEARITY_TOLERANCE
"""Without an intercept the columns are not centered, and a column's norm may be mostly its mean."""
_MIN_CONTRIBUTION = 1e-6
"""The relative weight from which a column is named as part of a linear dependence."""
_MAX_FUSED_CENTER = 100
"""Means up to this many standard deviations can be subtracted inside the matrix product, at a loss of two digits."""
_NO_ROWS = np.zeros(0, dtype=np.intp)


@dataclass(frozen=True, eq=False)
class DesignEncoder:
    """The map to whitened columns from covariates or, without a `layout`, from the columns of a user's matrix."""

    names: tuple[str, ...]
    layout: DesignLayout | None
    center: Array
    whitening: Array
    coefficient_transform: Array
    """Maps coefficients of the whitened columns to those of the named columns."""
    intercept: Array | None
    """The coefficients that give 1 in every row, if a column is constant."""
    labels: tuple[Any, ...] = ()
    """The column labels of a user's matrix that was a data frame."""

    @property
    def covariates(self) -> tuple[str, ...]:
        return self.layout.formula.covariates if self.layout else self.names

    def build_design(self, covariates: Mapping[str, Any], count: int, format_location: LocationFormatter) -> Array:
        """Return the whitened design of `count` rows, with shape (columns, rows)."""
        raw = self.build_raw_design(covariates, count, format_location)
        return self.whiten_design(raw, out=raw)

    def build_raw_design(self, covariates: Mapping[str, Any], count: int, format_location: LocationFormatter) -> Array:
        """Return the design before centering and whitening."""
        if self.layout is not None:
            return self.layout.build_matrix(self.layout.evaluate_factors(covariates), count, format_location)
        columns = [covariates[name] for name in self.names]
        raw = np.array(
            [as_float_array(c, n) if isinstance(c, Factor) else c for n, c in zip(self.names, columns, strict=True)],
            float,
        )
        if not math.isfinite(raw.sum()) and len(invalid := np.argwhere(~np.isfinite(raw))):
            raise DataError(f"{self.names[invalid[0, 0]]} is not finite at {format_location(invalid[0, 1])}.")
        return raw

    def recover_raw_design(self, design: Array) -> Array:
        """Invert `whiten_design`, to rounding error."""
        raw: Array = np.linalg.solve(self.whitening, design) + self.center
        return raw

    def to_coordinates(self, coefficients: Array) -> Array:
        """Invert `coefficient_transform`. The centering is inverted separately, since the means may be very large."""
        if self.intercept is not None:
            coefficients = coefficients + self.intercept[:, None] * (self.center.T @ coefficients)
        return np.linalg.solve(self.whitening.T, coefficients)

    def whiten_design(self, raw: Array, rows: Array | None = None, out: Array | None = None) -> Array:
        """Center and whiten the selected `rows` of `raw`, by default all. `out` may be `raw` itself."""
        count = raw.shape[1] if rows is None else len(rows)
        if raw.size <= BLOCK_SIZE:
            return self.whitening.dot((raw if rows is None else raw[:, rows]) - self.center)
        out = np.empty((len(raw), count)) if out is None else out
        fuse_centering = np.abs(self.whitening).dot(np.abs(self.center)).max() < _MAX_FUSED_CENTER

        def whiten_block(start: int) -> None:
            block_slice = slice(start, start + BLOCK_SIZE)
            block = raw[:, block_slice if rows is None else rows[block_slice]]
            if fuse_centering:
                np.matmul(self.coefficient_transform.T, block.astype(float, copy=False), out=out[:, block_slice])
            else:
                np.matmul(self.whitening, block - self.center, out=out[:, block_slice])

        with limit_blas_threads(out.size):
            list(map_parallel(whiten_block, range(0, count, BLOCK_SIZE)))
        return out


def encode_formula(
    formula: Formula, covariates: Mapping[str, Any], count: int, format_location: LocationFormatter
) -> tuple[DesignEncoder, Array]:
    """Return the encoder of `formula` for these rows, and their whitened design."""
    return encode_layout(*infer_layout(formula, covariates), count, format_location)


def encode_layout(
    layout: DesignLayout, values: Mapping[Expression, Any], count: int, format_location: LocationFormatter
) -> tuple[DesignEncoder, Array]:
    """Return the encoder of `layout`, and the whitened design of the rows whose factors have `values`."""
    validate_row_count(layout.names, count)
    try:
        raw = layout.build_matrix(values, count, format_location)
    except MemoryError:
        raise DataError(
            f"A design of {count:,} rows and {len(layout.names):,} columns does not fit in memory."
        ) from None
    return _encode_raw_design(layout.names, layout, raw, out=raw)


def encode_matrix(matrix: Array, rows: Array | None) -> tuple[DesignEncoder, Array]:
    """Return the encoder and the whitened design for `rows` of a `matrix` with shape (rows, columns)."""
    names = _generate_column_names(matrix.shape[1])
    validate_row_count(names, len(matrix if rows is None else rows))
    return _encode_raw_design(names, None, matrix.T, rows)


def _encode_raw_design(
    names: tuple[str, ...], layout: DesignLayout | None, raw: Array, rows: Array | None = None, out: Array | None = None
) -> tuple[DesignEncoder, Array]:
    """Return the encoder and the whitened design for `rows` of `raw`, which `out` may overwrite."""
    with limit_blas_threads(raw.size):
        encoder, centered = fit_encoder(names, layout, raw, rows)
        if centered.shape[1] == (raw.shape[1] if rows is None else len(rows)):
            return encoder, encoder.whitening.dot(centered)
    return encoder, encoder.whiten_design(raw, rows, out)


@cache
def _generate_column_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(count))


def as_matrix(design: Any, display_name: str) -> Array:
    """Return `design` as a numeric matrix with shape (rows, columns), without copying an array."""
    try:
        if isinstance(design := stack_masked_items(design), np.ma.MaskedArray):
            design = np.ma.filled(design.astype(float), np.nan)
        matrix = np.asarray(design.toarray() if hasattr(design, "toarray") else design)
        if matrix.dtype.kind in "mM":
            raise TypeError
        matrix = matrix if matrix.dtype.kind in "fiub" else matrix.astype(object).astype(float)
    except (TypeError, ValueError):
        raise DataError(f"{display_name} must be a matrix of numbers. For labels, use a formula.") from None
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or not 0 < matrix.shape[1] <= MAX_COLUMNS:
        raise DataError(
            f"{display_name} has shape {matrix.shape}. It needs one row per observation, "
            f"and 1 to {MAX_COLUMNS:,} columns."
        )
    return matrix


def find_incomplete_rows(matrix: Array, display_name: str) -> Array:
    """Return the indices of the rows with a NaN. An infinite entry raises DataError."""
    if matrix.dtype.kind != "f" or (matrix.flags.forc and math.isfinite((flat := matrix.ravel("K")).dot(flat))):
        return _NO_ROWS
    nonfinite_rows = np.flatnonzero(~np.isfinite(matrix @ np.ones(matrix.shape[1], matrix.dtype)))
    for row, column in np.argwhere(np.isinf(matrix[nonfinite_rows])):
        raise DataError(f"{display_name} is infinite at index {nonfinite_rows[row]} of column x{column}.")
    return nonfinite_rows[np.isnan(matrix[nonfinite_rows]).any(1)]


def validate_row_count(names: Sequence[str], count: int) -> None:
    if count < len(names):
        raise NotIdentifiableError(
            f"There are {len(names):,} coefficients ({format_list(names)}) but only {count:,} rows. Use fewer terms."
        )


def fit_encoder(
    names: tuple[str, ...], layout: DesignLayout | None, raw: Array, rows: Array | None
) -> tuple[DesignEncoder, Array]:
    """Return the encoder, and the centered subsample of the rows that it whitens.

    All rows are used unless the subsample clearly has full rank, since any whitening gives the same fit.
    """
    size, count = len(raw), raw.shape[1] if rows is None else len(rows)
    subsample_slice = slice(None, None, 1 + count // max(BLOCK_SIZE, 20 * size))
    subsample = np.array(raw[:, subsample_slice if rows is None else rows[subsample_slice]], dtype=float, order="C")
    center, constant = np.zeros((size, 1)), None
    for index, (first, last) in enumerate(zip(subsample[:, 0].tolist(), subsample[:, -1].tolist(), strict=True)):
        if first == last != 0 and all_true(raw[index, slice(None) if rows is None else rows] == first):
            center, constant = np.add.reduce(subsample, 1, keepdims=True) / subsample.shape[1], index
            center[constant] = 0.0
            subsample -= center
            break
    gram = subsample.dot(subsample.T) / subsample.shape[1]
    cholesky, failed = lapack.dpotrf(gram, lower=True)
    diagonals = zip(cholesky.diagonal().tolist(), gram.diagonal().tolist(), strict=True)
    if failed or not all(a * a > _MIN_GRAM_PIVOT * b + _UNDERFLOW_THRESHOLD for a, b in diagonals):
        cholesky = _compute_cholesky_by_qr(names, raw, rows, center, constant)
    whitening = lapack.dtrtri(cholesky, lower=True)[0]
    if constant is None:
        return DesignEncoder(names, layout, center, whitening, whitening.T, None), subsample
    intercept, coefficient_transform = np.zeros(size), whitening.T.copy()
    intercept[constant] = 1 / first
    coefficient_transform[constant] -= whitening.dot(center[:, 0]) / first
    return DesignEncoder(names, layout, center, whitening, coefficient_transform, intercept), subsample


def compute_qr_factor(design: Array, rows: Array | None = None, center: Array | float = 0.0) -> Array:
    """Return the square R of the QR factorization of the centered `rows` of a design, computed block by block."""
    size = max(BLOCK_SIZE, 4 * len(design))
    result: Any = np.zeros((len(design), len(design)))
    for start in range(0, design.shape[1] if rows is None else len(rows), size):
        block = design[:, slice(start, start + size) if rows is None else rows[start : start + size]]
        result = np.linalg.qr(np.vstack([result, (block - center).T]), "r")
    return result


def _compute_cholesky_by_qr(
    names: Sequence[str], raw: Array, rows: Array | None, center: Array, constant: int | None
) -> Array:
    """Return the Cholesky factor of the Gram matrix by QR on all rows. Collinear columns raise an error."""
    count = raw.shape[1] if rows is None else len(rows)
    upper = compute_qr_factor(raw, rows, center) / np.sqrt(count)
    norms = np.abs(upper).max(0)
    relative_tolerance = _COLLINEARITY_TOLERANCE if constant is not None else _UNCENTERED_TOLERANCE
    tolerances = relative_tolerance * norms + _CENTERING_ERROR * np.abs(center[:, 0])
    dependent = np.flatnonzero(~(np.abs(upper.diagonal()) > tolerances))
    if not len(dependent):
        return upper.T
    index = int(dependent[0])
    name, values = names[index], raw[index, slice(None) if rows is None else rows]
    if values.min() == values.max() and (constant is not None or values[0] == 0):
        reason = f"{name} is {values[0]:g} in every row, so its coefficient cannot be estimated"
    else:
        weights = np.linalg.solve(upper[:index, :index], upper[:index, index])
        contributes = np.abs(weights) * norms[:index] > _MIN_CONTRIBUTION * norms[index]
        others = [names[other] for other in np.flatnonzero(contributes).tolist() if other != constant]
        if (
            constant is not None
            and abs(center[index, 0] - weights @ center[:index, 0]) > _MIN_CONTRIBUTION * norms[index]
        ):
            others.append(names[constant])
        reason = f"{name} is a linear combination of {format_list(others, 10)}, so they are not identifiable"
    suffix = f" So are {format_list(names[other] for other in dependent[1:].tolist())}." if len(dependent) > 1 else ""
    raise NotIdentifiableError(f"The design's columns are collinear: {reason}.{suffix} Remove {name}.")
