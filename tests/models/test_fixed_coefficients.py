"""Fixed coefficients of further parameters, levels and components, against likelihoods written with SciPy."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import wilks
from wilks.cli.main import main

ROW_COUNT = 160
NEW_ROWS = {"x": np.array([3.5, 5.0, 6.5]), "z": np.array([-1.0, 0.0, 2.0])}


def simulate_table():
    rng = np.random.default_rng(0)
    x, z = rng.normal(5, 1, ROW_COUNT), rng.normal(size=ROW_COUNT)
    log_odds = np.array([0 * x, -3 + 0.6 * x, 2 - 0.4 * x + 0.5 * z])
    return {
        "x": x,
        "z": z,
        "y": 1 + 2 * x + np.exp(-1.5 + 0.3 * x + 0.2 * z) * rng.normal(size=ROW_COUNT),
        "choice": (log_odds + rng.gumbel(size=log_odds.shape)).argmax(0),
        "mixed": np.where(rng.random(ROW_COUNT) < 0.4, 2 - x, 1 + 0.5 * x) + 0.7 * rng.normal(size=ROW_COUNT),
        "half": np.arange(ROW_COUNT) % 2,
    }


TABLE = simulate_table()


def compute_predictor(values, prefix, table):
    return values[f"{prefix}Intercept"] + sum(values.get(prefix + name, 0.0) * table[name] for name in ("x", "z"))


def compute_normal_log_density(values, table, response):
    mu, log_sigma = (compute_predictor(values, prefix, table) for prefix in ("", "sigma~"))
    return stats.norm.logpdf(response, mu, np.exp(log_sigma))


def compute_categorical_log_density(values, table, response):
    log_odds = np.array([0 * table["x"], *(compute_predictor(values, f"{level}~", table) for level in (1, 2))])
    return special.log_softmax(log_odds, 0)[response, np.arange(log_odds.shape[1])]


def compute_mixture_log_density(values, table, response):
    first, second = (
        stats.norm.pdf(response, compute_predictor(values, f"mu_{k}~", table), values[f"sigma_{k}"]) for k in (1, 2)
    )
    return np.log(values["weight_1"] * first + (1 - values["weight_1"]) * second)


NORMAL = {"response": "y ~ x", "family": "normal", "predictors": {"sigma": "~ x + z"}}
CATEGORICAL = {"response": "choice ~ x + z", "family": "categorical"}
MIXTURE = {"response": "mixed ~ x", "family": wilks.mixture(["normal", "normal"])}
CASES = {
    "sigma slope": (NORMAL, {"sigma~x": 0.35}, compute_normal_log_density),
    "sigma intercept and mu slope": (NORMAL, {"sigma~Intercept": -1.2, "x": 2.1}, compute_normal_log_density),
    "first level": (CATEGORICAL, {"1~x": 0.5}, compute_categorical_log_density),
    "two levels": (CATEGORICAL, {"1~z": -0.1, "2~x": -0.3}, compute_categorical_log_density),
    "component": (MIXTURE, {"mu_1~x": -0.9}, compute_mixture_log_density),
}


@cache
def fit_case(case):
    options, fixed, _ = CASES[case]
    return wilks.fit(**options, data=TABLE, fixed=fixed)


def maximize_with_scipy(case, start, constraints):
    """Return the estimates and the log-likelihood, with `constraints` in addition to the case's fixed values."""
    options, fixed, compute_log_density = CASES[case]
    names, response = [name for name in start if name not in constraints], TABLE[options["response"].split()[0]]

    def compute_negative_loglik(point):
        values = dict(zip(names, point, strict=True)) | fixed | constraints
        with np.errstate(all="ignore"):
            return np.nan_to_num(-compute_log_density(values, TABLE, response).sum(), nan=1e10, posinf=1e10)

    result = optimize.minimize(compute_negative_loglik, [0.99 * start[name] for name in names])
    return dict(zip(names, result.x, strict=True)), -result.fun


@pytest.mark.parametrize("case", CASES)
def test_estimates_and_profile_limits_match_scipy(case):
    fit = fit_case(case)
    estimates, loglik = maximize_with_scipy(case, fit.estimates, {})
    assert dict(fit.estimates) == pytest.approx(estimates, abs=1e-4)
    assert fit.loglik == pytest.approx(loglik)
    name = next(name for name in fit.names if "~" in name)
    profile = maximize_with_scipy(case, estimates, {name: fit.interval(name, method="profile").upper})[1]
    assert 2 * (loglik - profile) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_predictions_include_the_fixed_terms(case):
    fit, (_, fixed, compute_log_density) = fit_case(case), CASES[case]
    values, target = {**fit.estimates, **fixed}, "probability(1)" if "level" in case else "density(1)"
    expected = np.exp(compute_log_density(values, NEW_ROWS, 1))
    assert fit.predict(NEW_ROWS, target).value == pytest.approx(expected)
    assert fit.predict(target=target).value == pytest.approx(np.exp(compute_log_density(values, TABLE, 1)))
    first, second = (np.exp(compute_log_density(values, TABLE | {"x": np.full(ROW_COUNT, x)}, 1)) for x in (1, 0))
    contrast = fit.contrast(target, {"x": 1}, {"x": 0}, method="wald")
    assert contrast.estimate == pytest.approx(first.mean() - second.mean())


