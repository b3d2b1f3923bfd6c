"""Intervals contain their estimates, nest and agree with tests, also where the profile path is irregular."""

from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import wilks
from wilks.inference import bracketing
from wilks.inference.profile import PROFILE

CUTOFF = stats.chi2.ppf(0.95, 1) / 2
DISTRIBUTIONS = {
    "weibull": stats.weibull_min(1.7, scale=5),
    "lognormal": stats.lognorm(0.6),
    "gpd": stats.genpareto(0.3, scale=2),
    "cauchy": stats.cauchy(1, 2),
    "inverse_gaussian": stats.invgauss(2),
}


def draw_sample(family, design, seed):
    """Return 15 values and the options that censor or truncate them."""
    rng, distribution = np.random.default_rng(seed), DISTRIBUTIONS[family]
    limit = distribution.ppf(0.8)
    if design == "truncated":
        return distribution.ppf(rng.uniform(0.2, 1, 15)), {"truncate": (distribution.ppf(0.2), None)}
    values = distribution.rvs(15, random_state=rng)
    return (np.minimum(values, limit), {"event": values < limit}) if design == "censored" else (values, {})


def assert_consistent(fit, target, method, narrow_level, at=None):
    """Assert that the 95% interval contains a narrower one and the estimate, and that its test rejects just outside."""
    wide, narrow = (fit.interval(target, level, method, at=at) for level in (0.95, narrow_level))
    assert wide.lower <= narrow.lower <= narrow.estimate <= narrow.upper <= wide.upper
    for limit in wide:
        if np.isfinite(limit) and limit != 0:
            step = 0.01 * (limit - wide.estimate if np.isfinite(wide.estimate) else -abs(limit))
            inside, outside = (fit.test(target, limit + sign * step, method, at=at).pvalue for sign in (-1, 1))
            assert inside > 0.05 > outside


@pytest.mark.parametrize("design", ["complete", "censored", "truncated"])
@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_intervals_contain_the_estimate_nest_and_agree_with_tests(family, design):
    values, options = draw_sample(family, design, seed=1)
    fit = wilks.fit(values, family, **options)
    assert_consistent(fit, fit.names[0], "rstar", 0.1)
    assert_consistent(fit, "quantile(0.8)", "profile", 0.1)


def test_limits_and_tests_agree_where_rstar_turns_back():
    upper = np.array([5.196, 0.292, 0.292, 1.306, 3.91, 2.406, 1.823, 1.976, 2.787, 0.292, 0.448, 2.186])
    x = [-0.786, -0.015, 1.368, 0.285, -0.025, -0.755, 1.259, -0.14, -1.803, 0.113, 0.398, 1.811]
    table = {"lower": np.where(upper > 0.3, upper, -inf), "upper": upper, "x": x}
    fit = wilks.fit("between(lower, upper) ~ x", "student_t", data=table, truncate=(-1.145, None), fixed={"df": 4})
    assert_consistent(fit, "quantile(0.8)", "rstar", 0.8, at={"x": 0.3})


def test_a_limit_at_the_end_of_its_path_agrees_with_the_test():
    values = [3.91, 5.357, 3.525, 6.642, 5.55, 4.307, 4.959, 3.86, 4.719, 4.061, 4.153, 3.055]
    assert_consistent(wilks.fit(values, "lognormal3", fixed={"mu": 1}), "mean()", "score", 0.8)


def test_a_path_that_cannot_be_continued_gives_the_bound_and_a_warning(monkeypatch):
    values = [3.936, 4.867, 6.85, 5.466, 3.164, 5.062, 10.226, 6.766, 3.162, 3.856, 7.271, 6.878]
    fit = wilks.fit(values, "loglogistic", truncate=(2.756, 12.182))
    monkeypatch.setattr(bracketing, "MAX_KNOTS", 3)
    with pytest.warns(wilks.WilksWarning, match="conservative"):
        assert fit.interval("mean()", method="profile").lower == 0
    with pytest.warns(wilks.WilksWarning, match="conservative"):
        assert fit.test("mean()", 0.01, "profile").pvalue > 0.05


