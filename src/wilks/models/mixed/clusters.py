"""The rows of one factor's clusters as padded matrices, and the conditional mode of each cluster's effects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce

import numpy as np

from wilks.models.mixed.factors import GroupingFactor
from wilks.models.mixed.integrator import invert_stacked
from wilks.models.mixed.rows import ConditionalRows
from wilks.numerics.arrays import Array, Numeric, all_true, any_true, lazy_property
from wilks.numerics.linalg import get_identity_matrix
from wilks.numerics.tolerances import LOGLIK_ROUNDING
from wilks.symbolic.graph import Expr
from wilks.symbolic.kernels import RowsKernel, build_rows_kernel

_MAX_KERNEL_ELEMENTS = 2**15
"""Rows times nodes in one kernel call, so that its temporary arrays stay in cache."""
_MAX_MODE_ITERATIONS = 200
"""On an exponential tail a Newton step gains about one unit of the exponent."""
_MAX_MODE_STEP = 4.0
"""In prior standard deviations, so that a step from a flat tail does not overflow."""
_MIN_SUBSET_ELEMENTS = 4000
"""With fewer rows, selecting the unconverged clusters costs more than evaluating all."""
_FALLBACK_STARTS = (0.0, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 8.0, -8.0)
"""Standardized effects to try for a cluster in which the start puts a row outside the support."""


@cache
def index_step_pairs(step_count: int) -> Array:
    """Return the index of each pair of steps in the upper triangle of their information."""
    indices, upper = np.zeros((step_count, step_count), dtype=np.intp), np.triu_indices(step_count)
    indices[upper] = indices.T[upper] = np.arange(len(upper[0]))
    return indices


class ClusterBatch:
    """Clusters in the order of their groups. `indices`, (clusters, width), are their rows, padded unless `is_valid`."""

    def __init__(
        self, rows: ConditionalRows, effect_design: Array, indices: Array, is_valid: Array, groups: Array, levels: Array
    ) -> None:
        self.rows, self.levels, self.width = rows, levels, indices.shape[1]
        self.counts = np.bincount(groups, minlength=rows.dataset.group_count)
        self.starts = np.cumsum(self.counts) - self.counts
        self.references = rows.model.reference_values[:, groups, None]
        self.columns = [column[indices] for column in rows.columns]
        *self.designs, self.effect_design = (
            np.ascontiguousarray(design.take(indices, axis=1).swapaxes(0, 1))
            for design in (*rows.designs, effect_design)
        )
        self.start_effects = np.zeros((len(levels), len(effect_design)))
        """Where the search for each cluster's mode starts."""
        self.weights = None if rows.weights is None else rows.weights[indices] * is_valid
        if self.weights is None and not all_true(is_valid):
            self.weights = is_valid.astype(float)

    def locate_clusters(self, groups: Array) -> tuple[Array, Array]:
        """Return the clusters of each of `groups` in turn, and for each the index into `groups`."""
        counts = self.counts[groups]
        problems = np.arange(len(groups)).repeat(counts)
        return np.arange(len(problems)) + (self.starts[groups] - np.cumsum(counts) + counts)[problems], problems

    def build_block(self, clusters: Array, point: Array, factor: GroupingFactor, roots: Array) -> ClusterBlock:
        """Return `clusters` with the parameters in each one's column of `point`, or all in its single column."""
        if len(clusters) and (np.diff(clusters) == 1).all():
            clusters = slice(clusters[0], clusters[-1] + 1)  # type: ignore[assignment]
        designs, effect_design = [design[clusters] for design in self.designs], self.effect_design[clusters]
        constants = point[:, 0] if point.shape[1] == 1 else point[..., None]
        steps = [
            (point[span].T[:, None] @ design)[:, 0] if has_design else constants[span.start]
            for span, design, has_design in zip(self.rows.spans, designs, self.rows.has_design, strict=True)
        ]
        weights = None if self.weights is None else self.weights[clusters]
        columns = [column[clusters] for column in self.columns]
        references = list(self.references[:, clusters] if len(self.counts) > 1 else self.references[:, 0, 0])
        loadings = factor.compute_loadings(roots, effect_design)
        return ClusterBlock(self.rows, columns, references, steps, loadings, weights, designs, effect_design)


