"""Special functions, compared with mpmath."""

import mpmath as mp
import numpy as np
import pytest
from pytest import approx

from wilks.numerics import special


@pytest.fixture(autouse=True)
def _set_precision():
    with mp.workdps(60):
        yield


@pytest.mark.parametrize("order", [0, 1, 2, 3])
def test_stirling_remainder_and_polygamma_on_long_arrays(order):
    def compute_remainder(x):
        return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2

    x = np.array([1e-7, 0.3, 1, 4.5, 9.99, 10.01, 300, 1e9])
    expected = [float(mp.diff(compute_remainder, mp.mpf(value), order)) for value in x]
    assert special.stirling_derivative(order, np.tile(x, 100))[:8] == approx(expected, rel=1e-11, abs=0)
    assert [special.stirling_derivative(order, value) for value in x] == approx(expected, rel=1e-11, abs=0)
    expected = [float(mp.polygamma(order, value)) for value in x]
    assert special.polygamma(order, np.tile(x, 100))[:8] == approx(expected, rel=1e-14, abs=0)


def test_softplus():
    x = np.array([-800, -50, -1, 0, 30, 39.9, 40.1, 1e6])
    expected = [float(mp.log1p(mp.exp(value))) for value in x]
    assert special.softplus(x) == approx(expected, rel=1e-15, abs=0)
    assert [special.softplus(value) for value in x] == approx(expected, rel=1e-15, abs=0)
