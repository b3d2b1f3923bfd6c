"""`Integrator`: the marginal likelihood as a function of the regression's coordinates and the entries of the roots."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wilks.models.effects_solution import FactorRows
from wilks.models.mixed.covariance import EffectCovariance
from wilks.models.mixed.rows import ConditionalRows
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import invert_with_log_determinant
from wilks.optimize.objective import ObjectiveEvaluation

_SIZE_RATIO = 1.2
"""Ranges whose sizes are within this ratio form one set, of which about a twelfth is then padding."""
_MAX_PADDING = 2000
"""Two sets of ranges are merged if that pads fewer elements, which cost about as much as the overhead of a set."""


class LevelPosterior(NamedTuple):
    """The normal approximation to the conditional distribution of the standardized effects u of each level."""

    problems: Array
    levels: Array
    modes: Array
    """(levels, effects)."""
    covariances: Array
    """(levels, effects, effects)."""


class Integrator(ABC):
    """An `Objective`. `units`, (coordinates, groups), are changes that move a row's log-likelihood by about 1."""

    def __init__(self, rows: ConditionalRows, covariance: EffectCovariance, units: Array) -> None:
        self.rows, self.covariance, self.units = rows, covariance, units
        self.regression_size = rows.size
        self.stores_modes = False
        """Whether each evaluation's modes become the starts of later ones, as they may during a search."""

    @abstractmethod
    def evaluate(self, point: Array, groups: Array, is_restricted: bool = False) -> ObjectiveEvaluation:
        """Return the marginal log-likelihood and two derivatives, with REML's penalty if `is_restricted`."""

    @abstractmethod
    def find_modes(self, point: Array, groups: Array) -> list[LevelPosterior]:
        """Return the conditional distribution of each factor's effects."""

    def compute_loglik(self, point: Array, groups: Array) -> Array:
        """Return the marginal log-likelihood alone."""
        return self.evaluate(point, groups).value

    def build_approximation(self) -> Integrator | None:
        """Return a cheaper integrator with which to approach the maximum, if there is one."""
        return None

    def compute_joint_variances(self, point: Array, group: int, loadings: Sequence[FactorRows]) -> Array:
        """Return the posterior variance of sums of several factors' standardized effects, with these `loadings`."""
        raise NotImplementedError

    def compute_coefficient_information(self, point: Array, groups: Array) -> Array:
        """Return the information in the coefficients of the modeled parameter."""
        span = self.rows.spans[self.rows.effect_index]
        return self.evaluate(point, groups).information[span, span]


def invert_stacked(matrices: Array) -> tuple[Array, Array]:
    """Return the inverses and log-determinants of matrices on the last two axes; NaN unless positive definite."""
    if (size := matrices.shape[-1]) == 1:
        positive = np.where(matrices > 0, matrices, np.nan)
        return 1 / positive, np.log(positive[..., 0, 0])
    inverse, log_determinant = invert_with_log_determinant(matrices.reshape(-1, size, size).transpose(1, 2, 0))
    return inverse.transpose(2, 0, 1).reshape(matrices.shape), log_determinant.reshape(matrices.shape[:-2])


def sum_by_index(indices: Array, values: Array, count: int) -> Array:
    """Sum `values` along their last axis into `count` bins."""
    flat = values.reshape(-1, len(indices))
    return np.array([np.bincount(indices, row, count) for row in flat]).reshape(*values.shape[:-1], count)


def iterate_padded_batches(starts: Array, sizes: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Yield sets of ranges of similar size: their indices, their elements as a padded matrix, and its valid entries."""
    size_classes = np.where(sizes > 0, np.ceil(np.log(np.maximum(sizes, 1)) / np.log(_SIZE_RATIO)), -1).astype(np.intp)
    counts, upper = np.bincount(size_classes + 1)[1:], -1
    for size_class in np.flatnonzero(counts)[::-1].tolist():
        if upper >= 0 and counts[size_class] * (_SIZE_RATIO**upper - _SIZE_RATIO**size_class) < _MAX_PADDING:
            size_classes[size_classes == size_class] = upper
        else:
            upper = size_class
    for size_class in np.flatnonzero(np.bincount(size_classes + 1)[1:]):
        members = np.flatnonzero(size_classes == size_class)
        positions, lengths = np.arange(sizes[members].max()), sizes[members, None]
        yield members, starts[members, None] + np.minimum(positions, lengths - 1), positions < lengths
