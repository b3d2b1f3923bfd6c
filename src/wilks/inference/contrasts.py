"""Marginal contrasts: a target at two settings of some covariates, averaged over the values of the others."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from wilks.data.dataset import OFFSET
from wilks.data.deferred_designs import get_stored_designs
from wilks.data.designs.specification import DesignSpecification, EncodedRows
from wilks.data.files import open_table
from wilks.data.known_columns import read_known_column
from wilks.data.table import Table
from wilks.errors import DataError, make_unknown_name_error
from wilks.families.density import KnownColumn
from wilks.families.ranges import POSITIVE, REAL, Range
from wilks.inference.targets import Quantity, build_quantity, parse_row_target
from wilks.models.base import Model
from wilks.models.capabilities import (
    SupportsCovariates,
    SupportsRandomEffects,
    SupportsRows,
    get_conditional_model,
    require_capability,
)
from wilks.models.row_sum_target import RowSum, RowSumTarget
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.symbolic.graph import build_sum, make_symbol

SCALES = ("difference", "ratio")
_AVERAGING_CONTRAST = "Without data=, a contrast that averages over covariates"
_RELATIVE_ROUNDING = 1e-11
"""A derivative of a contrast that is this small a fraction of the largest has cancelled."""


@dataclass(frozen=True, kw_only=True)
class ContrastQuantity(Quantity):
    """A contrast as a sum over rows. `expr` has the same parameters, and a symbol that no pivot can match."""

    row_sum: RowSum

    def compile_target(self, model: Model) -> RowSumTarget:
        return self.row_sum.compile_target(model)


def build_row_quantity(model: Model, target: Any, setting: Mapping[str, Any]) -> Quantity:
    """Return the target in one row. The covariates of a nonlinear formula remain as symbols."""
    if isinstance(model, SupportsRandomEffects) and (factors := model.find_named_factors(setting)):
        raise DataError(f"A contrast is averaged over the levels of {factors[0]}. For one level, use predict().")
    rows = get_conditional_model(model)
    if isinstance(rows, SupportsRows) and rows.family.known_columns and isinstance(target, str):
        expr, bounds, is_integer = parse_row_target(model, target)
        return Quantity(target, expr, bounds, None, is_integer)
    return build_quantity(model, target, setting)


def iterate_group_contrasts(
    solution: Solution, label: str, target: Any, settings: tuple[Mapping[str, Any], ...], scale: str, data: Any
) -> Iterator[tuple[Array, Solution, Quantity]]:
    """Yield each set of usable groups that share a contrast, over `data` or else their rows, with its solution."""
    model = get_conditional_model(solution.model)
    if not (isinstance(model, SupportsRows) and model.family.predictor):
        model = require_capability(model, SupportsCovariates, "A contrast")
    if scale not in SCALES:
        raise make_unknown_name_error("scale", scale, SCALES)
    if settings[0].get("trials") != settings[1].get("trials"):
        raise DataError("at and versus must have the same number of trials.")
    row_quantity, dataset = build_row_quantity(solution.model, target, settings[0]), model.dataset
    row_quantity.require_continuous("Contrast")
    lower, upper = row_quantity.bounds[:2]
    bounds = (lower - upper, upper - lower) if scale == "difference" else POSITIVE if lower >= 0 else REAL
    symbols = [symbol for symbol in model.family.columns[1:] if symbol in row_quantity.expr.free_names]
    encoded = [_encode_setting(solution.model, setting, data) for setting in settings]
    stacked = [
        _stack_inputs(rows, [_read_column(model, symbol, setting, data) for symbol in symbols])
        for rows, setting in zip(encoded, settings, strict=True)
    ]
    batches: dict[bytes, tuple[list[Array], Array | None, list[int]]] = {}
    for group in np.flatnonzero(solution.is_usable).tolist():
        start = dataset.group_offsets[group]
        own_rows = slice(start, start + dataset.group_sizes[group])
        selected = [inputs if data is not None or inputs.shape[1] == 1 else inputs[:, own_rows] for inputs in stacked]
        weights = None if data is not None or dataset.weights is None else dataset.weights[own_rows]
        key = b"" if data is not None else b"".join(x.tobytes() for x in (*selected, weights) if x is not None)
        batches.setdefault(key, (selected, weights, []))[2].append(group)
    for selected, weights, groups in batches.values():
        inputs, (first, second) = _merge_rows(selected, weights)
        rows, columns = _unstack_inputs(inputs, encoded[0])
        row_sum = RowSum(
            row_quantity.expr,
            rows,
            dict(zip(symbols, columns, strict=True)),
            *((first, second) if scale == "ratio" else (first - second,)),
        )
        group_solution = solution.select_groups(np.array(groups))
        compiled = row_sum.compile_target(group_solution.model)
        if np.array_equal(first, second) or not compiled.forms or not compiled.depends_on_rows:
            raise DataError(f"{row_quantity.label} is the same for at and versus, whatever the parameters.")
        quantity: Quantity = ContrastQuantity(
            label, make_symbol("@contrast") * row_quantity.expr, bounds, row_sum=row_sum
        )
        if compiled.is_affine:
            quantity = _expand_affine(solution.select_groups(np.array(groups[:1])).model, quantity)
        yield np.array(groups), group_solution, quantity


def _read_column(model: SupportsRows, symbol: str, setting: Mapping[str, Any], data: Any) -> Array:
    """Return one of the family's own columns from `setting`, or else from `data` or the fitted rows."""
    column = model.family.known_columns.get(symbol, KnownColumn(symbol, symbol, Range(*POSITIVE)))
    if (values := read_known_column(column, Table(dict(setting)))) is not None:
        return values
    if data is None:
        model.dataset.require_in_memory(_AVERAGING_CONTRAST)
        return model.dataset.columns[symbol]
    if (values := read_known_column(column, open_table(data))) is None:
        raise DataError(f"A value is needed for the covariate {column.column_name}.")
    return values


