"""Newton's method in the entries of the roots, and the choice of a quadrature rule that is accurate at the maximum."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wilks.models.maximization import NEWTON_TOLERANCE
from wilks.models.mixed.chunks import load_first_chunk
from wilks.models.mixed.factors import find_clusters
from wilks.models.mixed.integrator import Integrator
from wilks.models.mixed.likelihood import MixedLikelihood
from wilks.models.mixed.specification import MAX_NODES
from wilks.numerics.arrays import Array, Numeric, any_true
from wilks.numerics.linalg import compute_newton_step, dot, get_diagonal, invert_absolute_eigenvalues, matvec
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.newton import OptimizeResult, maximize_objective, update_result
from wilks.optimize.objective import ObjectiveEvaluation

_NODE_COUNTS = (5, 7, 9, 11, 15, 21, 29, 41, 61, 91, 141, 201, 351, 601, 1001)
"""Nodes per dimension. Each rule's error is measured against the next."""
_MIN_LATTICE_COUNTS = (21, 15, 11, 9, 5)
"""By the number of effects. A coarser lattice cannot resolve even a normal posterior."""
MAX_DIMENSION = 5
"""The most effects of a level for which two of those rules are within `MAX_NODES`."""
_QUADRATURE_TOLERANCE = 2e-4
"""A fifth of the documented error of the log-likelihood, since the next rule has an error of its own."""
_APPROACH_TOLERANCE, _MAX_APPROACH_ITERATIONS = 0.1, 10
"""The search that precedes the choice of a rule stops when its next step is a third of a standard error."""
_PROBE_DISTANCE, _MAX_PROBE_STEP = 3.0, 1.5
"""The rule must also be accurate where intervals end: this many standard errors up in the sds, within a limit."""
_MAX_SEARCH_STEP = 2.0
"""On the inverse sinh scale, which is logarithmic for a large sd."""
_MAX_KINKED_SEARCH_STEP = 0.5
"""A kink often gives an sd of 0 a local maximum, to which a longer step could jump over a higher one."""
_MAX_UNCONVERGED_ITERATIONS = 60
"""The boundaries of the effects are ordinary points, so only a divergent parameter needs more."""
_MANY_LEVELS = 1000
"""From this many, the first steps use the integrator's approximation."""
_TOLERANCE_PER_LEVEL, _MIN_TOLERANT_LEVELS = 1e-7, 100
"""The last Newton step changes a standard error by about sqrt(decrement / levels) / 2, which is then under 0.02%.
With fewer levels the likelihood may be far from quadratic."""
_RESTART_FRACTION = 0.05
"""The start, in sampling errors, of a search for a maximum near sds of 0."""
_SUBSAMPLE_LEVELS = 500
"""Enough clusters to measure the mean error of a rule, and to start within three Newton steps of the maximum."""


@dataclass
class SearchObjective:
    """Each entry of the roots is scale * sinh(t). In t the likelihood is regular at 0, and concave for a large sd."""

    integrator: Integrator
    scales: Array
    is_restricted: bool
    level_counts: Array
    """In each group, those of the factor with the fewest levels."""

    def __post_init__(self) -> None:
        self.size = self.integrator.regression_size
        max_step = _MAX_KINKED_SEARCH_STEP if self.integrator.rows.has_kinks else _MAX_SEARCH_STEP
        self.max_step = np.vstack([self.integrator.rows.model.max_step, np.full((len(self.scales), 1), max_step)])

    def convert_to_entries(self, point: Array, groups: Array | slice = slice(None)) -> Array:
        return np.concatenate([point[: self.size], self.scales[:, groups] * np.sinh(point[self.size :])])

    def convert_from_entries(self, entries: Array) -> Array:
        return np.concatenate([entries[: self.size], np.arcsinh(entries[self.size :] / self.scales)])

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        entries, derivatives = self.convert_to_entries(point, groups), np.ones(point.shape)
        evaluation = self.integrator.evaluate(entries, groups, self.is_restricted)
        derivatives[self.size :] = self.scales[:, groups] * np.cosh(point[self.size :])
        evaluation.information *= derivatives * derivatives[:, None]
        indices = np.arange(self.size, len(point))
        evaluation.information[indices, indices] -= (evaluation.score * entries)[indices]
        evaluation.score *= derivatives
        return evaluation

    def maximize(
        self, start: Array, groups: Array, max_iterations: int = _MAX_UNCONVERGED_ITERATIONS
    ) -> OptimizeResult:
        """Converge from `start`. With many levels, the first steps use the integrator's approximation."""
        counts = self.level_counts[groups]
        tolerance = np.where(counts >= _MIN_TOLERANT_LEVELS, _TOLERANCE_PER_LEVEL * counts, NEWTON_TOLERANCE)
        if any_true(is_large := counts >= _MANY_LEVELS) and (approximation := self.integrator.build_approximation()):
            objective, start = replace(self, integrator=approximation), start.copy()
            point, evaluation, *_ = _approach_maximum(objective, start[:, is_large], groups[is_large])
            # A negligible last step is undone, so that the integrator can reuse its approximation's last evaluation.
            step, decrement = compute_newton_step(evaluation.information, evaluation.score)
            start[:, is_large] = np.where(decrement < tolerance[is_large], point - step, point)
        return maximize_objective(self, start, groups, tolerance, max_iterations)


def _approach_maximum(objective: SearchObjective, start: Array, groups: Array, ratios: Numeric = 1.0) -> OptimizeResult:
    """Search loosely. The maximum of a subsample, which is `ratios` times smaller, is itself a standard error away."""
    tolerance = np.minimum(_APPROACH_TOLERANCE * ratios, 1.0)
    return maximize_objective(objective, start, groups, tolerance, _MAX_APPROACH_ITERATIONS)


