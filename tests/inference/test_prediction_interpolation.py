"""Confidence limits at many rows equal those of a search at each."""

import numpy as np
import pytest
from pytest import approx

import wilks


@pytest.mark.parametrize(
    ("family", "target", "side", "options"),
    [
        ("weibull", "quantile(0.1)", "both", {}),
        ("gamma", "mean()", "upper", {}),
        ("weibull", "mean()", "both", {"covariance": "sandwich"}),
    ],
)
def test_limits_do_not_depend_on_row_count(family, target, side, options):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=16), "rare": np.arange(16) % 4 == 0}
    fit = wilks.fit("y ~ x + rare", family, data=data | {"y": np.exp(data["x"]) * rng.weibull(2, 16)}, **options)
    rows = {"x": rng.normal(size=20_000), "rare": np.arange(20_000) == 1}
    rows["x"][2] = 8.0
    actual = fit.predict(rows, target).interval(side=side)
    for index in range(5):
        expected = fit.interval(target, side=side, at={name: column[index] for name, column in rows.items()})
        assert (actual.lower[index], actual.upper[index]) == approx(tuple(expected), rel=0.005)
    assert actual.method == expected.method


def test_target_with_an_extremum_has_the_limits_of_a_search():
    x, grid = np.linspace(0, 1, 14), np.linspace(-0.2, 1.2, 401)
    fit = wilks.fit("y ~ x", "poisson", data={"x": x, "y": np.random.default_rng(0).poisson(np.exp(1.5 * x))})
    actual, expected = (fit.predict({"x": rows}, "density(2)").interval(side="upper") for rows in (grid, grid[::50]))
    assert actual.upper[::50] == approx(expected.upper, abs=1e-3)


@pytest.mark.parametrize("row_count", [3, 201])
def test_expression_in_the_mean_uses_the_new_trials(row_count):
    fit = wilks.fit("y ~ x", "binomial", data={"x": [0, 1, 2, 3], "y": [10, 22, 28, 39]}, trials=50)
    rows = {"x": np.linspace(0, 3, row_count)}
    actual, expected = (fit.predict(rows, target, trials=7).interval() for target in ("2 * mean()", "p"))
    assert actual.upper == approx(14 * expected.upper, rel=1e-3)
