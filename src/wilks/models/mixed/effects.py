"""Predictions of the effects, for each level and for given rows, with errors that include the parameters'."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wilks.models.effects_solution import FactorRows, LevelEffects
from wilks.models.mixed.integrator import LevelPosterior
from wilks.models.mixed.likelihood import MixedLikelihood
from wilks.models.simulation.replicates import create_generator
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import get_diagonal

DIFFERENCE_STEP = 1e-4
"""In standard errors: a forward difference of a mode then has a relative error of about 1e-4."""

MarginalSolution = Solution[MixedLikelihood, Any]


def _find_posteriors(solution: MarginalSolution, point: Array) -> tuple[list[Array], list[LevelPosterior]]:
    """Return each factor's roots in all groups, and its posterior in the usable ones, sorted by group and level."""
    model, groups = solution.model, np.flatnonzero(solution.is_usable)
    entries, posteriors = model.convert_to_entries(point, solution.group_indices), []
    for posterior in model.integrator.find_modes(entries[:, groups], groups):
        order = np.lexsort((posterior.levels, posterior.problems))
        posteriors.append(LevelPosterior(groups[posterior.problems[order]], *(each[order] for each in posterior[1:])))
    return model.covariance.build_roots(entries[model.regression_size :]), posteriors


def differentiate_predictions(
    solution: MarginalSolution, predict: Callable[[Array], Array], groups: Array
) -> tuple[Array, Array]:
    """Return `predict` at the estimates, and its variance from their error. Its last axis is in these `groups`."""
    values = predict(solution.point)
    # Along the principal axes of the covariance, the variance is a sum of squares, and no gradient need be stored.
    errors = np.nan_to_num(np.sqrt(get_diagonal(solution.covariance)))
    correlation = np.nan_to_num(solution.covariance / errors / errors[:, None], posinf=0.0, neginf=0.0)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation.T)
    axes = eigenvectors.T * np.sqrt(np.abs(eigenvalues.T))[:, None] * errors
    steps = DIFFERENCE_STEP / np.maximum((np.abs(axes) / solution.model.max_step).max(1), 1.0)
    variance = np.zeros(values.shape)
    for axis, step in zip(axes, steps, strict=True):
        variance += ((predict(solution.point + step * axis) - values) / step[groups]) ** 2
    return values, variance


def predict_level_effects(solution: MarginalSolution) -> dict[str, LevelEffects]:
    """Return the effects of each factor's levels, on the scale of the original covariates."""
    factors = solution.model.factors

    def transform_posteriors(point: Array) -> list[tuple[Array, LevelPosterior]]:
        pairs = zip(factors, *_find_posteriors(solution, point), strict=True)
        return [(np.linalg.solve(factor.whitening, roots)[each.problems], each) for factor, roots, each in pairs]

    def compute_modes(point: Array) -> Array:
        return np.concatenate([root @ each.modes[..., None] for root, each in transform_posteriors(point)], axis=None)

    pairs, inflated = map(transform_posteriors, (solution.point, solution.model.inflate_variances(solution.point)))
    groups = np.concatenate([each.problems.repeat(each.modes.shape[1]) for _, each in pairs])
    stops = np.cumsum([each.modes.size for _, each in pairs])[:-1]
    variances, results = np.split(differentiate_predictions(solution, compute_modes, groups)[1], stops), {}
    for factor, (root, each), other, variance in zip(factors, pairs, inflated, variances, strict=True):
        (modes, squares), (other_modes, other_squares) = _compute_moments(root, each), _compute_moments(*other)
        errors = np.sqrt(other_squares + (other_modes - modes) ** 2 + variance.reshape(modes.shape))
        labels = factor.level_names[each.levels]
        results[factor.name] = LevelEffects(factor.effect_names, each.problems, labels, modes, np.sqrt(squares), errors)
    return results


def _compute_moments(roots: Array, posterior: LevelPosterior) -> tuple[Array, Array]:
    """Return the modes and variances of the effects that are each level's root times its standardized effects."""
    return (roots @ posterior.modes[..., None])[..., 0], ((roots @ posterior.covariances) * roots).sum(2)


