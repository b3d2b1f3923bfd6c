"""The batched root finder and threshold search, against closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from wilks.numerics.roots import find_root, find_threshold

ROOTS = np.array([-1e200, -3e7, -2.5, -1e-30, 0.0, 1e-200, 0.7, 12.0, 4e15, 1e250])


@pytest.mark.parametrize("has_derivative", [False, True])
def test_roots_of_any_magnitude_are_found_without_a_bracket(has_derivative):
    def compute_residual(x, indices):
        residual = np.arcsinh(x) - np.arcsinh(ROOTS[indices])
        return (residual, 1 / np.hypot(x, 1)) if has_derivative else residual

    assert find_root(compute_residual, start=np.ones(len(ROOTS))) == approx(ROOTS, rel=1e-11, abs=0)


def test_newton_steps_that_leave_the_bracket_are_replaced():
    levels = np.array([[1e-12, 0.3], [0.5, 0.999]])

    def compute_residual(x, indices):
        return special.ndtr(x) - levels.flat[indices], stats.norm.pdf(x)

    assert find_root(compute_residual, -40, 40, np.full((2, 2), 9.0)) == approx(special.ndtri(levels), abs=1e-12)


def test_secant_steps_converge_superlinearly():
    points = []

    def compute_residual(x, _):
        points.append(x)
        return x**3 - 2

    assert find_root(compute_residual, 0, 4) == approx(2 ** (1 / 3), rel=1e-14)
    assert len(points) < 16


def test_residual_without_sign_change_gives_the_endpoint_and_nan_gives_nan():
    offsets = np.array([-5.0, 5.0, np.nan])
    roots = find_root(lambda x, indices: np.tanh(x) + offsets[indices], [1, -np.inf, 0], 3)
    assert roots == approx([3, -np.inf, np.nan], nan_ok=True)


@pytest.mark.parametrize("start", [None, 1.0])
def test_threshold_is_the_exact_float(start):
    lower = np.full(len(ROOTS), -np.inf)
    assert find_threshold(lambda x, indices: x >= ROOTS[indices], lower, start=start).tolist() == ROOTS.tolist()


@pytest.mark.parametrize("start", [None, 0, 5e6])
def test_integer_threshold_gives_poisson_quantiles(start):
    rates = np.array([1e-9, 0.5, 30, 1e4, 1e9])

    def is_reached(count, indices):
        return stats.poisson.cdf(count, rates[indices]) >= 0.9

    counts = find_threshold(is_reached, np.full(5, -1), np.inf, start, is_integer=True)
    assert counts.tolist() == stats.poisson.ppf(0.9, rates).tolist()


def test_threshold_that_is_never_reached_is_the_upper_endpoint():
    thresholds = find_threshold(lambda x, _: x < -1, 0, [7, np.inf, 7], [1, 1, np.nan], is_integer=True)
    assert thresholds == approx([7, np.inf, np.nan], nan_ok=True)
