"""Frequency tables of count data, which are sufficient for a fit without covariates."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from wilks.numerics.arrays import Array, all_true

MIN_FREQUENCY_TABLE_ROWS = 200
"""With fewer rows, building the table costs more than it saves."""
_BLOCK_SIZE = 2**17
"""The values that are converted and counted at once, within the CPU cache."""
_MAX_KEYS = 2**14
"""The size of a table of packed values that stays in the CPU cache."""


class FrequencyTable(NamedTuple):
    """A sample of counts that is kept as its distinct values and their frequencies."""

    values: Array
    frequencies: Array

    def build_array(self) -> Array:
        return np.repeat(self.values, self.frequencies.astype(np.intp))


def count_unique_values(x: Array, weights: Array | None = None) -> tuple[Array, Array] | None:
    """Return the distinct values and their frequencies, or None unless all are small non-negative integers."""
    if not 0 <= (maximum := x.max()) <= 4 * len(x):
        return None
    base = max(int(maximum) + 1, 2)
    # The scatter-add dominates, so several small values are packed into one key, as digits in this base.
    digits = 1 if weights is not None or base == 2 else max(int(math.log(min(len(x) / 64, _MAX_KEYS), base)), 1)
    table, size = np.zeros(base**digits, np.intp if weights is None else float), _BLOCK_SIZE - _BLOCK_SIZE % digits
    for start in range(0, len(x), size):
        block = x[start : start + size]
        integers = block.astype(np.min_scalar_type(base))
        if not (block.min() >= 0 if x.dtype.kind in "iub" else all_true(integers == block)):
            return None
        if base == 2 and weights is None:
            table += len(integers) - (ones := np.count_nonzero(integers)), ones
        else:
            increments = 1 if weights is None else weights[start : start + size]
            np.add.at(table, _pack_digits(integers, base, digits).astype(np.intp), increments)
    counts = np.add.reduce([table.reshape(base**digit_index, base, -1).sum((0, 2)) for digit_index in range(digits)])
    counts[0] -= -len(x) % digits
    unique_values = np.flatnonzero(counts)
    return unique_values.astype(float), counts[unique_values].astype(float)


def _pack_digits(values: Array, base: int, digits: int) -> Array:
    """Pack each `digits` values into one integer in `base`, padding the input with zeros."""
    if digits == 1:
        return values
    if padding := -len(values) % digits:
        values = np.concatenate([values, np.zeros(padding, values.dtype)])
    first, *others = values.reshape(digits, -1)
    keys = first.astype(np.uint16)
    for digit_values in others:
        keys *= base
        keys += digit_values
    return keys
