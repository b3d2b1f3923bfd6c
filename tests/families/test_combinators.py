"""Composed families against SciPy's densities and closed forms."""

import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, optimize, stats

import wilks

NORMALS = wilks.mixture(["normal", "normal"])
WEIBULL_RISKS = wilks.competing_risks(["weibull", "weibull"])


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def draw_two_normals(rng, size=120):
    return np.where(rng.random(size) < 0.35, rng.normal(0, 1, size), rng.normal(5, 1.3, size))


def maximize_loglik(compute_loglik, start):
    options = {"xatol": 1e-7, "fatol": 1e-10, "maxfev": 4000}
    return optimize.minimize(lambda p: -compute_loglik(*p), start, method="Nelder-Mead", options=options).x


def test_zero_inflated_exponential_has_closed_forms():
    fit = wilks.fit([0, 0, 0, 1.0, 3.0], wilks.zero_inflated("exponential"))
    values = [fit.estimate(target).value for target in ("zero", "rate", "cdf(0)", "mean()", "quantile(0.8)")]
    assert values == approx([0.6, 0.5, 0.6, 0.8, 2 * np.log(2)], rel=1e-5)
    assert fit.family.information({"rate": 0.5, "zero": 0.6}) == approx(np.diag([0.4 * 4, 1 / 0.24]), abs=1e-6)


def test_row_censored_at_zero_is_not_a_structural_zero():
    fit = wilks.fit([0, 0, 0, 1.0, 3.0], wilks.zero_inflated("exponential"), event=[1, 1, 0, 1, 1])
    assert fit.estimates["zero"] == approx(0.4, rel=1e-5)


def test_zero_inflated_regression_matches_fit_to_positive_rows(rng):
    x = rng.normal(size=80)
    y = rng.gamma(3, np.exp(0.5 * x)) * (np.arange(80) % 4 > 0)
    fit = wilks.fit("y ~ x", wilks.zero_inflated("gamma"), data={"x": x, "y": y})
    slope = optimize.root(
        lambda b: np.array([np.ones(60), x[y > 0]]) @ (y / np.exp(b[0] + b[1] * x) - 1)[y > 0], [1, 0]
    )
    assert (fit.estimates["x"], fit.estimates["zero"]) == approx((slope.x[1], 0.25), rel=1e-4)


def test_cure_matches_direct_maximization(rng):
    life = np.where(rng.random(100) < 0.5, np.inf, rng.exponential(40, 100))
    time, event = np.minimum(life, 100), life < 100

    def compute_loglik(rate, cured):
        survival = (1 - cured) * np.exp(-rate * time)
        return np.log(np.where(event, rate * survival, cured + survival)).sum()

    fit = wilks.fit(time, wilks.cure("exponential"), event=event)
    assert list(fit.estimates.values()) == approx(maximize_loglik(compute_loglik, [0.025, 0.5]), rel=1e-4)


def test_mixture_matches_direct_maximization_and_bayes_rule(rng):
    x = draw_two_normals(rng)

    def compute_terms(at, mu_1, sigma_1, mu_2, sigma_2, weight):
        first = weight / sigma_1 * np.exp(-(((at - mu_1) / sigma_1) ** 2) / 2)
        return np.array([first, (1 - weight) / sigma_2 * np.exp(-(((at - mu_2) / sigma_2) ** 2) / 2)])

    expected = maximize_loglik(lambda *p: np.log(compute_terms(x, *p).sum(0)).sum(), [0.1, 1, 5, 1.3, 0.35])
    fit = pickle.loads(pickle.dumps(wilks.fit(x, NORMALS)))
    assert list(fit.estimates.values()) == approx(expected, abs=1e-4)
    terms = compute_terms(x, *expected)
    assert fit.predict().value == approx((terms / terms.sum(0)).T, abs=1e-4)
    assert fit.predict(x[:3]).value == approx((terms / terms.sum(0)).T[:3], abs=1e-4)
    median = fit.estimate("median()").value
    assert stats.norm.cdf(median, expected[[0, 2]], expected[[1, 3]]) @ [expected[4], 1 - expected[4]] == approx(
        0.5, abs=1e-4
    )


def test_labels_do_not_depend_on_start_or_other_groups(rng):
    x = np.array([draw_two_normals(rng) for _ in range(3)])
    start = {"mu_1": 5, "sigma_1": 1, "mu_2": 0, "sigma_2": 1, "weight_1": 0.6}
    alone, grouped = wilks.fit(x[1], NORMALS, start=start), wilks.fit(x, NORMALS, axis=1)
    assert alone.estimates["mu_1"] < alone.estimates["mu_2"]
    assert list(alone.estimates.values()) == approx([values[1] for values in grouped.estimates.values()], abs=1e-5)


