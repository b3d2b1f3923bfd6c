"""`WideEncoder`: the encoder of a formula with wide factors, whose levels are coordinates without any whitening."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

from wilks.data.designs.encoder import DesignEncoder, encode_layout, fit_encoder, validate_row_count
from wilks.data.designs.formula import MAX_COLUMNS, Term
from wilks.data.designs.layout import DesignLayout
from wilks.data.designs.sparse_design import (
    Indicators,
    SparseDesign,
    require_dense_size,
    sum_columns,
)
from wilks.data.expressions import Expression
from wilks.data.table import LocationFormatter
from wilks.errors import DataError, NotIdentifiableError, format_list
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.threads import limit_blas_threads

_EMPTY_ENCODER = DesignEncoder((), None, np.zeros((0, 1)), np.zeros((0, 0)), np.zeros((0, 0)), None)
_MIN_RELATIVE_PIVOT = 1e-10
"""A column is collinear if the factors and the earlier columns leave less than this fraction of its sum of squares."""


class WideEncoder(DesignEncoder):
    """The coordinates are those of a `SparseDesign`, in which the widest factor's levels replace the intercept."""

    layout: DesignLayout
    sparse_transform: Any
    """`coefficient_transform` as a CSR array."""
    covariate_encoder: DesignEncoder
    """The encoder of the dense columns, which follow a constant one if the layout has a `constant_block`."""
    covariate_layout: DesignLayout

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __repr__(self) -> str:
        return f"WideEncoder({self.layout.formula.text!r})"

    @property
    def widest_factor(self) -> Expression:
        return self.layout.blocks[self.layout.wide_blocks[0]][0][0][0]

    @lazy_property
    def coefficient_transform(self) -> Array:
        require_dense_size(len(self.names))
        return np.asarray(self.sparse_transform.toarray())

    def to_coordinates(self, coefficients: Array) -> Array:
        from scipy.sparse.linalg import splu

        return np.asarray(splu(self.sparse_transform.tocsc()).solve(coefficients))

    def iterate_column_directions(self) -> Iterator[Array]:
        """Yield the coordinates whose predictor is each dense column, or a narrow factor's baseline indicator."""
        from scipy.sparse.linalg import splu

        layout, factors = self.layout, splu(self.sparse_transform.tocsc())
        block_indices = np.repeat(np.arange(len(layout.blocks)), layout.widths)
        for index, (block, _) in enumerate(layout.blocks):
            if not block or index in layout.wide_blocks:
                continue
            for column in np.flatnonzero(block_indices == index):
                yield factors.solve(1.0 * (np.arange(len(self.names)) == column))
            if len(block) == 1 and block[0][1] and self.intercept is not None:
                yield factors.solve(self.intercept - (block_indices == index))

    def build_raw_design(self, covariates: Mapping[str, Any], count: int, format_location: LocationFormatter) -> Array:
        require_dense_size(len(self.names))
        return super().build_raw_design(covariates, count, format_location)

    def build_design(self, covariates: Mapping[str, Any], count: int, format_location: LocationFormatter) -> Any:
        values = self.layout.evaluate_factors(covariates)
        raw = _build_raw_covariates(self.covariate_layout, values, count, format_location)
        return _assemble_design(self.layout, self.covariate_encoder, raw, values, format_location)


def _build_raw_covariates(
    layout: DesignLayout, values: Mapping[Expression, Any], count: int, format_location: LocationFormatter
) -> Array:
    used = {factor: values[factor] for block, _ in layout.blocks for factor, _ in block}
    return layout.build_matrix(used, count, format_location)


def _assemble_design(
    layout: DesignLayout,
    encoder: DesignEncoder,
    raw: Array,
    values: Mapping[Expression, Any],
    format_location: LocationFormatter,
) -> SparseDesign:
    """Return the design of the encoded rows, in which each wide factor stays as level codes."""
    factors: list[Indicators] = []
    has_constant = layout.constant_block is not None
    for index in layout.wide_blocks:
        factor = layout.blocks[index][0][0][0]
        codes = layout.validate_factor(factor, values[factor], format_location)
        factors.append(Indicators(codes, len(layout.codings[factor].levels), int(bool(factors) or not has_constant)))
    return SparseDesign(tuple(factors), encoder.whiten_design(raw, out=raw)[int(has_constant) :] if len(raw) else raw)