@pytest.mark.parametrize("family", ["weibull", "lognormal"])
def test_a_group_does_not_depend_on_other_groups(family):
    samples = np.array([draw_sample(family, "complete", seed)[0] for seed in range(1, 4)])
    together = wilks.fit(samples, family, axis=1).interval("mean()")
    alone = wilks.fit(samples[0], family).interval("mean()")
    assert (together.lower[0], together.upper[0]) == approx(tuple(alone), rel=1e-4)


def test_a_small_regression_does_not_depend_on_a_large_group():
    rng = np.random.default_rng(1)
    table = {"x": rng.normal(size=3100), "y": rng.weibull(1.7, 3100), "site": np.arange(3100) >= 12}
    together = wilks.fit("y ~ x", "weibull", data=table, by="site").interval("x")
    alone = wilks.fit("y ~ x", "weibull", data={name: column[:12] for name, column in table.items()}).interval("x")
    assert (together.lower[0], together.upper[0]) == approx(tuple(alone), rel=1e-4)


def compute_gpd_profile(excess, compute_scale, shapes):
    """Return the maximum over `shapes` of the log-likelihood, with the scale determined by a constraint."""
    return stats.genpareto.logpdf(excess[:, None], shapes, scale=compute_scale(shapes)).sum(0).max()


@pytest.mark.parametrize("function", ["survival", "cdf"])
def test_probability_beyond_the_estimated_endpoint_has_the_profile_limit(function):
    excess = stats.genpareto.rvs(-0.2, size=30, random_state=2)
    fit = wilks.fit(excess, "gpd")
    x = -1.1 * fit.estimates["scale"] / fit.estimates["shape"]
    interval = fit.interval(f"{function}({x})", method="profile")
    lower, upper = interval if function == "survival" else (1 - interval.upper, 1 - interval.lower)
    shapes = np.linspace(-0.9, 1.5, 2400)
    loglik = compute_gpd_profile(excess, lambda shape: x * shape / np.expm1(-shape * np.log(upper)), shapes)
    assert (lower, fit.loglik - loglik) == approx((0, CUTOFF), abs=1e-3)


def test_infinite_mean_has_the_profile_lower_limit():
    excess = stats.genpareto.rvs(1.6, size=25, random_state=6)
    fit = wilks.fit(excess, "gpd")
    interval = fit.interval("mean()", method="profile")
    loglik = compute_gpd_profile(excess, lambda shape: interval.lower * (1 - shape), np.linspace(0, 0.999, 4000))
    assert interval.estimate == interval.upper == inf
    assert fit.loglik - loglik == approx(CUTOFF, abs=1e-3)


def test_mean_is_infinite_or_finite_as_the_shape_allows():
    for shape, size in ((0.5, 15), (3.0, 60), (0.1, 200)):
        fit = wilks.fit(stats.genpareto.rvs(shape, size=size, random_state=3), "gpd")
        shape_limits, mean_limits = (fit.interval(target, method="profile") for target in ("shape", "mean()"))
        assert [limit == inf for limit in mean_limits] == [limit > 1 for limit in shape_limits]


def test_threshold_above_an_observation_has_a_pvalue_of_zero():
    values = stats.weibull_min(3, 2).rvs(40, random_state=0)
    assert wilks.fit(values, "weibull3").test("loc", values.min() + 0.5, "profile").pvalue == 0


def test_probability_limit_may_underflow():
    fit = wilks.fit([12, 29, 41, 58, 90], "weibull", event=[1, 1, 1, 1, 0], counts=[1, 1, 2, 1, 2000])
    survival, cdf = (fit.interval(f"{function}(1e7)", method="profile") for function in ("survival", "cdf"))
    assert survival.lower == 0 < survival.upper
    assert tuple(cdf) == approx((1 - survival.upper, 1))


def test_firth_limit_is_on_the_highest_constrained_maximum():
    design = np.column_stack([np.ones(60), np.random.default_rng(2).normal(size=(60, 18))])
    fit = wilks.fit(design[:, 1:5].sum(axis=1) > 0, "bernoulli", design=design, estimator="firth")
    upper = fit.interval("x6", method="profile").upper
    assert upper >= 1.409  # By multistart BFGS. The branch through the estimate gives 1.273.
    assert fit.test("x6", upper, "profile").pvalue == approx(0.05, abs=1e-4)


