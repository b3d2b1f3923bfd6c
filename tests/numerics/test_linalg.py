"""Batched linear algebra, compared with mpmath."""

import mpmath
import numpy as np
import pytest
from pytest import approx

from wilks.numerics import linalg


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("batch_size", [1, 5])
def test_inverse_and_determinant_at_any_scale(size, batch_size):
    rng = np.random.default_rng(size)
    root = rng.normal(size=(batch_size, size, size + 2)) * 10.0 ** rng.integers(-9, 9, (batch_size, size, 1))
    matrices = root @ root.transpose(0, 2, 1)
    inverse, log_determinant = linalg.invert_positive_definite(matrices.transpose(1, 2, 0))
    with mpmath.workdps(60):
        exact = [mpmath.matrix(matrix.tolist()) for matrix in matrices]
        expected = np.array([(matrix**-1).tolist() for matrix in exact], dtype=float)
        assert log_determinant == approx([float(mpmath.log(mpmath.det(matrix))) for matrix in exact])
    np.testing.assert_allclose(inverse.transpose(2, 0, 1), expected, rtol=1e-8)


@pytest.mark.parametrize("size", [2, 6])
def test_indefinite_matrix_gives_nan_only_at_its_own_index(size):
    matrices = np.stack([np.eye(size), -np.eye(size), np.full((size, size), np.nan)], axis=-1)
    with np.errstate(all="ignore"):
        inverse, log_determinant = linalg.invert_positive_definite(matrices)
    assert inverse[..., 0] == approx(np.eye(size))
    assert np.isnan(inverse[..., 1:]).all()
    assert np.isnan(log_determinant[1:]).all()
