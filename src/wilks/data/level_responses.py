"""Reading of a response of labels, whose levels determine the parameters of its family."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wilks.data.columns import as_covariate
from wilks.data.dataset import Dataset
from wilks.data.deferred_designs import get_stored_designs
from wilks.data.designs.formula import Term
from wilks.data.designs.reader import RegressionReader
from wilks.data.designs.specification import DesignSpecification
from wilks.data.expressions import Expression
from wilks.data.labels import Factor, factorize, is_dask
from wilks.data.rows import InputRows
from wilks.data.table import ColumnRequest, Table, get_pandas_index
from wilks.data.validation import build_dataset
from wilks.errors import DataError
from wilks.families.levels import LevelFamily
from wilks.families.resolve import resolve_family
from wilks.numerics.arrays import Array

_MAIN_PREDICTOR = "@main"
"""The key of the formula or design until the levels, and so the parameters that take it, are known."""
_CENSORING_OPTIONS = {
    "event": "event=",
    "lower": "between()",
    "truncation_lower": "truncate=",
    "truncation_upper": "truncate=",
}


class _LabelSource:
    """A response that `gather_rows` reads as level indices. `levels` is set when it has been read."""

    levels: Array

    def __init__(self, source: str | Expression) -> None:
        self.source = source
        self.text = f"Column {source!r}" if isinstance(source, str) else source.text

    def build_column_requests(self) -> list[ColumnRequest]:
        return [ColumnRequest(self.source)] if isinstance(self.source, str) else self.source.build_column_requests()

    def evaluate_column(self, table: Table) -> Array:
        if isinstance(self.source, str):
            values = table.get_column(ColumnRequest(self.source))
        elif self.source.categorical_column:
            values = self.source.evaluate({n: as_covariate(table[n], self.text) for n in self.source.variables}, {})
            values = _order_levels(values.factor, values.levels, self.text)
        else:
            values = self.source.evaluate_column(table)
        self.levels, indices = _encode_labels(values, self.text)
        return indices


def _order_levels(factor: Factor, levels: Any, display_name: str) -> Factor:
    """Return `factor` with its levels in the order of `levels`, as given by C(column, levels=[...])."""
    if not levels:
        return factor
    ranks = {level: rank for rank, level in enumerate(levels)}
    if unknown_labels := [label for label in factor.levels.tolist() if label not in ranks]:
        raise DataError(f"{display_name} has the label {unknown_labels[0]!r}, which is not among its levels.")
    codes = np.array([*(ranks[label] for label in factor.levels.tolist()), -1])[factor.codes]
    return Factor(np.array(levels, dtype=object), codes)


def _encode_labels(values: Any, display_name: str) -> tuple[Array, Array]:
    """Return the levels, and each label's index among them as a float, or NaN. A matrix keeps its shape."""
    values = values.compute() if is_dask(values) else values
    shape = values.shape if isinstance(values, np.ndarray) else (-1,)
    factor = factorize(values.ravel() if isinstance(values, np.ndarray) else values, display_name)
    return factor.levels, np.where(factor.codes < 0, np.nan, factor.codes).reshape(shape)


def read_level_observations(
    arguments: Mapping[str, Any],
    has_formula: bool,
    options: Mapping[str, Any],
    table: Table | None,
    extend_reader: Callable[[RegressionReader], None] | None = None,
) -> tuple[LevelFamily, tuple[InputRows, Dataset, DesignSpecification | None]]:
    """Return the family for the levels that occur, and the rows, their dataset and any design specification.

    `arguments` are those of `fit`, and `options` its per-row options by role. `extend_reader` adds further columns.
    """
    # Which names in fixed= are parameters depends on the levels.
    fixed = dict(arguments.get("fixed", {})) if has_formula or "predictors" in arguments else {}
    family = resolve_family(arguments["family"], None if fixed else arguments.get("fixed"))
    assert isinstance(family, LevelFamily)
    response, predictors = arguments["response"], dict(arguments.get("predictors", {}))
    if "design" in arguments and has_formula:
        raise DataError("The covariates are given twice. Use either a formula or design=.")
    if "design" in arguments:
        predictors[_MAIN_PREDICTOR] = arguments["design"]
    reader = RegressionReader(response, response if has_formula else None, _MAIN_PREDICTOR, predictors, options, table)
    unsupported = _CENSORING_OPTIONS | ({} if family.structure.is_ordered else {"offset": "offset="})
    if conflicts := [name for role, name in unsupported.items() if role in reader.roles]:
        raise DataError(f'{conflicts[0]} cannot be combined with family="{family.name}", whose response is a label.')
    if extend_reader is not None:
        extend_reader(reader)
    source = reader.roles["x"]
    if column := _LabelSource(source) if isinstance(source, str | Expression) else None:
        reader.roles["x"] = column
    else:
        levels, reader.roles["x"] = _encode_labels(source, "The data")
        if (index := get_pandas_index(source)) is not None:
            series_type: Any = type(source)
            reader.roles["x"] = series_type(reader.roles["x"], index=index)
    rows = reader.gather_rows(table, arguments.get("axis"), arguments.get("missing"))
    levels = column.levels if column else levels
    indices = rows.columns["x"].astype(np.intp)
    weights = rows.columns.get("counts", rows.columns.get("weights"))
    is_used = np.bincount(indices if weights is None else indices[weights != 0], minlength=len(levels)) > 0
    used_levels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels[is_used].tolist()]

    formula = reader.formulas.pop(_MAIN_PREDICTOR, None) if family.structure.is_ordered else None
    if formula is not None and (terms := [term for term in formula.terms if term.factors]):
        # The cuts take the place of the intercept, but factors are coded as if there were one.
        reader.formulas[_MAIN_PREDICTOR] = replace(formula, terms=(Term(()), *terms), omits_intercept=True)
    has_covariates = bool(reader.formulas or reader.matrices or "offset" in options or extend_reader)
    family = family.bind_levels(used_levels, arguments.get("link"), has_covariates)
    if reader.formulas:
        reader.fixed_coefficients = {name: fixed.pop(name) for name in list(fixed) if name not in family.ranges}
    if (main := reader.formulas.get(_MAIN_PREDICTOR)) is not None and not family.structure.is_ordered:
        for name in reader.fixed_coefficients:
            if (level := name.partition("~")[0]) not in family.ranges:
                raise DataError(
                    f"fixed= names {name!r}, but a coefficient is named like {next(iter(family.ranges))}~Intercept."
                )
            reader.formulas.setdefault(level, main)
    family = family.fix(**fixed) if fixed else family
    rows.columns["x"] = (family.structure.codes[0] + np.maximum(np.cumsum(is_used) - 1.0, 0))[indices]
    rows.value_ranges.pop("x", None)
    dataset = build_dataset(rows, family)
    if not has_covariates:
        return family, (rows, dataset, None)
    dataset, design = reader.encode_designs(rows, dataset)

    def assign_main_predictor(by_parameter: Mapping[str, Any]) -> dict[str, Any]:
        others = dict(by_parameter)
        main = others.pop(_MAIN_PREDICTOR, None)
        return ({} if main is None else dict.fromkeys(family.declaration.formula_parameters, main)) | others

    dataset = dataset.replace_columns(dataset.columns, assign_main_predictor(get_stored_designs(dataset.designs)))
    design = replace(design, encoders=assign_main_predictor(design.encoders), response_expression=None)
    return family, (rows, dataset, design)
