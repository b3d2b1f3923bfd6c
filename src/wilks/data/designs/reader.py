"""`RegressionReader`: from a regression's formulas, matrices and options to its rows and designs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.data.dataset import OFFSET, Dataset, format_offset_column
from wilks.data.designs.encoder import as_matrix, encode_layout, encode_matrix, find_incomplete_rows
from wilks.data.designs.fixed_terms import fix_coefficients
from wilks.data.designs.formula import Formula, parse_formula
from wilks.data.designs.layout import infer_layout
from wilks.data.designs.specification import DesignSpecification
from wilks.data.expression_parser import parse_formula_expression
from wilks.data.expressions import Expression, OperationNode, build_column_expression
from wilks.data.gather import build_column_requests, gather_rows, parse_option_expressions
from wilks.data.labels import Factor
from wilks.data.rows import Between, InputRows
from wilks.data.table import ColumnRequest, Table, get_column_labels, get_pandas_index
from wilks.errors import DataError
from wilks.numerics.arrays import Array
from wilks.numerics.lazy_import import LazyModule

if TYPE_CHECKING:
    from wilks.data.designs import wide_encoder
else:
    wide_encoder = LazyModule("wilks.data.designs.wide_encoder")


class RegressionReader:
    """The columns that a regression reads. It keeps no table, so it can be applied to each chunk of a large one.

    `formula` is that of `modeled_parameter`. `predictors` maps parameters to one-sided formulas or to matrices.
    """

    def __init__(
        self,
        response: Any,
        formula: str | None,
        modeled_parameter: str,
        predictors: Mapping[str, Any],
        options: Mapping[str, Any],
        table: Table | None,
    ) -> None:
        roles = parse_option_expressions(options, table)
        if isinstance(offset := roles.get("offset"), str) and table is not None:
            roles["offset"] = build_column_expression(offset) if offset in table else parse_formula_expression(offset)
        self.allows_wide = True
        """Whether the formulas may keep wide factors sparse."""
        self.modeled_parameter = modeled_parameter
        self.fixed_coefficients: Mapping[str, Any] = {}
        """The values that `fixed=` gives to coefficients."""
        self.unprefixed_parameter: str | None = modeled_parameter
        """The parameter whose coefficients have no prefix, or None if several share the main formula."""
        self.formulas: dict[str, Formula] = {}
        if formula is not None:
            self.formulas[modeled_parameter] = _parse_table_formula(formula, table, roles.values())
            response = _extract_response(self.formulas[modeled_parameter])
        roles |= (
            {"lower": response.lower, "upper": response.upper} if isinstance(response, Between) else {"x": response}
        )
        self.matrices: dict[str, Array] = {}
        self._matrix_indexes, self._matrix_labels = {}, {}
        for name, source in predictors.items():
            if not isinstance(source, str):
                self.matrices[name] = as_matrix(source, "The design")
                self._matrix_labels[name] = get_column_labels(source)
                if (index := get_pandas_index(source)) is not None:
                    self._matrix_indexes[_format_design_role(name)] = index
            elif (predictor_formula := _parse_table_formula(source, table, roles.values())).response:
                raise DataError(f'The formula for {name} must have no response: write it as "~ x".')
            else:
                self.formulas[name] = predictor_formula
        expressions = {role: source for role, source in roles.items() if isinstance(source, Expression)}
        self.offset = expressions.get("offset")
        self.derived_roles = {role: expression for role, expression in expressions.items() if not expression.is_column}
        """The roles whose values are computed from columns."""
        self.roles = roles | {role: e.variables[0] for role, e in expressions.items() if e.is_column}
        factors = [factor for formula in self.formulas.values() for factor in formula.factors]
        self.covariates = list(dict.fromkeys(name for factor in factors for name in factor.variables))
        other_uses = (factor.variables for factor in factors if not factor.categorical_column)
        self.categorical_columns = tuple(set(self.covariates).difference(*other_uses))
        """The covariates that occur only as C(name)."""

    def build_column_requests(self) -> list[ColumnRequest]:
        """Return the columns that `gather_rows` reads."""
        return build_column_requests(None, self.roles, self.covariates, self.categorical_columns)

    def gather_rows(
        self, table: Table | None, axis: int | None, missing: str | None, is_chunk: bool = False
    ) -> InputRows:
        """Collect the response, options and covariates, as `wilks.data.gather.gather_rows` does."""
        roles, shape = dict(self.roles), None if axis is not None else getattr(self.roles.get("x"), "shape", None)
        for name, matrix in self.matrices.items():
            # A column of row indices represents the matrix while lengths are checked and rows are dropped.
            if len(incomplete_rows := find_incomplete_rows(matrix, "The design")) or shape != matrix.shape[:1]:
                roles[_format_design_role(name)] = row_indices = np.arange(len(matrix), dtype=float)
                row_indices[incomplete_rows] = np.nan
        response = roles.pop("x") if "x" in roles else Between(roles.pop("lower"), roles.pop("upper"))
        covariates = self.covariates, self.categorical_columns
        return gather_rows(response, roles, table, axis, missing, *covariates, is_chunk, self._matrix_indexes)

    def _split_fixed_coefficients(self) -> dict[str, dict[str, Any]]:
        """Return each formula's fixed coefficients, without their prefix."""
        by_formula: dict[str, dict[str, Any]] = {name: {} for name in self.formulas}
        for key, value in self.fixed_coefficients.items():
            parameter, _, coefficient = key.partition("~")
            if coefficient and parameter in by_formula and parameter != self.unprefixed_parameter:
                by_formula[parameter][coefficient] = value
            elif self.unprefixed_parameter in by_formula:
                by_formula[self.unprefixed_parameter][key] = value
            else:
                raise DataError(f"fixed= names {key!r}, which is neither a parameter nor a coefficient of a formula.")
        return by_formula

    def encode_designs(
        self, rows: InputRows, dataset: Dataset, state: dict[OperationNode, Any] | None = None
    ) -> tuple[Dataset, DesignSpecification]:
        """Add the designs to `dataset`. `state` presets transforms such as center(), which otherwise use `rows`."""
        encoders, designs, row_count = {}, {}, len(rows)
        columns: Mapping[str, Array] = dataset.columns
        reduced_layouts, fixed_by_formula = {}, self._split_fixed_coefficients()
        for name, formula in self.formulas.items():
            layout, values = infer_layout(formula, rows.covariates, state, self.allows_wide)
            if fixed := fixed_by_formula[name]:
                is_main = name == self.unprefixed_parameter
                reduced = fix_coefficients(layout, fixed, "" if is_main else f"{name}~")
                layout = reduced.select_free_columns()
                if is_main or any(fixed.values()):
                    reduced_layouts[column := OFFSET if is_main else format_offset_column(name)] = reduced
                    offset = reduced.compute_offset(rows.covariates, row_count, rows.format_location)
                    columns = {**columns, column: offset + columns.get(column, 0.0)}
            encode: Any = wide_encoder.encode_wide_layout if layout.wide_blocks else encode_layout
            encoders[name], designs[name] = encode(layout, values, row_count, rows.format_location)
        for name, matrix in self.matrices.items():
            indices = rows.columns.get(_format_design_role(name), rows.source_indices)
            uses_all_rows = indices is None or (rows.source_indices is None and row_count == len(matrix))
            selection = None if uses_all_rows else np.asarray(indices, dtype=np.intp)
            encoders[name], designs[name] = encode_matrix(matrix, selection)
            if labels := self._matrix_labels[name]:
                encoders[name] = replace(encoders[name], labels=labels)
        specification = DesignSpecification(
            encoders,
            "offset" in rows.columns or OFFSET in reduced_layouts,
            self.offset,
            self.derived_roles["x"].text if "x" in self.derived_roles else None,
            rows.source_indices,
            {name: c if isinstance(c, Factor) else deepcopy(c) for name, c in rows.covariates.items()},
            reduced_layouts,
            OFFSET in reduced_layouts and "offset" not in rows.columns,
            {name: float(value) for name, value in self.fixed_coefficients.items()},
        )
        return dataset.replace_columns(columns, designs), specification


