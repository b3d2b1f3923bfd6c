"""Posteriors against closed forms, and against sums over dense grids of SciPy's densities."""

import pickle
from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import wilks

TAILS = np.array([0.025, 0.975])


def draw_sample(distribution, n=15, seed=3):
    return distribution.rvs(n, random_state=np.random.default_rng(seed))


def integrate_on_grid(log_posterior, axes, targets):
    """Equal-tailed limits from a product grid. A target is the index of an axis, or a function."""
    grid = np.meshgrid(*axes, indexing="ij", sparse=True)
    with np.errstate(all="ignore"):
        log_density = np.nan_to_num(log_posterior(*grid), nan=-inf, neginf=-inf)
    mass = np.exp(log_density - log_density.max())
    for widths in np.meshgrid(*map(np.gradient, axes), indexing="ij", sparse=True):
        mass = mass * widths
    limits = {}
    for name, target in targets.items():
        if isinstance(target, int):
            values, weights = axes[target], np.moveaxis(mass, target, 0).reshape(len(axes[target]), -1).sum(1)
        else:
            values = np.broadcast_to(target(*grid), mass.shape).ravel()
            values, weights = np.sort(values), mass.ravel()[np.argsort(values)]
        limits[name] = np.interp(TAILS, (np.cumsum(weights) - weights / 2) / weights.sum(), values)
    return limits


def assert_close(posterior, limits, tolerance=0.01, **options):
    for target, (lower, upper) in limits.items():
        assert tuple(posterior.interval(target, **options)) == approx(
            (lower, upper), abs=tolerance * (upper - lower) / 2
        )


def build_log_axis(low, high, count=350):
    return np.geomspace(low, high, count)


WAITING_TIMES, COUNTS, NORMAL = (
    draw_sample(stats.expon(scale=3)),
    draw_sample(stats.poisson(4)),
    draw_sample(stats.norm(5, 2)),
)
RAYLEIGH = wilks.Family("log(x) + log(2 * k) - k * x**2", parameters={"k": (0, inf)}, support=(0, inf))
SQUARES = np.sum((NORMAL - 5) ** 2)


@pytest.mark.parametrize(
    ("x", "family", "options", "prior", "distribution"),
    [
        (7, "binomial", {"trials": 30}, "jeffreys", stats.beta(7.5, 23.5)),
        ([0] * 12, "bernoulli", {}, stats.beta(2, 3), stats.beta(2, 15)),
        ([0] * 12, "poisson", {}, "jeffreys", stats.gamma(0.5, scale=1 / 12)),
        (COUNTS, "poisson", {}, "gamma(3, 1/2)", stats.gamma(3 + COUNTS.sum(), scale=1 / 15.5)),
        (COUNTS + 1, "geometric", {}, "flat", stats.beta(16, COUNTS.sum() + 1)),
        ([2, 5], "poisson", {"counts": [1e8, 3e8]}, "flat", stats.gamma(1.7e9 + 1, scale=1 / 4e8)),
        (
            WAITING_TIMES,
            "exponential",
            {"event": np.arange(15) < 6},
            "jeffreys",
            stats.gamma(6, scale=1 / WAITING_TIMES.sum()),
        ),
        (WAITING_TIMES, RAYLEIGH, {}, "gamma(2, 1)", stats.gamma(17, scale=1 / (1 + np.sum(WAITING_TIMES**2)))),
        (NORMAL, "normal", {"fixed": {"sigma": 2}}, "normal(0, 2)", stats.norm(NORMAL.sum() / 16, 0.5)),
        (NORMAL, "normal", {"fixed": {"mu": 5}}, "jeffreys", stats.gengamma(7.5, -2, scale=(SQUARES / 2) ** 0.5)),
    ],
)
def test_conjugate_posteriors(x, family, options, prior, distribution):
    fit = wilks.fit(x, family, **options)
    result = fit.posterior(prior, "conjugate").interval(fit.names[0], 0.9)
    assert (*result, result.estimate) == approx(
        (*distribution.interval(0.9), distribution.median()), abs=1e-6 * distribution.std()
    )
    assert_close(fit.posterior(prior, "quadrature"), {fit.names[0]: distribution.ppf(TAILS)}, 0.002)


def test_functions_of_a_conjugate_parameter():
    posterior, distribution = wilks.fit(7, "binomial", trials=15).posterior("flat"), stats.beta(8, 9)
    assert tuple(posterior.interval("1 / p")) == approx(1 / distribution.ppf(TAILS[::-1]))
    assert tuple(posterior.interval("p", side="upper")) == approx((0, distribution.ppf(0.95)))
    assert posterior.quantile("p", [0.1, 0.7]) == approx(distribution.ppf([0.1, 0.7]))
    non_monotone_limits = integrate_on_grid(
        distribution.logpdf, [np.linspace(0, 1, 200_000)], {"p * (1 - p)": lambda p: p * (1 - p)}
    )
    assert_close(posterior, non_monotone_limits)


