"""`SparseLeverage`: the hat matrix of one parameter's design, applied within each independent unit."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from wilks.data.designs.sparse_design import SparseDesign
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.bordered import BorderedMatrix, split_into_chunks

_TOLERANCE = 1e-10
"""The iteration ends when the residual's quadratic form is this fraction of the unit's sum of squares."""
_MAX_ITERATIONS = 100
"""About ten suffice, unless many directions have a leverage near 1."""


class SparseLeverage:
    """H = X inverse(`information`) X.T, where X is `design` times `factors`. Rows are sorted by their `units`."""

    def __init__(self, design: SparseDesign, factors: Array, information: BorderedMatrix, units: Array) -> None:
        self.design, self.factors, self.information, self.units = design, factors, information, units
        self.matrix = design.to_csr(factors)
        self.unit_starts = np.searchsorted(units, np.arange(units[-1] + 2))

    def sum_values(self, values: Array) -> Array:
        """Return the sum of the rows' `values` in each unit."""
        return np.add.reduceat(values, self.unit_starts[:-1])

    def sum_rows(self, values: Array) -> Any:
        """Return the sum in each unit of the rows of X times `values`: a CSR array (units, columns)."""
        return sparse.csr_array((values, np.arange(len(values)), self.unit_starts)) @ self.matrix

    @lazy_property
    def _row_leverages(self) -> Array:
        return self.information.compute_inverse_forms(self.matrix, self.matrix)

    @lazy_property
    def _level_cells(self) -> tuple[Array, Array]:
        """Each row's combination of a unit and a level of the widest factor, and its whitened entry for that level."""
        codes, level_count, first_level = self.design.factors[0]
        scales = np.r_[np.zeros(first_level), self.information.blocks[0, 0] ** -0.5]
        return np.unique(self.units * level_count + codes, return_inverse=True)[1], self.factors * scales[codes]

    def _apply_within_units(self, values: Array) -> Array:
        """Return `values` times the diagonal blocks of H, of which there is one for each unit."""
        if len(self.unit_starts) > len(values):
            return self._row_leverages * values
        information, totals, result = self.information, self.sum_rows(values), np.zeros(len(values))
        if self.design.factors:
            cells, entries = self._level_cells
            result += entries * np.bincount(cells, entries * values)[cells]
        for rows in split_into_chunks(len(values), len(information.factor)):
            units = self.units[rows]
            solved = totals[units[0] : units[-1] + 1] @ information.elimination @ information.inverse_complement
            result[rows] += ((self.matrix[rows] @ information.elimination) * solved[units - units[0]]).sum(axis=1)
        return result

    def inflate_by_deletion(self, values: Array) -> tuple[Array, Array]:
        """Solve (I - H) x = `values` within each unit, by the method of conjugate residuals. Return x and the residual.

        The residual is the part of `values` in the directions that only their own unit informs.
        """
        solution, residual, tolerance = np.zeros(len(values)), values.copy(), _TOLERANCE * self.sum_values(values**2)
        direction = image = np.zeros(len(values))
        previous_form = np.full(len(tolerance), np.inf)
        for _ in range(_MAX_ITERATIONS):
            product = residual - self._apply_within_units(residual)
            form = self.sum_values(residual * product)
            if not (is_active := form > tolerance).any():
                break
            momentum = (form / previous_form)[self.units]
            direction, image = residual + momentum * direction, product + momentum * image
            step = np.where(is_active, form / self.sum_values(image**2), 0.0)[self.units]
            solution, residual = solution + step * direction, residual - step * image
            previous_form = np.where(is_active, form, np.inf)
        return solution, residual
