"""Boundaries, fits with no maximum, several maxima, and the notes and errors that name their causes."""

import warnings
from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import wilks

GRID = np.linspace(2.0, 5.0, 20)


def test_underdispersed_counts_give_the_poisson_limit():
    x = np.random.default_rng(1).binomial(12, 0.5, 60)
    fit = wilks.fit(x, "negative_binomial")
    assert (fit.status, fit.estimates) == ("boundary", {"mean": approx(x.mean()), "size": inf})
    assert fit.loglik == approx(stats.poisson(x.mean()).logpmf(x).sum(), abs=1e-8)
    assert fit.se["mean"] == approx(np.sqrt(x.mean() / 60))
    assert "Poisson" in fit.notes[0]
    assert fit.interval("size").upper == inf


def test_light_tails_give_the_normal_limit():
    fit = wilks.fit(GRID, "student_t")
    assert fit.estimates == {"df": inf, "loc": approx(GRID.mean()), "scale": approx(GRID.std())}
    assert fit.loglik == approx(stats.norm(GRID.mean(), GRID.std()).logpdf(GRID).sum(), abs=1e-8)
    assert (fit.se["loc"], fit.se["scale"]) == approx(GRID.std() / np.sqrt([20, 40]))
    assert "normal" in fit.notes[0]


@pytest.mark.parametrize(
    ("x", "family", "options", "name", "limit", "loglik", "cause"),
    [
        ([1, 2, 2, 3], "zero_inflated_poisson", {}, "zero", 0, stats.poisson(2).logpmf([1, 2, 2, 3]).sum(), "zeros"),
        ([1] * 5, "geometric", {}, "p", 1, 0, "Every count is 1"),
        ([0, 0], "binomial", {"trials": 7}, "p", 0, 0, "no successes"),
        ([0] * 9, "negative_binomial", {}, "mean", 0, 0, "Every count is 0"),
        ([1, 1, 1], "poisson", {"truncate": (0, None)}, "rate", 0, 0, "Every count is 1"),
        (np.arange(8) * np.pi / 4, "von_mises", {}, "kappa", 0, -8 * np.log(2 * np.pi), "uniform"),
        ([0.1, -0.3], "von_mises", {"fixed": {"mu": 3}}, "kappa", 0, -2 * np.log(2 * np.pi), "uniform"),
        (GRID, "exponential", {"event": np.zeros(20)}, "rate", 0, 0, "no events"),
    ],
)
def test_boundaries_name_their_cause(x, family, options, name, limit, loglik, cause):
    fit = wilks.fit(x, family, **options)
    assert (fit.status, fit.estimates[name], fit.loglik) == ("boundary", limit, approx(loglik, abs=1e-8))
    assert np.isnan(fit.se[name])
    assert cause in fit.notes[0]
    assert limit in tuple(fit.interval(name))


TIED = np.r_[np.zeros(12), GRID[:8] - 2.6]


@pytest.mark.parametrize(
    ("x", "family", "options", "cause"),
    [
        ([2.0], "weibull", {}, "only one value"),
        ([0.1] * 7, "gamma", {}, "All the values are equal"),
        ([0.1] * 7, "weibull3", {"fixed": {"loc": 0}}, "All the values are equal"),
        ([3.0, 3.0], "uniform", {}, "All the values are equal"),
        ([3.0, 3.0], "laplace", {}, "All the values are equal"),
        (GRID, "weibull", {"event": np.zeros(20)}, "no events"),
        (GRID, "lognormal", {"event": GRID == 5}, "only one event"),
        (wilks.between([1, 2, 0.5], [4, 3, 5]), "weibull", {}, "from 2 to 3"),
        (wilks.between([1, 2, 2], [2, 3, 3]), "normal", {}, "touches 2"),
        (wilks.between([None, None, 3, 4], [1, 2, None, None]), "weibull", {}, "current-status data"),
        (wilks.between([None, None, 1, 4], [2, 3, None, None]), "normal", {}, "current-status data"),
        (TIED, "cauchy", {}, "12 values that equal 0"),
        (TIED[4:], "cauchy", {}, "8 values that equal 0"),
        (TIED, "student_t", {}, "12 values that equal 0"),
        (10 + (GRID - 1.9) ** 6, "logistic", {"truncate": (10, None)}, "loc tends to minus infinity"),
        (10 + (GRID - 1.9) ** 6, "normal", {"truncate": (10, None)}, "mu tends to minus infinity"),
    ],
)
def test_no_maximum_names_its_cause(x, family, options, cause):
    with pytest.raises(wilks.NoMaximumError, match=cause):
        wilks.fit(x, family, **options)


def test_one_event_with_later_censoring_has_a_maximum():
    fit = wilks.fit(GRID, "weibull", event=GRID == 2)
    logs = np.log(GRID / 2)
    shape = optimize.brentq(lambda k: 1 / k - np.average(logs, weights=np.exp(k * logs)), 0.1, 50)
    assert (fit.status, fit.estimates["shape"]) == ("ok", approx(shape))


def test_equal_values_have_a_maximum_if_the_scale_is_fixed():
    fit = wilks.fit([4.0] * 5, "student_t", fixed={"scale": 1})
    assert fit.estimates == {"df": inf, "loc": approx(4)}


def test_zero_inflation_is_not_identifiable_under_truncation():
    with pytest.raises(wilks.NotIdentifiableError, match="identify zero"):
        wilks.fit([3, 1, 4, 1, 5, 2, 6], "zero_inflated_poisson", truncate=(0, None))


