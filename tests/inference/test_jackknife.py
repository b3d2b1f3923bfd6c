"""The default intervals of sandwich fits and moment estimates."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks


def compute_reference_limits(design, y, clusters, weights, column):
    """Hansen's limits, from weighted least-squares refits and dense n-by-n matrices."""

    def compute_estimator(is_kept):
        weighted = design.T * weights * is_kept
        return (np.linalg.pinv(weighted @ design) @ weighted)[column]

    estimator = compute_estimator(1.0)
    changes = np.array([compute_estimator(clusters != label) - estimator for label in np.unique(clusters)])
    covariance = changes @ changes.T
    variance = np.sum((changes @ y) ** 2) * (estimator @ estimator) / np.trace(covariance)
    df = np.trace(covariance) ** 2 / np.sum(covariance**2)
    return stats.t(df, estimator @ y, np.sqrt(variance)).interval(0.95)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    unit = rng.permutation(np.repeat(np.arange(7), [20, 9, 5, 3, 2, 2, 1]))
    x = rng.lognormal(size=len(unit))
    return {"x": x, "y": x * rng.normal(1, size=len(x)), "unit": unit, "weight": rng.lognormal(size=7)[unit]}


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("has_clusters", [False, True])
def test_linear_model_matches_refits(table, has_clusters, has_weights):
    options = {"cluster": "unit"} if has_clusters else {"covariance": "sandwich"}
    fit = wilks.fit("y ~ x", "normal", data=table, weights="weight" if has_weights else None, **options)
    x = table["x"]
    clusters, weights = table["unit"] if has_clusters else np.arange(len(x)), table["weight"] ** has_weights
    expected = compute_reference_limits(np.column_stack([x**0, x]), table["y"], clusters, weights, 1)
    interval = fit.interval("x")
    assert interval.method == "jackknife"
    assert tuple(interval) == approx(expected, rel=1e-4)
    assert [fit.test("x", limit).pvalue for limit in interval] == approx([0.05, 0.05])


def test_cluster_effects_are_unbounded_and_slope_is_not(table):
    fit = wilks.fit("y ~ x + C(unit)", "normal", data=table, cluster="unit")
    design = np.column_stack([table["x"], np.eye(7)[table["unit"]]])
    expected = compute_reference_limits(design, table["y"], table["unit"], 1.0, 0)
    assert tuple(fit.interval("x")) == approx(expected, rel=1e-4)
    assert tuple(fit.interval("C(unit)[T.1]")) == (-np.inf, np.inf)


@pytest.mark.parametrize("row_count", [12, 5000])
def test_mean_has_student_interval(row_count):
    x = np.random.default_rng(1).normal(size=row_count)
    expected = stats.t(row_count - 1, x.mean(), stats.sem(x)).interval(0.95)
    assert tuple(wilks.fit(x, "normal", covariance="sandwich").interval("mu")) == approx(expected, abs=1e-5)


def test_counts_equal_repeated_rows():
    x, counts = np.array([0.5, 1.0, 2.0, 7.0]), np.array([3, 5, 2, 1])
    expected = wilks.fit(np.repeat(x, counts), "weibull", covariance="sandwich").interval("shape")
    actual = wilks.fit(x, "weibull", counts=counts, covariance="sandwich").interval("shape")
    assert tuple(actual) == approx(tuple(expected), rel=1e-5)


def test_group_does_not_depend_on_other_groups(table):
    site = np.arange(len(table["x"])) % 3 == 0
    grouped = wilks.fit("y ~ x", "logistic", data=table, cluster="unit", by=site).interval("x")
    subset = {name: column[site] for name, column in table.items()}
    expected = wilks.fit("y ~ x", "logistic", data=subset, cluster="unit").interval("x")
    assert (grouped.lower[1], grouped.upper[1]) == approx(tuple(expected), rel=1e-5)


@pytest.mark.parametrize("events", [[56, 48], [70, 48]])
def test_saturated_model_rules_out_no_value(events):
    data = {"x": [1, 0], "y": events, "n": [70, 80]}
    fit = wilks.fit("y ~ x", "binomial", data=data, trials="n", covariance="sandwich")
    assert tuple(fit.interval("x")) == (-np.inf, np.inf)
    assert fit.test("x", 0).pvalue == 1


def test_wald_keeps_plain_sandwich(table):
    fit = wilks.fit("y ~ x", "normal", data=table, cluster="unit")
    expected = stats.t(6, fit.estimates["x"], fit.se["x"]).interval(0.95)
    assert tuple(fit.interval("x", method="wald")) == approx(expected)


def test_jackknife_requires_sandwich():
    with pytest.raises(wilks.DataError, match="sandwich"):
        wilks.fit([1.0, 2.0, 4.0], "normal").interval("mu", method="jackknife")


def test_moment_estimate_of_normal_mean_has_student_interval():
    x = np.random.default_rng(2).normal(size=8)
    fit = wilks.fit(x, "normal", estimator="moments")
    interval = fit.interval("mu", method="bootstrap")
    assert tuple(interval) == approx(stats.t(7, x.mean(), stats.sem(x)).interval(0.95), abs=0.1 * stats.sem(x))
    assert fit.test("mu", interval.upper, "bootstrap").pvalue == approx(0.05, abs=1e-3)


