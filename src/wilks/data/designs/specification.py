"""`DesignSpecification`: how a regression's covariates were encoded, so that new rows are encoded the same way."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wilks.data.columns import as_covariate, as_float_array
from wilks.data.dataset import OFFSET, Dataset, format_offset_column, select_design_rows
from wilks.data.deferred_designs import defer_designs, get_stored_designs
from wilks.data.designs.encoder import DesignEncoder
from wilks.data.designs.fixed_terms import ReducedLayout
from wilks.data.expressions import Expression, build_column_expression
from wilks.data.labels import Factor
from wilks.data.table import ColumnRequest, ColumnType, Table, get_pandas_index, validate_indexes
from wilks.errors import DataError, format_list, make_unknown_name_error
from wilks.numerics.arrays import Array, compute_min_max


@dataclass(frozen=True)
class EncodedRows:
    """Whitened design rows. A single one can be passed in place of the covariates of `at`."""

    designs: Mapping[str, Array]
    offsets: Mapping[str, Array]
    """One value per row, by column name. `OFFSET` is always present, and is 0 if it was not requested."""
    covariate_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """For new rows, the minimum and maximum of each numeric covariate, before any selection."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "designs", defer_designs(self.designs))

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> EncodedRows:
        return cls(dataset.designs, {OFFSET: np.zeros(dataset.row_count)} | dataset.offset_columns)

    @property
    def row_count(self) -> int:
        return len(self.offsets[OFFSET])

    def list_row_keys(self) -> list[Array]:
        """Return, for each design, a matrix with one column that identifies each row. A wide factor is its codes."""
        return [d if isinstance(d, np.ndarray) else d.row_keys for d in get_stored_designs(self.designs).values()]

    def select_rows(self, rows: Array | slice) -> EncodedRows:
        offsets = {name: offset[rows] for name, offset in self.offsets.items()}
        return EncodedRows(select_design_rows(self.designs, rows), offsets, self.covariate_ranges)


ROW_WITHOUT_COVARIATES = EncodedRows({}, {OFFSET: np.zeros(1)})


