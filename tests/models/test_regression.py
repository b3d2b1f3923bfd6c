"""Regressions against statsmodels, SciPy and formulas. All data are simulated."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

import wilks

N = 120


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    x, group, exposure = rng.normal(size=N), rng.choice(list("abc"), N), rng.uniform(1, 5, N)
    eta = 0.3 + 0.6 * x - 0.5 * (group == "b")
    trials = rng.integers(1, 9, N)
    life, limit = np.exp(eta) * rng.weibull(1.8, N), rng.exponential(3, N)
    return pd.DataFrame(
        {
            "x": x,
            "group": group,
            "exposure": exposure,
            "tries": trials,
            "normal": eta + rng.normal(size=N),
            "flag": rng.binomial(1, stats.logistic.cdf(eta)),
            "hits": rng.binomial(trials, stats.logistic.cdf(eta)),
            "count": rng.poisson(exposure * np.exp(eta) * rng.gamma(3, 1 / 3, N)),
            "life": life,
            "time": np.minimum(life, limit),
            "failed": life < limit,
            "share": rng.beta(8 * stats.logistic.cdf(eta), 8 * stats.logistic.sf(eta)),
            "site": rng.integers(0, 2, N),
        }
    )


def build_design(table):
    return np.column_stack([np.ones(len(table)), table.x, table.group == "b", table.group == "c"])


def to_array(by_name):
    return np.array(list(by_name.values()))


LINKS = sm.families.links


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize(
    ("column", "family", "options", "peer"),
    [
        ("flag", "bernoulli", {}, sm.families.Binomial()),
        ("flag", "bernoulli", {"link": "probit"}, sm.families.Binomial(LINKS.Probit())),
        ("flag", "bernoulli", {"link": "cloglog"}, sm.families.Binomial(LINKS.CLogLog())),
        ("hits", "binomial", {"trials": "tries"}, sm.families.Binomial()),
        ("hits", "binomial", {"trials": "tries", "link": "cloglog"}, sm.families.Binomial(LINKS.CLogLog())),
        ("count", "poisson", {"offset": "log(exposure)"}, sm.families.Poisson()),
        ("tries", "poisson", {"link": "identity"}, sm.families.Poisson(LINKS.Identity())),
        ("life", "exponential", {}, sm.families.Gamma(LINKS.Log())),
        ("exposure", "gamma", {"fixed": {"shape": 1}, "link": "inverse"}, sm.families.Gamma()),
        ("life", "normal", {"fixed": {"sigma": 1}, "link": "log"}, sm.families.Gaussian(LINKS.Log())),
    ],
)
def test_generalized_linear_models_equal_statsmodels(table, column, family, options, peer):
    fit = wilks.fit(f"{column} ~ x + group", family, data=table, **options)
    y = np.column_stack([table.hits, table.tries - table.hits]) if family == "binomial" else table[column].to_numpy()
    model = sm.GLM(
        y, build_design(table), peer, offset=np.log(table.exposure.to_numpy()) if "offset" in options else None
    )
    best = model.fit(tol=1e-13, scale=1.0).params
    assert fit.names == ("Intercept", "x", "group[T.b]", "group[T.c]")
    np.testing.assert_allclose(to_array(fit.estimates), best, atol=1e-6)
    np.testing.assert_allclose(fit.information(), -model.hessian(best, scale=1.0, observed=True), rtol=1e-4, atol=1e-4)
    assert fit.loglik == pytest.approx(model.loglike(best, scale=1.0), abs=1e-7)


def compute_censored_weibull_loglik(t, eta, shape):
    distribution = stats.weibull_min(shape, scale=np.exp(eta))
    return np.where(t.failed, distribution.logpdf(t.time), distribution.logsf(t.time))


@pytest.mark.parametrize(
    ("column", "family", "options", "log_density"),
    [
        ("time", "weibull", {"event": "failed"}, compute_censored_weibull_loglik),
        ("life", "gamma", {}, lambda t, eta, k: stats.gamma.logpdf(t.life, k, scale=np.exp(eta) / k)),
        ("life", "loglogistic", {}, lambda t, eta, k: stats.fisk.logpdf(t.life, k, scale=np.exp(eta))),
        ("life", "gpd", {}, lambda t, eta, k: stats.genpareto.logpdf(t.life, k, scale=np.exp(eta))),
        ("normal", "gev", {}, lambda t, eta, s, k: stats.genextreme.logpdf(t.normal, -k, eta, s)),
        ("normal", "cauchy", {}, lambda t, eta, s: stats.cauchy.logpdf(t.normal, eta, s)),
        (
            "share",
            "beta",
            {},
            lambda t, eta, k: stats.beta.logpdf(t.share, k * stats.logistic.cdf(eta), k * stats.logistic.sf(eta)),
        ),
        ("count", "negative_binomial", {}, lambda t, eta, k: stats.nbinom.logpmf(t["count"], k, k / (k + np.exp(eta)))),
        (
            "tries",
            "poisson",
            {"truncate": (0, None)},
            lambda t, eta: stats.poisson.logpmf(t.tries, np.exp(eta)) - stats.poisson.logsf(0, np.exp(eta)),
        ),
    ],
)
def test_the_fit_is_a_maximum_of_scipys_likelihood(table, column, family, options, log_density):
    fit = wilks.fit(f"{column} ~ x + group", family, data=table, **options)
    best = to_array(fit.estimates)

    def loglik(theta):
        return log_density(table, build_design(table) @ theta[:4], *theta[4:]).sum()

    assert fit.loglik == pytest.approx(loglik(best), abs=1e-7)
    assert fit.loglik_at(fit.estimates) == pytest.approx(fit.loglik, abs=1e-7)
    for step in 1e-5 * np.eye(len(best)):
        assert max(loglik(best + step), loglik(best - step)) < loglik(best)


def test_median_regression_solves_the_linear_program(table):
    fit = wilks.fit("normal ~ x + group", "laplace", data=table)
    costs = np.r_[np.zeros(4), np.ones(2 * N)]
    constraints = np.hstack([build_design(table), np.eye(N), -np.eye(N)])
    linear_program = optimize.linprog(
        costs, A_eq=constraints, b_eq=table.normal, bounds=[(None, None)] * 4 + [(0, None)] * 2 * N
    )
    scale = linear_program.fun / N
    assert fit.estimates["x"] == pytest.approx(linear_program.x[1], abs=1e-5)
    assert fit.loglik == pytest.approx(-N * (np.log(2 * scale) + 1), abs=1e-5)
    expected = scale * np.sqrt(np.linalg.inv(build_design(table).T @ build_design(table))[1, 1])
    assert fit.se["x"] == pytest.approx(expected, rel=1e-3)


def test_tobit_takes_between_in_the_formula(table):
    data = table.assign(low=table.normal.where(table.normal > 0), high=table.normal.clip(lower=0))
    fit = wilks.fit("between(low, high) ~ x", "normal", data=data)
    a, b, sigma = fit.estimates.values()
    distribution = stats.norm(a + b * table.x, sigma)
    assert fit.loglik == pytest.approx(
        np.where(table.normal > 0, distribution.logpdf(table.normal), distribution.logcdf(0)).sum()
    )
    predictors_fit = wilks.fit(wilks.between("low", "high"), "normal", data=data, predictors={"mu": "~ x"})
    assert predictors_fit.estimates == pytest.approx(fit.estimates)


def test_the_normal_linear_model_is_exact(table):
    fit = wilks.fit("normal ~ x + group", "normal", data=table)
    peer = sm.OLS(table.normal.to_numpy(), build_design(table)).fit()
    np.testing.assert_allclose([tuple(i) for i in fit.intervals().values()][:4], peer.conf_int(), rtol=1e-8)
    contrast = fit.interval("`group[T.b]` - `group[T.c]`")
    np.testing.assert_allclose(tuple(contrast), peer.t_test([0, 0, 1, -1]).conf_int()[0], rtol=1e-8)
    assert contrast.method == "exact"


def test_a_users_family_on_a_rate(table):
    family = wilks.Family("log(rate) - rate * x", parameters={"rate": (0, np.inf)}, support=(0, np.inf))
    user_fit, builtin = (wilks.fit("life ~ x", f, data=table) for f in (family, "exponential"))
    np.testing.assert_allclose(to_array(user_fit.estimates), -to_array(builtin.estimates), atol=1e-7)


def test_groups_counts_and_matrices_are_the_same_model(table):
    options = {"event": "failed", "predictors": {"shape": "~ x"}}
    grouped_fit = wilks.fit("time ~ x", "weibull", data=table, by="site", counts="tries", **options)
    limits = grouped_fit.interval("x", method="profile")
    for site in (0, 1):
        rows = table[table.site == site]
        single_fit = wilks.fit("time ~ x", "weibull", data=rows.loc[rows.index.repeat(rows.tries)], **options)
        np.testing.assert_allclose(grouped_fit.cov[site], single_fit.cov, rtol=1e-5)
        np.testing.assert_allclose(
            np.array(tuple(limits))[:, site], tuple(single_fit.interval("x", method="profile")), 1e-5
        )
    columns = np.column_stack([table.flag, table.site])
    by_axis = wilks.fit(columns, "bernoulli", design=build_design(table), axis=0)
    np.testing.assert_allclose(
        to_array(by_axis.estimates).T[1], sm.Logit(columns[:, 1], build_design(table)).fit(disp=0).params
    )


def test_clusters_equal_statsmodels(table):
    labels = np.arange(N) // 4
    fit = wilks.fit("count ~ x + group", "poisson", data=table, cluster=labels)
    model = sm.GLM(table["count"].to_numpy(), build_design(table), sm.families.Poisson())
    peer = model.fit(cov_type="cluster", cov_kwds={"groups": labels, "use_correction": False})
    np.testing.assert_allclose(fit.cov, peer.cov_params() * 30 / 29, rtol=1e-5)


@pytest.mark.parametrize(("unit", "offset"), [(1e-12, 0), (1e12, 0), (1e3, 1.75e9), (1e150, 0)])
def test_a_covariates_units_do_not_matter(table, unit, offset):
    original_fit = wilks.fit("flag ~ x + group", "bernoulli", data=table)
    transformed_fit = wilks.fit("flag ~ x + group", "bernoulli", data=table.assign(x=table.x * unit + offset))
    assert transformed_fit.loglik == pytest.approx(original_fit.loglik, abs=1e-7)
    np.testing.assert_allclose(
        np.array(tuple(transformed_fit.interval("x"))) * unit, tuple(original_fit.interval("x")), rtol=1e-6
    )


def test_an_offset_without_a_formula_gives_a_rate(table):
    fit = wilks.fit("count", "poisson", data=table, offset="log(exposure)")
    assert fit.estimates == pytest.approx({"rate": table["count"].sum() / table.exposure.sum()})
    assert fit.estimate("mean()", at={"exposure": 2}).value == pytest.approx(2 * fit.estimates["rate"])


def test_targets_at_covariates(table):
    fit = wilks.fit("flag ~ x", "bernoulli", data=table)
    shifted = wilks.fit("flag ~ I(x - 2)", "bernoulli", data=table)
    assert tuple(fit.interval("p", at={"x": 2})) == pytest.approx(
        stats.logistic.cdf(tuple(shifted.interval("Intercept")))
    )
    dose = fit.interval("-Intercept / x", method="profile").upper
    constrained_fit = sm.Logit(table.flag, table.x - dose).fit(disp=0)
    assert 2 * (fit.loglik - constrained_fit.llf) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-4)
    with pytest.raises(wilks.DataError, match="at="):
        fit.interval("mean()")


@pytest.mark.parametrize("family", ["bernoulli", "negative_binomial"])
def test_large_fit_equals_statsmodels(family):
    rng = np.random.default_rng(2)
    design = np.column_stack([np.ones(20_000), rng.normal(size=(20_000, 2)), np.arange(20_000) % 1999 == 7])
    eta = design @ [0.2, 0.5, -0.3, 0.1]
    y = (
        rng.binomial(1, stats.logistic.cdf(eta))
        if family == "bernoulli"
        else rng.poisson(rng.gamma(2, np.exp(eta) / 2))
    )
    fit = wilks.fit(y, family, design=design)
    best = to_array(fit.estimates)
    model = sm.Logit(y, design) if family == "bernoulli" else sm.NegativeBinomial(y, design)
    peer = model.fit(np.r_[best[:4], 1 / best[4:]] + 0.01, method="newton", disp=0)
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-6)
    np.testing.assert_allclose(to_array(fit.se)[:4], peer.bse[:4], rtol=1e-5)


def test_a_fit_keeps_its_own_data_and_pickles(table):
    design = build_design(table)
    fit = wilks.fit(table.life, "gamma", design=design)
    before = tuple(pickle.loads(pickle.dumps(fit)).interval("x1"))
    design[:] = 0
    assert tuple(fit.interval("x1")) == before


def test_extreme_covariate_does_not_overflow(table):
    data = pd.concat([table, table[:1].assign(x=-3000.0, count=0)])
    assert wilks.fit("count ~ x", "poisson", data=data).estimates == pytest.approx(
        wilks.fit("count ~ x", "poisson", data=table).estimates
    )


def test_missing_values_in_a_design(table):
    design = build_design(table)
    design[5, 1] = np.nan
    with pytest.raises(wilks.DataError, match="index 5"):
        wilks.fit(table.flag, "bernoulli", design=design)
    fit = wilks.fit(table.flag, "bernoulli", design=design, missing="drop")
    assert fit.dropped == 1
    assert fit.loglik == pytest.approx(sm.Logit(table.flag.to_numpy(), design, missing="drop").fit(disp=0).llf)


@pytest.mark.parametrize(
    ("response", "family", "options", "error", "message"),
    [
        ("I(2 * x + 1) ~ x", "normal", {}, wilks.NoMaximumError, "exactly"),
        ("life ~ x", "pareto", {}, wilks.DataError, "support"),
        ("life ~ x", "normal", {"fixed": {"mu": 0}}, wilks.DataError, "fixed"),
        ("life ~ x", "normal", {"predictors": {"sd": "~ x"}}, wilks.DataError, "sigma"),
        ("life ~ x", "normal", {"predictors": {"mu": "~ x"}}, wilks.DataError, "twice"),
        ("life ~ x", "normal", {"link": "probit"}, wilks.DataError, "between 0 and 1"),
        ("life ~ x", "normal", {"estimator": "moments"}, wilks.DataError, "regression"),
        ("flag", "bernoulli", {"link": "probit"}, wilks.DataError, "formula"),
        ("flag", "bernoulli", {"cluster": "site", "covariance": "model"}, wilks.DataError, "sandwich"),
        ("flag ~ x", "bernoulli", {"link": "probit", "estimator": "firth"}, wilks.DataError, "canonical"),
    ],
)
def test_invalid_models_raise(table, response, family, options, error, message):
    with pytest.raises(error, match=message):
        wilks.fit(response, family, data=table, **options)


def test_the_call_holds_names_and_no_data(table):
    fit = wilks.fit("time ~ x", "weibull", data=table, event=table.failed, truncate=(0, None), fixed={"shape": 2})
    assert fit.call == {
        "response": "time ~ x",
        "family": "weibull",
        "data": ...,
        "event": ...,
        "truncate": (0, None),
        "fixed": {"shape": 2},
    }


def test_trends_in_extremes_find_the_interior_maximum():
    """Where SciPy's search from the truth stops at an ordinary shape, the fit must be at least as high."""
    rng = np.random.default_rng(0)
    x, level = rng.normal(size=1600), np.arange(1600) % 3
    y = stats.genpareto.rvs(0.2, scale=np.exp(0.5 + 3 * x + 0.4 * (level == 1)), random_state=rng)
    design, limit = np.column_stack([np.ones(1600), x, level == 1, level == 2]), np.quantile(y, 0.7)
    with pytest.warns(wilks.WilksWarning, match="no_maximum"):
        fit = wilks.fit(np.minimum(y, limit), "gpd", design=design, event=y < limit, by=np.arange(1600) // 40)

    def compute_loss(theta, rows):
        scale = np.exp(design[rows] @ theta[:4])
        with np.errstate(all="ignore"):
            log_survival = -np.log1p(theta[4] * np.minimum(y[rows], limit) / scale) / theta[4]
            terms = np.where(y[rows] < limit, (1 + theta[4]) * log_survival - np.log(scale), log_survival)
        return -terms.sum() if theta[4] > -0.99 and np.isfinite(terms).all() else 1e6

    for group in np.flatnonzero(~(fit.estimates["shape"] > -0.3)):
        peer = optimize.minimize(
            compute_loss, [0.5, 3, 0.4, 0, 0.2], (slice(40 * group, 40 * group + 40),), "Nelder-Mead"
        )
        assert peer.x[4] < -0.9 or fit.loglik[group] > -peer.fun - 1e-6


def test_user_defined_family_with_an_endpoint_equals_the_builtin_one():
    density = "-log(s) - (1 + 1 / k) * log1p(k * (x - loc) / s) - (1 + k * (x - loc) / s)**(-1 / k)"
    ranges = {"loc": (-np.inf, np.inf), "s": (0, np.inf), "k": (0, np.inf)}
    frechet = wilks.Family(density, parameters=ranges, support=("loc - s / k", np.inf))
    year = np.linspace(0, 1, 150)
    data = {"year": year, "y": stats.genextreme.rvs(-0.3, 10 + 3 * year, 2, random_state=1)}
    fit = wilks.fit("y ~ year", frechet, data=data)
    intercept, slope, scale, shape = fit.estimates.values()
    assert fit.loglik == pytest.approx(
        stats.genextreme.logpdf(data["y"], -shape, intercept + slope * year, scale).sum()
    )
    assert fit.loglik == pytest.approx(wilks.fit("y ~ year", "gev", data=data).loglik)
