"""A reparametrized family, and one with a parameter fixed by row, keep the point mass of their base."""

from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks

ZERO_INFLATED = wilks.zero_inflated("gamma")


@pytest.fixture
def x():
    rng = np.random.default_rng(0)
    return rng.gamma(2, 2, 200) * (rng.random(200) > 0.3)


def test_reparametrized_family_keeps_its_point_mass(x):
    family = ZERO_INFLATED.reparametrize({"rate": "1 / scale"}, {"scale": (0, inf)})
    shape, _, scale = stats.gamma.fit(x[x > 0], floc=0)
    assert wilks.fit(x, family).estimates == approx({"scale": scale, "shape": shape, "zero": np.mean(x == 0)})


def test_parameter_fixed_by_row_keeps_the_point_mass(x):
    by_row = {"shape": np.full(len(x), 2.0)}
    assert wilks.fit(x, ZERO_INFLATED, fixed=by_row).estimate("cdf(0)").value == approx(np.mean(x == 0))
    # The interval (0, 1] excludes the zeros, so their fraction is still the estimate.
    is_censored = (x > 0) & (x < 1)
    response = wilks.between(np.where(is_censored, 0, x), np.where(is_censored, 1, x))
    assert wilks.fit(response, ZERO_INFLATED, fixed=by_row).estimates["zero"] == approx(np.mean(x == 0))


def test_family_of_labels_rejects_reparametrization():
    with pytest.raises(wilks.DataError, match="cannot be reparametrized"):
        wilks.family("ordinal").reparametrize({"cut1": "-shift"}, {"shift": (-inf, inf)})
