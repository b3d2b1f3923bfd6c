"""Fits with random effects, against likelihoods that are computed directly."""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import wilks
from wilks.models.mixed import chunks, elimination, partition, search
from wilks.models.mixed.formula import RandomTerm, split_random_terms

RNG = np.random.default_rng(3)
ROW_COUNT, SD_NAME = 72, "sd(Intercept|g)"
G, H, X = np.sort(RNG.integers(9, size=ROW_COUNT)), RNG.integers(6, size=ROW_COUNT), RNG.normal(size=ROW_COUNT)
PREDICTOR = 0.5 + 0.4 * X + RNG.normal(0, 0.8, 9)[G]
TABLE = {
    "g": G,
    "h": H,
    "x": X,
    "y": RNG.normal(PREDICTOR + RNG.normal(0, 0.8, 9)[G] * X + RNG.normal(0, 0.8, 6)[H] + np.sin(G * H), 0.7),
    "count": RNG.poisson(np.exp(PREDICTOR + RNG.normal(0, 0.5, 6)[H])),
    "life": np.exp(PREDICTOR) * RNG.weibull(2, ROW_COUNT),
    "repeats": RNG.integers(1, 4, ROW_COUNT),
}
DESIGN, GRID = np.column_stack([np.ones(ROW_COUNT), X]), np.linspace(-6, 6, 161)


def fit_table(formula, family="normal", **options):
    return wilks.fit(formula, family, data=TABLE, **options)


def are_equal(codes):
    return codes[:, None] == codes


def integrate_clusters(compute_row_logliks, values):
    """Return the log-likelihood by the trapezoid rule, given a function from linear predictors to row terms."""
    terms = compute_row_logliks(values["Intercept"] + values["x"] * X + values[SD_NAME] * GRID[:, None])
    log_weights = special.log_softmax(-(GRID**2) / 2)[:, None]
    return special.logsumexp(terms @ (G[:, None] == np.arange(9)) + log_weights, axis=0).sum()


def assert_is_maximum(fit, compute_loglik, tolerance):
    """The value, a zero gradient and the standard errors must all match `compute_loglik`."""
    center, errors = np.array(list(fit.estimates.values())), np.array(list(fit.se.values()))
    steps = 0.01 * np.diag(errors)

    @cache
    def compute_cached_loglik(*values):
        return compute_loglik(dict(zip(fit.names, values, strict=True)))

    def compute_shifted_loglik(offset):
        return compute_cached_loglik(*center + offset)

    assert fit.loglik == approx(compute_shifted_loglik(0), abs=tolerance)
    assert [(compute_shifted_loglik(step) - compute_shifted_loglik(-step)) / 0.02 for step in steps] == approx(
        [0] * len(steps), abs=2e-3
    )
    hessian = [
        [
            compute_shifted_loglik(a + b)
            - compute_shifted_loglik(a - b)
            - compute_shifted_loglik(b - a)
            + compute_shifted_loglik(-a - b)
            for a in steps
        ]
        for b in steps
    ]
    assert np.diag(np.linalg.inv(np.array(hessian) / -4e-4)) == approx(1, rel=1e-2)


def build_slope_covariance(v):
    cross = v.get("cor(Intercept,x|g)", 0) * v[SD_NAME] * v["sd(x|g)"]
    return are_equal(G) * (DESIGN @ [[v[SD_NAME] ** 2, cross], [cross, v["sd(x|g)"] ** 2]] @ DESIGN.T)


NORMAL_COVARIANCES = {
    "(1|g)": lambda v: v[SD_NAME] ** 2 * are_equal(G),
    "(1 + x|g)": build_slope_covariance,
    "(1 + x||g)": build_slope_covariance,
    "(1|g/h)": lambda v: are_equal(G) * (v[SD_NAME] ** 2 + v["sd(Intercept|g:h)"] ** 2 * are_equal(H)),
    "(1 + x|g) + (1|h)": lambda v: build_slope_covariance(v) + v["sd(Intercept|h)"] ** 2 * are_equal(H),
}