@pytest.mark.parametrize(("n", "method"), [(3, "auto"), (15, "auto"), (2, "quadrature"), (15, "laplace")])
def test_normal_sample_gets_t_and_chi_square(n, method):
    x = 1e9 + NORMAL[:n]
    mean, sd = x.mean(), x.std(ddof=1)
    limits = {
        "mu": stats.t(n - 1, mean, sd / n**0.5).ppf(TAILS),
        "sigma": sd * np.sqrt((n - 1) / stats.chi2(n - 1).isf(TAILS)),
        "quantile(0.9)": stats.nct(n - 1, special.ndtri(0.9) * n**0.5, mean, sd / n**0.5).ppf(TAILS),
    }
    assert_close(wilks.fit(x, "normal").posterior(method=method), limits)


def test_one_over_sigma_is_derived_in_any_parametrization():
    by_variance = wilks.Family("-(x - m)**2 / (2 * v) - log(2 * pi * v) / 2", {"m": (-inf, inf), "v": (0, inf)})
    distribution = stats.invgamma(7, scale=15 * NORMAL.var() / 2)
    assert_close(wilks.fit(NORMAL, by_variance).posterior(), {"v": distribution.ppf(TAILS)}, 0.002)


@pytest.mark.parametrize("name", ["cauchy", "laplace", "gumbel_r"])
def test_location_scale_families(name):
    distribution = getattr(stats, name)
    x = draw_sample(distribution())
    limits = integrate_on_grid(
        lambda loc, scale: sum(distribution.logpdf(value, loc, scale) for value in x) - np.log(scale),
        [np.median(x) + 0.3 * np.sinh(np.linspace(-3.5, 3.5, 350)), build_log_axis(0.05, 12)],
        {"loc": 0, "scale": 1, "quantile(0.9)": lambda loc, scale: loc + scale * distribution.ppf(0.9)},
    )
    assert_close(wilks.fit(x, name.removesuffix("_r")).posterior(), limits)


@pytest.mark.parametrize("method", ["quadrature", "laplace"])
def test_censored_weibull_with_prior_data_conflict(method):
    x, event, prior = draw_sample(stats.weibull_min(1.7, scale=80)), np.arange(15) % 3 > 0, stats.lognorm(0.2, scale=40)

    def log_posterior(shape, scale):
        exact = sum(np.log(shape / value) + shape * np.log(value / scale) for value in x[event])
        return exact - sum((value / scale) ** shape for value in x) + np.log(shape) - shape + prior.logpdf(scale)

    targets = {"shape": 0, "scale": 1, "survival(100)": lambda shape, scale: np.exp(-((100 / scale) ** shape))}
    posterior = wilks.fit(x, "weibull", event=event).posterior({"shape": "gamma(2, 1)", "scale": prior}, method)
    assert_close(
        posterior, integrate_on_grid(log_posterior, [build_log_axis(0.1, 6), build_log_axis(15, 150)], targets)
    )


def test_jeffreys_prior_of_a_gamma_sample():
    x = draw_sample(stats.gamma(3, scale=2))
    limits = integrate_on_grid(
        lambda a, rate: (
            sum(stats.gamma.logpdf(value, a, scale=1 / rate) for value in x)
            + np.log(a * special.polygamma(1, a) - 1) / 2
            - np.log(rate)
        ),
        [build_log_axis(0.2, 30), build_log_axis(0.02, 8)],
        {"shape": 0, "rate": 1, "mean()": lambda a, rate: a / rate},
    )
    assert_close(wilks.fit(x, "gamma").posterior(), limits)


def test_jeffreys_prior_without_a_closed_form_of_the_information():
    x = draw_sample(stats.t(3))

    def log_posterior(df, loc, scale):
        # The prior of Fonseca, Ferreira and Migon (2008).
        df_information = (
            special.polygamma(1, df / 2) - special.polygamma(1, (df + 1) / 2) - 2 * (df + 3) / df / (df + 1) ** 2
        )
        rows = sum(np.log1p(((value - loc) / scale) ** 2 / df) for value in x) * -(df + 1) / 2
        constant = -special.betaln(df / 2, 0.5) - np.log(df) / 2 - np.log(scale)
        return rows + 15 * constant + np.log(df / (df + 3) * df_information) / 2 - np.log(scale)

    axes = [
        build_log_axis(0.1, 1e5, 220),
        np.median(x) + 0.3 * np.sinh(np.linspace(-3, 3, 120)),
        build_log_axis(0.1, 8, 150),
    ]
    limits = integrate_on_grid(log_posterior, axes, {"df": 0, "loc": 1, "scale": 2})
    assert_close(wilks.fit(x, "student_t").posterior(), limits)


