"""Skovgaard's (2001) adjustment of a likelihood ratio, which extends r* to several constraints."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.models.base import Model
from wilks.models.capabilities import ScoreProducts, SupportsRows, SupportsScores, SupportsSimulation
from wilks.models.expectation import are_expectations_reliable
from wilks.models.simulation.replicates import create_generator
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import solve_or_nan
from wilks.optimize.constrained import ConstrainedMaximum

_MIN_ROOT = 0.03
"""Below this likelihood root the adjustment is 0/0, and the p-value is within 0.03 of 1 without it."""
_MIN_REPLICATES, _SIMULATED_ROW_COUNT = 30, 6000
"""Simulated covariances from this many samples and rows have an error of a few percent of the adjustment."""
_MAX_SIMULATED_SAMPLE_SIZE = 3000
"""In a larger sample, sums over the observed rows are accurate enough."""


def are_covariances_simulated(model: Model) -> bool:
    """Return whether the model has no reliable integrals for the covariances of its scores, as under censoring."""
    return isinstance(model, SupportsRows) and not are_expectations_reliable(model)


def _build_score_products(model: SupportsScores, point: Array, seed: int) -> ScoreProducts:
    """Return the score products as expectations under `point`. If they are simulated, the model has one group.

    Sums over the observed rows, which serve r*, are too noisy for several constraints in a small sample.
    """
    n = model.observation_counts[0]
    is_simulated = are_covariances_simulated(model) and n <= _MAX_SIMULATED_SAMPLE_SIZE
    if is_simulated and isinstance(model, SupportsRows) and isinstance(model, SupportsSimulation):
        count = max(_MIN_REPLICATES, int(_SIMULATED_ROW_COUNT / n))
        rows = model.build_simulator(point, False, False).draw_replicates(count, create_generator(seed, "Covariances"))
        rows = replace(rows, group_sizes=np.array([rows.row_count]), weights=np.full(rows.row_count, 1 / count))
        return model.with_dataset(rows, model.reference_values).build_score_products(point, observed=True)
    return model.build_score_products(point)


def _move_batch_first(array: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(array, -1, 0))


def _compute_log_determinant(matrix: Array) -> Array:
    sign, log_determinant = np.linalg.slogdet(matrix)
    return np.where(sign > 0, log_determinant, np.nan)


def compute_adjusted_root(
    model: SupportsScores, larger: ConstrainedMaximum, null: ConstrainedMaximum, seed: int
) -> Array:
    """Return the root of the adjusted statistic in each group, or NaN where the expansion fails.

    With r the root of the likelihood ratio, it is r - log(gamma) / r. docs/methods.md gives gamma.
    """
    groups, basis = np.arange(model.group_count), _move_batch_first(larger.basis)
    statistic, df = 2 * np.maximum(larger.value - null.value, 0), basis.shape[2] - null.basis.shape[1]
    products = _build_score_products(model, larger.point, seed)
    base, crossed = (basis.mT @ _move_batch_first(p) for p in (products.base_products, products(null.point, groups)))
    variance, covariance, gain = base[..., 1:] @ basis, crossed[..., 1:] @ basis, base[..., :1] - crossed[..., :1]
    null_variance = _build_score_products(model, null.point, seed).base_products[:, 1:]
    null_variance = basis.mT @ _move_batch_first(null_variance) @ basis
    score = basis.mT @ model(null.point, groups).score.T[..., None]
    nuisance = solve_or_nan(basis.mT @ basis, basis.mT @ _move_batch_first(null.basis))
    # The information at the null point, had the data been such that it was the maximum.
    information = _move_batch_first(larger.information) @ solve_or_nan(variance, covariance)
    information = null_variance @ solve_or_nan(covariance, information)
    score_statistic, slope = (
        (score.mT @ solve_or_nan(matrix, right))[:, 0, 0]
        for matrix, right in ((information, score), (covariance, gain))
    )
    log_gamma = 0.5 * (
        _compute_log_determinant(null_variance)
        + _compute_log_determinant(variance)
        + _compute_log_determinant(_move_batch_first(null.information))
        - _compute_log_determinant(nuisance.mT @ information @ nuisance)
        + df * np.log(score_statistic / statistic)
    )
    log_gamma += np.log(statistic / slope) - _compute_log_determinant(covariance)
    log_gamma -= model.compute_eliminated_log_factor(null.point, larger.point)
    root = np.sqrt(statistic)
    # As for r*, a shift beyond this bound means that the expansion has failed.
    bound = 1 + 2 * (basis.shape[2] + model.eliminated_count) / np.sqrt(model.count_informative_units())
    shift = np.where(np.isfinite(log_gamma), np.clip(log_gamma / root, -bound, bound), np.nan)
    return np.where(root < _MIN_ROOT, root, np.maximum(root - shift, 0))
