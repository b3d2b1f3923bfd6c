"""One grouping factor: adaptive Gauss-Hermite quadrature over each cluster's effects.

The marginal score is the posterior mean of the conditional score (Fisher's identity), and the marginal information is
the posterior mean of the conditional information minus the posterior variance of that score (Louis's identity).
"""

from __future__ import annotations

import math
from copy import copy
from functools import lru_cache
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from wilks.data.labels import argsort_by_group
from wilks.models.mixed.clusters import (
    ClusterBatch,
    ClusterBlock,
    find_cluster_modes,
    index_step_pairs,
)
from wilks.models.mixed.covariance import EffectCovariance
from wilks.models.mixed.factors import find_clusters
from wilks.models.mixed.integrator import (
    Integrator,
    LevelPosterior,
    iterate_padded_batches,
)
from wilks.models.mixed.lattice import build_lattice
from wilks.models.mixed.node_maps import confine_nodes, skew_nodes
from wilks.models.mixed.rows import ConditionalRows
from wilks.models.mixed.specification import MAX_NODES_PER_DIMENSION
from wilks.numerics.arrays import Array, Numeric, any_true, lazy_property
from wilks.numerics.quadrature import get_gauss_hermite_rule, get_normal_midpoint_rule
from wilks.numerics.threads import map_parallel
from wilks.optimize.central_differences import evaluate_by_differences
from wilks.optimize.objective import ObjectiveEvaluation

_MAX_BLOCK_ELEMENTS = 2**18
"""Rows times nodes in the clusters that are integrated together. Their modes then take a few long NumPy calls."""
_NEGLIGIBLE_WEIGHT = 1e-100
"""A node with less posterior weight is dropped, since its derivatives may have overflowed."""
_MODE_TOLERANCE, _EXACT_MODE_TOLERANCE = 1e-5, 1e-15
"""Newton decrements of a mode. An accurate rule hardly depends on its center; an inaccurate one needs the second."""
_APPROXIMATE_MODE_TOLERANCE = 0.03
"""That of an approximation, whose rule is then centered within about a hundredth of the posterior sd."""
_MIN_PRUNING_RADIUS = 7.0
"""In posterior sds. Beyond it a normal posterior has a mass below 1e-8 in up to five dimensions."""
_LIMIT = 10.0
"""In posterior sds, the range of the midpoint rule that replaces a Gauss-Hermite rule with too many nodes."""
_MIN_LATTICE_COUNT = 61
"""A posterior that needs this many Gauss-Hermite nodes may have other modes, as one of a few Cauchy rows does."""
_DIFFERENCE_STEP = 1e-3
"""In `units`: the truncation and rounding errors of a second difference are then both about 1e-6."""


@lru_cache(maxsize=64)
def _get_product_rule(node_count: int, dimension: int) -> tuple[Array, Array]:
    """Return the nodes, (nodes, dimension), and their log weights divided by the standard normal kernel."""
    is_gaussian = node_count <= MAX_NODES_PER_DIMENSION
    nodes, weights = get_gauss_hermite_rule(node_count) if is_gaussian else get_normal_midpoint_rule(node_count, _LIMIT)
    indices = np.array(list(product(range(node_count), repeat=dimension)))
    # The corners of the cube are farther out than any node of one dimension, and add nothing to its accuracy.
    indices = indices[(nodes[indices] ** 2).sum(1) <= max(nodes[0] ** 2, _MIN_PRUNING_RADIUS**2)]
    return nodes[indices], (np.log(weights / weights.sum()) + nodes**2 / 2)[indices].sum(1)


class _Rule(NamedTuple):
    """The rule of each cluster in a block."""

    effects: Array
    """(clusters, nodes, effects)."""
    log_weights: Array
    """Those of an integral against the standard normal kernel, broadcastable to (clusters, nodes)."""
    modes: Array


class _Nodes(NamedTuple):
    """The quadrature of a block of clusters."""

    loglik: Array
    effects: Array
    """(clusters, nodes, effects)."""
    weights: Array
    """(clusters, nodes): the posterior probabilities."""
    derivatives: Array
    """The rows' scores and the upper triangle of their information in the steps: (outputs, nodes, clusters, rows)."""


class _Term(NamedTuple):
    """Coordinates that act on one step through a design, multiplied by 1 or by a standardized effect at each node."""

    indices: Array
    step: int
    design: Array
    multiplier: Numeric


_Task = tuple[int, ClusterBatch, Array, Array]
"""A node count, a batch, some of its clusters, and the problem of each."""