class RowShifts:
    """The sum of the effects in rows of these `groups`. A level that its group's fit has not seen is a new one."""

    def __init__(self, solution: MarginalSolution, groups: Array, factor_rows: Sequence[FactorRows]) -> None:
        self.solution, self.groups, self.factor_rows, self.indices = solution, groups, factor_rows, []
        """For each factor, the index of each row's level in the posterior, or -1."""
        self.roots, self.posteriors = _find_posteriors(solution, solution.point)
        for factor, rows, posterior in zip(solution.model.factors, factor_rows, self.posteriors, strict=True):
            level_count = len(factor.labels[0])
            keys, row_keys = posterior.problems * level_count + posterior.levels, groups * level_count + rows.codes
            indices = np.minimum(np.searchsorted(keys, row_keys), len(keys) - 1)
            self.indices.append(np.where((keys[indices] == row_keys) & (rows.codes >= 0), indices, -1))
        self.is_fitted = np.array(self.indices) >= 0
        """(factors, rows): whether the row is conditional on a fitted level."""

    def compute_loadings(self, roots: Sequence[Array]) -> list[Array]:
        """Return each factor's loadings: (predictors, effects, rows)."""
        triples = zip(self.solution.model.factors, roots, self.factor_rows, strict=True)
        return [factor.compute_row_loadings(root, self.groups, rows.design) for factor, root, rows in triples]

    def compute_moments(self, point: Array) -> tuple[Array, Array]:
        """Return the shifts at the fitted levels' modes, (predictors, rows), and the loadings of the new levels."""
        roots, posteriors = self.roots, self.posteriors
        if not np.array_equal(point, self.solution.point, equal_nan=True):
            roots = self.solution.model.build_roots(point)
            posteriors = _find_posteriors(self.solution, point)[1] if self.is_fitted.any() else posteriors
        loadings = np.hstack(self.compute_loadings(roots))
        modes = [each.modes[indices].T for each, indices in zip(posteriors, self.indices, strict=True)]
        is_fitted = self.is_fitted.repeat([len(each) for each in modes], axis=0)
        return np.where(is_fitted, loadings * np.vstack(modes), 0.0).sum(1), np.where(is_fitted, 0.0, loadings)

    def compute_squared_errors(self) -> Array:
        """Return the mean squared error of the sum of the shifts, as in `LevelEffects.errors`."""
        point = self.solution.model.inflate_variances(self.solution.point)
        inflated = RowShifts(replace(self.solution, point=point), self.groups, self.factor_rows)
        errors: Array = (inflated.compute_moments(point)[0] - self.compute_moments(self.solution.point)[0]).sum(0) ** 2
        return errors + inflated.compute_conditional_variances()

    def compute_conditional_variances(self) -> Array:
        """Return the variance of the sum of the shifts, given the data and the parameters."""
        model, variances = self.solution.model, np.zeros(len(self.groups))
        pairs = zip(self.compute_loadings(self.roots), self.is_fitted, strict=True)
        loadings = [each.sum(0) * is_fitted for each, is_fitted in pairs]
        if self.is_fitted.sum(0).max() <= 1:
            for loading, posterior, indices in zip(loadings, self.posteriors, self.indices, strict=True):
                variances += np.einsum("ir,rij,jr->r", loading, posterior.covariances[indices], loading)
            return variances
        entries = model.convert_to_entries(self.solution.point, self.solution.group_indices)
        for group in np.unique(self.groups[self.is_fitted.any(0)]).tolist():
            rows = np.flatnonzero(self.groups == group)
            own = [
                FactorRows(each.codes[rows], loading[:, rows])
                for each, loading in zip(self.factor_rows, loadings, strict=True)
            ]
            variances[rows] = model.integrator.compute_joint_variances(entries[:, group], group, own)
        return variances


def compute_fitted_shifts(solution: MarginalSolution, is_drawn: bool) -> Array:
    """Return the shifts of the fitted rows, (predictors, rows), at the modes of the effects.

    Modes would shrink the residuals of small clusters, so if `is_drawn`, one factor's effects are drawn from their
    conditional distribution (Waagepetersen, 2006).
    """
    dataset, factors = solution.model.conditional_model.dataset, solution.model.factors
    shifts = RowShifts(solution, dataset.compute_group_indices(), [factor.get_rows(dataset) for factor in factors])
    result = shifts.compute_moments(solution.point)[0]
    if is_drawn and len(factors) == 1:
        (posterior,), (loadings,) = shifts.posteriors, shifts.compute_loadings(shifts.roots)
        deviates = create_generator(0, "Residuals").standard_normal((len(factors[0].labels[0]), loadings.shape[1], 1))
        draws = np.linalg.cholesky(posterior.covariances) @ deviates[posterior.levels]
        result += (loadings * draws[shifts.indices[0], :, 0].T).sum(1)
    return result