def test_three_parameters_with_parameter_dependent_support():
    x = draw_sample(stats.genextreme(-0.1))

    def log_posterior(loc, scale, shape):
        gumbels = (np.log1p(shape * (value - loc) / scale) / shape for value in x)
        return sum(-(1 + shape) * z - np.exp(-z) for z in gumbels) - 16 * np.log(scale) - (shape / 0.25) ** 2 / 2

    axes = [
        np.median(x) + 0.3 * np.sinh(np.linspace(-2.8, 2.4, 130)),
        build_log_axis(0.2, 4, 120),
        np.linspace(-0.9, 1.1, 120),
    ]
    targets = {"loc": 0, "shape": 2, "return_level(50)": lambda m, s, k: m + s * ((-np.log(0.98)) ** -k - 1) / k}
    assert_close(
        wilks.fit(x, "gev").posterior({"shape": "normal(0, 0.25)"}), integrate_on_grid(log_posterior, axes, targets)
    )


def test_support_endpoints():
    x = draw_sample(stats.uniform(2, 3))
    custom_family = wilks.Family("-log(theta)", parameters={"theta": (0, inf)}, support=(0, "theta"))
    assert_close(wilks.fit(x, custom_family).posterior(), {"theta": stats.pareto(15, scale=x.max()).ppf(TAILS)}, 0.002)
    endpoint_distance = stats.lomax(14, scale=np.ptp(x))
    endpoints = {"upper": x.max() + endpoint_distance.ppf(TAILS), "lower": x.min() - endpoint_distance.isf(TAILS)}
    assert_close(wilks.fit(x, "uniform").posterior(), endpoints, 0.002)
    shape = stats.gamma(15, scale=1 / np.log(x / x.min()).sum())
    assert_close(wilks.fit(x, "pareto").posterior(), {"shape": shape.ppf(TAILS)}, 0.002)


def test_a_bounded_prior_and_an_angle():
    distribution = stats.gamma(16, scale=1 / WAITING_TIMES.sum())
    inside = distribution.cdf(0.1) + TAILS * (distribution.cdf(0.3) - distribution.cdf(0.1))
    assert_close(
        wilks.fit(WAITING_TIMES, "exponential").posterior(stats.uniform(0.1, 0.2)),
        {"rate": distribution.ppf(inside)},
        0.002,
    )
    x = draw_sample(stats.vonmises(1))
    resultant = np.exp(1j * x).sum()
    direction = stats.vonmises(abs(resultant), np.angle(resultant))
    assert_close(wilks.fit(x, "von_mises", fixed={"kappa": 1}).posterior(), {"mu": direction.ppf(TAILS)})


def test_regressions():
    import statsmodels.api as sm

    rng = np.random.default_rng(5)
    design = np.column_stack([np.ones(20), rng.normal(size=(20, 3))])
    y = design.sum(1) + rng.normal(size=20)
    fit = wilks.fit(y, "normal", design=design)
    limits = dict(zip(fit.names, sm.OLS(y, design).fit().conf_int(), strict=False))
    assert_close(fit.posterior(), limits, 1e-6)
    assert_close(fit.posterior(method="laplace"), limits, 0.015)

    dose = design[:, 1]
    separated = wilks.fit("y ~ dose", "bernoulli", data={"y": dose > 0, "dose": dose})
    limits = integrate_on_grid(
        lambda a, b: sum(special.log_expit(np.sign(d) * (a + b * d)) for d in dose) - (a**2 + b**2) / 18,
        [np.linspace(-7, 7, 300), np.linspace(-1, 17, 300)],
        {"Intercept": 0, "dose": 1},
    )
    assert_close(separated.posterior("normal(0, 3)"), limits)
    with pytest.raises(wilks.DataError, match="improper"):
        separated.posterior("flat")


def test_groups_equal_their_own_posteriors_and_fail_alone():
    x = draw_sample(stats.weibull_min(2), (3, 12))
    grouped = wilks.fit(x, "weibull", axis=1).posterior().interval("quantile(0.1)")
    for row, lower, upper in zip(x, *grouped, strict=True):
        assert tuple(wilks.fit(row, "weibull").posterior().interval("quantile(0.1)")) == approx(
            (lower, upper), rel=1e-5
        )
    coins = wilks.fit([0, 3], "binomial", trials=10, by=["a", "b"])
    with pytest.warns(wilks.WilksWarning, match="1 of 2 groups"):
        lower, _ = coins.posterior("beta(0, 0)").interval("p")
    assert lower == approx([np.nan, stats.beta(3, 7).ppf(0.025)], nan_ok=True)


