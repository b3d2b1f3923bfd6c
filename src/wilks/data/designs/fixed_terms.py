"""Coefficients given in `fixed=`: their columns leave the design, and their terms join an offset."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np

from wilks.data.designs.layout import DesignLayout
from wilks.data.designs.wide_blocks import validate_widths
from wilks.data.expressions import Expression
from wilks.data.table import LocationFormatter
from wilks.errors import DataError, make_unknown_name_error
from wilks.numerics.arrays import Array


@dataclass(frozen=True)
class ReducedLayout(DesignLayout):
    """The columns of `full_layout` whose coefficients are not among `fixed_coefficients`."""

    full_layout: DesignLayout
    fixed_coefficients: dict[str, float]

    def build_matrix(
        self, values: Mapping[Expression, Any], row_count: int, format_location: LocationFormatter
    ) -> Array:
        is_free = [name not in self.fixed_coefficients for name in self.full_layout.names]
        return self.full_layout.build_matrix(values, row_count, format_location)[is_free]

    def _list_blocks(self, are_free: bool) -> list[int]:
        """Return the blocks whose coefficients are all free, or else the others."""
        pairs = enumerate(zip(self.widths, self.full_layout.widths, strict=True))
        return [index for index, (width, full_width) in pairs if (width == full_width) == are_free]

    def select_free_columns(self) -> DesignLayout:
        """Return the layout to encode. It stays sparse if only whole terms other than the constant are fixed."""
        full, fixed_blocks = self.full_layout, self._list_blocks(are_free=False)
        if full.wide_blocks and not any(self.widths[i] or i == full.constant_block for i in fixed_blocks):
            return full.select_blocks(self._list_blocks(are_free=True))
        validate_widths(full.blocks, full.widths, ())
        return self

    def compute_offset(
        self, covariates: Mapping[str, Any], row_count: int, format_location: LocationFormatter
    ) -> Array:
        """Return the sum of the fixed terms in each row."""
        layout = self.full_layout.select_blocks(self._list_blocks(are_free=False))
        coefficients = np.array([self.fixed_coefficients.get(name, 0.0) for name in layout.names])
        matrix = layout.build_matrix(self.evaluate_factors(covariates), row_count, format_location)
        offset: Array = coefficients @ matrix
        return offset


def fix_coefficients(layout: DesignLayout, values: Mapping[str, Any], prefix: str) -> ReducedLayout:
    """Return `layout` without the coefficients in `values`, after validating them. Errors name them with `prefix`."""
    for name, value in values.items():
        if name not in layout.names:
            raise make_unknown_name_error("parameter or coefficient", prefix + name, [prefix + n for n in layout.names])
        if not isinstance(value, Real) or not math.isfinite(value):
            raise DataError(f"The value of {prefix}{name} in fixed= must be one finite number, not {value!r}.")
    if not (free := [pair for pair in zip(layout.names, layout.column_terms, strict=True) if pair[0] not in values]):
        formula = f"the formula for {prefix.removesuffix('~')}" if prefix else "the formula"
        raise DataError(f"fixed= gives every coefficient of {formula}. Leave at least one free.")
    arguments = {field.name: getattr(layout, field.name) for field in fields(layout)}
    arguments["names"], arguments["column_terms"] = zip(*free, strict=True)
    block_indices = np.repeat(np.arange(len(layout.widths)), layout.widths)[[n not in values for n in layout.names]]
    arguments["widths"] = tuple(np.bincount(block_indices, minlength=len(layout.widths)).tolist())
    arguments["wide_blocks"] = ()
    return ReducedLayout(**arguments, full_layout=layout, fixed_coefficients={k: float(v) for k, v in values.items()})