def test_asymmetric_profile_moves_one_limit_outward():
    """A rate's profile is linear in its cube root, so on the log scale its asymmetry is -se / 6."""
    x = np.random.default_rng(3).poisson(2, 30)
    fit, error, t = wilks.fit(x, "poisson", covariance="sandwich"), stats.sem(x) / x.mean(), stats.t.ppf(0.975, 29)
    asymmetry = error / 6 * (1 - 29 / 200)
    interval = fit.interval("rate")
    assert tuple(interval) == approx(x.mean() * np.exp(error * np.array([-t - asymmetry * t**2, t])), rel=1e-4)
    assert [fit.test("rate", limit).pvalue for limit in interval] == approx([0.05, 0.05])


def test_weighted_quantile_covers():
    weights = np.tile(stats.lognorm(1).ppf((np.arange(30) + 0.5) / 30), 3000)
    x = np.random.default_rng(4).gamma(2, size=len(weights))
    lower, upper = wilks.fit(x, "gamma", weights=weights, by=np.arange(len(x)) // 30).interval("quantile(0.1)")
    true_value = stats.gamma(2).ppf(0.1)
    assert 0.94 < np.mean((lower <= true_value) & (true_value <= upper)) < 0.985


def test_median_has_the_limits_of_the_sign_test():
    """t(29) times the root of 30 * 30 / 29 is 11.4, so the sign test rejects where 21 of 30 rows are on one side."""
    x = np.sort(np.random.default_rng(5).normal(size=30))
    fit = wilks.fit(x, "laplace", covariance="sandwich")
    interval = fit.interval("loc")
    assert tuple(interval) == approx((x[9], x[20]), abs=1e-3)
    assert [fit.test("loc", limit).pvalue for limit in interval] == approx([0.05, 0.05])


def test_median_regression_covers_with_heteroscedastic_normal_errors():
    x = np.tile(np.linspace(0, 2, 40), 500)
    table = {"x": x, "y": x + (1 + x**2) * np.random.default_rng(6).normal(size=len(x))}
    lower, upper = wilks.fit(
        "y ~ x", "laplace", data=table, by=np.arange(len(x)) // 40, covariance="sandwich"
    ).interval("x")
    assert 0.92 < np.mean((lower <= 1) & (upper >= 1)) < 0.985  # 94%, less two Monte Carlo errors.


def test_median_regression_covers_an_intercept_that_a_few_precise_rows_determine():
    x = np.tile(np.linspace(0.1, 3, 50), 150)
    table = {"x": x, "y": 1 + x + x**2 * np.random.default_rng(6).normal(size=len(x))}
    fit = wilks.fit("y ~ x", "laplace", data=table, by=np.arange(len(x)) // 50, covariance="sandwich")
    lower, upper = fit.interval("Intercept")
    assert np.mean((lower <= 1) & (upper >= 1)) > 0.94


def test_median_regression_with_leverage_has_finite_limits_and_reads_counts_as_rows():
    x, counts = stats.lognorm(1).ppf((np.arange(40) + 0.5) / 40), np.arange(40) % 2 + 1
    y = x + np.random.default_rng(2).normal(size=40)
    counted = wilks.fit("y ~ x", "laplace", data={"x": x, "y": y}, counts=counts, covariance="sandwich")
    repeated = wilks.fit("y ~ x", "laplace", data={"x": x.repeat(counts), "y": y.repeat(counts)}, covariance="sandwich")
    assert np.isfinite(limits := tuple(counted.interval("x"))).all()
    assert limits == approx(tuple(repeated.interval("x")), rel=1e-3)


def test_one_nonregular_group_does_not_fail_the_others():
    levels = (np.arange(60) + 0.5) / 60
    fit = wilks.fit(stats.genextreme(np.array([[-0.1], [0.7]])).ppf(levels), "gev", axis=1, covariance="sandwich")
    assert list(fit.status) == ["ok", "non_regular"]
    assert list(np.isnan(fit.interval("loc").lower)) == [False, True]


def test_scale_covers_when_a_t_becomes_a_normal():
    """A quarter of these fits have df = inf. If it were taken as known, the coverage would be 91.5%."""
    fit = wilks.fit(np.random.default_rng(1).standard_t(4, (1000, 30)), "student_t", axis=1, covariance="sandwich")
    lower, upper = fit.interval("scale")
    assert 0.94 < np.mean((lower <= 1) & (upper >= 1)) < 0.975


def test_limits_at_a_nuisance_boundary_agree_with_tests_and_ignore_the_unit_of_weights():
    x, weights = stats.uniform.ppf(np.linspace(0.02, 0.98, 25)), 1 + np.arange(25) % 3
    fit, rescaled = (wilks.fit(x, "student_t", weights=unit * weights) for unit in (1, 1e4))
    limits = tuple(fit.interval("scale", 0.9))
    assert fit.status == "boundary"
    assert [fit.test("scale", limit).pvalue for limit in limits] == approx([0.1, 0.1])
    assert tuple(rescaled.interval("scale", 0.9)) == approx(limits, rel=1e-3)


def test_probability_beyond_the_estimated_endpoint_has_a_wider_interval_than_the_profile():
    x = stats.genextreme(0.3).rvs(40, random_state=3)
    fit, plain = wilks.fit(x, "gev", covariance="sandwich"), wilks.fit(x, "gev")
    target = f"survival({fit.estimates['loc'] - fit.estimates['scale'] / fit.estimates['shape'] + 0.1})"
    lower, upper = fit.interval(target)
    assert lower == 0 < plain.interval(target, method="profile").upper < upper < 0.2
    assert fit.test(target, upper).pvalue == approx(0.05, abs=0.005)