def test_two_cauchy_values_do_not_determine_both_parameters():
    with pytest.raises(wilks.NotIdentifiableError, match="loc, scale"):
        wilks.fit([1.0, 2.0], "cauchy")


@pytest.mark.parametrize(("family", "fixed"), [("cauchy", {"scale": 0.5}), ("student_t", {"df": 4, "scale": 0.5})])
def test_the_global_maximum_is_selected(family, fixed):
    rng = np.random.default_rng(2)
    x = np.r_[rng.uniform(-20, 20, (30, 12)), rng.normal(size=(30, 12)) + rng.choice([-6, 0, 7], (30, 12))]
    grid = np.linspace(-20, 20, 2001)
    logliks = stats.t(fixed.get("df", 1), grid[:, None, None], 0.5).logpdf(x).sum(-1)
    assert (wilks.fit(x, family, fixed=fixed, axis=1).loglik >= logliks.max(0) - 1e-9).all()


def test_tight_cluster_is_higher_than_the_normal_limit():
    x = np.r_[np.linspace(-20, 20, 13), 5.5 + 0.01 * np.arange(7)]
    assert wilks.fit(x, "student_t").loglik >= stats.t(0.25, 5.53, 0.03).logpdf(x).sum()


def test_highest_maximum_of_a_large_sample():
    rng = np.random.default_rng(3)
    x = np.r_[rng.normal(0, 8, 24_000), rng.normal(40, 0.1, 16_000)]
    assert wilks.fit(x, "cauchy", fixed={"scale": 1}).estimates["loc"] == approx(40, abs=0.1)


def test_curved_exponential_family_has_its_global_maximum():
    family = wilks.Family("-((x - m) / m)**2 / 2 - log(2 * pi * m**2) / 2", parameters={"m": (-inf, inf)})
    for x in (GRID - 3, 3 - GRID):
        roots = np.roots([1, x.mean(), -np.mean(x * x)])
        best = max(roots, key=lambda m: stats.norm(m, abs(m)).logpdf(x).sum())
        assert wilks.fit(x, family, start={"m": -best}).estimates["m"] == approx(best)


@pytest.mark.parametrize(
    ("family", "start"),
    [
        ("normal", {"mu": 1e12, "sigma": 1e-9}),
        ("weibull", {"shape": 400, "scale": 1e-3}),
        ("student_t", {"df": 1e15}),
        ("gev", {"loc": 0, "scale": 0.01, "shape": -2}),
        ("laplace", {"loc": 1e4, "scale": 1e-3}),
    ],
)
def test_a_poor_start_changes_nothing(family, start):
    x = 30 + np.random.default_rng(4).standard_t(4, 60)
    default_fit, start_fit = wilks.fit(x, family), wilks.fit(x, family, start=start)
    assert start_fit.estimates == approx(default_fit.estimates, rel=1e-6)
    assert start_fit.se == approx(default_fit.se, rel=1e-4)


def test_failed_groups_warn_once_and_do_not_affect_others():
    rng = np.random.default_rng(5)
    x = 1 + np.array([rng.weibull(shape, 30) for shape in (3, 0.5, 1.5, 4, 0.6, 2)])
    x[3] = 2.0
    with pytest.warns(wilks.WilksWarning, match="3 of 6 groups") as caught:
        fit = wilks.fit(x, "weibull3", axis=1)
    assert len(caught) == 1
    for row, status, loglik in zip(x, fit.status, fit.loglik, strict=True):
        if status == "no_maximum":
            with pytest.raises(wilks.NoMaximumError):
                wilks.fit(row, "weibull3")
        else:
            single_fit = wilks.fit(row, "weibull3")
            assert (status, loglik) == (single_fit.status, approx(single_fit.loglik))


def test_overdispersion_names_a_family_that_would_fit():
    rng = np.random.default_rng(6)
    assert "negative_binomial" in wilks.fit(rng.negative_binomial(2, 0.2, 80), "poisson").notes[0]
    assert "zero_inflated_poisson" in wilks.fit(rng.poisson(6, 80) * (rng.random(80) < 0.6), "poisson").notes[0]
    successes = rng.binomial(20, rng.beta(2, 2, 40))
    assert "Try the beta_binomial family" in wilks.fit(successes, "binomial", trials=20).notes[0]
    note = wilks.fit(successes, "beta_binomial", trials=20, fixed={"precision": 1000}).notes[0]
    assert "Estimate the parameters in fixed=" in note
    table = {"x": (x := rng.normal(size=200)), "y": rng.poisson(np.exp(1 + x) * rng.gamma(1, 1, 200))}
    assert any("negative_binomial" in note for note in wilks.fit("y ~ x", "poisson", data=table).notes)


def test_equidispersed_counts_get_no_note():
    rng = np.random.default_rng(7)
    table = {"x": (x := rng.normal(size=200)), "y": rng.poisson(np.exp(1 + x))}
    assert not wilks.fit("y ~ x", "poisson", data=table).notes
    counts = rng.poisson(1.0, 400)
    assert not wilks.fit(counts[counts > 0], "poisson", truncate=(0, None)).notes
    with warnings.catch_warnings(action="error"):
        assert not wilks.fit(rng.poisson([[0.3], [5], [1e6]], (3, 50)), "poisson", axis=1).notes