@pytest.mark.parametrize(
    ("response", "predictors"), [("y ~ x", None), ("y", {"mu_1": "~ x", "mu_2": "~ x"})], ids=["formula", "predictors"]
)
def test_separated_regression_lines_match_least_squares(rng, response, predictors):
    x = rng.uniform(-2, 2, 60)
    y = np.r_[3 * x[:25], 30 - x[25:]] + rng.normal(0, 0.5, 60)
    fit = wilks.fit(response, NORMALS, data={"x": x, "y": y}, predictors=predictors)
    expected = [np.polyfit(x[rows], y[rows], 1)[0] for rows in (slice(25), slice(25, None))]
    assert [fit.estimates["mu_1~x"], fit.estimates["mu_2~x"]] == approx(expected, rel=1e-5)


def test_crossing_lines_are_found_and_their_number_is_tested(rng):
    x = rng.uniform(-2, 2, 60)
    table = {"x": x, "y": np.where(np.arange(60) % 2, 2 * x, -x) + rng.normal(0, 0.2, 60)}
    fit = wilks.fit("y ~ x", NORMALS, data=table)
    assert sorted(fit.estimates[name] for name in ("mu_1~x", "mu_2~x")) == approx([-1, 2], abs=0.15)
    assert wilks.lr_test(wilks.fit("y ~ x", "normal", data=table), fit, replicates=19, rng=1).pvalue == approx(0.05)
    with pytest.raises(wilks.DataError, match="not nested"):
        wilks.lr_test(wilks.fit("y ~ x", "normal", data=table), wilks.fit("y", NORMALS, data=table))


def test_offset_applies_to_every_component(rng):
    exposure = rng.uniform(1, 3, 40)
    counts = rng.poisson(exposure * np.repeat([2, 200], 20))
    fit = wilks.fit(counts, wilks.mixture(["poisson", "poisson"]), offset=np.log(exposure))
    expected = counts.reshape(2, 20).sum(1) / exposure.reshape(2, 20).sum(1)
    assert [fit.estimates["rate_1"], fit.estimates["rate_2"]] == approx(expected, rel=1e-5)


def test_known_causes_give_each_risk_its_own_regression(rng):
    x = np.arange(40) % 2
    lives = rng.exponential([1 + x, 3 - x])
    table = {"x": x, "t": lives.min(0), "cause": lives.argmin(0) + 1}
    fit = wilks.fit("t ~ x", wilks.competing_risks(["exponential", "exponential"]), data=table, cause="cause")
    for cause in (1, 2):
        rates = np.bincount(x, table["cause"] == cause) / np.bincount(x, table["t"])
        assert fit.estimates[f"mean_{cause}~x"] == approx(np.log(rates[0] / rates[1]), abs=1e-5)


def test_causes_of_failures_between_inspections():
    response = wilks.between([0, 0, 1, 1, 2, 2], [1, 1, 2, 2, np.inf, np.inf])
    fit = wilks.fit(response, wilks.competing_risks(["exponential", "exponential"]), cause=[1, 2, 2, 2, 0, 0])
    total_rate = -np.log(6 / 10)  # Of ten periods at risk, six are survived.
    assert list(fit.estimates.values()) == approx([total_rate / 4, 3 * total_rate / 4], rel=1e-5)


def test_collapsed_and_redundant_components_raise():
    with pytest.raises(wilks.WilksError, match="fewer components"):
        wilks.fit([0.0] * 10 + [1.0] * 10, NORMALS)
    with pytest.raises(wilks.NotIdentifiableError, match="redundant"):
        wilks.fit([2, 3, 4] * 10, wilks.mixture(["poisson", "poisson"]))


def test_coincident_components_are_reported_as_redundant(rng):
    counts = rng.binomial(8, 0.5, (12, 50)).clip(1)  # Underdispersed, so one Poisson component fits best.
    with pytest.warns(wilks.WilksWarning):
        fit = wilks.fit(counts, wilks.mixture(["poisson", "poisson"]), axis=1)
    assert set(fit.status) == {"not_identifiable"}


def test_yield_without_signal_has_poisson_profile_limit():
    signal, background = (wilks.family("uniform").fix(lower=lower, upper=lower + 1) for lower in (0, 1))
    fit = wilks.fit(np.linspace(1.1, 1.9, 30), wilks.mixture([signal, background], extended=True))
    assert (fit.estimates["yield_1"], fit.estimates["yield_2"], fit.se["yield_2"]) == approx((0, 30, 30**0.5), rel=1e-4)
    assert tuple(fit.interval("yield_1", method="profile")) == approx((0, stats.chi2.ppf(0.95, 1) / 2), rel=1e-3)


