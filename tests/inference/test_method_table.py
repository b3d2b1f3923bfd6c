"""The choice of the default method, and the errors of methods that do not apply."""

from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks
from wilks.inference import methods
from wilks.inference.method_base import InferenceMethod
from wilks.inference.method_table import AUTOMATIC_RULES, MethodRule

X = np.array([2.3, 0.4, 5.1, 1.2, 3.3, 0.9, 1.8, 2.7, 0.6, 4.0])


def compute_loglik(data, rate):
    return np.sum(np.log(rate) - rate * data)


def simulate_data(rng, rate):
    return rng.exponential(1 / rate, len(X))


def fit_function(**options):
    return wilks.fit_likelihood(compute_loglik, {"rate": 1.0}, {"rate": (0, inf)}, data=X, **options)


@pytest.mark.parametrize(
    ("family", "options", "target", "expected"),
    [
        ("normal", {"covariance": "sandwich"}, "mu", "jackknife"),
        ("normal", {}, "mu", "exact"),
        ("laplace", {}, "loc", "bootstrap"),
        ("weibull", {"estimator": "spacing"}, "shape", "bootstrap"),
        ("weibull", {}, "shape", "rstar"),
        ("student_t", {}, "df", "profile"),
    ],
)
def test_default_is_the_first_method_that_applies(family, options, target, expected):
    assert wilks.fit(X, family, **options).interval(target, replicates=99).method == expected


@pytest.mark.parametrize("method", ["exact", "bootstrap", "rstar", "profile", "score"])
def test_likelihood_methods_reject_a_sandwich_covariance(method):
    with pytest.raises(wilks.NonRegularError, match=f'method="{method}".*sandwich'):
        wilks.fit(X, "normal", covariance="sandwich").interval("mu", method=method)


@pytest.mark.parametrize("method", ["exact", "bootstrap", "rstar", "score"])
def test_methods_reject_a_model_without_their_capability(method):
    with pytest.raises(wilks.DataError, match=method):
        fit_function().interval("rate", method=method)


def test_simulator_makes_the_bootstrap_the_default():
    assert fit_function().interval("rate").method == "profile"
    replicates = 399
    interval = fit_function(simulate=simulate_data).interval("rate", level=0.8, replicates=replicates)
    assert interval.method == "bootstrap"
    tails = stats.gamma.cdf(np.array(tuple(interval)) * X.sum(), len(X))
    assert tails == approx([0.1, 0.9], abs=4 * (0.09 / replicates) ** 0.5)


def test_later_rules_fill_only_the_missing_limits(monkeypatch):
    class LowerLimitMethod(InferenceMethod):
        name = "score"

        def compute_limits(self, solution, quantities, request):
            return np.tile([[0.01], [np.nan]], (len(quantities), 1, len(solution.status)))

        def compute_test(self, solution, quantity, value, request):
            raise NotImplementedError

    rule = MethodRule(LowerLimitMethod(), lambda solution, quantities, request: solution.group_indices == 1)
    monkeypatch.setattr(methods, "AUTOMATIC_RULES", (rule, *AUTOMATIC_RULES))
    lower, upper = wilks.fit([X, X], "exponential", axis=1).interval("rate")
    expected = stats.gamma.ppf([0.025, 0.975], len(X)) / X.sum()
    assert lower == approx([expected[0], 0.01])
    assert upper == approx([expected[1], expected[1]])
