"""One grouping factor and normal rows: the likelihood in closed form, from each cluster's cross products.

The rows of a cluster have the covariance sigma² V, where V = I + Z G Z' for the relative covariance G = L L' / sigma².
With U = [X, residuals], everything follows from M = Z' V⁻¹ Z, N = Z' V⁻¹ U and F = U' V⁻¹ U.
"""

from __future__ import annotations

import numpy as np

from wilks.models.mixed.covariance import EffectCovariance
from wilks.models.mixed.factors import find_clusters
from wilks.models.mixed.integrator import (
    Integrator,
    LevelPosterior,
    invert_stacked,
    iterate_padded_batches,
    sum_by_index,
)
from wilks.models.mixed.rows import ConditionalRows
from wilks.models.regression.starting_values import compute_cross_products
from wilks.numerics.arrays import Array
from wilks.optimize.objective import ObjectiveEvaluation

_MAX_BLOCK_ELEMENTS = 2**18
"""The elements of N for the problems that are evaluated together."""


class GaussianIntegrator(Integrator):
    """The rows are standardized by their sd at `origin`, a point of the regression near the estimate."""

    def __init__(self, rows: ConditionalRows, covariance: EffectCovariance, units: Array, origin: Array) -> None:
        super().__init__(rows, covariance, units)
        (self.factor,), dataset, self.origin = covariance.factors, rows.dataset, origin
        self.coefficient_span = rows.spans[rows.effect_index]
        self.scale_index = None if len(rows.spans) == 1 else rows.spans[1 - rows.effect_index].start
        """The coordinate of log(sigma), unless sigma is known."""
        values, scores, precisions = rows.compute_working_rows(origin)
        self.constants = dataset.reduce_by_group(np.add, values + 0.5 * scores * scores / precisions)
        columns = np.vstack([rows.designs[rows.effect_index], scores / precisions])
        unweighted = columns * (precisions if dataset.weights is None else precisions / dataset.weights)
        self.totals = compute_cross_products(dataset, unweighted, columns).transpose(2, 0, 1)
        codes, groups, self.levels = find_clusters(self.factor, dataset)
        design = self.factor.get_design(dataset)
        both = np.vstack([design, columns])
        self.products = np.stack([sum_by_index(codes, both * (z * precisions), len(groups)).T for z in design], axis=1)
        """Z' [Z, U] for each cluster."""
        counts = np.bincount(groups, minlength=dataset.group_count)
        self.batches = list(iterate_padded_batches(np.cumsum(counts) - counts, counts))
        self.batch_indices, self.batch_rows = np.full((2, len(counts)), -1)
        for index, (members, _, _) in enumerate(self.batches):
            self.batch_indices[members], self.batch_rows[members] = index, np.arange(len(members))

    def _list_blocks(self, groups: Array) -> list[tuple[Array, Array, Array]]:
        """Return sets of problems, each with its padded matrix of clusters and the valid entries of that."""
        blocks = []
        for index, (_, clusters, is_valid) in enumerate(self.batches):
            problems = np.flatnonzero(self.batch_indices[groups] == index)
            step = max(1, _MAX_BLOCK_ELEMENTS // (clusters.shape[1] * self.products[0].size))
            for start in range(0, len(problems), step):
                rows = self.batch_rows[groups[problems[start : start + step]]]
                blocks.append((problems[start : start + step], clusters[rows], is_valid[rows]))
        return blocks

    def _standardize(self, point: Array, groups: Array, products: Array) -> tuple[Array, ...]:
        """Return the residual's coefficients on U, log(sigma), L / sigma, the posterior covariance and its logdet."""
        change = point[: self.regression_size] - self.origin[:, groups]
        log_scale = np.zeros(len(groups)) if self.scale_index is None else change[self.scale_index]
        combination = np.vstack([-change[self.coefficient_span], np.ones(len(groups))]).T[..., None]
        root = self.factor.build_root(point[self.regression_size :] * np.exp(-log_scale))[:, None]
        precision = root.mT @ products[..., : root.shape[-1]] @ root + np.eye(root.shape[-1])
        return combination, log_scale, root, *invert_stacked(precision)

    def find_modes(self, point: Array, groups: Array) -> list[LevelPosterior]:
        parts = []
        for problems, clusters, is_valid in self._list_blocks(groups):
            products = self.products[clusters]
            combination, log_scale, root, covariances, _ = self._standardize(
                point[:, problems], groups[problems], products
            )
            sums = products[..., self.factor.dimension :] @ (combination * np.exp(-log_scale)[:, None, None])[:, None]
            modes = (covariances @ (root.mT @ sums))[..., 0]
            parts.append(
                (
                    problems.repeat(is_valid.sum(1)),
                    self.levels[clusters[is_valid]],
                    modes[is_valid],
                    covariances[is_valid],
                )
            )
        return [LevelPosterior(*map(np.concatenate, zip(*parts, strict=True)))]

    def evaluate(self, point: Array, groups: Array, is_restricted: bool = False) -> ObjectiveEvaluation:
        evaluation = ObjectiveEvaluation.create_filled(point.shape, np.nan)
        for problems, clusters, is_valid in self._list_blocks(groups):
            products = self.products[clusters] * is_valid[..., None, None]
            value, score, information = self._evaluate_block(
                point[:, problems], groups[problems], products, is_restricted
            )
            evaluation.value[problems], evaluation.score[:, problems] = value, score.T
            evaluation.information[..., problems] = information.T
        return evaluation

    def _evaluate_block(self, point: Array, groups: Array, products: Array, is_restricted: bool) -> tuple[Array, ...]:
        """Return the value, score and information with the problems on the first axis."""
        (count, cluster_count, q), p = products.shape[:3], self.totals.shape[-1] - 1
        combination, log_scale, root, covariances, log_determinants = self._standardize(point, groups, products)
        inverse_scale = np.exp(-log_scale)[:, None, None]
        scaled = root.mT @ products
        solved = covariances @ scaled
        reduced = products - scaled[..., :q].mT @ solved
        stacked_shape = (count, cluster_count * q, p + 1)
        totals = self.totals[groups] - scaled[..., q:].reshape(stacked_shape).mT @ solved[..., q:].reshape(
            stacked_shape
        )
        # From here on U is divided by sigma, and its last column is the residual at `point`.
        change_of_basis = (
            np.concatenate([np.broadcast_to(np.eye(p + 1, p), (count, p + 1, p)), combination], 2) * inverse_scale
        )
        totals = change_of_basis.mT @ totals @ change_of_basis
        sums = (reduced[..., q:].reshape(stacked_shape) @ change_of_basis).reshape(count, cluster_count, q, p + 1)
        marginal, design_sums, residual_sums = reduced[..., :q], sums[..., :p], sums[..., p:]
        row_count, squares = self.rows.dataset.n[groups], totals[:, p, p]
        value = self.constants[groups] - row_count * log_scale - 0.5 * (log_determinants.sum(1) + squares)
        outer = residual_outer = residual_sums * residual_sums.mT
        if is_restricted:
            coefficient_covariance, log_determinant = invert_stacked(totals[:, :p, :p])
            outer = outer + design_sums @ coefficient_covariance[:, None] @ design_sums.mT
            value, row_count = value - 0.5 * log_determinant, row_count - p

        # The derivatives of G in the entries of L and in log(sigma), flattened: (problems, coordinates, q * q).
        rows, columns = self.factor.entry_indices
        half = np.eye(q)[rows, :, None] * (root[:, 0].mT[:, columns] * inverse_scale)[:, :, None]
        directions = np.concatenate([half + half.mT, -2 * root @ root.mT], 1).reshape(count, -1, q * q)
        gradient = 0.5 * (outer - marginal).sum(1)
        variance_score = (directions @ gradient.reshape(count, -1, 1))[..., 0]
        pairs = _sum_kronecker_products(marginal, outer - 0.5 * marginal)
        variance_information = directions @ pairs.reshape(count, q * q, q * q) @ directions.mT
        if is_restricted:
            changes = directions @ _sum_kronecker_products(design_sums, design_sums).reshape(count, q * q, p * p)
            relative = coefficient_covariance[:, None] @ changes.reshape(count, -1, p, p)
            variance_information -= 0.5 * np.einsum("baij,bcji->bac", relative, relative)
        cross = directions @ _sum_kronecker_products(design_sums, residual_sums).reshape(count, q * q, p)
        # The second derivatives of G, and the terms in which sigma occurs outside G.
        variance_information[:, :-1, :-1] -= (
            2 * inverse_scale**2 * gradient[:, rows[:, None], rows] * (columns[:, None] == columns)
        )
        scale_terms = (directions @ residual_outer.sum(1).reshape(count, -1, 1))[..., 0]
        variance_information[:, -1] += scale_terms + 2 * variance_score
        variance_information[:, :-1, -1] = variance_information[:, -1, :-1]
        variance_information[:, -1, -1] += scale_terms[:, -1] + 2 * squares
        variance_score[:, -1] += squares - row_count
        cross[:, -1] += 2 * totals[:, :p, p]

        score = np.concatenate([totals[:, :p, p], variance_score], 1)
        information = np.concatenate(
            [np.concatenate([totals[:, :p, :p], cross.mT], 2), np.concatenate([cross, variance_information], 2)], 1
        )
        order = np.empty(len(point), dtype=np.intp)
        order[self.coefficient_span], order[self.regression_size :] = np.arange(p), p + np.arange(len(rows))
        if self.scale_index is not None:
            order[self.scale_index] = p + len(rows)
        return value, score[:, order], information[:, order[:, None], order]


def _sum_kronecker_products(first: Array, second: Array) -> Array:
    """Return the sum over clusters of first[i, k] * second[j, l], with the axes (problems, i, j, k, l)."""
    leading = first.shape[:2]
    products = first.reshape(*leading, -1).mT @ second.reshape(*leading, -1)
    return products.reshape(leading[0], *first.shape[2:], *second.shape[2:]).swapaxes(2, 3)