@pytest.mark.parametrize("terms", NORMAL_COVARIANCES)
def test_normal_fit_maximizes_the_joint_density(terms):
    def compute_loglik(v):
        covariance = NORMAL_COVARIANCES[terms](v) + v["sigma"] ** 2 * np.eye(ROW_COUNT)
        factor = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
        return stats.multivariate_normal.logpdf(TABLE["y"], DESIGN @ [v["Intercept"], v["x"]], factor)

    assert_is_maximum(fit_table(f"y ~ x + {terms}"), compute_loglik, 1e-8)


@pytest.mark.parametrize("terms", NORMAL_COVARIANCES)
def test_reml_maximizes_the_restricted_likelihood(terms):
    def solve_generalized_least_squares(v):
        precision = np.linalg.inv(NORMAL_COVARIANCES[terms](v) + v["sigma"] ** 2 * np.eye(ROW_COUNT))
        information = DESIGN.T @ precision @ DESIGN
        residuals = TABLE["y"] - DESIGN @ np.linalg.solve(information, DESIGN.T @ precision @ TABLE["y"])
        log_ratio = np.linalg.slogdet(precision)[1] - np.linalg.slogdet(information)[1]
        return (log_ratio - residuals @ precision @ residuals - 70 * np.log(2 * np.pi)) / 2, information

    fit = fit_table(f"y ~ x + {terms}", estimator="reml")
    loglik, information = solve_generalized_least_squares(fit.estimates)
    assert fit.loglik == approx(loglik)
    assert fit.cov[:2, :2] == approx(np.linalg.inv(information), rel=1e-3)
    for name in fit.names[2:]:
        for step in (-0.01, 0.01):
            assert solve_generalized_least_squares(fit.estimates | {name: fit.estimates[name] + step})[0] < loglik


def test_poisson_fit_with_counts_and_offset_maximizes_the_integral():
    def compute_row_logliks(predictor):
        return TABLE["repeats"] * stats.poisson.logpmf(TABLE["count"], np.exp(predictor + H / 10))

    fit = fit_table("count ~ x + (1|g)", "poisson", counts="repeats", offset="h / 10")
    assert_is_maximum(fit, lambda values: integrate_clusters(compute_row_logliks, values), 1e-3)


def test_censored_and_truncated_weibull_fit_maximizes_the_integral():
    times, entries = np.minimum(TABLE["life"], 3), np.minimum(TABLE["life"], 3) * H / 10

    def compute_loglik(values):
        def compute_row_logliks(predictor):
            hazard, entry_hazard = ((t / np.exp(predictor)) ** values["shape"] for t in (times, entries))
            return (times < 3) * np.log(values["shape"] * hazard / times) - hazard + entry_hazard

        return integrate_clusters(compute_row_logliks, values)

    options = {"data": TABLE | {"t": times}, "event": times < 3, "truncate": (entries, None)}
    assert_is_maximum(wilks.fit("t ~ x + (1|g)", "weibull", **options), compute_loglik, 1e-3)


def test_crossed_poisson_fit_maximizes_the_laplace_approximation():
    def compute_loglik(v):
        loadings = np.hstack([v[SD_NAME] * np.eye(9)[G], v["sd(Intercept|h)"] * np.eye(6)[H]])
        effects = np.zeros(15)
        for _ in range(20):
            mean = np.exp(DESIGN @ [v["Intercept"], v["x"]] + loadings @ effects)
            precision = loadings.T * mean @ loadings + np.eye(15)
            effects += np.linalg.solve(precision, loadings.T @ (TABLE["count"] - mean) - effects)
        penalty = effects @ effects + np.linalg.slogdet(precision)[1]
        return stats.poisson.logpmf(TABLE["count"], mean).sum() - penalty / 2

    assert_is_maximum(fit_table("count ~ x + (1|g) + (1|h)", "poisson", quadrature_points=1), compute_loglik, 1e-8)