class QuadratureIntegrator(Integrator):
    """`node_counts` are per dimension, for each group. Unless the rule `is_accurate`, the identities do not hold,
    and its values are differenced. If it `maps_nodes`, it adapts to a smooth posterior's shape too.
    """

    def __init__(
        self,
        rows: ConditionalRows,
        covariance: EffectCovariance,
        units: Array,
        node_counts: Array,
        is_accurate: bool,
        maps_nodes: bool = False,
    ) -> None:
        super().__init__(rows, covariance, units)
        (self.factor,), self.node_counts, self.is_accurate = covariance.factors, node_counts, is_accurate
        self.maps_nodes = maps_nodes and not rows.is_quadratic and not rows.has_kinks
        self.mode_tolerance = _MODE_TOLERANCE if is_accurate else _EXACT_MODE_TOLERANCE

    @lazy_property
    def batches(self) -> list[ClusterBatch]:
        """The clusters, padded in batches of similar size."""
        codes, groups, levels = find_clusters(self.factor, self.rows.dataset)
        order, sizes = np.arange(len(codes))[argsort_by_group(codes, len(groups))], np.bincount(codes)
        design = self.factor.get_design(self.rows.dataset)
        return [
            ClusterBatch(self.rows, design, order[indices], is_valid, groups[members], levels[members])
            for members, indices, is_valid in iterate_padded_batches(np.cumsum(sizes) - sizes, sizes)
        ]

    def _uses_lattice(self, node_count: int) -> bool:
        if self.rows.is_multimodal:
            return self.is_accurate or self.maps_nodes
        return self.maps_nodes and node_count >= _MIN_LATTICE_COUNT and not self._is_confined

    @property
    def _is_confined(self) -> bool:
        return self.factor.dimension == 1 and self.rows.model.has_parameter_dependent_support

    def build_approximation(self) -> Integrator | None:
        if not self.is_accurate or self.rows.is_quadratic or self._uses_lattice(self.node_counts.max()):
            return None
        approximation = copy(self)
        approximation.batches, approximation.node_counts = self.batches, self.node_counts // 2 + 1
        approximation.mode_tolerance, approximation.stores_modes = _APPROXIMATE_MODE_TOLERANCE, True
        approximation.maps_nodes = self.maps_nodes and self.rows.model.has_parameter_dependent_support
        return approximation

    def _list_tasks(self, point: Array, groups: Array) -> list[_Task]:
        """Split the clusters of the problems at a finite `point` into blocks of bounded size."""
        tasks, node_counts, is_finite = [], self.node_counts[groups], np.isfinite(point).all(0)
        size = self.regression_size + self.factor.dimension**2
        for node_count, batch in product(sorted(set(node_counts.tolist())), self.batches):
            selected = np.flatnonzero((node_counts == node_count) & is_finite)
            clusters, problems = batch.locate_clusters(groups[selected])
            step = max(
                1, _MAX_BLOCK_ELEMENTS // (max(node_count**self.factor.dimension, size) * max(batch.width, size))
            )
            for start in range(0, len(clusters), step):
                tasks.append(
                    (node_count, batch, clusters[start : start + step], selected[problems[start : start + step]])
                )
        return tasks

    def _build_block(self, point: Array, batch: ClusterBatch, clusters: Array, problems: Array) -> ClusterBlock:
        own_point = point.take(problems[:1] if problems[0] == problems[-1] else problems, axis=1)
        roots = self.factor.build_root(own_point[self.regression_size :])
        return batch.build_block(clusters, own_point, self.factor, roots)

    def find_modes(self, point: Array, groups: Array) -> list[LevelPosterior]:
        parts = []
        for node_count, batch, clusters, problems in self._list_tasks(np.nan_to_num(point), groups):
            block = self._build_block(point, batch, clusters, problems)
            posteriors = self._summarize_posteriors(block, batch.start_effects[clusters], node_count)
            parts.append((problems, batch.levels[clusters], *posteriors))
        return [LevelPosterior(*map(np.concatenate, zip(*parts, strict=True)))]

    def _summarize_posteriors(self, block: ClusterBlock, start: Array, node_count: int) -> tuple[Array, Array]:
        """Return the highest mode and the covariance of each cluster's standardized effects."""
        if not self._uses_lattice(node_count):
            return find_cluster_modes(block, start, _EXACT_MODE_TOLERANCE)
        lattice = build_lattice(block, node_count)
        modes = find_cluster_modes(block, lattice.find_best_nodes(), _EXACT_MODE_TOLERANCE)[0]
        return modes, lattice.compute_covariances()

    def compute_loglik(self, point: Array, groups: Array) -> Array:
        loglik: Array = self._sum_over_clusters(point, groups, 0)[0]
        return loglik

    def evaluate(self, point: Array, groups: Array, is_restricted: bool = False) -> ObjectiveEvaluation:
        assert not is_restricted
        if not self.is_accurate:
            steps = _DIFFERENCE_STEP * self.units[:, groups]
            return evaluate_by_differences(self.compute_loglik, point, groups, steps)
        return ObjectiveEvaluation(self._sum_over_clusters(point, groups, 2), len(point))

    def _sum_over_clusters(self, point: Array, groups: Array, order: int) -> Array:
        """Return the log-likelihood and, if `order` is 2, its packed derivatives."""
        packed = np.zeros((1 + (len(point) + len(point) ** 2) * (order > 0), len(groups)))

        def integrate_block(task: _Task) -> tuple[Array, Array, Array]:
            node_count, batch, clusters, problems = task
            block = self._build_block(point, batch, clusters, problems)
            rule = self._build_rule(block, batch.start_effects[clusters], node_count)
            nodes = _evaluate_nodes(block, rule, order)
            results = self._differentiate_clusters(block, nodes) if order else nodes.loglik[:, None]
            starts = np.concatenate([[0], np.nonzero(problems[1:] != problems[:-1])[0] + 1])
            return problems[starts], np.add.reduceat(results, starts).T, rule.modes

        packed[:, ~np.isfinite(point).all(0)], tasks = np.nan, self._list_tasks(point, groups)
        block_modes = []
        for problems, totals, modes in map_parallel(integrate_block, tasks):
            packed[:, problems] += totals
            block_modes += [modes] * self.stores_modes
        for (_, batch, clusters, _), modes in zip(tasks, block_modes, strict=False):
            batch.start_effects[clusters] = np.where(np.isfinite(modes), modes, 0.0)
        return packed

    def _build_rule(self, block: ClusterBlock, start: Array, node_count: int) -> _Rule:
        """Adapt the rule to each cluster's posterior, whose mode is sought from `start`."""
        if self._uses_lattice(node_count):
            lattice = build_lattice(block, node_count)
            return _Rule(lattice.nodes, lattice.log_weights, lattice.find_best_nodes())
        modes, covariances = find_cluster_modes(block, start, self.mode_tolerance)
        standard_nodes, log_weights = _get_product_rule(node_count, self.factor.dimension)
        is_invalid = ~np.isfinite(covariances).all((1, 2))
        covariances[is_invalid] = np.eye(self.factor.dimension)
        scales = np.sqrt(covariances) if self.factor.dimension == 1 else np.linalg.cholesky(covariances)
        if self.maps_nodes:
            map_nodes = confine_nodes if self._is_confined else skew_nodes
            standard_nodes, log_jacobians = map_nodes(block, modes, scales, standard_nodes)
            log_weights = log_weights + log_jacobians
        log_scales = np.where(is_invalid, np.nan, np.log(scales.diagonal(axis1=1, axis2=2)).sum(1))
        return _Rule(modes[:, None] + standard_nodes @ scales.mT, log_weights + log_scales[:, None], modes)

    def _differentiate_clusters(self, block: ClusterBlock, nodes: _Nodes) -> Array:
        """Return the packed log-likelihood, score and information of each cluster: (clusters, outputs)."""
        (cluster_count, node_count), step_count = nodes.weights.shape, len(self.rows.steps)
        derivatives = nodes.derivatives.swapaxes(1, 2)
        pair_indices = index_step_pairs(step_count)
        terms = [
            _Term(np.arange(span.start, span.stop), step, design, 1.0)
            for step, (span, design) in enumerate(zip(self.rows.spans, block.designs, strict=True))
        ]
        rows, columns = self.factor.entry_indices
        steps = np.take(self.rows.effect_indices, self.factor.predictor_indices[rows])
        for column, step in sorted(set(zip(columns.tolist(), steps.tolist(), strict=True))):
            entries = np.flatnonzero((columns == column) & (steps == step))
            design, multiplier = block.effect_design[:, rows[entries]], nodes.effects[..., column, None]
            terms.append(_Term(self.regression_size + entries, step, design, multiplier))
        size = self.regression_size + len(rows)
        scores, information = np.empty((cluster_count, node_count, size)), np.empty((cluster_count, size, size))
        weighted_designs = [block.apply_weights(term.design).mT for term in terms]
        for term, weighted_design in zip(terms, weighted_designs, strict=True):
            scores[..., term.indices] = (derivatives[term.step] @ weighted_design) * term.multiplier
        node_weights = nodes.weights[..., None]
        for (_, first), (index, second) in combinations_with_replacement(enumerate(terms), 2):
            weights = (node_weights * first.multiplier * second.multiplier).mT
            row_means = weights @ derivatives[step_count + pair_indices[first.step, second.step]]
            products = (first.design * row_means) @ weighted_designs[index]
            information[:, first.indices[:, None], second.indices] = products
            information[:, second.indices[:, None], first.indices] = products.mT
        score = nodes.weights[:, None] @ scores
        scores -= score
        information -= (scores * node_weights).mT @ scores
        return np.concatenate([nodes.loglik[:, None], score[:, 0], information.reshape(cluster_count, -1)], axis=1)


def _evaluate_nodes(block: ClusterBlock, rule: _Rule, order: int) -> _Nodes:
    """Evaluate the rows at the nodes. The log-likelihood is NaN for a cluster without a valid node."""
    effects, log_weights, _ = rule
    log_terms, derivatives = block.evaluate_rows(effects, order)
    log_terms += log_weights - 0.5 * np.einsum("cke,cke->ck", effects, effects)
    log_terms[np.isnan(log_terms)] = -math.inf
    log_maximum = log_terms.max(1)
    weights = np.exp(log_terms - log_maximum[:, None])
    totals = weights.sum(1)
    if any_true(is_negligible := weights < _NEGLIGIBLE_WEIGHT):
        derivatives[:, is_negligible.T] = 0.0
    return _Nodes(log_maximum + np.log(totals), effects, weights / totals[:, None], derivatives)