def search_near_zero(objective: SearchObjective, result: OptimizeResult, points: Array, logliks: Array) -> None:
    """Search again where the fit without effects, with these `points` and `logliks`, is better than `result`."""
    is_worse = np.isfinite(result.point[0] + logliks) & ~(result.evaluation.value > logliks - LOGLIK_TOLERANCE)
    if len(groups := np.flatnonzero(is_worse)):
        steps = np.outer(objective.integrator.covariance.is_sd, np.full(len(groups), _RESTART_FRACTION))
        point, evaluation, converged, counts = objective.maximize(np.vstack([points[:, groups], steps]), groups)
        # With a kink, `logliks` are not those of the smoothed rows, and so the new maximum may be the lower one.
        kept = np.flatnonzero(~(result.converged[groups] & (result.evaluation.value[groups] > evaluation.value)))
        update_result(
            result, groups[kept], OptimizeResult(point[:, kept], evaluation[kept], converged[kept], counts[kept])
        )


def list_node_counts(model: MixedLikelihood) -> Array:
    """Return the nodes per dimension of the rules to try. The smallest is too inaccurate for a single effect."""
    dimension = model.factors[0].dimension
    minimum = _MIN_LATTICE_COUNTS[dimension - 1] if model.rows.is_multimodal else _NODE_COUNTS[dimension == 1]
    return np.array([count for count in _NODE_COUNTS if count >= minimum and count**dimension <= MAX_NODES])


def subsample_clusters(model: MixedLikelihood) -> tuple[MixedLikelihood, Array]:
    """Return the model of a systematic sample of the clusters, and each group's ratio of all clusters to those."""
    (level_counts,) = model.level_counts.values()
    if level_counts.max() < 2 * _SUBSAMPLE_LEVELS:
        return model, np.ones(len(level_counts))
    dataset = load_first_chunk(model.conditional_model.dataset)
    codes, groups, _ = find_clusters(model.factors[0], dataset)
    counts = np.bincount(groups, minlength=len(level_counts))
    ranks = np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]
    is_kept = ranks % np.maximum(counts // _SUBSAMPLE_LEVELS, 1)[groups] == 0
    sizes = dataset.reduce_by_group(np.add, is_kept[codes], 0).astype(np.intp)
    ratios = level_counts / np.bincount(groups, is_kept, len(counts))
    return model.with_dataset(dataset.select_rows(is_kept[codes], sizes)), ratios


def maximize_with_accurate_rule(
    model: MixedLikelihood, objective: SearchObjective, start: Array
) -> tuple[OptimizeResult, Array]:
    """Approach the maximum, raising each group's node count until its rule is accurate there, and then converge.

    Also return the error of the log-likelihood in groups for which even the largest rule is not accurate.
    """
    ladder, groups = list_node_counts(model), np.arange(model.group_count)
    subsample, ratios = subsample_clusters(model)
    pilot, point, errors = replace(objective, integrator=subsample.integrator), start.copy(), np.zeros(len(groups))
    while len(groups):
        approach = _approach_maximum(pilot, point[:, groups], groups, ratios[groups])
        point[:, groups], previous_counts = approach.point, model.node_counts[groups]
        covariance = invert_absolute_eigenvalues(approach.evaluation.information) / ratios[groups]
        distances = np.fmin(_PROBE_DISTANCE * np.sqrt(get_diagonal(covariance)), _MAX_PROBE_STEP)
        distances /= np.sqrt(model.factors[0].dimension)
        probes = approach.point.copy()
        probes[objective.size :] += np.copysign(distances, probes)[objective.size :] * model.covariance.is_sd[:, None]
        active, coarse = np.arange(len(groups)), pilot(probes, groups)
        while any_true(can_refine := model.node_counts[groups[active]] < ladder[-1]):
            active, coarse = active[can_refine], coarse[can_refine]
            counts = model.node_counts[groups[active]]
            model.node_counts[groups[active]] = ladder[np.searchsorted(ladder, counts) + 1]
            fine = pilot(probes[:, active], groups[active])
            error = _measure_rule_error(coarse, fine, covariance[..., active]) * ratios[groups[active]]
            is_inaccurate = error > _QUADRATURE_TOLERANCE
            model.node_counts[groups[active[~is_inaccurate]]] = counts[~is_inaccurate]
            active, coarse = active[is_inaccurate], fine[is_inaccurate]
        groups = groups[(model.node_counts[groups] != previous_counts) & ~approach.converged]
    result = objective.maximize(point, np.arange(model.group_count))
    if len(groups := np.flatnonzero(model.node_counts == ladder[-1])):
        estimates = objective.convert_to_entries(result.point[:, groups], groups)
        coarser = replace(model, node_counts=np.full(model.group_count, ladder[-2])).integrator
        errors[groups] = np.abs(coarser.compute_loglik(estimates, groups) - result.evaluation.value[groups])
    return result, errors


def _measure_rule_error(coarse: ObjectiveEvaluation, fine: ObjectiveEvaluation, covariance: Array) -> Array:
    """Return the largest difference: in value, in score (in standard errors), or a tenth of that in information."""
    change = ObjectiveEvaluation(coarse.packed - fine.packed, len(covariance))
    score_error = np.sqrt(np.abs(dot(change.score, matvec(covariance, change.score))))
    information_error = np.abs((covariance * change.information).sum((0, 1)))
    error: Array = np.max([np.abs(change.value), score_error, information_error / 10], axis=0)
    return error