@pytest.mark.parametrize(
    ("term", "name", "compute_mean"),
    [
        ("(1|g)", SD_NAME, lambda a, b, effect: a * special.expit(b * X) + effect),
        ("(a|g)", "sd(a|g)", lambda a, b, effect: (a + effect) * special.expit(b * X)),
        ("(b|g)", "sd(b|g)", lambda a, b, effect: a * special.expit((b + effect) * X)),
    ],
)
def test_nonlinear_fit_maximizes_the_integral(term, name, compute_mean):
    rng = np.random.default_rng(5)
    y = rng.normal(compute_mean(4, 2, rng.normal(0, 0.6, 9)[G]), 0.4)

    def compute_loglik(v):
        terms = stats.norm.logpdf(y, compute_mean(v["a"], v["b"], v[name] * GRID[:, None]), v["sigma"])
        log_weights = special.log_softmax(-(GRID**2) / 2)[:, None]
        return special.logsumexp(terms @ np.eye(9)[G] + log_weights, axis=0).sum()

    formula = f"y ~ a * expit(b * x * 10e-1) + {term}"
    fit = wilks.fit(formula, "normal", data=TABLE | {"y": y}, coefficients={"a": 3, "b": 1})
    assert_is_maximum(fit, compute_loglik, 1e-3)
    a, b, _, sd = fit.estimates.values()
    expected = special.softmax(-(GRID**2) / 2) @ compute_mean(a, b, sd * GRID[:, None])[:, 0]
    assert fit.estimate("mean()", at={"x": X[0]}).value == approx(expected)
    mode = fit.random_effects["g"]["mode"].to_numpy()[G]
    assert fit.predict().value == approx(compute_mean(a, b, mode))


def test_nonlinear_fit_with_two_random_coefficients_maximizes_the_integral():
    rng, (first, second) = np.random.default_rng(6), np.reshape(np.meshgrid(GRID[12:-12:4], GRID[12:-12:4]), (2, -1, 1))
    y = rng.normal((4 + np.cos(G)) * special.expit(X + np.sin(2 * G)), 0.7)
    log_weights = special.log_softmax(-(first**2 + second**2) / 2)

    def compute_means(v):
        cor = v["cor(a,b|g)"]
        shift = v["b"] + v["sd(b|g)"] * (cor * first + np.sqrt(1 - cor**2) * second)
        return (v["a"] + v["sd(a|g)"] * first) * special.expit(X + shift)

    def compute_loglik(v):
        terms = -0.5 * ((y - compute_means(v)) / v["sigma"]) ** 2 - np.log(v["sigma"] * np.sqrt(2 * np.pi))
        return special.logsumexp(terms @ np.eye(9)[G] + log_weights, axis=0).sum()

    options = {"family": "normal", "data": TABLE | {"y": y}, "coefficients": {"a": 3, "b": 1}}
    fit, uncorrelated = (wilks.fit(f"y ~ a * expit(x + b) + (a + b{bar}g)", **options) for bar in ("|", "||"))
    assert uncorrelated.loglik == approx(compute_loglik(uncorrelated.estimates | {"cor(a,b|g)": 0}), abs=1e-3)
    assert_is_maximum(fit, compute_loglik, 1e-3)
    means, weights = compute_means(fit.estimates)[:, 0], np.exp(log_weights[:, 0])
    quantile = fit.estimate("quantile(0.9)", at={"x": X[0]}).value
    assert weights @ special.ndtr((quantile - means) / fit.estimates["sigma"]) == approx(0.9, abs=1e-4)
    a, b = (fit.random_effects["g"]["mode"].to_numpy().reshape(9, 2)[G] + [fit.estimates[n] for n in "ab"]).T
    assert fit.predict().value == approx(a * special.expit(X + b))