@pytest.mark.parametrize("case", CASES)
def test_likelihood_ratio_against_the_free_fit(case):
    fit, (options, fixed, _) = fit_case(case), CASES[case]
    free = wilks.fit(**options, data=TABLE)
    test = wilks.lr_test(fit, free)
    assert (test.statistic, test.df) == (pytest.approx(2 * (free.loglik - fit.loglik)), len(fixed))
    assert test.pvalue == pytest.approx(free.test(list(fixed), list(fixed.values())).pvalue, rel=1e-3)


def test_fits_with_different_fixed_values_are_not_nested():
    smaller = wilks.fit(**NORMAL, data=TABLE, fixed={"sigma~x": 0.1, "sigma~z": 0.2})
    with pytest.raises(wilks.DataError, match="not nested"):
        wilks.lr_test(smaller, fit_case("sigma slope"))


def test_anova_tests_the_free_coefficients_of_a_term_in_all_levels():
    fit = fit_case("first level")
    tests = fit.anova(method="profile")
    assert {term: test.df for term, test in tests.items()} == {"x": 1, "z": 2}
    loglik = maximize_with_scipy("first level", fit.estimates, {"1~z": 0, "2~z": 0})[1]
    assert tests["z"].statistic == pytest.approx(2 * (fit.loglik - loglik), abs=1e-5)


def test_fixed_coefficient_identifies_its_component_in_any_order():
    swapped = wilks.fit(**MIXTURE, data=TABLE, fixed={"mu_2~x": -0.9})
    assert swapped.loglik == pytest.approx(fit_case("component").loglik)
    assert swapped.estimates["mu_1~x"] == pytest.approx(fit_case("component").estimates["mu_2~x"], abs=1e-5)


def test_component_with_its_own_formula_is_not_ordered_by_median():
    first, second = (wilks.fit(**MIXTURE, data=TABLE, predictors={f"sigma_{k}": "~ z"}) for k in (1, 2))
    assert first.loglik == pytest.approx(second.loglik)
    assert first.estimates["sigma_1~z"] == pytest.approx(second.estimates["sigma_2~z"], abs=1e-5)


def test_level_coefficient_can_be_fixed_without_a_main_formula():
    predictors = dict.fromkeys("12", "~ x + z")
    fit = wilks.fit("choice", "categorical", data=TABLE, predictors=predictors, fixed={"1~x": 0.5})
    assert dict(fit.estimates) == pytest.approx(dict(fit_case("first level").estimates), abs=1e-6)


def test_groups_equal_separate_fits():
    grouped = wilks.fit(**NORMAL, data=TABLE, fixed={"sigma~x": 0.35}, by="half")
    single = wilks.fit(**NORMAL, data={name: column[1::2] for name, column in TABLE.items()}, fixed={"sigma~x": 0.35})
    assert np.array(tuple(grouped.interval("sigma~z")))[:, 1] == pytest.approx(tuple(single.interval("sigma~z")))
    assert grouped.predict(NEW_ROWS, "sd()").value[1] == pytest.approx(single.predict(NEW_ROWS, "sd()").value)


def test_command_saves_a_fit_with_a_fixed_coefficient(tmp_path, capsys):
    pd.DataFrame(TABLE).to_csv(data_path := tmp_path / "rows.csv", index=False)
    options = ["--predictor", "sigma ~ x + z", "--fixed", "sigma~x=0.35", "--save", str(tmp_path / "fit.wilks")]
    assert main(["fit", str(data_path), "y ~ x", "--family", "normal", *options, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["fixed"] == {"sigma~x": 0.35}
    loaded, expected = wilks.load(tmp_path / "fit.wilks"), fit_case("sigma slope")
    assert loaded.predict(NEW_ROWS, "sd()").value == pytest.approx(expected.predict(NEW_ROWS, "sd()").value)
    assert "Fixed: sigma~x = 0.35" in loaded.summary()


@pytest.mark.parametrize(
    ("options", "fixed", "message"),
    [
        (NORMAL, {"sigma~w": 1}, "'sigma~w'"),
        (NORMAL, {"sigma~x": np.inf}, "value of sigma~x in fixed= must be one finite number"),
        (
            NORMAL,
            dict.fromkeys(["sigma~Intercept", "sigma~x", "sigma~z"], 1),
            "every coefficient of the formula for sigma",
        ),
        (MIXTURE, {"mu_3~x": 1}, "'mu_3~x', which is neither a parameter nor a coefficient"),
    ],
)
def test_invalid_coefficients_are_named_in_full(options, fixed, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit(**options, data=TABLE, fixed=fixed)
