"""Intervals, tests and predictions with random effects, against the exact theory of balanced designs."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from pytest import approx
from scipy import integrate, special, stats

import wilks
from wilks.models.mixed import likelihood

matplotlib.use("Agg")
RNG = np.random.default_rng(8)
CLUSTER_COUNT, CLUSTER_SIZE, SD_NAME = 9, 6, "sd(Intercept|g)"
G = np.repeat(np.arange(CLUSTER_COUNT), CLUSTER_SIZE)
EFFECTS = RNG.normal(size=CLUSTER_COUNT)[G] + 0.5 * (G % 3)
TABLE = {"g": G, "arm": G % 3, "y": RNG.normal(EFFECTS), "count": RNG.poisson(np.exp(1 + EFFECTS / 2))}
ROWS = TABLE["y"].reshape(CLUSTER_COUNT, CLUSTER_SIZE)
MEANS = ROWS.mean(1)
VARIANCE_RATIO = CLUSTER_SIZE * MEANS.var(ddof=1) / ROWS.var(1, ddof=1).mean()


@pytest.fixture(scope="module")
def fit():
    return wilks.fit("y ~ (1|g)", "normal", data=TABLE)


@pytest.mark.parametrize("estimator", ["mle", "reml"])
def test_mean_has_the_t_interval_of_the_cluster_means(estimator):
    fit = wilks.fit("y ~ (1|g)", "normal", data=TABLE, estimator=estimator)
    expected = stats.ttest_1samp(MEANS, 0)
    assert tuple(fit.interval("Intercept")) == approx(tuple(expected.confidence_interval()), abs=1e-4)
    assert fit.test("Intercept", 0).pvalue == approx(expected.pvalue, rel=1e-3)
    assert tuple(fit.interval("mean()")) == approx(tuple(fit.interval("Intercept")))


def test_intraclass_correlation_is_near_the_exact_interval(fit):
    ratios = VARIANCE_RATIO / stats.f.ppf([0.975, 0.025], CLUSTER_COUNT - 1, len(G) - CLUSTER_COUNT)
    interval = fit.interval(f"{SD_NAME}**2 / ({SD_NAME}**2 + sigma**2)")
    assert tuple(interval) == approx((ratios - 1) / (ratios + CLUSTER_SIZE - 1), abs=0.005)


def test_anova_is_the_f_test_of_the_cluster_means():
    test = wilks.fit("y ~ C(arm) + (1|g)", "normal", data=TABLE).anova()["C(arm)"]
    assert (test.df, test.pvalue) == (2, approx(stats.f_oneway(*MEANS.reshape(3, 3).T).pvalue, rel=1e-3))


def test_adjusted_joint_test_is_near_the_f_test():
    test = wilks.fit("y ~ C(arm) + (1|g)", "normal", data=TABLE).anova(method="rstar")["C(arm)"]
    assert test.pvalue == approx(stats.f_oneway(*MEANS.reshape(3, 3).T).pvalue, rel=0.15)


def test_likelihood_ratio_test_of_an_sd_uses_the_boundary_mixture(fit):
    independent = wilks.fit("y ~ 1", "normal", data=TABLE)
    test = wilks.lr_test(independent, fit)
    assert test.pvalue == approx(stats.chi2.sf(2 * (fit.loglik - independent.loglik), 1) / 2)
    with pytest.raises(wilks.DataError, match="not nested"):
        wilks.lr_test(fit, wilks.fit("y ~ arm + (1|arm)", "normal", data=TABLE))


def test_likelihood_ratio_test_of_two_sds_uses_the_conservative_mixture():
    table = TABLE | {"h": np.arange(len(G)) % CLUSTER_SIZE}
    test = wilks.lr_test(*(wilks.fit(f"y ~ {terms}", "normal", data=table) for terms in ("1", "(1|g) + (1|h)")))
    assert test.pvalue == approx(stats.chi2.sf(test.statistic, [1, 2]).mean())
    assert "upper bound" in test.notes[0]


def test_intervals_for_levels_cover_when_the_sd_is_often_estimated_as_zero():
    rng, count = np.random.default_rng(2), 300
    effects = rng.normal(0, 0.4, (count, CLUSTER_COUNT))
    table = {"y": rng.normal(effects[:, G]).ravel(), "g": np.tile(G, count), "r": np.arange(count).repeat(len(G))}
    fit = wilks.fit("y ~ (1|g)", "normal", data=table, by="r")
    assert (fit.status == "boundary").mean() > 0.1
    for lower, upper in (
        fit.predict({"g": np.arange(CLUSTER_COUNT)}).interval(),
        fit.random_effects["g"][["lower", "upper"]].to_numpy().T,
    ):
        assert 0.94 < np.mean((lower.ravel() < effects.ravel()) & (effects.ravel() < upper.ravel())) < 0.99


def test_limits_of_a_prediction_do_not_depend_on_the_number_of_rows():
    fit, arms = wilks.fit("y ~ arm + (1|g)", "normal", data=TABLE), np.linspace(0, 2, 301)
    many, few = (np.array(tuple(fit.predict({"arm": rows}).interval())) for rows in (arms, arms[::75]))
    assert many[:, ::75] == approx(few, abs=1e-3)


def test_contrast_between_clusters_is_the_two_sample_t_interval():
    fit = wilks.fit("y ~ x + (1|g)", "normal", data=TABLE | {"x": 1 * (G % 3 == 0)})
    expected = stats.ttest_ind(MEANS[::3], np.delete(MEANS, np.s_[::3])).confidence_interval()
    assert tuple(fit.contrast("mean()", at={"x": 1}, versus={"x": 0})) == approx(tuple(expected), abs=1e-4)
    with pytest.raises(wilks.DataError, match="averaged over the levels of g"):
        fit.contrast("mean()", at={"g": 1}, versus={"g": 0})


def test_contrast_of_counts_averages_over_rows_and_random_slopes():
    rng, x = np.random.default_rng(3), np.tile(np.linspace(-1, 1, CLUSTER_SIZE), CLUSTER_COUNT)
    table = TABLE | {"x": x, "count": rng.poisson(np.exp(2 + EFFECTS / 2 + x * rng.normal(0, 0.6, CLUSTER_COUNT)[G]))}
    fit = wilks.fit("count ~ arm + x + (1 + x||g)", "poisson", data=table)
    intercept, arm, slope, sd, slope_sd = fit.estimates.values()
    expected = np.expm1(arm) * np.exp(intercept + slope * x + (sd**2 + (slope_sd * x) ** 2) / 2).mean()
    assert fit.contrast("mean()", at={"arm": 1}, versus={"arm": 0}, method="wald").estimate == approx(expected)


def test_goodness_of_fit_rejects_skewed_rows(fit):
    skewed = wilks.fit("y ~ (1|g)", "normal", data=TABLE | {"y": EFFECTS + np.exp(2 * (TABLE["y"] - EFFECTS))})
    assert skewed.goodness_of_fit(replicates=199).pvalue < 0.01
    assert fit.goodness_of_fit(replicates=199).pvalue > 0.05


@pytest.mark.parametrize(("kind", "function"), [("cdf", "cdf"), ("survival", "sf"), ("density", "pdf")])
def test_distribution_plot_is_integrated_over_the_effects(fit, kind, function):
    mean, sigma, sd = fit.estimates.values()
    curve = max(fit.plot(kind, band=False).lines, key=lambda line: len(line.get_xdata()))
    expected = getattr(stats.norm(mean, np.hypot(sigma, sd)), function)(curve.get_xdata())
    assert curve.get_ydata() == approx(expected, abs=1e-3)
    plt.close("all")


def test_probability_and_return_level_plots_are_integrated_over_the_effects(fit):
    mean, sigma, sd = fit.estimates.values()
    population = stats.norm(mean, np.hypot(sigma, sd))
    for kind, function in (("probability", population.cdf), ("return_level", lambda t: population.isf(1 / t))):
        curve = max(fit.plot(kind, band=False).lines, key=lambda line: len(line.get_xdata()))
        assert curve.get_ydata() == approx(function(curve.get_xdata()), abs=2e-3)
        plt.close("all")


def test_overdispersed_counts_have_the_intervals_of_the_counts_they_are_multiples_of():
    rng, cluster_count = np.random.default_rng(5), 12
    g, x = np.repeat(np.arange(cluster_count), 60), rng.normal(size=60 * cluster_count)
    counts = rng.poisson(np.exp(1 + 0.2 * x + 0.3 * (g % 2) + rng.normal(0, 0.2, cluster_count)[g]))
    table = {"g": g, "x": x, "arm": g % 2, "z": np.arange(len(g)) % 3}
    formula = "y ~ x + arm + C(z) + (1|g)"
    expected, actual = (wilks.fit(formula, "poisson", data=table | {"y": k * counts}) for k in (1, 4))
    assert "overdispersed" in actual.notes[0]
    for name in ("x", "arm", SD_NAME):
        interval, (lower, upper) = actual.interval(name), expected.interval(name, method="rstar")
        assert interval.method == "quasi"
        assert tuple(interval) == approx((lower, upper), abs=0.06 * (upper - lower))
        assert actual.test(name, interval.upper).pvalue == approx(0.05, rel=1e-2)
    assert actual.anova()["C(z)"].pvalue == approx(expected.anova()["C(z)"].pvalue, abs=0.05)
    limits = [each.random_effects["g"][["lower", "upper"]].to_numpy() for each in (actual, expected)]
    assert np.diff(limits[0]).mean() == approx(np.diff(limits[1]).mean(), rel=0.1)
    at = {"g": 0, "x": 0, "arm": 0, "z": 0}
    assert tuple(actual.interval("mean() / 4", at=at)) == approx(tuple(expected.interval("mean()", at=at)), rel=0.04)
    assert tuple(actual.predict(at).interval()) == approx(tuple(actual.interval("mean()", at=at)))
    tests = [
        wilks.lr_test(wilks.fit("y ~ x + arm + C(z)", "poisson", data=table | {"y": k * counts}), each)
        for k, each in ((4, actual), (1, expected))
    ]
    assert np.log(tests[0].pvalue) == approx(np.log(tests[1].pvalue), rel=0.2)


def test_effects_and_predictions_are_the_shrunken_means(fit):
    mean, sigma, sd = fit.estimates.values()
    reliability = sd**2 / (sd**2 + sigma**2 / CLUSTER_SIZE)
    effects = fit.random_effects["g"]
    assert effects["mode"].tolist() == approx(reliability * (MEANS - mean))
    assert effects["sd"].tolist() == approx([sd * np.sqrt(1 - reliability)] * CLUSTER_COUNT)
    assert fit.predict().value == approx(mean + effects["mode"].to_numpy()[G])
    prediction = fit.predict({"g": [2, 99]})
    assert prediction.value == approx([mean + effects["mode"][2], mean])
    assert "1 conditional on the fitted level of g" in " ".join(str(prediction).split())
    assert tuple(fit.interval("mean()", at={"g": 2})) == approx(np.array(tuple(prediction.interval()))[:, 0])
    with pytest.raises(wilks.DataError, match="99 is not a fitted level of g"):
        fit.estimate("mean()", at={"g": 99})


def test_nested_predictions_allow_for_the_covariance_of_their_effects(monkeypatch):
    monkeypatch.setattr(likelihood, "_VARIANCE_INFLATION", 1e-12)
    inner = np.arange(len(G)) // 2
    fit = wilks.fit("y ~ (1|g/inner)", "normal", data=TABLE | {"y": TABLE["y"] + np.sin(inner), "inner": inner})
    _, sigma, outer_sd, inner_sd = fit.estimates.values()
    prior = outer_sd**2 * (G[:, None] == G) + inner_sd**2 * (inner[:, None] == inner)
    variances = np.diag(prior - prior @ np.linalg.solve(prior + sigma**2 * np.eye(len(G)), prior))
    assert fit.predict().se.min() == approx(np.sqrt(variances[0]), rel=0.05)


def test_population_targets_of_a_normal_response_have_the_total_variance(fit):
    mean, sigma, sd = fit.estimates.values()
    population = stats.norm(mean, np.hypot(sigma, sd))
    expected = {"quantile(0.9)": population.ppf(0.9), "sd()": population.std(), "cdf(1)": population.cdf(1)}
    expected["tail_mean(0.9)"] = population.expect(lb=population.ppf(0.9), conditional=True)
    assert {target: fit.estimate(target).value for target in expected} == approx(expected)
    closed_form = f"Intercept + {special.ndtri(0.9)} * sqrt(sigma**2 + {SD_NAME}**2)"
    assert tuple(fit.interval("quantile(0.9)")) == approx(tuple(fit.interval(closed_form)), rel=1e-4)


def test_population_targets_of_counts_are_integrals():
    fit = wilks.fit("count ~ (1|g)", "poisson", data=TABLE)
    mean, sd = fit.estimates.values()

    def compute_cdf(count):
        return integrate.quad(lambda u: stats.norm.pdf(u) * special.pdtr(count, np.exp(mean + sd * u)), -9, 9)[0]

    assert fit.estimate("mean()").value == approx(np.exp(mean + sd**2 / 2))
    assert fit.estimate("cdf(3)").value == approx(compute_cdf(3))
    quantile = fit.estimate("quantile(0.9)").value
    assert compute_cdf(quantile - 1) < 0.9 <= compute_cdf(quantile)


@pytest.mark.parametrize("level", [0, 99], ids=["fitted level", "new level"])
def test_prediction_interval_covers_a_new_observation(level):
    rng, count = np.random.default_rng(0), 600
    effects = rng.normal(0, 0.6, (count, 100))
    table = {"y": rng.normal(effects[:, G]).ravel(), "g": np.tile(G, count), "r": np.arange(count).repeat(len(G))}
    lower, upper = wilks.fit("y ~ (1|g)", "normal", data=table, by="r").predict({"g": [level]}).prediction_interval()
    mean = effects[:, level, None]
    assert 0.94 < (special.ndtr(upper - mean) - special.ndtr(lower - mean)).mean() < 0.97


def test_default_interval_of_an_sd_covers_when_its_estimate_is_often_zero():
    y = np.random.default_rng(1).normal(size=(8, 10))
    y = y - y.mean(1)[:, None] + np.linspace(-0.8, 0.8, 8)[:, None]
    fit = wilks.fit("y ~ (1|g)", "normal", data={"y": y.ravel(), "g": np.arange(80) // 10})
    result = fit.coverage(SD_NAME, replicates=1000)
    assert 0.93 < result.coverage < 0.985


@pytest.mark.parametrize("kind", ["fit", "effects", "residuals", "qq"])
def test_plots_show_every_level_or_row(fit, kind):

    ax = fit.plot(kind)
    sizes = [len(line.get_xdata()) for line in ax.lines] + [len(each.get_offsets()) for each in ax.collections]
    assert (len(G) if kind in ("residuals", "qq") else CLUSTER_COUNT) in sizes
    plt.close("all")


def test_meta_analysis_with_equal_errors_has_the_t_intervals():
    table = {"y": MEANS, "study": np.arange(CLUSTER_COUNT), "se": np.full(CLUSTER_COUNT, 0.3)}
    fit = wilks.fit("y ~ (1|study)", "normal", data=table, fixed={"sigma": "se"})
    assert fit.estimates["sd(Intercept|study)"] ** 2 == approx(MEANS.var() - 0.09)
    assert tuple(fit.interval("Intercept")) == approx(
        tuple(stats.ttest_1samp(MEANS, 0).confidence_interval()), abs=1e-4
    )
    new_sd = np.sqrt(MEANS.var(ddof=1) * (1 + 1 / CLUSTER_COUNT) - 0.09)
    upper = stats.t.ppf(0.975, CLUSTER_COUNT - 2, MEANS.mean(), new_sd)
    assert f"to {upper:.4g}." in str(fit)
    assert fit.estimate("sd()", at={"se": 0.5}).value ** 2 == approx(MEANS.var() - 0.09 + 0.25)
    assert "new study" in [label.get_text() for label in fit.plot("forest").get_yticklabels()]
    plt.close("all")


def test_power_of_a_cluster_trial_is_that_of_the_t_test_of_cluster_means():
    pair = {"g": np.repeat([0, 1], 5), "x": np.repeat([0, 1], 5)}
    values = {"Intercept": 0, "x": 1.5, "sigma": 1, SD_NAME: 1}
    result = wilks.power("normal", values, 60, "x", formula="~ x + (1|g)", data=pair, replicates=1000)
    expected = stats.nct.sf(stats.t.ppf(0.975, 10), 10, 1.5 / np.sqrt(1.2 * 2 / 6))
    assert result.power == approx(expected, abs=3 * result.mc_se)