@dataclass
class ClusterBlock:
    """Some clusters, each at its own parameter values. Clusters are the first axis, except of `loadings`."""

    rows: ConditionalRows
    columns: Sequence[Array]
    references: Sequence[Array]
    steps: Sequence[Array]
    """For effects of 0."""
    loadings: Array
    """(predictors, clusters, effects, rows): the derivatives of a row's steps in the standardized effects."""
    weights: Array | None
    designs: Sequence[Array]
    effect_design: Array

    @property
    def width(self) -> int:
        return int(self.loadings.shape[-1])

    def select_clusters(self, indices: Array) -> ClusterBlock:
        """Return the part that the `evaluate` methods need for the clusters at `indices`."""
        arrays = {
            name: [each[indices] if each.ndim else each for each in getattr(self, name)]
            for name in ("columns", "references", "steps")
        }
        weights = None if self.weights is None else self.weights[indices]
        return replace(self, loadings=self.loadings[:, indices], weights=weights, **arrays)  # type: ignore[arg-type]

    def apply_weights(self, values: Array) -> Array:
        """Multiply `values`, (clusters, any, rows), by the rows' weights."""
        return values if self.weights is None else values * self.weights[:, None]

    def sum_rows(self, values: Array) -> Array:
        """Return the weighted sums of `values`, (..., clusters, rows)."""
        if self.weights is None:
            return values @ np.ones(self.width)
        return np.einsum("...cr,cr->...c", values, self.weights)

    def _build_kernel(self, term: Expr, steps: tuple[str, ...], order: int) -> RowsKernel:
        """Compile the derivatives in `steps`. The other steps are passed after the reference values."""
        rows = self.rows
        constants = (*rows.references, *(step for step in rows.steps if step not in steps))
        return build_rows_kernel(term, rows.column_names, constants, steps, order)

    def _add_effects(self, effects: Array) -> list[Array]:
        """Return the steps that have effects, for `effects` with shape (..., clusters, effects)."""
        steps = []
        for index, loadings in zip(self.rows.effect_indices, self.loadings, strict=True):
            if effects.ndim == 2 or effects.shape[-1] == 1:
                shift = np.einsum("...ce,cer->...cr", effects, loadings)
            else:  # A matrix product for each cluster is several times faster.
                shift = np.empty((*effects.shape[:-1], self.width))
                np.matmul(effects.swapaxes(0, 1), loadings, out=shift.swapaxes(0, 1))
            steps.append(np.add(shift, self.steps[index], out=shift))
        return steps

    def evaluate_rows(self, effects: Array, order: int) -> tuple[Array, Array]:
        """Return the log-likelihood at each node of `effects`, (clusters, nodes, effects), and the rows' derivatives.

        Those are the scores and the upper triangle of the information in the steps: (outputs, nodes, clusters, rows).
        """
        kernel, count = self._build_kernel(self.rows.term, self.rows.steps, order), len(self.steps)
        invariants, effects = kernel.prepare(self.columns, self.references), effects.swapaxes(0, 1)
        upper = [count * (1 + i) + j for i in range(count) for j in range(i, count)]
        selection = [*range(count), *upper] if order else []
        logliks, derivatives = np.empty(effects.shape[:2]), np.empty((len(selection), *effects.shape[:2], self.width))
        size, steps = max(1, _MAX_KERNEL_ELEMENTS // (effects.shape[1] * self.width)), list(self.steps)
        for nodes in (slice(start, start + size) for start in range(0, len(effects), size)):
            for index, step in zip(self.rows.effect_indices, self._add_effects(effects[nodes]), strict=True):
                steps[index] = step
            values, *outputs = kernel.evaluate(invariants, self.references, steps)
            logliks[nodes] = self.sum_rows(values)
            for row, index in enumerate(selection):
                derivatives[row, nodes] = outputs[index]
        return logliks.T, derivatives

    def compute_log_posterior(self, effects: Array) -> Array:
        """Return the unnormalized log-density at each node of `effects`, which is -inf outside the support."""
        log_densities: Array = self.evaluate_rows(effects, 0)[0] - 0.5 * np.einsum("cke,cke->ck", effects, effects)
        return np.fmax(log_densities, -np.inf)

    @lazy_property
    def _effect_kernel(self) -> Callable[[Sequence[Array]], tuple[Numeric, ...]]:
        """The rows' log-likelihoods and two derivatives, as a function of the steps that have effects."""
        kernel = self._build_kernel(self.rows.mode_term, self.rows.effect_steps, 2)
        others = (step for index, step in enumerate(self.steps) if index not in self.rows.effect_indices)
        constants = [*self.references, *others]
        return partial(kernel.evaluate, kernel.prepare(self.columns, constants), constants)

    @lazy_property
    def _weighted_loadings(self) -> Array:
        return self.apply_weights(self.loadings)

    def evaluate_effects(self, effects: Array) -> tuple[Array, Array, Array]:
        """Return each cluster's log posterior density, its gradient, and the inverse of its negative Hessian."""
        values, *derivatives = self._effect_kernel(self._add_effects(effects))
        weighted, count, identity = self._weighted_loadings, len(self.loadings), get_identity_matrix(effects.shape[1])
        curvatures = [each if np.ndim(each) == 0 else each[:, None] for each in derivatives[count:]]
        gradient, information = -effects, identity
        for index, own in enumerate(weighted):
            gradient = gradient + np.einsum("cer,cr->ce", own, derivatives[index])
            products = reduce(np.add, map(np.multiply, self.loadings, curvatures[index * count :]))
            information = information + np.einsum("cer,cfr->cef", own, products)
        covariance = invert_stacked(information)[0]
        if any_true(is_convex := np.isnan(covariance[:, 0, 0])):
            pairs = zip(weighted, curvatures[:: count + 1], self.loadings, strict=True)
            absolute = sum((own * np.abs(each))[is_convex] @ other[is_convex].mT for own, each, other in pairs)
            covariance[is_convex] = invert_stacked(absolute + identity)[0]
        return self.sum_rows(values) - 0.5 * np.vecdot(effects, effects), gradient, covariance


def find_cluster_modes(block: ClusterBlock, start: Array, tolerance: float) -> tuple[Array, Array]:
    """Return the mode of each cluster's standardized effects and the inverse curvature there, by Newton's method."""
    effects = start.copy()
    value, gradient, covariance = block.evaluate_effects(effects)
    for fallback in _FALLBACK_STARTS:
        if not len(invalid := np.flatnonzero(~np.isfinite(value))):
            break
        effects[invalid] = fallback * np.eye(effects.shape[1])[0]
        value[invalid], gradient[invalid], covariance[invalid] = block.select_clusters(invalid).evaluate_effects(
            effects[invalid]
        )
    radius, is_large = np.full(len(value), _MAX_MODE_STEP), len(value) * block.width > _MIN_SUBSET_ELEMENTS
    for _ in range(_MAX_MODE_ITERATIONS):
        step = np.vecdot(covariance, gradient[:, None])
        is_active = np.vecdot(step, gradient) > tolerance
        if not (active_count := np.count_nonzero(is_active)):
            break
        length = np.abs(step).max(1)
        fraction = np.minimum(radius / length, 1.0)
        trial = effects + step * fraction[:, None]
        if is_large and 2 * active_count < len(value):
            results = value.copy(), gradient.copy(), covariance.copy()
            active = np.flatnonzero(is_active)
            results[0][active], results[1][active], results[2][active] = block.select_clusters(active).evaluate_effects(
                trial[active]
            )
        else:
            results = block.evaluate_effects(trial)
        is_better = is_active & (results[0] > value - LOGLIK_ROUNDING)
        radius = np.where(is_better, np.minimum(2 * radius, _MAX_MODE_STEP), 0.25 * fraction * length)
        for current, new in zip((effects, value, gradient, covariance), (trial, *results), strict=True):
            np.copyto(current.T, new.T, where=is_better)
    else:
        covariance[is_active], step[is_active] = np.nan, 0.0
    return effects + step, covariance
