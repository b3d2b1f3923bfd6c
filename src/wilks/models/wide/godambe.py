"""`GodambeInformation`: the inverse of a sandwich covariance whose bread is bordered and whose scores are sparse."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from wilks.numerics.arrays import Array
from wilks.numerics.bordered import BorderedMatrix, embed_blocks, embed_columns, split_into_chunks, to_dense


class GodambeInformation:
    """The matrix whose inverse is inverse(`information`) @ `scores`.T @ `scores` @ inverse(`information`).

    `scores` is a sparse array with shape (units, coordinates). The methods are those of a `BorderedMatrix`.
    """

    def __init__(self, information: BorderedMatrix, scores: Any) -> None:
        self.information, self.scores = information, sparse.csr_array(scores)

    def _apply_meat(self, vectors: Array) -> Array:
        product: Array = self.scores.T @ (self.scores @ vectors)
        return product

    def solve(self, right_sides: Array) -> Array:
        """Return the covariance times `right_sides`, a dense matrix."""
        return self.information.solve(self._apply_meat(self.information.solve(right_sides)))

    def compute_inverse_forms(self, first: Any, second: Any, first_start: int = 0, second_start: int = 0) -> Array:
        """Return the diagonal of `first` @ covariance @ `second`.T, whose columns begin at these indices.

        Unless each unit has one level, a pair of forms may involve only the first level and one other.
        """
        information, (unit_count, size) = self.information, self.scores.shape
        first, second = embed_columns(first, first_start, size), embed_columns(second, second_start, size)
        indices, inverses = information.block_indices, information.inverse_blocks
        # The inverse information is `scales`, plus one outer product for each column of the first block and the border.
        scales, first_block = (embed_blocks(inverses[..., s], indices[:, s], size) for s in (slice(1, None), slice(1)))
        columns = [self.scores[:, row] for row in indices]
        meat = embed_blocks(np.array([[a.multiply(b).sum(axis=0) for b in columns] for a in columns]), indices, size)
        result = np.asarray((first @ (scales @ meat @ scales)).multiply(second) @ np.ones(size))

        def add_outer_products(left: Array, right: Array) -> None:
            products = self._apply_meat(right)
            result[:] += np.einsum("rc,rc->r", first @ left, second @ information.solve(products))
            result[:] += np.einsum("rc,rc->r", second @ left, first @ (scales @ products))

        axes, first_indices = sparse.eye_array(size, format="csc"), indices[:, :1].ravel()
        add_outer_products(axes[:, first_indices].toarray(), first_block[:, first_indices].toarray())
        for chunk in split_into_chunks(len(information.border_indices), max(first.shape[0], unit_count, size)):
            right = information.solve(axes[:, information.border_indices[chunk]].toarray())
            add_outer_products(to_dense(information.elimination[:, chunk]), right)
        return result