def test_large_sample_and_custom_likelihood():
    x = draw_sample(stats.weibull_min(2), 20_000)
    fit = wilks.fit(x, "weibull")
    assert fit.posterior().method == "laplace"
    assert_close(fit.posterior(), {"shape": tuple(fit.posterior(method="quadrature").interval("shape"))}, 0.002)
    custom = wilks.fit_likelihood(lambda k: 4 * np.log(k) - 2 * k, start={"k": 1.0}, parameters={"k": (0, inf)})
    assert_close(custom.posterior("flat"), {"k": stats.gamma(5, scale=0.5).ppf(TAILS)}, 0.002)
    with pytest.raises(wilks.DataError, match="Give a prior"):
        custom.posterior()


def test_normal_limit():
    posterior = wilks.fit(WAITING_TIMES, "exponential").posterior("gamma(9, 9)", method="normal")
    assert tuple(posterior.interval("rate")) == approx(stats.norm(1, 15**-0.5).ppf(TAILS) / WAITING_TIMES.mean())
    with pytest.raises(wilks.NonRegularError):
        wilks.fit(WAITING_TIMES, "uniform").posterior(method="normal").interval("upper")


@pytest.mark.parametrize("method", ["conjugate", "quadrature"])
def test_density(method):
    grid, density = wilks.fit(WAITING_TIMES, "exponential").posterior(method=method).density("mean()")
    assert density == approx(stats.invgamma(15, scale=WAITING_TIMES.sum()).pdf(grid), rel=0.02)


@pytest.mark.parametrize(
    ("x", "family", "prior", "method"),
    [
        ([0] * 9, "bernoulli", "beta(0, 0)", "auto"),
        ([0] * 9, "poisson", "gamma(0, 0)", "quadrature"),
        (NORMAL[:2], "normal", "flat", "auto"),
        (NORMAL, "student_t", "flat", "auto"),
        (draw_sample(stats.t(3), 2000), "student_t", "flat", "auto"),
        (WAITING_TIMES, "weibull", "flat", "auto"),
        (WAITING_TIMES, "lognormal3", "jeffreys", "auto"),
        (draw_sample(stats.nbinom(2, 0.3)), "negative_binomial", {"size": "gamma(0, 0)"}, "auto"),
    ],
)
def test_improper_posteriors_raise(x, family, prior, method):
    with pytest.raises(wilks.DataError, match="improper"):
        wilks.fit(x, family).posterior(prior, method)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "jefreys"}, "Did you mean 'jeffreys'"),
        ({"prior": "gamma(-1, 2)"}, "non-negative"),
        ({"prior": "normal(0, 0)"}, "positive"),
        ({"prior": "gamma(open('x'), 1)"}, "function|numbers"),
        ({"prior": {"rat": "flat"}}, "Did you mean 'rate'"),
        ({"prior": stats.poisson(3)}, "continuous"),
        ({"prior": stats.norm}, "frozen"),
        ({"prior": stats.norm(0, -1)}, "valid parameters"),
        ({"prior": stats.uniform(-2, 1)}, "no weight"),
        ({"prior": stats.lognorm(1), "method": "conjugate"}, "not conjugate"),
        ({"method": "mcmc"}, "posterior method"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit(WAITING_TIMES, "exponential").posterior(**options)


def test_weights_are_rejected():
    with pytest.raises(wilks.DataError, match="weights"):
        wilks.fit(WAITING_TIMES, "exponential", weights=WAITING_TIMES).posterior()


def test_a_posterior_pickles_and_prints():
    posterior = wilks.fit(WAITING_TIMES, "gamma").posterior({"shape": stats.lognorm(1)})
    text = str(pickle.loads(pickle.dumps(posterior)))
    assert text == str(posterior)
    assert "shape: lognorm(1)" in text
    assert "<table" in posterior._repr_html_()


def test_targets_may_be_a_string_or_functions_with_equal_labels():
    posterior = wilks.fit([2, 0, 3, 1], "poisson").posterior("gamma(2, 1)")
    median = stats.gamma(8, scale=1 / 5).median()
    assert posterior.intervals(targets="mean()")["mean()"].estimate == approx(median)
    result = posterior.intervals(targets=[lambda rate: 2 * rate, lambda rate: 3 * rate])
    assert [interval.estimate for interval in result.values()] == approx([2 * median, 3 * median])
