"""Responses of labels in which a group, or a level of a factor, lacks one of the labels."""

import numpy as np
import pytest

import wilks


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_group_without_a_middle_level_equals_its_own_fit(link):
    rng = np.random.default_rng(0)
    y, x, site = rng.integers(1, 5, 160), rng.normal(size=160), np.arange(160) % 2
    y[(site == 1) & (y == 2)] = 3
    fit = wilks.fit("y ~ x", "ordinal", data={"y": y, "x": x, "site": site}, by="site", link=link)
    alone = wilks.fit("y ~ x", "ordinal", data={"y": y[1::2], "x": x[1::2]}, link=link)
    assert fit.status.tolist() == ["ok", "boundary"]
    assert fit.loglik[1] == pytest.approx(alone.loglik, abs=1e-3)
    for name, own_name in {"x": "x", "cut1": "cut1", "cut2": "cut1", "cut3": "cut2"}.items():
        assert fit.estimates[name][1] == pytest.approx(alone.estimates[own_name], abs=1e-5)
        assert fit.se[name][1] == pytest.approx(alone.se[own_name], abs=1e-5)
    assert np.array(tuple(fit.interval("x")))[:, 1] == pytest.approx(tuple(alone.interval("x", method="profile")), 1e-3)


def test_finite_slope_of_a_separated_categorical_fit_has_profile_limits():
    rng = np.random.default_rng(0)
    table = {"y": rng.choice(list("abc"), 400), "g": rng.integers(0, 42, 400), "x": rng.normal(size=400)}
    fit = wilks.fit("y ~ x + C(g)", "categorical", data=table)
    assert fit.status == "boundary"
    for name in ("b~x", "c~x"):
        interval = fit.interval(name, method="profile")
        assert tuple(interval) == pytest.approx(tuple(fit.interval(name, method="wald")), abs=0.01)
        assert fit.test(name, interval.upper, method="profile").pvalue == pytest.approx(0.05, abs=1e-4)