def test_laplace_fit_maximizes_the_integral_of_its_kinked_density():
    y, grid = np.random.default_rng(2).laplace(2 * PREDICTOR), np.linspace(-5, 5, 2001)[:, None]

    def compute_loglik(values):
        intercept, slope, scale, sd = values
        terms = -np.abs(y - intercept - slope * X - sd * grid) / scale - np.log(2 * scale)
        return special.logsumexp(terms @ np.eye(9)[G] + special.log_softmax(-(grid**2) / 2), axis=0).sum()

    fit = wilks.fit("y ~ x + (1|g)", "laplace", data=TABLE | {"y": y})
    estimates = np.array(list(fit.estimates.values()))
    assert fit.loglik == approx(compute_loglik(estimates), abs=1e-3)
    # Along a column of the covariance, a step of 0.2 standard errors loses 0.02 on either side.
    for step in 0.2 * fit.cov / np.sqrt(np.diag(fit.cov))[:, None]:
        assert [fit.loglik - compute_loglik(estimates + sign * step) for sign in (-1, 1)] == approx([0.02] * 2, rel=0.2)


def test_gpd_fit_with_an_upper_endpoint_maximizes_the_integral():
    y, grid = stats.genpareto.rvs(-0.2, 0, np.exp(PREDICTOR), random_state=3), np.linspace(-6, 6, 1201)[:, None]
    fit = wilks.fit("y ~ x + (1|g)", "gpd", data=TABLE | {"y": y})
    intercept, slope, shape, sd = fit.estimates.values()
    terms = stats.genpareto.logpdf(y, shape, 0, np.exp(intercept + slope * X + sd * grid))
    sums = np.add.reduceat(terms, np.searchsorted(G, np.arange(9)), axis=1)
    assert shape < -0.25
    assert fit.loglik == approx(special.logsumexp(sums + special.log_softmax(-(grid**2) / 2), axis=0).sum(), abs=1e-3)


def test_competing_risks_with_independent_effects_are_the_separate_fits_of_each_cause():
    rng = np.random.default_rng(7)
    lives = np.array([TABLE["life"], 2 * np.exp(np.cos(2 * G)) * rng.weibull(2, ROW_COUNT)])
    table, family = TABLE | {"t": lives.min(0)}, wilks.competing_risks(["weibull", "weibull"])
    fit = wilks.fit("t ~ 1 + (1|g)", family, data=table, cause=lives.argmin(0) + 1)
    parts = [wilks.fit("t ~ 1 + (1|g)", "weibull", data=table, event=lives.argmin(0) == k) for k in (0, 1)]
    values = {fit.names[-1]: 0.0}
    for k, part in enumerate(parts, 1):
        names = f"scale_{k}~Intercept", f"shape_{k}", f"sd(scale_{k}~Intercept|g)"
        values |= zip(names, part.estimates.values(), strict=True)
    assert fit.loglik > fit.loglik_at(values) == approx(sum(part.loglik for part in parts), abs=1e-3)
    incidences = [fit.estimate(f"incidence({k}, 1)").value for k in (1, 2)]
    assert sum(incidences) == approx(fit.estimate("cdf(1)").value, rel=1e-4)


def test_forecast_is_the_conditional_mean_of_the_survivors_failures():
    times = np.minimum(TABLE["life"], 2)
    fit = wilks.fit("t ~ x + (1|g)", "weibull", data=TABLE | {"t": times}, event=times < 2)
    intercept, slope, shape, sd = fit.estimates.values()
    hazard, final_hazard = ((t / np.exp(intercept + slope * X + sd * GRID[:, None])) ** shape for t in (times, 3))
    posterior = special.softmax(((times < 2) * np.log(hazard) - hazard) @ np.eye(9)[G] - GRID[:, None] ** 2 / 2, axis=0)
    failures = ((times == 2) * -np.expm1(hazard - final_hazard)) @ np.eye(9)[G]
    means, forecast = (posterior * failures).sum(0), fit.forecast(1)
    assert forecast.value == approx(means.sum(), rel=1e-4)
    lower, upper = forecast.interval()
    assert 1 < (upper - lower) / (2 * 1.96 * np.sqrt((posterior * (failures - means) ** 2).sum())) < 2
    with pytest.raises(wilks.DataError, match="prediction for the fitted levels"):
        forecast.interval(method="profile")


