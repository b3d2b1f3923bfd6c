"""`wilks.fit` and `Fit`: estimates, options, groups, and the errors for invalid input."""

import copy
import dataclasses
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import optimize, stats

import wilks

BEARINGS = np.loadtxt(Path(__file__).parents[2] / "examples" / "bearings.csv", skiprows=1)


def test_bearings_agree_with_r():
    fit = wilks.fit(BEARINGS, "weibull")
    assert fit.estimates == approx({"shape": 2.102059, "scale": 81.87833}, rel=1e-6)
    assert fit.loglik == approx(-113.69129, abs=1e-5)
    assert (fit.aic, fit.bic) == approx((4 + 227.38258, 2 * np.log(23) + 227.38258))
    assert (fit.status, fit.n, fit.names, fit.notes) == ("ok", 23, ("shape", "scale"), ())
    assert fit.distribution.logpdf(BEARINGS).sum() == approx(-113.69129, abs=1e-5)


def test_normal_information_at_and_away_from_the_maximum():
    fit, n, mean, sd = wilks.fit(BEARINGS, "normal"), 23, BEARINGS.mean(), BEARINGS.std()
    assert fit.cov == approx(np.diag([sd**2 / n, sd**2 / (2 * n)]), abs=1e-9)
    other_values, residuals = {"mu": 50.0, "sigma": 20.0}, BEARINGS - 50
    cross_term = 2 * n * (mean - 50) / 20**3
    observed = [[n / 400, cross_term], [cross_term, 3 * (residuals @ residuals) / 20**4 - n / 400]]
    assert fit.information(values=other_values) == approx(np.array(observed))
    assert fit.information("expected", other_values) == approx(np.diag([n / 400, 2 * n / 400]), abs=1e-9)
    assert fit.loglik_at(other_values) == approx(stats.norm(50, 20).logpdf(BEARINGS).sum())


@pytest.mark.parametrize("fixed", [{"shape": 3.0}, {"rate": 0.05}])
def test_fixed_parameters_are_left_out(fixed):
    fit = wilks.fit(BEARINGS, "gamma", fixed=fixed)
    fixed_options = {"fa": 3.0} if "shape" in fixed else {"fscale": 20.0}
    shape, _, scale = stats.gamma.fit(BEARINGS, floc=0, **fixed_options)
    (name,) = fit.names
    assert name not in fixed
    assert fit.estimates[name] == approx({"shape": shape, "rate": 1 / scale}[name], rel=1e-5)
    assert fit.cov.shape == (1, 1)


