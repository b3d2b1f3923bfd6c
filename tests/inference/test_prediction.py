"""Predictions against statsmodels and pivots. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.genmod.families import Binomial, Poisson

import wilks

NEW_ROWS = pd.DataFrame(
    {"x": [-1.0, 0.5, 3.0], "site": ["b", "a", "b"], "hours": [1.0, 2.0, 3.0], "attempts": [5, 1, 9]}
)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(7)
    x, hours, attempts = rng.normal(size=24), rng.uniform(1, 4, 24), rng.integers(2, 9, 24)
    responses = {
        "y": x + rng.normal(size=24),
        "n": rng.poisson(hours * np.exp(x / 2)),
        "successes": rng.binomial(attempts, 0.4),
    }
    return pd.DataFrame({"x": x, "site": rng.choice(["a", "b"], 24), "hours": hours, "attempts": attempts, **responses})


def test_the_normal_linear_model_is_exact(table):
    actual = wilks.fit("y ~ x + site", "normal", data=table).predict(NEW_ROWS).to_frame(0.9, new_observation=True)
    peer = smf.ols("y ~ x + site", table).fit().get_prediction(NEW_ROWS).summary_frame(alpha=0.1)
    columns = ["value", "lower", "upper", "new_lower", "new_upper"]
    np.testing.assert_allclose(actual[columns], peer.drop(columns="mean_se"), rtol=1e-8)
    assert set(actual.method) == {"exact"}


def test_a_plain_lognormal_sample(table):
    limits = wilks.fit(np.exp(table.y), "lognormal").predict().prediction_interval()
    expected = stats.t.interval(0.95, 23, table.y.mean(), table.y.std() * np.sqrt(1 + 1 / 24))
    assert tuple(limits) == pytest.approx(np.exp(expected))


def test_offsets_are_read_from_the_new_rows(table):
    fit = wilks.fit("n ~ x", "poisson", data=table, offset="log(hours)")
    model = smf.glm("n ~ x", table, family=Poisson(), offset=np.log(table.hours)).fit()
    peer = model.get_prediction(NEW_ROWS, offset=np.log(NEW_ROWS.hours)).summary_frame()
    np.testing.assert_allclose(fit.predict(NEW_ROWS).to_frame(method="wald").iloc[:, :4], peer, rtol=1e-5)
    assert fit.predict(NEW_ROWS).interval().upper[2] == pytest.approx(
        fit.interval("mean()", at={"x": 3, "hours": 3}).upper
    )
    with pytest.raises(wilks.DataError, match="hours"):
        fit.predict({"x": 1.0})


def test_trials_are_read_from_the_new_rows(table):
    fit = wilks.fit("successes ~ x", "binomial", data=table, trials="attempts")
    p = smf.glm("successes + I(attempts - successes) ~ x", table, family=Binomial()).fit().predict(NEW_ROWS)
    np.testing.assert_allclose(fit.predict(NEW_ROWS).value, p * NEW_ROWS.attempts, rtol=1e-6)
    np.testing.assert_allclose(fit.predict({"x": NEW_ROWS.x}, "p").value, p, rtol=1e-6)
    lower, upper = fit.predict(NEW_ROWS).prediction_interval()
    assert (
        stats.binom.cdf(upper, NEW_ROWS.attempts, p) - stats.binom.cdf(lower - 1, NEW_ROWS.attempts, p) >= 0.95
    ).all()
    assert (upper <= NEW_ROWS.attempts).all()


def test_groups(table):
    data = table.assign(y=table.y.where(table.index != 3))
    fit = wilks.fit("y ~ x", "normal", data=data, by="site")
    peer = smf.ols("y ~ x * site", data).fit()
    np.testing.assert_allclose(fit.predict(NEW_ROWS).value, peer.predict(NEW_ROWS))
    np.testing.assert_allclose(fit.predict(NEW_ROWS[["x"]]).value[1], peer.predict(NEW_ROWS.assign(site="b")))
    pd.testing.assert_series_equal(fit.predict().to_frame().value, peer.fittedvalues, check_names=False)


def test_design_matrix_fit_predicts_from_a_matrix(table):
    fit = wilks.fit(table.y, "normal", design=np.column_stack([np.ones(24), table.x]))
    assert fit.predict([[1, 2], [1, 0]]).value == pytest.approx(np.polyval(np.polyfit(table.x, table.y, 1), [2, 0]))


def test_calibration_finds_the_pivot_of_the_exponential():
    x = np.random.default_rng(8).exponential(3, 6)
    limits = wilks.fit(x, "exponential").predict().prediction_interval(replicates=20_000)
    # A new value over the mean is F(2, 2n). The tolerance is four Monte Carlo errors of the upper tail.
    sd = np.exp(-stats.f.ppf(0.975, 2, 12) * stats.gamma.rvs(6, scale=1 / 6, size=2000, random_state=0)).std()
    tails = stats.f.cdf(np.array(tuple(limits)) / x.mean(), 2, 12)
    assert tails == pytest.approx([0.025, 0.975], abs=4 * sd / np.sqrt(20_000))


def test_large_sample_limits_include_the_error_of_the_predictor():
    rng = np.random.default_rng(9)
    x = rng.normal(size=2000)
    data = {"x": x, "y": x + rng.normal(size=2000), "observed": np.arange(2000) > 0}
    far = wilks.fit("y ~ x", "normal", data=data, event="observed").predict({"x": 30.0})
    expected = (
        smf.ols("y ~ x", pd.DataFrame(data)).fit().get_prediction(pd.DataFrame({"x": [30.0]})).conf_int(obs=True)[0]
    )
    limits = far.prediction_interval()
    assert limits.upper - limits.lower == pytest.approx(np.ptp(expected), rel=0.005)


def test_quantiles_and_their_summary(table):
    fit = wilks.fit("hours ~ x", "weibull", data=table)
    a, b, shape = fit.estimates.values()
    result = fit.predict(NEW_ROWS, "quantile(0.1)")
    np.testing.assert_allclose(result, stats.weibull_min.ppf(0.1, shape, scale=np.exp(a + b * NEW_ROWS.x)))
    assert "rstar" in repr(result)


def test_limits_extend_beyond_an_estimated_endpoint():
    x = np.random.default_rng(1).uniform(1, 3, 8)
    # A new value is over the maximum by t ranges with probability (1 + t) ** (1 - n) / (n + 1).
    distance = np.ptp(x) * ((9 * 0.025) ** (-1 / 7) - 1)
    limits = wilks.fit(x, "uniform").predict().prediction_interval(replicates=20_000)
    assert (x.min() - limits.lower, limits.upper - x.max()) == pytest.approx((distance, distance), rel=0.05)


def test_large_sample_limits_extend_beyond_an_estimated_endpoint():
    x = np.random.default_rng(1).uniform(1, 3, 400)
    assert wilks.fit(x, "uniform").predict().prediction_interval(0.999, replicates=200).upper > x.max()


def test_limits_stay_in_the_range_of_the_family():
    lower, upper = wilks.fit([6.5, 5.9, 9.4], "pareto").predict().prediction_interval(0.999)
    assert 0 <= lower < 5.9
    assert upper > 9.4


def test_many_rows_with_no_successes_keep_an_upper_limit():
    trials = np.resize([3, 4, 5], 300)
    result = wilks.fit(0 * trials, "binomial", trials=trials).predict()
    assert not result.value.any()
    np.testing.assert_allclose(result.interval().upper, trials * (1 - 0.025 ** (1 / trials.sum())))
    with pytest.raises(wilks.NonRegularError, match="no standard error"):
        result.interval(method="wald")


def test_nonmonotone_target_has_its_range_over_the_exact_interval(table):
    low, high = stats.ttest_1samp(table.y, 0).confidence_interval()
    result = wilks.fit(table.y, "normal").predict(target=f"(mu - {0.85 * low + 0.15 * high})**2").interval()
    assert np.ravel(tuple(result)) == pytest.approx([0, (0.85 * (high - low)) ** 2])
    assert result.lower == pytest.approx(0, abs=1e-9)


def test_a_count_that_overflows_has_infinite_limits(table):
    result = wilks.fit("n ~ x", "poisson", data=table).predict({"x": [1e6]}).prediction_interval()
    assert result.upper[0] == np.inf


@pytest.mark.parametrize("options", [{"rng": -1}, {"rng": "a"}, {"replicates": 2.5}, {"replicates": 10**12}])
def test_bad_options_of_the_simulation_are_named(table, options):
    with pytest.raises(wilks.DataError, match=next(iter(options))):
        wilks.fit(table.hours, "weibull").predict().prediction_interval(**options)


def test_frame_has_a_group_column(table):
    frame = wilks.fit("y ~ x", "normal", data=table, by="site").predict({"x": [0, 1]}).to_frame()
    assert list(frame.group) == ["a", "a", "b", "b"]
    assert frame.value[2] == pytest.approx(smf.ols("y ~ x", table[table.site == "b"]).fit().params["Intercept"])


def test_large_uniform_sample_predicts_its_central_quantiles():
    values = np.linspace(0, 1, 1000)
    interval = wilks.fit([values, 2 * values], "uniform", axis=1).predict().prediction_interval(0.9)
    np.testing.assert_allclose([interval.lower, interval.upper], [[0.05, 0.1], [0.95, 1.9]], atol=1e-6)
    with pytest.raises(wilks.NonRegularError, match="without weights="):
        wilks.fit(values[::50], "uniform", covariance="sandwich").predict().prediction_interval()