def test_censoring_interval_of_rounding_width_is_an_exact_value():
    values = np.array([0.3, 0.7, 1.1, 1.4, 1.9])
    fit = wilks.fit(wilks.between(values, np.nextafter(values, inf)), "normal")
    assert list(fit.estimates.values()) == approx([values.mean(), values.std()])


@pytest.mark.parametrize(
    ("family", "link", "coefficients", "bounds"),
    [("bernoulli", "log", [-1.3, 1, 0.28], (-inf, 0)), ("poisson", "identity", [0.0, 0.3, 2], (0, inf))],
)
def test_maximum_and_limits_follow_the_range_constraint(family, link, coefficients, bounds):
    rng = np.random.default_rng(1)
    design = np.column_stack([np.ones(40), rng.uniform(size=40), rng.integers(0, 2, 40)])
    distribution, inverse = getattr(stats, family), np.exp if link == "log" else np.asarray
    y = distribution.rvs(inverse(design @ coefficients), random_state=rng)

    def maximize_loglik(*constraints):
        def compute_cost(point):
            return -distribution.logpmf(y, inverse(np.clip(design @ point, bounds[0] + 1e-12, bounds[1] - 1e-12))).sum()

        constraints = [optimize.LinearConstraint(design, *bounds), *constraints]
        return -optimize.minimize(compute_cost, coefficients, method="SLSQP", constraints=constraints, tol=1e-10).fun

    fit = wilks.fit(y, family, design=design, link=link)
    assert (fit.status, fit.loglik) == ("boundary", approx(maximize_loglik(), abs=1e-5))
    for limit in fit.interval("x1", method="profile"):
        loglik = maximize_loglik(optimize.LinearConstraint([0, 1, 0], limit, limit))
        assert fit.loglik - loglik == approx(CUTOFF, abs=1e-4)


def test_separation_and_the_range_constraint_combine():
    fit = wilks.fit("y ~ g", "binomial", data={"g": list("abc"), "y": [3, 0, 8]}, trials=8, link="log")
    assert list(fit.estimates.values()) == approx([np.log(3 / 8), -inf, np.log(8 / 3)], abs=1e-5)
    expected = np.log(list(wilks.fit(3, "binomial", trials=8).interval("p", method="profile")))
    assert tuple(fit.interval("Intercept", method="profile")) == approx(expected, abs=1e-4)


def test_infinite_mean_of_a_non_regular_fit_has_a_lower_limit():
    fit = wilks.fit(stats.pareto(0.8).ppf((np.arange(15) + 0.5) / 15), "pareto")
    assert fit.interval("mean()").upper == inf
    assert_consistent(fit, "mean()", "auto", 0.8)


@pytest.mark.parametrize("seed", [0, 1])
def test_score_limits_and_tests_agree_where_the_location_is_on_a_kink(seed):
    fit = wilks.fit(np.random.default_rng(seed).laplace(size=30).round(1), "laplace")
    assert_consistent(fit, "quantile(0.8)", "score", 0.8)


@pytest.mark.parametrize("shape", [2.1, 2.25])
def test_limits_and_tests_agree_beside_an_extremum_of_the_target(shape):
    # With the scale fixed, the mean is least at a shape of 2.17.
    fit = wilks.fit(stats.weibull_min(shape).ppf((np.arange(30) + 0.5) / 30), "weibull", fixed={"scale": 1})
    assert_consistent(fit, "mean()", "rstar", 0.8)


@pytest.mark.parametrize("family", ["uniform", "pareto"])
def test_non_regular_sandwich_fit_is_the_same_alone_and_in_a_group(family):
    samples = np.array([[2.1, 3.9, 5.0, 2.4], [2.5, 2.2, 2.8, 3.3]])
    together = wilks.fit(samples, family, axis=1, covariance="sandwich")
    alone = wilks.fit(samples[0], family, covariance="sandwich")
    for name in alone.names:
        expected = together.estimates[name][0], together.se[name][0]
        assert (alone.estimates[name], alone.se[name]) == approx(expected, nan_ok=True)
    with pytest.raises(wilks.NonRegularError, match="without weights="):
        alone.interval("mean()")