def test_ordinal_fit_without_covariates_equals_the_bernoulli_fit_of_two_levels():
    table = {"g": G, "y": 1 * (TABLE["count"] > 1)}
    ordinal, bernoulli = (wilks.fit("y ~ 1 + (1|g)", family, data=table) for family in ("ordinal", "bernoulli"))
    assert ordinal.estimates == approx(
        {"cut1": -bernoulli.estimates["Intercept"], SD_NAME: bernoulli.estimates[SD_NAME]}, abs=1e-3
    )
    assert ordinal.estimate("cdf(0)").value == approx(1 - bernoulli.estimate("mean()").value, abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "family"), [("count ~ x + (1|g)", "poisson"), ("y ~ x + (1 + x|g) + (1|h)", "normal")]
)
def test_search_for_many_levels_reaches_the_same_maximum(formula, family, monkeypatch):
    expected = fit_table(formula, family)
    monkeypatch.setattr(search, "_MANY_LEVELS", 2)
    actual = fit_table(formula, family)
    assert actual.estimates == approx(expected.estimates, abs=1e-3)
    assert actual.se == approx(expected.se, rel=0.01)


def test_few_quadrature_points_approach_the_accurate_fit():
    accurate, *others = (fit_table("count ~ x + (1|g)", "poisson", quadrature_points=k) for k in (None, 1, 5))
    errors = [abs(each.loglik - accurate.loglik) for each in others]
    assert errors[1] < errors[0] / 10 < 0.01
    assert others[1].se == approx(accurate.se, rel=0.01)


def test_bias_of_laplace_approximation_is_corrected_for_small_binary_clusters():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(800), 3)
    item = rng.integers(10, size=len(subject))
    y = rng.binomial(1, special.expit(rng.normal(0, 1.5, 800)[subject] + np.linspace(-1, 1, 10)[item]))
    options = {"family": "bernoulli", "data": {"y": y, "g": subject, "item": item}}
    expected = wilks.fit("y ~ C(item) + (1|g)", **options).estimate(SD_NAME)
    default, uncorrected = (wilks.fit("y ~ (1|g) + (1|item)", quadrature_points=k, **options) for k in (None, 1))
    assert default.estimates[SD_NAME] == approx(expected.value, abs=0.25 * expected.se)
    assert uncorrected.estimates[SD_NAME] < expected.value - expected.se


def test_crossed_factors_with_three_binary_rows_in_each_level_are_refused():
    rng, a = np.random.default_rng(1), np.arange(1200) % 400
    b = a // 20 * 20 + rng.integers(20, size=len(a))
    y = rng.binomial(1, special.expit(rng.normal(0, 1.5, 400)[a] + rng.normal(0, 1.5, 400)[b]))
    with pytest.raises(wilks.ConvergenceError, match="could not be corrected"):
        wilks.fit("y ~ (1|a) + (1|b)", "bernoulli", data={"y": y, "a": a, "b": b})


def test_many_outer_levels_of_a_nested_design_match_the_analysis_of_variance():
    rng = np.random.default_rng(1)
    y = rng.normal(size=(300, 1, 1)) + rng.normal(size=(300, 2, 1)) + rng.normal(size=(300, 2, 2))
    outer, inner, _ = np.indices(y.shape).reshape(3, -1)
    fit = wilks.fit("y ~ (1|a/b)", "normal", data={"y": y.ravel(), "a": outer, "b": inner}, estimator="reml")
    within, middle, top = y.var(2, ddof=1).mean(), y.mean(2).var(1, ddof=1).mean(), y.mean((1, 2)).var(ddof=1)
    expected = {"sigma": within, "sd(Intercept|a:b)": middle - within / 2, "sd(Intercept|a)": top - middle / 2}
    assert {name: fit.estimates[name] ** 2 for name in expected} == approx(expected, rel=1e-5)


