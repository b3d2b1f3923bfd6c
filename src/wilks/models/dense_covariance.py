"""`DenseCovariance`: the operations on a solution's covariance, which one that never forms it overrides."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from wilks.models.target import LinearForms
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import invert_positive_definite, matvec, transform_covariance

_MAX_MATRIX_ELEMENTS = 2**20
"""Each confidence limit needs its own information matrix, so the targets of many coefficients come in batches."""


class DenseCovariance:
    """The part of `Solution` that reads `information` and `covariance` as (coordinates, coordinates, groups) arrays."""

    point: Array
    information: Array
    covariance: Array
    inverse_information: Array | None

    @property
    def covariance_operator(self) -> Any:
        """`covariance`, or where that is costly to form, the `BorderedMatrix` whose inverse it is."""
        return self.covariance

    @property
    def information_rank(self) -> Array:
        """The number of coordinates that the data determine in each group."""
        rank: Array = np.rint(np.einsum("ijg,jig->g", self.covariance, self.information))
        return rank

    def apply_covariance(self, vectors: Array, is_model_based: bool = False) -> Array:
        """Return `covariance`, or the one that a sandwich has replaced, times a vector in each group."""
        covariance = self.inverse_information if is_model_based else self.covariance
        assert covariance is not None
        return matvec(covariance, vectors)

    def build_linear_forms(self, designs: Mapping[str, Array]) -> Mapping[str, Any]:
        """Return each of `designs` as a (coordinates, rows) matrix that `compute_form_covariances` takes."""
        return designs

    def compute_form_covariances(self, first: LinearForms, second: LinearForms, groups: Array) -> Array:
        """Return the covariance of each form of `first` with the same one of `second`, in its group."""
        block = self.covariance[first.span, second.span]
        if block.shape[-1] == 1:
            return np.asarray(np.einsum("ic,ic->c", block[..., 0].T @ first.multipliers, second.multipliers))
        rows = zip(first.multipliers, block, strict=True)
        return np.asarray(sum(row * (block_row[:, groups] * second.multipliers).sum(0) for row, block_row in rows))

    @property
    def has_score_sandwich(self) -> bool:
        """Whether `covariance` is a sandwich of the likelihood's scores."""
        return self.inverse_information is not None

    def transform_covariance(self, gradients: Array, is_model_based: bool = False) -> Array:
        """Return the covariance of linear forms, (forms, coordinates, groups): the fit's, or the model-based one."""
        covariance = self.inverse_information if is_model_based else self.covariance
        return transform_covariance(
            gradients, invert_positive_definite(self.information)[0] if covariance is None else covariance
        )

    @property
    def max_concentrated_forms(self) -> float:
        """The most linear forms that can be constrained together without forming `information`."""
        return np.inf

    @property
    def target_batch_size(self) -> int:
        """The most targets whose intervals are computed together, which bounds the memory."""
        return max(1, _MAX_MATRIX_ELEMENTS // max(len(self.point), 1) ** 2)