def _format_design_role(parameter: str) -> str:
    return f"The design of {parameter}"


def _parse_table_formula(text: str, table: Table | None, other_sources: Collection[Any]) -> Formula:
    """Parse a formula, in which a dot expands to the table's columns that `other_sources` do not use."""
    if table is None or "." not in text:
        formula = parse_formula(text)
    else:
        used = {source for source in other_sources if isinstance(source, str)}
        used.update(*(source.variables for source in other_sources if isinstance(source, Expression)))
        formula = parse_formula(text, tuple(name for name in table.names if isinstance(name, str) and name not in used))
    if table is None and formula.variables:
        raise DataError(f"The formula {text!r} names columns, but no table was given as data=.")
    return formula


def parse_response(text: str) -> Expression | Between:
    """Return the response for `text`, the left-hand side of a formula."""
    return _extract_response(parse_formula(f"{text}~ 1"))


def _extract_response(formula: Formula) -> Expression | Between:
    """Return the left-hand side, where `between(lower, upper)` denotes a censored response."""
    response = formula.response
    if response is None:
        raise DataError(f"The formula {formula.text!r} has no response. Name a column before the ~.")
    if not isinstance(response.root, OperationNode) or response.root.operation != "between":
        return response
    if len(response.root.arguments) != 2 or response.root.keywords:
        raise DataError("between() takes two columns: the lower and the upper bound.")
    return Between(*map(response.extract_subexpression, response.root.arguments))