def test_a_fit_is_immutable_picklable_and_owns_its_data():
    x = BEARINGS.copy()
    fit = wilks.fit(x, "weibull")
    x[:] = 1
    fit.cov[:] = 0
    fit.estimates["shape"] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.dropped = 3
    expected = tuple(wilks.fit(BEARINGS, "weibull").interval("quantile(0.1)"))
    for fit_copy in (fit, pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
        assert fit_copy.estimates["shape"] == approx(2.102059)
        assert tuple(fit_copy.interval("quantile(0.1)")) == expected


def test_a_grouped_fit_and_its_copies_expose_no_mutable_state():
    table = {"k": [1, 2, 3, np.nan, 4, 2], "m": [5, 6, 7, 5, 6, 7], "site": list("aaabbb")}
    fit = wilks.fit("k", "binomial", data=table, trials="m", by="site", start={"p": 0.5})
    expected = fit.to_dict()
    for fit_copy in (fit, pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
        for array in (fit_copy.groups, fit_copy.dropped):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = array[1]
        with pytest.raises(AttributeError):
            fit_copy.family.name = "other"
        fit_copy.call["start"]["p"] = 0.1
        interval = fit_copy.interval("p")
        copies = [fit_copy.estimates["p"], fit_copy.se["p"], fit_copy.cov, fit_copy.n, fit_copy.loglik, *interval]
        for array in [*copies, interval.estimate, fit_copy.status]:
            array[0] = array[1]
        assert fit_copy.call["start"] == {"p": 0.5}
        assert fit_copy.to_dict() == expected


def test_the_fitted_distribution_does_not_share_the_trials():
    fit = wilks.fit([1, 2], "binomial", trials=[4, 8])
    for argument in (*fit.distribution.args, *fit.distribution.kwds.values()):
        np.asarray(argument)[...] = 0
    assert fit.distribution.mean() == approx([1, 2])


def test_very_unequal_groups_equal_their_own_fits():
    rng = np.random.default_rng(1)
    labels = rng.permutation(np.repeat([5, -2, 9, 4, 0, 7], [3, 40, 41, 900, 9000, 12]))
    x = rng.weibull(2, len(labels)) * 10.0**labels
    event = (rng.random(len(x)) < 0.7) | (labels == 5)
    fit = wilks.fit(x, "weibull", event=event, by=labels)
    assert fit.groups.tolist() == [-2, 0, 4, 5, 7, 9]
    lower, upper = fit.interval("quantile(0.1)", method="profile")
    for index, label in enumerate(fit.groups):
        mask = labels == label
        shape, _, scale = stats.weibull_min.fit(
            stats.CensoredData.right_censored(x[mask] / 10.0**label, ~event[mask]), floc=0
        )
        assert (fit.estimates["shape"][index], fit.estimates["scale"][index] / 10.0**label) == approx(
            (shape, scale), rel=1e-3
        )
        separate = wilks.fit(x[mask], "weibull", event=event[mask]).interval("quantile(0.1)", method="profile")
        assert (lower[index], upper[index]) == approx(tuple(separate))


def test_a_failed_group_does_not_affect_the_others():
    x = np.array([[1.0, 2, 4, 7], [3, 3, 3, 3], [1, -1, 2, 5]])
    with pytest.warns(wilks.WilksWarning, match="2 of 3") as caught:
        fit = wilks.fit(x, "lognormal", axis=1)
    assert len(caught) == 1
    assert fit.status.tolist() == ["ok", "no_maximum", "invalid_data"]
    assert fit.estimates["mu"] == approx([np.log(x[0]).mean(), np.nan, np.nan], nan_ok=True)
    assert np.isnan(fit.interval("mean()").lower).tolist() == [False, True, True]


def test_every_kind_of_censoring_and_truncation_at_once():
    lower = np.array([1.2, 2.0, np.nan, 3.1, 0.7, 2.5, 4.0, 1.9, 0.0, 5.5])
    upper = np.array([1.2, np.inf, 1.5, 3.9, 0.7, 2.5, np.nan, 2.4, np.inf, 5.5])
    entry = np.array([0.5, 1.0, 0.2, 0.0, 0.0, 2.0, np.nan, 1.0, 0.0, 0.0])
    counts = np.array([1, 2, 1, 3, 1, 1, 2, 1, 4, 1])

    def compute_negative_loglik(logs):
        distribution, start = stats.weibull_min(np.exp(logs[0]), scale=np.exp(logs[1])), np.nan_to_num(entry)
        inside = distribution.cdf(np.fmin(upper, 9)) - distribution.cdf(np.fmax(lower, start))
        return -counts @ np.log(
            np.where(lower == upper, distribution.pdf(lower), inside) / (distribution.cdf(9) - distribution.cdf(start))
        )

    best = optimize.minimize(
        compute_negative_loglik, [0.5, 1], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12}
    )
    fit = wilks.fit(wilks.between(lower, upper), "weibull", truncate=(entry, 9), counts=counts)
    assert list(fit.estimates.values()) == approx(np.exp(best.x), rel=1e-6)
    assert (fit.loglik, fit.n) == approx((-best.fun, 17))
    with pytest.raises(wilks.DataError, match="censored"):
        fit.information("expected")


def test_a_kink_has_expected_information_but_no_observed():
    fit = wilks.fit(BEARINGS, "laplace")
    scale = np.abs(BEARINGS - np.median(BEARINGS)).mean()
    assert fit.information("expected") == approx(np.eye(2) * 23 / scale**2, abs=1e-8)
    with pytest.raises(wilks.NonRegularError, match="kink"):
        fit.information()


def test_counts_are_repeated_rows():
    counts = np.arange(23) % 4
    for options in ({}, {"covariance": "sandwich"}):
        counted = wilks.fit(BEARINGS, "gumbel", counts=counts, **options)
        repeated = wilks.fit(np.repeat(BEARINGS, counts), "gumbel", **options)
        assert (counted.n, counted.bic) == approx((repeated.n, repeated.bic))
        assert tuple(counted.interval("quantile(0.9)")) == approx(tuple(repeated.interval("quantile(0.9)")))


@pytest.mark.parametrize("clustered", [False, True])
def test_weights_and_clusters_agree_with_statsmodels(clustered):
    weights, clusters = 1 + np.arange(23) % 3, np.arange(23) // 4 if clustered else np.arange(23)
    options = {"cluster": clusters} if clustered else {}
    fit = wilks.fit(BEARINGS, "normal", weights=1e-7 * weights, **options)
    peer = sm.WLS(BEARINGS, np.ones(23), weights).fit(cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True)
    assert (fit.estimates["mu"], fit.se["mu"]) == approx((peer.params[0], peer.bse[0]))
    assert tuple(fit.interval("mu", method="wald")) == approx(peer.conf_int()[0])
    assert np.isnan([fit.aic, fit.bic]).all()
    with pytest.raises(wilks.NonRegularError, match="sandwich"):
        fit.interval("mu", method="profile")
    twice = wilks.fit([BEARINGS, 2 * BEARINGS], "normal", axis=1, weights=weights, **options)
    assert twice.se["mu"] == approx(peer.bse[0] * np.array([1, 2]))


@pytest.mark.parametrize(
    ("x", "family", "options", "message"),
    [
        ([], "normal", {}, "empty"),
        ([1, np.nan, 3], "normal", {}, "index 1"),
        ([1, np.inf, 3], "normal", {}, "inf at index 1"),
        ([1, 0, 3], "weibull", {}, "support.* 0 at index 1"),
        ([1, 2.5], "poisson", {}, "integers.* 2.5 at index 1"),
        ([1, 7], "binomial", {"trials": 5}, "7 at index 1"),
        ([1, 2], "binomial", {}, "trials"),
        ([1, 2], "weibul", {}, "Did you mean 'weibull'"),
        ([1, 2], "normal", {"fixed": {"sigm": 1}}, "Did you mean 'sigma'"),
        ([1, 2], "normal", {"fixed": {"sigma": -1}}, "outside its range"),
        ([1, 2], "normal", {"event": [1, 2]}, "2 at index 1"),
        ([1, 2], "normal", {"counts": [1, 0.5]}, "weights="),
        ([1, 2], "normal", {"weights": [1, -1]}, "-1 at index 1"),
        ([1, 2], "normal", {"truncate": (1.5, None)}, "truncation.* 1 at index 0"),
        ([1, 2], "normal", {"event": [1, 1, 1]}, "3 values"),
        ([[1, 2], [3, 5]], "normal", {}, "axis"),
        (wilks.between([1, 3], [2, 2]), "normal", {}, "above the upper"),
    ],
)
def test_invalid_input_names_its_cause(x, family, options, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit(x, family, **options)


@pytest.mark.parametrize("family", ["weibull", "gamma", "student_t", "gev", "inverse_gaussian"])
def test_memory_stays_within_two_arrays_beside_the_input(family, monkeypatch):
    monkeypatch.setenv("WILKS_THREADS", "2")  # Each thread has its own work arrays.
    x = np.random.default_rng(2).lognormal(0, 0.4, 10**6)
    wilks.fit(x[:100], family)
    tracemalloc.start()
    wilks.fit(x, family)
    max_allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max_allocated <= 2 * x.nbytes


def test_a_first_fit_imports_no_heavy_library():
    code = "import sys, wilks; wilks.fit([1., 2, 4], 'weibull').se; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"scipy", "sympy", "pandas", "matplotlib", "duckdb"}.isdisjoint(loaded)


@pytest.mark.parametrize(("shape", "scale"), [(30, 100.0), (1.3, 2.0), (2, 0.5)])
def test_intervals_keep_their_probability_in_both_far_tails(shape, scale):
    lower, upper = [1e-12, 1, 2, 3, 60], [2e-12, 2, 3.5, 4, 61]
    with mpmath.workdps(600):
        survival = np.vectorize(lambda x: mpmath.exp(-((mpmath.mpf(x) / scale) ** shape)), otypes=[object])
        expected = float(sum(map(mpmath.log, survival(lower) - survival(upper))))
    fit = wilks.fit(wilks.between(lower, upper), "weibull")
    assert fit.loglik_at({"shape": shape, "scale": scale}) == approx(expected, rel=1e-12)
