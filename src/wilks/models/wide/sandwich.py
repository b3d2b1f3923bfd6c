"""The sandwich covariance and the jackknife of a fit with wide factors, in memory that is linear in the rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from wilks.data.dataset import Dataset
from wilks.data.labels import factorize
from wilks.models.leverage import MIN_CORRELATED_FRACTION, get_curvature_power, split_weights
from wilks.models.pointwise import build_score_matrix
from wilks.models.wide.godambe import GodambeInformation
from wilks.models.wide.leverage import SparseLeverage
from wilks.models.wide.likelihood import WideLikelihood
from wilks.models.wide.newton import WideObjective
from wilks.numerics.arrays import Array
from wilks.numerics.bordered import BorderedMatrix, split_into_chunks

_SATURATION_TOLERANCE = 1e-6
"""A target with a larger fraction of its variance in directions that one unit informs depends on that unit."""


def _find_units(dataset: Dataset) -> Array:
    """Return the index of each row's independent unit."""
    return np.arange(dataset.row_count) if dataset.clusters is None else factorize(dataset.clusters, "cluster").codes


def sum_unit_scores(model: WideLikelihood, point: Array, is_omitted: Array) -> tuple[Any, Array]:
    """Return the score of each unit as a CSR array, and the number of identical units that each stands for."""
    units, (counts, weights, _) = _find_units(model.dataset), split_weights(model.dataset)
    weights = np.where(is_omitted, 0.0, weights)
    scores = sparse.csr_array((weights, (units, np.arange(len(units))))) @ build_score_matrix(model, point).T
    return scores, counts[: scores.shape[0]]


def build_sandwich(information: BorderedMatrix, scores: Any, counts: Array) -> tuple[GodambeInformation, Array]:
    """Return the inverse of the sandwich covariance and its degrees of freedom, given `sum_unit_scores`."""
    df = counts.sum(keepdims=True) - 1
    return GodambeInformation(information, sparse.diags_array(np.sqrt(counts * (df + 1) / df)) @ scores), df


class SparseJackknife:
    """The `Jackknife` of one group, computed from `sum_unit_scores` and vectors over the rows."""

    def __init__(
        self, objective: WideObjective, point: Array, factorization: BorderedMatrix, scores: Any, unit_counts: Array
    ) -> None:
        self.factorization, self.scores, self.counts = factorization, scores, unit_counts
        model, self.max_df = objective.model, unit_counts.sum(keepdims=True) - 1
        order = np.argsort(units := _find_units(model.dataset), kind="stable")
        counts, _, self.sampling_weights = (values[order] for values in split_weights(model.dataset))
        self.has_sampling_weights, self.row_counts = model.dataset.has_sampling_weights, counts
        step_count = len(model.coordinate_blocks)
        curvatures = model.evaluate_rows(model.compute_steps(point[:, 0]))[1 + step_count :: step_count + 1]
        power = get_curvature_power(model.parametrization.family)
        curvatures = np.nan_to_num(np.abs(curvatures) ** power, posinf=0.0)
        self.blocks: list[tuple[slice, SparseLeverage]] = []
        row_weights = objective.apply_weights(curvatures)
        for (_, span, _), unsorted, weights in zip(
            model.coordinate_blocks, model.step_designs, row_weights, strict=True
        ):
            design = unsorted.select_rows(order)
            information = design.factorize_gram(weights[order], objective.added_curvature[span])
            leverage = SparseLeverage(design, np.sqrt(weights[order] / counts), information, units[order])
            self.blocks.append((span, leverage))

    def compute_error_and_df(self, gradient: Array, adjusted: Array | None = None) -> tuple[Array, Array]:
        if not gradient.any():
            return np.zeros(1), self.max_df
        direction = self.factorization.solve(gradient if adjusted is None else adjusted)[:, 0]
        changes, unit_variances = self.scores @ direction, np.zeros(len(self.counts))
        working_variance, saturated_variance, deletions = 0.0, 0.0, []
        for span, leverage in self.blocks:
            effects = leverage.matrix @ direction[span]
            inflated, residual = leverage.inflate_by_deletion(effects)
            deletion = _Deletion(leverage, inflated, self.sampling_weights if self.has_sampling_weights else None)
            changes += leverage.information.compute_inverse_forms(self.scores[:, span], deletion.totals)
            unit_variances += deletion.compute_variances()
            working_variance += (self.row_counts * self.sampling_weights) @ effects**2
            saturated_variance += residual @ residual
            deletions.append(deletion)
        expectation = self.counts @ unit_variances
        if saturated_variance > _SATURATION_TOLERANCE * working_variance and self._depends_on_single_unit(gradient):
            return np.full(1, np.inf), self.max_df
        selected = np.flatnonzero(unit_variances > MIN_CORRELATED_FRACTION * expectation)
        covariances = np.zeros((len(selected), len(selected)))
        for deletion in deletions:
            for chunk, columns in deletion.iterate_covariances(selected):
                covariances[:, chunk] += columns
        counts = self.counts[selected]
        squared_norm = self.counts @ unit_variances**2 + counts @ (
            covariances**2 @ counts - covariances.diagonal() ** 2
        )
        error = np.sqrt(self.counts @ changes**2 * working_variance / expectation)
        return np.full(1, error), np.fmax(np.fmin(expectation**2 / squared_norm, self.max_df), 1.0)

    def _depends_on_single_unit(self, gradient: Array) -> bool:
        """Return whether the target varies along a direction that only one unit informs."""
        saturated_variance = variance = 0.0
        for span, leverage in self.blocks:
            effects = leverage.matrix @ leverage.information.solve(gradient[span])[:, 0]
            saturated_variance += np.square(leverage.inflate_by_deletion(effects)[1]).sum()
            variance += self.row_counts @ effects**2
        return saturated_variance > _SATURATION_TOLERANCE * variance


class _Deletion:
    """In one block, each unit's change in a target: its residuals times `inflated`, under the working model."""

    def __init__(self, leverage: SparseLeverage, inflated: Array, sampling_weights: Array | None) -> None:
        self.information, self.totals = leverage.information, leverage.sum_rows(inflated)
        self.weighted_totals, self.godambe, weighted = self.totals, None, inflated
        if sampling_weights is not None:
            self.weighted_totals = leverage.sum_rows(weighted := sampling_weights * inflated)
            scores = sparse.diags_array(np.sqrt(sampling_weights)) @ leverage.matrix
            self.godambe = GodambeInformation(self.information, scores)
        self.own_variances = leverage.sum_values(weighted * inflated)

    def compute_variances(self) -> Array:
        """Return the variance of each unit's change."""
        mixed = self.information.compute_inverse_forms(self.totals, self.weighted_totals)
        fitted = mixed if self.godambe is None else self.godambe.compute_inverse_forms(self.totals, self.totals)
        return self.own_variances - 2 * mixed + fitted

    def iterate_covariances(self, units: Array) -> Iterator[tuple[slice, Array]]:
        """Yield chunks of columns of the covariance between the changes of distinct `units`."""
        totals, weighted = self.totals[units], self.weighted_totals[units]
        for chunk in split_into_chunks(
            len(units), totals.shape[1] if self.godambe is None else self.godambe.scores.shape[0]
        ):
            vectors = totals[chunk].toarray().T
            columns = -weighted @ self.information.solve(vectors)
            if self.godambe is not None:
                solved = self.godambe.solve(vectors) - self.information.solve(weighted[chunk].toarray().T)
                columns += totals @ solved
            yield chunk, columns