@pytest.mark.parametrize("stored_pair_count", [0, 2**23])
def test_sparse_crossed_design_matches_the_joint_density(stored_pair_count, monkeypatch):
    monkeypatch.setattr(elimination, "_MAX_STORED_PAIR_COUNT", stored_pair_count)
    monkeypatch.setattr(elimination, "_MAX_PAIR_COUNT", 500)
    rng = np.random.default_rng(2)
    a, b = rng.integers(150, size=400), rng.integers(100, size=400)
    y = rng.normal(rng.normal(size=150)[a] + rng.normal(size=100)[b])
    fit = wilks.fit("y ~ (1|a) + (1|b)", "normal", data={"y": y, "a": a, "b": b})
    mean, sigma, first, second = fit.estimates.values()

    def compute_loglik(scale):
        covariance = sigma**2 * np.eye(400) + (scale * first) ** 2 * are_equal(a) + second**2 * are_equal(b)
        return stats.multivariate_normal.logpdf(
            y - mean, cov=stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
        )

    assert fit.loglik == approx(compute_loglik(1))
    assert optimize.minimize_scalar(lambda scale: -compute_loglik(scale), (0.9, 1.1), tol=1e-4).x == approx(1, abs=1e-3)


@pytest.mark.parametrize(("formula", "family"), [("count ~ x + (1|g)", "poisson"), ("y ~ x + (1|g) + (1|h)", "normal")])
def test_each_group_equals_its_own_fit(formula, family):
    labels = np.where(np.arange(ROW_COUNT) < 2, 2, np.arange(ROW_COUNT) % 2)
    table = TABLE | {"x": np.where(labels == 2, np.nan, X)}
    with pytest.warns(wilks.WilksWarning, match="1 of 3 groups"):
        grouped = wilks.fit(formula, family, data=table, by=labels)
    alone = wilks.fit(formula, family, data={name: column[labels == 1] for name, column in table.items()})
    assert grouped.loglik[1] == approx(alone.loglik)
    assert np.array(tuple(grouped.interval("x")))[:, 1] == approx(tuple(alone.interval("x")), rel=1e-4)


