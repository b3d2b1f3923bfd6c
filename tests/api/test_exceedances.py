"""Peaks over a threshold."""

import json
import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import wilks
from wilks.cli.main import main
from wilks.output.plots.kinds import build_plot

DAILY = stats.genpareto.rvs(0.15, scale=5, size=3650, random_state=np.random.default_rng(1))
EXCESS = DAILY[DAILY > 20] - 20
PROBABILITY = len(EXCESS) / len(DAILY)
OPTIONS = {"threshold": 20, "rows_per_period": 365}


@pytest.fixture(scope="module")
def fit():
    return wilks.fit(DAILY, "gpd", **OPTIONS)


@pytest.mark.parametrize(
    ("family", "reference"), [("gpd", stats.genpareto), ("exponential", stats.expon), ("gamma", stats.gamma)]
)
def test_targets_are_on_the_scale_of_the_data(family, reference):
    fit, excess = wilks.fit(DAILY, family, **OPTIONS), reference(*reference.fit(EXCESS, floc=0))
    expected = {
        "exceedance": PROBABILITY,
        "return_level(50)": 20 + excess.isf(1 / (50 * 365 * PROBABILITY)),
        "quantile(0.999)": 20 + excess.isf(0.001 / PROBABILITY),
        "survival(45)": PROBABILITY * excess.sf(25),
    }
    assert {target: fit.estimate(target).value for target in expected} == approx(expected, rel=1e-3)


def test_profile_interval_includes_the_uncertainty_of_the_rate():
    def compute_loglik(probability, mean):
        return stats.binom.logpmf(len(EXCESS), len(DAILY), probability) + stats.expon.logpdf(EXCESS, scale=mean).sum()

    for limit in wilks.fit(DAILY, "exponential", **OPTIONS).interval("return_level(1)", method="profile"):
        minimum = optimize.minimize_scalar(
            lambda p, limit=limit: -compute_loglik(p, (limit - 20) / np.log(365 * p)), bounds=(0.02, 0.08)
        )
        assert 2 * (compute_loglik(PROBABILITY, EXCESS.mean()) + minimum.fun) == approx(3.8415, abs=1e-3)


def test_expected_information_counts_the_atom():
    fit = wilks.fit(DAILY, "exponential", **OPTIONS)
    for name, error in ("exceedance", np.sqrt(PROBABILITY * (1 - PROBABILITY) / len(DAILY))), ("rate", fit.se["rate"]):
        lower, upper = fit.interval(name, method="wald", information="expected")
        assert upper - lower == approx(2 * stats.norm.ppf(0.975) * error, rel=1e-5)


@pytest.mark.parametrize("target", ["return_level(0.05)", "median()", "mean()", "cdf(3)", "1 + quantile(0.9)"])
def test_targets_below_the_threshold_are_refused(fit, target):
    with pytest.raises(wilks.DataError, match="threshold=20"):
        fit.interval(target)


def test_level_that_may_be_below_the_threshold_has_no_lower_limit(fit):
    shortest_period = 1 / (365 * fit.interval("exceedance").lower)
    assert fit.interval(f"return_level({0.99 * shortest_period})").lower == -np.inf
    assert 20 < fit.interval(f"return_level({1.01 * shortest_period})").lower < 20.2


def test_groups_are_independent(fit):
    grouped = wilks.fit(np.stack([DAILY, DAILY * 0.7]), "gpd", axis=1, **OPTIONS)
    assert np.array(tuple(grouped.interval("return_level(10)")))[:, 0] == approx(
        tuple(fit.interval("return_level(10)"))
    )
    assert np.isnan(grouped.estimate("return_level(0.1)").value).tolist() == [False, True]


def test_censoring_equals_that_of_the_excesses():
    fit = wilks.fit(wilks.between(np.floor(DAILY), np.floor(DAILY) + 1), "gpd", **OPTIONS)
    expected = wilks.fit(wilks.between(np.floor(EXCESS), np.floor(EXCESS) + 1), "gpd").estimates
    assert dict(fit.estimates) == approx({**expected, "exceedance": PROBABILITY}, rel=1e-4)


def test_regression_factorizes():
    year = np.linspace(0, 1, len(DAILY))
    table = {"rain": DAILY, "year": year, "is_exceedance": 1 * (DAILY > 20)}
    fit = wilks.fit("rain ~ year", "gpd", data=table, predictors={"exceedance": "~ year"}, **OPTIONS)
    excess_fit = wilks.fit("rain ~ year", "gpd", data={"rain": EXCESS, "year": year[DAILY > 20]})
    assert fit.loglik == approx(excess_fit.loglik + wilks.fit("is_exceedance ~ year", "bernoulli", data=table).loglik)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("normal", OPTIONS, "support starts at 0"),
        ("gpd", {"rows_per_period": 365}, "needs threshold="),
        ("gpd", {"threshold": 1e4}, "No row exceeds"),
        ("gpd", {"threshold": np.nan}, "finite number"),
        ("gpd", {"threshold": 20, "rows_per_period": 0}, "positive"),
        ("gpd", {"threshold": 20, "truncate": (0, None)}, "truncate="),
        ("gpd", {"threshold": 20, "estimator": "spacing"}, "estimator="),
        ("gpd", {"threshold": 20, "event": DAILY > 1}, "contains threshold=20"),
    ],
)
def test_invalid_options(family, options, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit(DAILY, family, **options)


@pytest.mark.parametrize("family", ["gpd", "exponential"])
def test_pickling_and_saving(family, tmp_path):
    fit = wilks.fit(DAILY, family, **OPTIONS)
    for restored in pickle.loads(pickle.dumps(fit)), wilks.load(fit.save(tmp_path / "fit.wilks")):
        assert tuple(restored.interval("return_level(10)")) == approx(tuple(fit.interval("return_level(10)")))


def test_goodness_of_fit_uses_the_excesses(fit):
    expected = wilks.fit(EXCESS, "gpd").goodness_of_fit(rng=0, replicates=99)
    assert fit.goodness_of_fit(rng=0, replicates=99).statistic == approx(expected.statistic)


def test_threshold_plot_shows_the_refitted_shapes(fit):
    estimates = build_plot(fit, "threshold", thresholds=[12, 25]).marks[-1]
    assert estimates.y == approx([stats.genpareto.fit(DAILY[u < DAILY] - u, floc=0)[0] for u in (12, 25)], abs=1e-3)


def test_return_level_plot_is_in_periods(fit):
    points, curve, band = build_plot(fit, "return_level", longest=100).marks
    assert (len(points.x), points.x[-1]) == approx((len(EXCESS), 20))
    assert curve.y[-1] == approx(fit.estimate("return_level(100)").value)
    assert band.y[-1] == approx(fit.interval("return_level(100)").lower, rel=1e-3)


def test_command(fit, tmp_path, capsys):
    np.savetxt(path := tmp_path / "rain.csv", DAILY, header="rain", comments="")
    main(["fit", str(path), "rain", "-f", "gpd", "--threshold", "20", "--rows-per-period", "365", "--json"])
    assert "365 rows" in json.loads(capsys.readouterr().out)["notes"][0]


def test_goodness_of_fit_rejects_a_parameter_fixed_by_row():
    fit = wilks.fit(DAILY, "gamma", fixed={"shape": np.ones(len(DAILY))}, **OPTIONS)
    with pytest.raises(wilks.DataError, match="fixed= by row"):
        fit.goodness_of_fit()