@dataclass(frozen=True, eq=False)
class DesignSpecification:
    """The encoder of each parameter that has covariates, and the source of the offset."""

    encoders: Mapping[str, DesignEncoder] = field(default_factory=dict)
    has_offset: bool = False
    offset: Expression | None = None
    """The expression of the offset, if it came from a table."""
    response_expression: str | None = None
    """The response, if it is an expression and not a column."""
    source_indices: Array | None = None
    """The input index of each row of the dataset, or None if no row was dropped or moved."""
    covariates: Mapping[str, Array | Factor] = field(default_factory=dict)
    """The formulas' columns in the rows of the dataset, before any transformation."""
    reduced_layouts: Mapping[str, ReducedLayout] = field(default_factory=dict)
    """The layouts that have fixed coefficients, by the offset column to which those terms are added."""
    is_offset_implicit: bool = False
    """Whether those terms are all of `OFFSET`, so that new rows supply none."""
    fixed_coefficients: Mapping[str, float] = field(default_factory=dict)

    @property
    def has_user_offset(self) -> bool:
        """Whether new rows must supply an offset."""
        return self.has_offset and not self.is_offset_implicit

    @property
    def offset_columns(self) -> tuple[str, ...]:
        """The names of the dataset's offset columns."""
        return tuple(dict.fromkeys((OFFSET,) * self.has_offset + tuple(self.reduced_layouts)))

    @property
    def covariate_ranges(self) -> dict[str, tuple[float, float]]:
        """The minimum and maximum of each numeric covariate."""
        return _compute_ranges(self.covariates)

    def encode_rows(
        self, table: Table, parameters: Collection[str], with_offset: bool, offset: Any = None
    ) -> EncodedRows:
        """Encode the rows of `table` for these `parameters`. A column with one value is broadcast to all rows."""
        encoders = {parameter: self.encoders[parameter] for parameter in parameters}
        needs_source = with_offset and offset is None and not self.is_offset_implicit
        source = self._find_offset_source(table) if needs_source else None
        names = [name for encoder in encoders.values() for name in encoder.covariates]
        names = list(dict.fromkeys((*names, *(source.variables if source else ()))))
        if missing_names := [name for name in names if name not in table]:
            plural = "s" * (len(missing_names) > 1)
            raise DataError(f"A value is needed for the covariate{plural} {format_list(missing_names)}.")
        codings = [item for encoder in encoders.values() if encoder.layout for item in encoder.layout.codings.items()]
        text_columns = {factor.variables[0] for factor, coding in codings if _has_string_levels(factor, coding.levels)}
        requests = [
            ColumnRequest(n, ColumnType.CATEGORICAL if n in text_columns else ColumnType.INFERRED) for n in names
        ]
        table = table.select_columns(requests)
        inputs = {request.name: table.get_column(request) for request in requests}
        validate_indexes({name: get_pandas_index(values) for name, values in (*inputs.items(), ("offset", offset))})
        columns = {name: _as_covariate_vector(values, f"Column {name!r}") for name, values in inputs.items()}
        offsets = np.ravel(as_float_array(0.0 if offset is None else offset, "offset"))
        count = max(map(len, [offsets, *columns.values()]), key=lambda size: size != 1)
        for name, values in {**columns, "offset": offsets}.items():
            if len(values) not in (1, count) or not len(values):
                raise DataError(
                    f"{name} has {len(values):,} values for the new rows, but needs 1 or {count or 'more'}."
                )
        columns = {name: v if len(v) == count else v[np.zeros(count, np.intp)] for name, v in columns.items()}
        offsets = np.zeros(count) + (as_float_array(source.evaluate(columns, {}), source.text) if source else offsets)
        if not np.isfinite(offsets).all():
            raise DataError(f"The offset is not finite at {table.format_location(int(np.isfinite(offsets).argmin()))}.")
        designs = {name: e.build_design(columns, count, table.format_location) for name, e in encoders.items()}
        offset_columns = {OFFSET: offsets}
        for name in (*[OFFSET] * with_offset, *map(format_offset_column, encoders)):
            if layout := self.reduced_layouts.get(name):
                fixed_terms = layout.compute_offset(columns, count, table.format_location)
                offset_columns[name] = fixed_terms + offset_columns.get(name, 0.0)
        return EncodedRows(designs, offset_columns, _compute_ranges(columns))

    def _find_offset_source(self, table: Table) -> Expression:
        """Return the fit's offset expression if `table` has its columns, and otherwise the column `offset`."""
        if self.offset and all(name in table for name in self.offset.variables):
            return self.offset
        if "offset" not in table:
            alternative = f"{format_list(self.offset.variables)}, or " if self.offset else ""
            raise DataError(f"This fit has an offset, so new rows need {alternative}a value named offset (0 for none).")
        return build_column_expression("offset")

    def encode_point(
        self, at: Mapping[str, Any] | EncodedRows | None, parameters: Collection[str], with_offset: bool
    ) -> EncodedRows:
        """Encode the single row of covariates `at` which a target is evaluated."""
        if isinstance(at, EncodedRows):
            return at
        valid_names = [name for encoder in self.encoders.values() for name in encoder.covariates]
        if at is None:
            if not with_offset and not any(self.encoders[parameter].covariates for parameter in parameters):
                return self.encode_rows(Table({}), parameters, False) if parameters else ROW_WITHOUT_COVARIATES
            names = [*dict.fromkeys(valid_names), *["offset"] * (with_offset and self.has_user_offset)]
            example = ", ".join(f"{name!r}: ..." for name in names[:6])
            raise DataError(f"This target depends on the covariates. Give their values with at={{{example}}}.")
        if not hasattr(at, "keys"):
            raise DataError("at must be a dict from covariate names to values.")
        valid_names += [*(self.offset.variables if self.offset else ()), *["offset"] * self.has_user_offset]
        if unknown_names := [name for name in dict(at) if name not in (*valid_names, "trials")]:
            raise make_unknown_name_error("covariate", unknown_names[0], valid_names)
        encoded = self.encode_rows(Table(dict(at)), parameters, with_offset)
        if encoded.row_count > 1:
            raise DataError("at takes one value of each covariate. For many rows, use predict().")
        return encoded


def _compute_ranges(columns: Mapping[str, Array | Factor]) -> dict[str, tuple[float, float]]:
    return {name: compute_min_max(column) for name, column in columns.items() if isinstance(column, np.ndarray)}


def _has_string_levels(factor: Expression, levels: tuple[Any, ...]) -> bool:
    return (factor.categorical_column or factor.text) == factor.variables[0] and isinstance(levels[0], str)


def _as_covariate_vector(values: Any, display_name: str) -> Array | Factor:
    is_vector = hasattr(values, "__len__") and np.ndim(values)
    return as_covariate(values if is_vector else [np.asarray(values)[()]], display_name)