def test_limits_and_tests_agree_where_the_profile_rises_toward_a_singularity():
    values = [4.532, 5.424, 4.123, 5.77, 5.424, 4.532, 4.169, 3.892, 4.553, 3.922, 3.407, 3.295]
    assert_consistent(wilks.fit(values, "lognormal3", event=np.arange(12) > 1), "mean()", "rstar", 0.8)


def test_threshold_limits_stay_below_the_data_and_off_lower_branches():
    values = [5.33, 5.24, 7.32, 5.99, 4.68, 5.73, 5.42, 6.13, 5.92, 8.26, 7.2, 7.1, 5.82, 5.2, 5.85]
    values += [5.75, 5.66, 7.51, 4.86, 5.2, 8.58, 5.87, 5.07, 6.79, 6.58, 5.26, 6.42, 5.16, 5.93, 6.13]
    fit = wilks.fit(values, "weibull3", truncate=(4.64, 9.005))
    assert tuple(fit.interval("loc", method="profile")) == approx((-inf, min(values)))
    assert fit.test("loc", 4.7, "profile").pvalue == 0


def test_score_limits_and_tests_agree_where_a_nuisance_coefficient_diverges():
    x = [-1.37, -0.133, -0.276, 1.166, -0.134, -0.228, -0.018, -1.903, 0.369, -0.476, -0.133, 0.753]
    table = {"y": [2, 4, 9, 4, 3, 12, 4, 0, 1, 2, 4, 3], "x": x, "f": list("aabbabbbaaab")}
    event = ~np.isin(np.arange(12), [6, 10])
    fit = wilks.fit("y ~ x", "negative_binomial", data=table, event=event, predictors={"size": "~ f"})
    assert_consistent(fit, "Intercept", "score", 0.8)


def test_bounded_score_statistic_gives_an_infinite_limit():
    # With three exponential rows in the reference level, the statistic is at most sqrt(3) in that direction.
    fit = wilks.fit("y ~ f", "rayleigh", data={"y": [1.2, 2.5, 0.7, 3.1, 1.9, 2.2], "f": list("ababab")})
    assert fit.interval("Intercept", method="score").upper == inf


def test_chunk_without_censored_rows_does_not_change_the_interval():
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    times = [1.513, 3.763, 2.333, 2.026, 5.364, 2.539, 1.384, 4.355, 4.355, 5.028, 2.849, 4.355]
    table = pd.DataFrame({"time": times, "failed": np.arange(12) < 9})
    for family in ("exponential", "lognormal"):
        expected, actual = (
            wilks.fit("time", family, data=data, event="failed").interval("median()")
            for data in (table, dd.from_pandas(table, npartitions=3))
        )
        assert (actual.method, tuple(actual)) == (expected.method, approx(tuple(expected), rel=1e-4))


def test_limit_and_test_both_use_a_higher_maximum_that_the_path_finds():
    def compute_loglik(theta):
        return np.logaddexp(-(theta**2) / 2, 1 - (theta - 3.2) ** 2 / 2)

    fit = wilks.fit_likelihood(compute_loglik, {"theta": -0.2})
    peak = optimize.minimize_scalar(lambda theta: -compute_loglik(theta), bounds=(2, 4))
    expected = optimize.brentq(lambda theta: -peak.fun - compute_loglik(theta) - CUTOFF, 4, 9)
    with pytest.warns(wilks.WilksWarning, match="higher than the fit's"):
        lower, upper = fit.interval("theta", method="profile")
    assert lower < fit.estimates["theta"]
    assert upper == approx(expected, abs=1e-4)
    with pytest.warns(wilks.WilksWarning, match="higher than the fit's"):
        assert fit.test("theta", expected, "profile").pvalue == approx(0.05, abs=1e-4)