def _stack_inputs(rows: EncodedRows, columns: list[Array]) -> Array:
    """Return the designs, the offsets and `columns` as the rows of one matrix. A wide factor is one row of codes."""
    return np.array(
        np.broadcast_arrays(*(x for keys in rows.list_row_keys() for x in keys), *rows.offsets.values(), *columns)
    )


def _unstack_inputs(inputs: Array, template: EncodedRows) -> tuple[EncodedRows, Array]:
    """Invert `_stack_inputs`, for rows that are encoded as `template` is."""
    sizes = [len(keys) for keys in template.select_rows(slice(1)).list_row_keys()]
    *blocks, others = np.split(inputs, np.cumsum(sizes, dtype=np.intp))
    designs = {
        name: keys if isinstance(design, np.ndarray) else design.with_row_keys(keys)
        for (name, design), keys in zip(get_stored_designs(template.designs).items(), blocks, strict=True)
    }
    return EncodedRows(designs, dict(zip(template.offsets, others, strict=False))), others[len(template.offsets) :]


def _encode_setting(full_model: Model, setting: Mapping[str, Any], data: Any) -> EncodedRows:
    """Return the rows with the covariates in `setting` replaced: a single row if it leaves none to average over."""
    model = cast(SupportsRows, get_conditional_model(full_model))
    effects = full_model if isinstance(full_model, SupportsRandomEffects) else None
    design, dataset = model.design if isinstance(model, SupportsCovariates) else DesignSpecification(), model.dataset
    known_names = [name for column in model.family.known_columns.values() for name in (column.name, column.column_name)]
    names = [name for encoder in design.encoders.values() for name in encoder.covariates]
    names = list(dict.fromkeys((*names, *(effects.effect_covariates if effects else ()))))
    offset_names = [*(design.offset.variables if design.offset else ()), *["offset"] * design.has_user_offset]
    for name, value in setting.items():
        if name not in (*names, *known_names, *offset_names, "trials"):
            raise make_unknown_name_error("covariate", name, [*dict.fromkeys((*names, *known_names)), *offset_names])
        if np.size(value) != 1:
            raise DataError(f"A contrast takes one value of each covariate, but {name} has {np.size(value)}.")
    offset = setting.get("offset")
    keeps_offset = design.has_user_offset and setting.keys().isdisjoint(offset_names)
    if data is not None:
        table = open_table(data)
        columns = {name: table[name] for name in (*names, *offset_names) if name in table and name not in setting}
    else:
        if keeps_offset or not setting.keys() >= set(names):
            dataset.require_in_memory(_AVERAGING_CONTRAST)
        columns, offset = dict(design.covariates), dataset.columns[OFFSET] if keeps_offset else offset
        if keeps_offset and OFFSET in design.reduced_layouts:
            offset = offset - design.reduced_layouts[OFFSET].compute_offset(columns, dataset.row_count, str)
        for parameter, encoder in design.encoders.items():
            if encoder.layout is None:
                columns |= dict(zip(encoder.names, encoder.recover_raw_design(dataset.designs[parameter]), strict=True))
    rows = design.encode_rows(table := Table(columns | dict(setting)), design.encoders, design.has_offset, offset)
    return effects.add_effect_covariates(rows, table) if effects else rows


def _merge_rows(settings: list[Array], weights: Array | None) -> tuple[Array, Array]:
    """Return the distinct columns of both settings' inputs, and the weights of each setting's mean over them."""
    stacked = np.hstack(settings)
    keys = np.ascontiguousarray(stacked.T).view(f"V{stacked.itemsize * len(stacked)}").ravel()
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    totals = np.array(
        [
            np.bincount(indices, weights if len(indices) > 1 else None, len(first_indices))
            for indices in np.split(inverse, [settings[0].shape[1]])
        ]
    )
    return stacked[:, first_indices], totals / totals.sum(1, keepdims=True)


def _expand_affine(model: Model, quantity: Quantity) -> Quantity:
    """Return an affine contrast as a sum of coefficients, for which there may be an exact method."""
    origin, target = np.zeros((len(model.max_step), 1)), quantity.compile_target(model)
    value, gradient = target.compute_value_and_gradient(origin, np.zeros(1, dtype=np.intp))
    values, multipliers, scales = model.express_in_parameters(gradient[:, 0])
    influence = np.abs(multipliers) * scales
    multipliers[influence < _RELATIVE_ROUNDING * influence.max()] = 0.0
    terms = [(make_symbol(name), k) for name, k in zip(model.names, multipliers.tolist(), strict=True) if k]
    return Quantity(
        quantity.label, build_sum(terms) + (value.item() - math.fsum(multipliers * values)), quantity.bounds
    )
