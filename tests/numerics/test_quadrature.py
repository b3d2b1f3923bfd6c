"""The quadrature rules and the adaptive integrator, against integrals known in closed form."""

import math

import numpy as np
import pytest
from scipy import special

from wilks.numerics import quadrature


@pytest.mark.parametrize(
    ("rule", "sixth_moment"),
    [
        (quadrature.get_gauss_legendre_rule(4), 1 / 7),
        (quadrature.get_gauss_laguerre_rule(4), 720),
        (quadrature.get_gauss_hermite_rule(4), 15),
        (quadrature.get_normal_midpoint_rule(128), 15),
    ],
)
def test_rules_integrate_polynomials(rule, sixth_moment):
    nodes, weights = rule
    assert weights.sum() == pytest.approx(1, rel=1e-14)
    assert weights @ nodes**6 == pytest.approx(sixth_moment, rel=1e-9)


def test_log_cubic_rule_integrates_each_grid_interval():
    values = np.exp(-0.1 * np.arange(30.0))
    np.testing.assert_allclose(quadrature.integrate_log_cubic(values), -10 * np.diff(values), rtol=1e-7)


def integrate(log_integrand, problem_count, endpoints, **options):
    mode = np.ones(problem_count), np.ones(problem_count)
    endpoints = np.transpose([endpoints] * problem_count)
    with np.errstate(all="ignore"):
        return quadrature.AdaptiveQuadrature(log_integrand, mode, endpoints, np.empty((problem_count, 0)), **options)


def test_adaptive_quadrature_integrates_a_batch():
    shapes = np.array([0.3, 1.0, 7.5])
    result = integrate(lambda problems, t: shapes[problems, None] * t - np.exp(t), 3, (-np.inf, np.inf))
    np.testing.assert_allclose(result.log_total, special.gammaln(shapes), atol=1e-12)
    assert result.abscissas.dtype == float


def test_adaptive_quadrature_resolves_a_kink():
    result = integrate(lambda _, x: -np.abs(x - 0.3), 1, (-np.inf, np.inf))
    assert result.log_total[0] == pytest.approx(math.log(2), abs=1e-9)


def test_adaptive_quadrature_sums_a_heavy_tailed_series():
    result = integrate(lambda _, k: -2 * np.log(k), 1, (0.0, np.inf), is_discrete=True)
    assert result.log_total[0] == pytest.approx(math.log(math.pi**2 / 6), abs=1e-9)