def encode_wide_layout(
    layout: DesignLayout, values: Mapping[Expression, Any], count: int, format_location: LocationFormatter
) -> tuple[WideEncoder, SparseDesign]:
    """Return the encoder of a `layout` with wide blocks, and the design of the rows whose factors have `values`."""
    validate_row_count(layout.names, count)
    _reject_identifier(layout, count)
    block_indices, size = np.repeat(np.arange(len(layout.blocks)), layout.widths), len(layout.names)
    intercept = None if layout.constant_block is None else 1.0 * (block_indices == layout.constant_block)
    # The constant replaces the first of the columns that sum to it, which leaves their block in treatment coding.
    has_coordinate = np.arange(size) != (-1 if intercept is None else intercept.argmax())
    is_covariate = has_coordinate & ~np.isin(block_indices, layout.wide_blocks)
    blocks = [
        (((block[0][0], True),), term) if index == layout.constant_block else (block, term)
        for index, (block, term) in enumerate(layout.blocks)
        if block and index not in layout.wide_blocks
    ]
    names = tuple(compress(layout.names, is_covariate.tolist()))
    if intercept is not None:
        names, blocks = ("Intercept", *names), [((), Term(())), *blocks]
    covariate_layout = replace(layout, blocks=tuple(blocks), names=names)
    raw = _build_raw_covariates(covariate_layout, values, count, format_location)
    with limit_blas_threads(raw.size):
        covariate_encoder = fit_encoder(names, None, raw, None)[0] if names else _EMPTY_ENCODER
    design = _assemble_design(layout, covariate_encoder, raw, values, format_location)

    # The coefficient of each coordinate, except that of the widest factor's baseline.
    masks = [*(has_coordinate & (block_indices == index) for index in layout.wide_blocks), is_covariate]
    coefficient_indices = np.concatenate([np.flatnonzero(mask) for mask in masks])
    with limit_blas_threads(design.size):
        _require_full_rank(layout, design, coefficient_indices[design.factors[0].level_count - 1 :])
    transform = _build_transform(design, covariate_encoder.coefficient_transform, coefficient_indices, intercept)
    encoder = WideEncoder(
        names=layout.names,
        layout=layout,
        intercept=intercept,
        sparse_transform=transform,
        covariate_encoder=covariate_encoder,
        covariate_layout=covariate_layout,
    )
    return encoder, design


def encode_without_terms(
    layout: DesignLayout, terms: Collection[object], covariates: Mapping[str, Any], count: int
) -> tuple[DesignEncoder, Any]:
    """Return the encoder and the design of `layout` without the columns of `terms`, which leave its constant."""
    layout = layout.select_blocks([index for index, (_, term) in enumerate(layout.blocks) if term not in terms])
    encode = encode_wide_layout if layout.wide_blocks else encode_layout
    return encode(layout, layout.evaluate_factors(covariates), count, str)


def _reject_identifier(layout: DesignLayout, row_count: int) -> None:
    """Raise DataError if a factor that is too wide for the dense diagnoses has a level for each row."""
    factor = layout.blocks[layout.wide_blocks[0]][0][0][0]
    if len(layout.codings[factor].levels) == row_count > MAX_COLUMNS:
        raise DataError(
            f"The formula gives {row_count:,} columns, one for each row: {factor.text} is an identifier. Remove it."
        )


def _build_transform(
    design: SparseDesign, whitening: Array, coefficient_indices: Array, intercept: Array | None
) -> Any:
    """Return the map from coordinates to coefficients, given that of the constant and the covariates, `whitening`."""
    level_count, start = design.factors[0].level_count, design.column_offsets[-1]
    size = start + len(design.covariates)
    coordinate_indices = np.arange(size - len(coefficient_indices), size)
    placement = sparse.csr_array(
        (np.ones(len(coordinate_indices)), (coefficient_indices, coordinate_indices)), (size, size)
    )
    if intercept is None:
        return sparse.csr_array(placement @ sparse.block_diag([sparse.eye_array(start), whitening]))
    # In the order of the coordinates, the first coefficient is the constant and the others are contrasts.
    baseline = np.r_[0.0, -np.ones(level_count - 1), np.zeros(size - level_count)]
    constant = np.r_[np.zeros(start), whitening[0, 1:]]
    first = sparse.csr_array(([1.0], ([0], [0])), (1, size))
    contrasts = sparse.block_diag([sparse.eye_array(start), whitening[1:, 1:]], format="csr")
    contrasts = contrasts + sparse.csr_array(baseline[:, None]) @ first + first.T @ sparse.csr_array(constant[None])
    return sparse.csr_array((placement + sparse.csr_array(intercept[:, None]) @ first) @ contrasts)


def find_dependent_columns(design: SparseDesign) -> Array:
    """Return a mask whose first True, if any, is the first column that is 0 or that the earlier ones span."""
    ones = np.ones(design.covariates.shape[1])
    squares = np.concatenate([sum_columns(b if isinstance(b, Indicators) else b**2, ones) for b in design.blocks])
    gram = design.factorize_gram(ones)
    is_dependent: Array = ~(np.r_[gram.block_pivots[0], gram.pivots] > _MIN_RELATIVE_PIVOT * squares)
    if gram.failed_index is not None:
        is_dependent[gram.block_pivots.size + gram.failed_index] = True
    return is_dependent


def _require_full_rank(layout: DesignLayout, design: SparseDesign, border_indices: Array) -> None:
    """Raise NotIdentifiableError for an empty level, or a column that the earlier ones of `design` span."""
    factors = [layout.blocks[index][0][0][0] for index in layout.wide_blocks]
    for factor, indicators in zip(factors, design.factors, strict=True):
        if not (counts := np.bincount(indicators.codes, minlength=indicators.level_count)).all():
            level = layout.codings[factor].levels[counts.argmin()]
            raise NotIdentifiableError(f"No row has the level {level!r} of {factor.text}. Remove that level.")
    if (is_dependent := find_dependent_columns(design)[design.column_offsets[1] :]).any():
        name = layout.names[border_indices[is_dependent.argmax()]]
        raise NotIdentifiableError(
            f"The design's columns are collinear: {name} is a linear combination of the other columns, including the "
            f"levels of {format_list(factor.text for factor in factors)}, so they are not identifiable. Remove a term "
            "that is constant within the levels of a factor, or that is nested in it."
        )
