"""The leave-one-unit-out variance of a target, without its bias, and its degrees of freedom.

Each deletion is one scoring step. docs/methods.md derives the bias and the degrees of freedom.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from wilks.models.capabilities import SupportsRows
from wilks.models.leverage import MIN_CORRELATED_FRACTION, WorkingInformation, multiply_by_group
from wilks.models.outer_products import sum_cross_products
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import dot, matvec

_SATURATION_TOLERANCE = 1e-8
"""A leverage this near 1 is 1, and a target with a smaller fraction of its variance there does not depend on it."""


class Jackknife(Protocol):
    """The deletion diagnostics of a fit with a sandwich covariance, which all of its targets share."""

    def compute_error_and_df(self, gradient: Array, adjusted: Array | None = None) -> tuple[Array, Array]:
        """Return the standard error and its degrees of freedom for a target's `gradient`, (coordinates, groups).

        The error is infinite if the target cannot be estimated without one of the units. An `adjusted` gradient gives
        the target's influence, if the model's information is not the data's curvature.
        """


class DenseJackknife:
    """The `Jackknife` of every group, from the model-based covariance and the `sandwich` on `df` degrees of freedom."""

    def __init__(
        self,
        model: SupportsRows,
        score_model: SupportsRows,
        point: Array,
        inverse_information: Array,
        sandwich: Array,
        df: Array,
    ) -> None:
        self.inverse_information, self.max_df = inverse_information, df
        self.unadjusted_covariance = sandwich * (df / (df + 1))
        self.information = WorkingInformation(model, point)
        self.units = self.information.find_influential_units(score_model)

    def compute_error_and_df(self, gradient: Array, adjusted: Array | None = None) -> tuple[Array, Array]:
        is_unbounded, gradient = self._depends_on_single_unit(gradient), gradient if adjusted is None else adjusted
        units, information, ratios = self.units, self.information, self.units.variance_ratios
        coefficients = matvec(information.root, matvec(self.inverse_information, gradient))
        unit_coefficients = coefficients[:, units.groups]
        shifts, information_terms, deleted_terms = self._delete_units(coefficients)

        # Units without influence keep their terms of the plain sandwich, which are unbiased.
        plain_terms = dot(unit_coefficients, units.scores)
        variance = dot(gradient, matvec(self.unadjusted_covariance, gradient))
        variance += self._sum_units((plain_terms + dot(shifts, units.scores)) ** 2 - plain_terms**2)

        # Under the working model, the covariance of units g and h is shifts[g] · duals[h] + duals[g] · shifts[h],
        # plus ratios * deleted_terms if g = h.
        duals = multiply_by_group(information.score_variance, shifts, units.groups) / 2 - ratios * shifts
        unit_variances = ratios * deleted_terms + 2 * dot(shifts, duals)
        working_variance = dot(coefficients, matvec(information.score_variance, coefficients))
        expectation = working_variance + self._sum_units(unit_variances - ratios * information_terms)
        is_correlated = unit_variances > MIN_CORRELATED_FRACTION * expectation[units.groups]
        squared_norm = self._sum_units(unit_variances**2) + self._sum_squared_covariances(shifts, duals, is_correlated)

        error = np.sqrt(np.maximum(variance, 0) * working_variance / expectation)
        df = np.fmax(np.fmin(expectation**2 / squared_norm, self.max_df), 1.0)
        return np.where(is_unbounded, np.inf, np.where(gradient.any(0), error, 0.0)), df

    def _sum_units(self, values: Array) -> Array:
        return np.bincount(self.units.groups, values * self.units.counts, len(self.max_df))

    def _delete_units(self, coefficients: Array) -> tuple[Array, Array, Array]:
        """Return the change in the scores' `coefficients` without each unit, and its information before and after."""
        unit_count = len(self.units.groups)
        shifts, (before, after) = np.zeros((len(coefficients), unit_count)), np.zeros((2, unit_count))
        for span, (indices, vectors) in zip(self.information.spans, self.units.components, strict=True):
            projections = dot(vectors, coefficients[span][:, self.units.groups[indices]])
            remainders = 1 - dot(vectors, vectors)
            inflated = np.where(remainders > _SATURATION_TOLERANCE, projections / remainders, 0.0)
            shifts[span] = [np.bincount(indices, row, unit_count) for row in vectors * inflated]
            before += np.bincount(indices, projections**2, unit_count)
            after += np.bincount(indices, inflated**2, unit_count)
        return shifts, before, after

    def _sum_squared_covariances(self, shifts: Array, duals: Array, is_selected: Array) -> Array:
        """Return the sum over pairs of distinct selected units of their squared covariance."""
        diagonal = self._sum_units(is_selected * (2 * dot(shifts, duals)) ** 2)
        root_counts, groups = np.sqrt(self.units.counts[is_selected]), self.units.groups[is_selected]
        shifts, duals = shifts[:, is_selected] * root_counts, duals[:, is_selected] * root_counts
        first, mixed, second = (
            sum_cross_products(*pair, groups, len(self.max_df))
            for pair in ((shifts, shifts), (shifts, duals), (duals, duals))
        )
        total: Array = 2 * (first * second + mixed * mixed.swapaxes(0, 1)).sum((0, 1)) - diagonal
        return total

    def _depends_on_single_unit(self, gradient: Array) -> Array:
        """Return the groups in which the target varies along a direction that only one unit informs."""
        whitened, total = matvec(self.information.inverse_root, gradient), np.zeros(len(self.max_df))
        for span, (indices, vectors) in zip(self.information.spans, self.units.components, strict=True):
            is_saturated = 1 - dot(vectors, vectors) <= _SATURATION_TOLERANCE
            groups = self.units.groups[indices[is_saturated]]
            total += np.bincount(groups, dot(vectors[:, is_saturated], whitened[span][:, groups]) ** 2, len(total))
        return total > _SATURATION_TOLERANCE * dot(whitened, whitened)