@pytest.mark.parametrize("axis", [None, 1])
def test_a_method_that_fails_gives_the_bounds_and_a_warning(monkeypatch, axis):
    samples = np.array([[1.0, 2.0, 4.0], [2.0, 3.0, 7.0]])
    fit = wilks.fit(samples if axis else samples[0], "weibull", axis=axis)
    monkeypatch.setattr(PROFILE, "find_local_limits", lambda solution, quantities, values, _: values * np.nan)
    monkeypatch.setattr(PROFILE, "compute_local_statistics", lambda solution, *_: solution.loglik[None] * np.nan)
    with pytest.warns(wilks.WilksWarning, match="no solution for shape"):
        lower, upper = fit.interval("shape", method="profile")
    assert np.all((lower == 0) & (upper == inf))
    with pytest.warns(wilks.WilksWarning, match="no solution for shape"):
        assert np.all(fit.test("shape", 50, "profile").pvalue == 1)


def test_truncated_gev_with_a_diverging_shape_is_refused_in_any_row_order():
    values = np.array([13.007, 9.647, 9.572, 9.932, 13.854, 14.296, 12.897, 9.891, 11.748, 8.911, 9.006, 11.063])
    for order in (slice(None), values.argsort()):
        with pytest.raises(wilks.NoMaximumError):
            wilks.fit(values[order], "gev", truncate=(8.8215, 15.6458), fixed={"scale": 2})


def test_truncated_laplace_without_exact_rows_maximizes_the_likelihood():
    edges, counts = np.array([-2.0, -1, 0, 1, 3]), np.array([3, 9, 11, 5])

    def compute_cost(point):
        probabilities = np.diff(stats.laplace.cdf(edges, point[0], np.exp(point[1])))
        return -counts @ np.log(probabilities / probabilities.sum())

    fit = wilks.fit(wilks.between(edges[:-1], edges[1:]), "laplace", counts=counts, truncate=(-2, 3))
    assert fit.loglik == approx(-optimize.minimize(compute_cost, [0.1, 0]).fun, abs=1e-6)


def test_censored_negative_binomial_keeps_its_information_in_the_poisson_limit():
    fit = wilks.fit([3, 4, 4, 5, 5, 6], "negative_binomial", event=[1, 1, 0, 1, 1, 0])
    point = np.array([[0.0, 0.0], [15.0, 35.0]]) + fit.solution.point[:, :1] * [[1], [0]]
    near, far = fit.solution.model(point, np.zeros(2, dtype=int)).information[0, 0]
    assert far == approx(near, rel=1e-5)


@pytest.mark.filterwarnings("ignore:.*could not be fitted")
def test_flat_likelihoods_under_truncation_are_not_identifiable():
    edges = np.array([2.101, 2.18, 2.392, 2.671, 3.087, 4.5, inf])
    table = {"lower": np.tile(edges[:-1], 2), "upper": np.tile(edges[1:], 2), "site": np.repeat([0, 1], 6)}
    counts = [13, 13, 17, 16, 12, 9, 11, 19, 15, 16, 12, 7]
    fit = wilks.fit(
        wilks.between("lower", "upper"), "pareto", data=table, counts=counts, by="site", truncate=(2.101, None)
    )
    assert "ok" not in fit.status


def test_uncensored_laplace_group_has_its_own_standard_errors():
    rng = np.random.default_rng(0)
    table = {"y": rng.laplace(size=26), "x": rng.normal(size=26), "site": np.arange(26) >= 13}
    together = wilks.fit("y ~ x", "laplace", data=table, event=np.arange(26) < 23, by="site")
    alone = wilks.fit("y ~ x", "laplace", data={name: column[:13] for name, column in table.items()})
    assert [error[0] for error in together.se.values()] == approx(list(alone.se.values()), rel=1e-3)


@pytest.mark.filterwarnings("ignore:Profiling found a maximum")
def test_remote_higher_maximum_leaves_the_opposite_limit_consistent():
    table = {
        "lower": [2.94, 2.246, -inf, -inf, 2.814, 0.338, 1.489, 3.151, 2.94, 3.151, 1.489, 1.786],
        "upper": [2.94, 2.246, 0.3, 0.3, 2.814, 0.338, 2.246, inf, 3.151, inf, 1.489, 1.786],
        "x": [-0.732, 1.066, -1.14, 0.008, -0.164, 1.421, 0.163, -1.765, 0.514, 0.294, -1.093, -0.369],
    }
    fit = wilks.fit("between(lower, upper) ~ x", "rayleigh", data=table, truncate=(None, 4.1987))
    assert_consistent(fit, "mean()", "profile", 0.8, at={"x": 0.3})
