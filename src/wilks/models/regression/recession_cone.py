"""The polyhedral cone of directions along which no row's likelihood decreases and some increase indefinitely."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wilks.data.designs.encoder import compute_qr_factor
from wilks.errors import ConvergenceError
from wilks.numerics.arrays import Array

_ORTHOGONALITY_TOLERANCE = 1e-9
"""Unit vectors with a smaller inner product are orthogonal: well above the rounding error of whitening."""
_MIN_MARGIN = 1e-12
"""A smaller inner product of a unit direction with a face normal may be rounding error."""
_MAX_DEDUPLICATED_FACES = 10_000
"""With more faces, removing the duplicates costs more than it saves."""


class RecessionCone(NamedTuple):
    """A recession cone of the log-likelihood in one group."""

    basis: Array
    """(coordinates, dimensions): an orthonormal basis of the cone's span, in which the limiting likelihood is flat."""
    face_normals: Array
    """(separated rows, dimensions): a direction is in the cone if no inner product with these is negative."""
    direction: Array
    """(coordinates,): a direction that increases the likelihood of every separated row."""

    def is_nonconstant(self, forms: Array) -> Array:
        """Return whether each linear form, on the last axis of `forms`, varies within the cone's span."""
        return np.linalg.norm(forms @ self.basis, axis=-1) > _ORTHOGONALITY_TOLERANCE * np.linalg.norm(forms, axis=-1)

    def compute_directional_derivative(self, forms: Array) -> Array:
        """Return the derivative of each linear form along `direction`, with rounding errors set to 0."""
        rates = forms @ self.direction
        is_nonzero = np.abs(rates) > _ORTHOGONALITY_TOLERANCE * np.linalg.norm(forms @ self.basis, axis=-1)
        return np.where(self.is_nonconstant(forms) & is_nonzero, rates, 0.0)

    def compute_limit_signs(self, forms: Array) -> Array:
        """Return the sign of each form's infinite limit, 0 if it is finite, or NaN if the cone allows either sign."""
        signs: Array = np.sign(self.compute_directional_derivative(forms))
        for index in np.flatnonzero(self.is_nonconstant(forms)):
            if not signs[index] or self.can_increase(-signs[index] * forms[index]):
                signs[index] = np.nan
        return signs

    def can_increase(self, form: Array) -> bool:
        """Return whether `form` increases along some direction in the cone, by Farkas' lemma."""
        projection = form @ self.basis
        return (
            bool(self.is_nonconstant(form))
            and _solve_nnls(self.face_normals.T, -projection / np.linalg.norm(projection))[1] > _ORTHOGONALITY_TOLERANCE
        )


def _solve_nnls(columns: Array, rhs: Array) -> tuple[Array, float]:
    """Return the non-negative least-squares solution and the norm of its residual."""
    from scipy.optimize import nnls

    try:
        weights = nnls(columns, rhs, maxiter=100 * (len(rhs) + 10))[0]
    except RuntimeError:
        raise ConvergenceError(
            'The test for separation did not converge. Use fewer terms, or estimator="firth".'
        ) from None
    return weights, float(np.linalg.norm(columns @ weights - rhs))


def _compute_null_space(upper: Array) -> Array:
    """Return an orthonormal basis of the null space of `upper`, as columns."""
    _, values, axes = np.linalg.svd(upper)
    return axes[np.count_nonzero(values > _ORTHOGONALITY_TOLERANCE * values[0]) :].T


def find_recession_cone(design: Array, signs: Array, solver_displacement: Array) -> tuple[RecessionCone, Array] | None:
    """Return the recession cone and the indices of the separated rows, or None if there are none.

    A row's predictor may only increase where `signs` is 1, only decrease where it is -1, and must not change where it
    is 0; NaN leaves it free. `solver_displacement` is the first guess at a direction.
    """
    basis = _compute_null_space(compute_qr_factor(design, np.flatnonzero(signs == 0)))
    if not basis.size:
        return None
    rows = np.flatnonzero(np.abs(signs) == 1)
    vectors = design[:, rows].T
    vectors = vectors * (signs[rows] / np.linalg.norm(vectors, axis=1))[:, None]
    while basis.size:
        face_normals = vectors @ basis
        is_nonzero = (lengths := np.linalg.norm(face_normals, axis=1)) > _ORTHOGONALITY_TOLERANCE
        rows = rows[is_nonzero]
        vectors = vectors[is_nonzero]
        face_normals = face_normals[is_nonzero] / lengths[is_nonzero, None]
        if not len(rows):
            break
        direction, is_binding = _find_interior_direction(face_normals, solver_displacement @ basis)
        if direction is not None:
            if len(face_normals) < _MAX_DEDUPLICATED_FACES:
                face_normals = np.unique(face_normals, axis=0)
            return RecessionCone(basis, face_normals, basis @ direction), rows
        basis = basis @ _compute_null_space(face_normals[is_binding])
    return None


def _find_interior_direction(face_normals: Array, guess: Array) -> tuple[Array | None, Array]:
    """Return a direction strictly inside every face; or else None, and a mask of faces that no direction is inside."""
    weights = np.zeros(len(face_normals))
    for attempt in range(2):
        if attempt:
            # The point of the normals' convex hull that is nearest to 0 is the direction of maximum margin.
            columns = np.vstack([face_normals.T, np.ones(len(face_normals))])
            weights = _solve_nnls(columns, np.eye(len(guess) + 1)[-1])[0]
            guess = weights @ face_normals
        length = np.linalg.norm(guess)
        if length > _MIN_MARGIN and (face_normals @ guess).min() > _MIN_MARGIN * length:
            return guess / length, weights > 0
    return None, weights > _ORTHOGONALITY_TOLERANCE * weights.max()