def test_equal_cluster_means_put_the_sd_on_its_boundary():
    y = np.random.default_rng(4).normal(size=(6, 5))
    fit = wilks.fit("y ~ (1|g)", "normal", data={"y": (y - y.mean(1)[:, None]).ravel(), "g": np.arange(30) // 5})
    assert (fit.status, fit.estimates[SD_NAME]) == ("boundary", 0)
    assert np.isnan(fit.se[SD_NAME])
    assert (fit.random_effects["g"]["mode"] == 0).all()
    # With no variation between clusters, the ratio is the cluster count times the log of the design effect.
    sd, sigma = fit.interval(SD_NAME, method="profile").upper, fit.estimates["sigma"]
    best = optimize.minimize_scalar(
        lambda s: 24 * np.log(s**2) + 6 * np.log(s**2 + 5 * sd**2) + 30 * sigma**2 / s**2, bounds=(0.1, 9)
    )
    assert best.fun - 30 * np.log(sigma**2) - 30 == approx(stats.chi2.ppf(0.95, 1), rel=1e-4)
    assert fit.test(SD_NAME, 0, alternative="greater").pvalue >= 0.5


def test_proportional_effects_put_the_correlation_on_its_boundary():
    g, x = np.divmod(np.arange(40), 4)
    y = np.linspace(-2, 2, 10)[g] * (1 + x) + np.array([1, -1, -1, 1])[x] * (-1.0) ** g
    fit = wilks.fit("y ~ x + (1 + x|g)", "normal", data={"y": y, "x": x, "g": g})
    interval = fit.interval("cor(Intercept,x|g)")
    assert (fit.status, interval.estimate, interval.upper) == ("boundary", 1, 1)
    assert -1 < interval.lower < 0.99


def test_random_terms_are_split_from_the_formula():
    formula, terms = split_random_terms("y ~ I(a | b) + (0 + x || `site id`/g) - 1")
    assert formula == "y ~ I(a | b) - 1"
    assert terms == (RandomTerm("~ 0 + x", ("site id",), False), RandomTerm("~ 0 + x", ("site id", "g"), False))


@pytest.mark.parametrize(
    ("formula", "family", "options", "error", "message"),
    [
        ("y ~ (1|constant)", "normal", {}, wilks.NotIdentifiableError, "constant has only one level"),
        ("y ~ (1|index)", "normal", {}, wilks.NotIdentifiableError, "index has one row for each level"),
        ("g ~ x + (1|g)", "normal", {}, wilks.NoMaximumError, "fit the response exactly"),
        ("y ~ x + 1|g", "normal", {}, wilks.DataError, "Add it in parentheses"),
        ("y ~ (1|g + h)", "normal", {}, wilks.DataError, "column names after it"),
        ("y ~ (1|g) + (x|g)", "normal", {}, wilks.DataError, "Intercept of g occurs in two terms"),
        ("y ~ a + b * x + (a + x|g)", "normal", {"coefficients": {"a": 0, "b": 0}}, wilks.DataError, "also has x"),
        ("count ~ a * exp(x) + (a|g)", "poisson", {"coefficients": {"a": 2}}, wilks.DataError, "outside its range"),
        ("y ~ (1|index)", "normal", {"event": X < 1}, wilks.NotIdentifiableError, "index has one row for each level"),
        ("count ~ (1|g/constant)", "poisson", {}, wilks.NotIdentifiableError, r"sd\(Intercept.g:constant\): other"),
        ("y ~ (1 + visit|pair)", "normal", {}, wilks.NotIdentifiableError, "sigma: other values give the rows"),
        ("y ~ (1|g)", wilks.mixture(["normal", "uniform"]), {}, wilks.DataError, "endpoint of a component"),
        ("y ~ (1|g)", "normal", {"fixed": {SD_NAME: 1}}, wilks.DataError, "cannot be fixed"),
        ("y ~ x", "normal", {"predictors": {"sigma": "~ (1|g)"}}, wilks.DataError, "must be in the main formula"),
        ("y ~ (1|g)", "normal", {"weights": "repeats"}, wilks.DataError, "weights= cannot be combined"),
        ("y ~ (1|g)", "normal", {"cluster": "h"}, wilks.DataError, "cluster= cannot be combined"),
        ("y ~ x", "normal", {"estimator": "reml"}, wilks.DataError, "needs a formula with a random term"),
        ("count ~ (1|g)", "poisson", {"estimator": "reml"}, wilks.DataError, "needs a normal response"),
        ("count ~ (1|g) + (1|h)", "poisson", {"quadrature_points": 5}, wilks.DataError, "single grouping factor"),
    ],
)
def test_invalid_model_is_rejected(formula, family, options, error, message):
    index = np.arange(ROW_COUNT)
    table = TABLE | {"constant": 0 * G, "index": index, "pair": index // 2, "visit": index % 2}
    with pytest.raises(error, match=message):
        wilks.fit(formula, family, data=table, **options)


def test_crossed_design_past_the_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(partition, "MAX_CROSSED_EFFECTS", 5)
    with pytest.raises(wilks.DataError, match="6 effects outside the largest factor"):
        fit_table("y ~ (1|g) + (1|h)")


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [("y ~ x + (1 + x|g)", "normal", {}), ("life ~ x + (1|g)", "weibull", {"event": "observed"})],
)
def test_dask_table_is_fitted_in_chunks_of_whole_clusters(formula, family, options, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROW_COUNT", 25)
    table = pd.DataFrame(TABLE).assign(observed=H > 0).sort_values("h", ignore_index=True)
    expected, actual = (wilks.fit(formula, family, data=data, **options) for data in (table, dd.from_pandas(table, 4)))
    assert actual.solution.model.conditional_model.dataset.chunks is not None
    assert actual.estimates == approx(expected.estimates, abs=1e-3)
    assert actual.se == approx(expected.se, rel=1e-3)
    assert actual.random_effects["g"]["mode"].tolist() == approx(
        expected.random_effects["g"]["mode"].tolist(), abs=1e-3
    )
