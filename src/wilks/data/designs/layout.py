"""`DesignLayout`: the columns of a formula. Levels and transforms are inferred once and then applied to any rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, product
from typing import Any

import numpy as np

from wilks.data.designs.formula import CodedTerm, Formula, Term, build_full_rank_blocks
from wilks.data.designs.wide_blocks import MIN_WIDE_LEVELS, select_wide_blocks, validate_widths
from wilks.data.expressions import CategoricalValue, Expression, OperationNode
from wilks.data.literals import describe_quantitative_labels
from wilks.data.table import LocationFormatter
from wilks.errors import DataError, NotIdentifiableError, format_list
from wilks.numerics.arrays import Array

_BASIS_SUM_TOLERANCE = 1e-9
"""The rounding error allowed in the sum of a spline basis that spans the constant."""


@dataclass(frozen=True)
class ContrastCoding:
    """The levels of a categorical factor. Without Formulaic `contrasts`, the first is the baseline."""

    text: str
    levels: tuple[Any, ...]
    contrasts: Any = None

    def get_column_names(self, reduced: bool) -> list[str]:
        """Return the column names, in Formulaic's notation. If `reduced`, the baseline is omitted."""
        if not reduced or self.contrasts is None:
            return [f"{self.text}[{'T.' * reduced}{level}]" for level in self.levels[reduced:]]
        name_format = self.contrasts.get_factor_format(self.levels, reduced_rank=True)
        try:
            fields = self.contrasts.get_coding_column_names(list(self.levels), reduced_rank=True)
        except ValueError:
            levels = format_list(self.levels, 20)
            raise DataError(f"The baseline of {self.text} is not among its levels: {levels}.") from None
        return [name_format.format(name=self.text, field=field) for field in fields]

    def encode_labels(self, categorical: CategoricalValue, format_location: LocationFormatter) -> Array:
        """Return each row's index into `levels`, or raise DataError for an unknown label."""
        level_indices = {level: index for index, level in enumerate(self.levels)}
        labels = categorical.factor.levels.tolist()
        # The last entry is for the missing code -1.
        codes: Array = np.array([*(level_indices.get(label, -1) for label in labels), -1])[categorical.factor.codes]
        if codes.min() < 0:
            row = int(codes.argmin())
            label = [*labels, None][categorical.factor.codes[row]]
            label = label.item() if isinstance(label, np.generic) else label
            location, levels = format_location(row), format_list(self.levels, 20)
            raise DataError(f"{self.text} has {label!r} at {location}, which is not among its levels: {levels}.")
        return codes

    def build_column_getter(self, codes: Array, reduced: bool) -> Callable[[int], Array]:
        """Return a function from a column index to that column, so that only one is in memory at a time."""
        if not reduced or self.contrasts is None:
            return lambda index: codes == index + reduced
        matrix = np.asarray(self.contrasts.get_coding_matrix(list(self.levels), reduced_rank=True), dtype=float)
        return lambda index: matrix[:, index].take(codes)


@dataclass(frozen=True)
class DesignLayout:
    """The columns that `formula` gave on the fitted rows."""

    formula: Formula
    state: dict[OperationNode, Any]
    codings: dict[Expression, ContrastCoding]
    blocks: tuple[tuple[CodedTerm, Term], ...]
    names: tuple[str, ...]
    column_terms: tuple[Term, ...]
    """The term that each column belongs to."""
    widths: tuple[int, ...]
    """The number of columns in each block."""
    wide_blocks: tuple[int, ...]
    """The indices of the blocks that stay sparse, widest first."""
    constant_block: int | None
    """The index of the intercept, or of a factor with a column for every level."""

    def select_blocks(self, indices: Sequence[int]) -> DesignLayout:
        """Return the layout of the blocks at these increasing `indices`."""
        is_kept = np.isin(np.arange(len(self.blocks)), indices).repeat(self.widths).tolist()
        return DesignLayout(
            self.formula,
            self.state,
            self.codings,
            tuple(self.blocks[index] for index in indices),
            tuple(compress(self.names, is_kept)),
            tuple(compress(self.column_terms, is_kept)),
            tuple(self.widths[index] for index in indices),
            tuple(indices.index(index) for index in self.wide_blocks if index in indices),
            indices.index(self.constant_block) if self.constant_block in indices else None,
        )

    def evaluate_factors(self, covariates: Mapping[str, Any]) -> dict[Expression, Any]:
        return {factor: factor.evaluate(covariates, self.state) for factor in self.formula.factors}

    def build_matrix(
        self, values: Mapping[Expression, Any], row_count: int, format_location: LocationFormatter
    ) -> Array:
        """Return the design, with shape (columns, rows), from the `values` of the factors."""
        checked = {factor: self.validate_factor(factor, value, format_location) for factor, value in values.items()}
        matrix, column_index = np.empty((len(self.names), row_count)), 0
        for block, (_, scale) in self.blocks:
            sources = [self._get_column_source(factor, checked[factor], reduced) for factor, reduced in reversed(block)]
            for indices in product(*(range(width) for width, _ in sources)):
                components = [source(index) for (_, source), index in zip(sources, indices, strict=True)]
                matrix[column_index] = components.pop() if components else 1.0
                for component in components if scale == 1 else [*components, scale]:
                    matrix[column_index] *= component
                column_index += 1
        return matrix

    def validate_factor(self, factor: Expression, value: Any, format_location: LocationFormatter) -> Any:
        """Return the codes of a categorical factor, or the finite columns of a numeric one."""
        if isinstance(value, CategoricalValue) and factor in self.codings:
            return self.codings[factor].encode_labels(value, format_location)
        if isinstance(value, CategoricalValue):
            examples = format_list(value.factor.levels, 3, lambda label: repr(str(label)))
            raise DataError(f"{factor.text} was numeric in the fit, but contains labels here: {examples}.")
        if factor in self.codings:
            raise DataError(f"{factor.text} was categorical in the fit, but contains numbers here.")
        columns = list(value.values()) if isinstance(value, dict) else [value]
        for values in columns:
            if not isinstance(values, np.ndarray) or values.ndim != 1:
                raise DataError(f"{factor.text} does not evaluate to one value per row.")
            if not math.isfinite(values.sum()) and len(invalid := np.flatnonzero(~np.isfinite(values))):
                locations = format_list(invalid, 3, format_location)
                hint = "Remove those rows" if factor.is_column else "Remove those rows, or change the formula"
                raise DataError(f"{factor.text} is {values[invalid[0]]} at {locations}. {hint}.")
        return columns

    def _get_column_source(self, factor: Expression, value: Any, reduced: bool) -> tuple[int, Callable[[int], Array]]:
        """Return the factor's column count and a function from a column index to that column."""
        if coding := self.codings.get(factor):
            return len(coding.levels) - reduced, coding.build_column_getter(value, reduced)
        return len(value) - reduced, value[reduced:].__getitem__