def test_partly_known_causes_and_incidence():
    family = wilks.competing_risks(["exponential", "exponential"])
    fit = wilks.fit([1.0, 2, 3, 4, 5, 5], family, event=[1, 1, 1, 1, 1, 0], cause=[2, 2, 1, 2, np.nan, np.nan])
    assert list(fit.estimates.values()) == approx([0.25 * 0.25, 0.25 * 0.75], rel=1e-5)
    assert fit.estimate("incidence(2, 3)").value == approx(0.75 * stats.expon.cdf(3, scale=4), rel=1e-5)


def test_incidence_matches_quadrature(rng):
    life = np.array([900 * rng.weibull(0.6, 60), 500 * rng.weibull(4, 60)])
    fit = wilks.fit(life.min(0), WEIBULL_RISKS, cause=life.argmin(0) + 1)
    first, second = (stats.weibull_min(fit.estimates[f"shape_{k}"], scale=fit.estimates[f"scale_{k}"]) for k in (1, 2))
    expected = integrate.quad(lambda u: second.sf(first.ppf(u)), 0, first.cdf(400))[0]
    assert fit.estimate("incidence(1, 400)").value == approx(expected, rel=1e-6)


def test_component_count_is_tested_by_bootstrap(rng):
    x = draw_two_normals(rng, 60)
    fits = wilks.fit(x, "normal"), wilks.fit(x, NORMALS)
    test = wilks.lr_test(*fits, replicates=99, rng=1)
    assert (test.method, test.pvalue) == ("bootstrap", approx(0.01))
    with pytest.raises(wilks.DataError, match="not regular"):
        wilks.lr_test(*fits, method="profile")


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: wilks.mixture("normal"), "list of families"),
        (lambda: wilks.mixture(["normal", "poisson"]), "all be discrete"),
        (lambda: wilks.competing_risks(["poisson", "poisson"]), "continuous"),
        (lambda: wilks.fit([1.0, 2, 3], "weibull", cause=[1, 1, 2]), "competing_risks"),
        (lambda: wilks.fit([1.0, 2, 3], WEIBULL_RISKS, cause=[1, 3, 2]), "from 1 to 2"),
        (lambda: wilks.fit([1.0, 2, 3], WEIBULL_RISKS, cause=[1, 0, 2]), "event="),
        (lambda: wilks.fit([1.0, 2, 3], WEIBULL_RISKS, cause=[1, 1, 2], event=[1, 0, 1]), "censored row"),
        (lambda: wilks.fit([1.0, 2, 3], wilks.mixture(["normal", stats.dweibull])), "loc_2"),
        (lambda: wilks.fit([1.0, 2, 3], NORMALS, estimator="moments"), "maximum likelihood only"),
    ],
)
def test_invalid_input_raises(run, message):
    with pytest.raises(wilks.DataError, match=message):
        run()


def maximize_by_em(x, names, rng, start_count=30):
    """Return the highest log-likelihood of two components by EM, with a weighted median for a Laplace location."""
    x, distributions = np.sort(x), [stats.laplace if name == "laplace" else stats.norm for name in names]
    locations = rng.choice(x, (2, start_count, 1))
    scales, weights = np.full(locations.shape, x.std() / 2), np.full(locations.shape, 0.5)
    for _ in range(150):
        densities = weights * [each.pdf(x, locations[k], scales[k]) for k, each in enumerate(distributions)]
        memberships = densities / densities.sum(0)
        weights = memberships.mean(-1, keepdims=True)
        for k, shares in enumerate(memberships / memberships.sum(-1, keepdims=True)):
            is_laplace = names[k] == "laplace"
            locations[k, :, 0] = x[(shares.cumsum(-1) >= 0.5).argmax(-1)] if is_laplace else shares @ x
            power = 1 if is_laplace else 2
            scales[k, :, 0] = (shares * np.abs(x - locations[k]) ** power).sum(-1) ** (1 / power)
    return np.nanmax(np.where(weights.min(0)[:, 0] > 0.1, np.log(densities.sum(0)).sum(-1), np.nan))


@pytest.mark.parametrize("names", [["normal", "laplace"], ["laplace", "laplace"]])
def test_mixture_with_kinks_matches_em(rng, names):
    x = np.r_[rng.normal(0, 1, 40), rng.laplace(4, 1, 60)]
    fit = wilks.fit(x, wilks.mixture(names))
    with np.errstate(all="ignore"):
        assert fit.loglik == approx(maximize_by_em(x, names, rng), abs=1e-6)
    lower, upper = fit.interval("loc_2")
    assert lower < fit.estimates["loc_2"] < upper
    assert fit.test("loc_2", upper).pvalue == approx(0.05, abs=1e-4)


def test_kinked_component_does_not_collapse_onto_tied_rows():
    rng = np.random.default_rng(1)
    x = np.round(np.where(rng.random(150) < 0.4, rng.normal(0, 1, 150), rng.laplace(4, 1, 150)))
    assert wilks.fit(x, wilks.mixture(["normal", "laplace"])).estimates["scale_2"] > 0.1