def infer_layout(
    formula: Formula,
    covariates: Mapping[str, Any],
    state: dict[OperationNode, Any] | None = None,
    allow_wide: bool = False,
) -> tuple[DesignLayout, dict[Expression, Any]]:
    """Return the layout of `formula` for these rows, and the values of its factors on them."""
    state = dict(state or {})
    values = {factor: factor.evaluate(covariates, state) for factor in formula.factors}
    codings = {f: _build_coding(f, value) for f, value in values.items() if isinstance(value, CategoricalValue)}
    blocks = build_full_rank_blocks(formula, frozenset((*codings, *(f for f in values if _spans_constant(values[f])))))
    blocks = tuple(block for block in blocks if block[0] or not formula.omits_intercept)

    def count_columns(factor: Expression, reduced: bool) -> int:
        if factor in codings:
            return len(codings[factor].levels) - reduced
        return len(values[factor]) - reduced if isinstance(values[factor], dict) else 1

    def get_column_names(factor: Expression, reduced: bool) -> list[str]:
        if factor in codings:
            return codings[factor].get_column_names(reduced)
        is_multicolumn = isinstance(values[factor], dict)
        return [f"{factor.text}[{key}]" for key in values[factor]][reduced:] if is_multicolumn else [factor.text]

    widths = [math.prod(count_columns(*component) for component in block) for block, _ in blocks]
    indicator_factors = [factor for factor, coding in codings.items() if coding.contrasts is None and allow_wide]
    wide_blocks, constant_block = select_wide_blocks(blocks, widths, indicator_factors, formula.omits_intercept)
    validate_widths(blocks, widths, wide_blocks)
    for coding in codings.values():
        if len(coding.levels) == 1 and 0 in widths:
            raise NotIdentifiableError(
                f"{coding.text} is {coding.levels[0]!r} in every row, so its effect cannot be estimated. Remove it."
            )
    names = (
        ":".join(reversed(components)) or "Intercept"
        for block, _ in blocks
        for components in product(*(get_column_names(*component) for component in reversed(block)))
    )
    column_terms = tuple(term for (_, term), width in zip(blocks, widths, strict=True) for _ in range(width))
    columns = tuple(names), column_terms, tuple(widths), wide_blocks, constant_block
    return DesignLayout(formula, state, codings, blocks, *columns), values


def _spans_constant(value: Any) -> bool:
    """Return whether `value` is a basis that sums to 1, as cr() and cc() do. Like a factor's, it needs a baseline."""
    return isinstance(value, dict) and len(value) > 1 and np.abs(sum(value.values()) - 1).max() < _BASIS_SUM_TOLERANCE


def _build_coding(factor: Expression, value: CategoricalValue) -> ContrastCoding:
    """Return the coding of a factor. Quantities stored as text are rejected, unless declared to be categories."""
    levels = tuple(value.levels or value.factor.drop_unused_levels().levels.tolist())
    is_declared = value.factor.categories is not None or getattr(factor.root, "operation", None) == "C"
    if not is_declared and (description := describe_quantitative_labels(levels)):
        name = factor.text if factor.text.isidentifier() or not factor.is_column else f"`{factor.text}`"
        raise DataError(
            f"The covariate {name} contains {description} ({format_list(levels, 3, repr)}), which would become dummy "
            f"variables. Convert it to plain numbers for a slope, or write C({name}) for one effect per value."
        )
    is_treatment = type(value.contrasts).__name__ == "TreatmentContrasts"
    if is_treatment and len(levels) >= MIN_WIDE_LEVELS and (baseline := value.contrasts.base) in levels:
        # With its baseline first, this is the default coding, which can stay sparse.
        return ContrastCoding(factor.text, tuple(sorted(levels, key=lambda level: level != baseline)))
    return ContrastCoding(factor.text, levels, value.contrasts)
