"""The contract of the ordinal and categorical families, whose parameters depend on the response's levels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from catalog_examples import assert_is_maximum
from pytest import approx
from scipy import special, stats

import wilks

LATENT = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
LEVELS = ["low", "mid", "very high"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(4)
    x, arm = rng.normal(size=90), np.tile(["a", "b"], 45)
    index = np.digitize(x + (arm == "b") + rng.logistic(size=90), [-0.5, 1.2])
    return pd.DataFrame({"x": x, "arm": arm, "index": index, "y": np.array(LEVELS)[index]})


@pytest.mark.parametrize("link", LATENT)
def test_an_ordinal_fit_is_the_maximum_of_the_cumulative_link_likelihood(table, link):
    def compute_loglik(x, cut1, cut2, **effects):
        loc, cuts = x * table.x + effects["arm[T.b]"] * (table.arm == "b"), np.array([-np.inf, cut1, cut2, np.inf])
        index = table["index"].to_numpy()
        return np.log(LATENT[link].cdf(cuts[index + 1] - loc) - LATENT[link].cdf(cuts[index] - loc)).sum()

    assert_is_maximum(wilks.fit("y ~ x + arm", "ordinal", data=table, link=link), compute_loglik)


def test_a_categorical_fit_is_the_maximum_of_the_multinomial_logit_likelihood(table):
    def compute_loglik(**values):
        log_odds = [0 * table.x, *(values[f"{k}~Intercept"] + values[f"{k}~x"] * table.x for k in LEVELS[1:])]
        return special.log_softmax(np.array(log_odds), axis=0)[table["index"], np.arange(90)].sum()

    fit = wilks.fit("y ~ x", "categorical", data=table)
    assert_is_maximum(fit, compute_loglik)
    test = pickle.loads(pickle.dumps(fit)).anova()["x"]
    counts = np.bincount(table["index"])
    assert (test.df, test.statistic) == (2, approx(2 * (fit.loglik - counts @ np.log(counts / 90))))


@pytest.mark.parametrize("family", ["ordinal", "categorical"])
def test_two_levels_are_a_logistic_regression(table, family):
    table = table.assign(z=(table["index"] > 0) * 1)
    fit, logistic = (wilks.fit("z ~ x", name, data=table) for name in (family, "bernoulli"))
    slope = "x" if family == "ordinal" else "1~x"
    assert fit.loglik == approx(logistic.loglik)
    assert tuple(fit.interval(slope, method="rstar")) == approx(tuple(logistic.interval("x", method="rstar")), rel=1e-5)


@pytest.mark.parametrize("family", ["ordinal", "categorical"])
def test_without_covariates_the_probabilities_are_the_proportions(family):
    fit = wilks.fit(["c", "x", "b", "unused"], family, counts=[2, 5, 3, 0])
    for level, p in {"b": 0.3, "c": 0.2, "x": 0.5}.items():
        estimate = fit.estimate(f"probability('{level}')")
        assert (estimate.value, estimate.se) == approx((p, (p * (1 - p) / 10) ** 0.5))
    draws = fit.family.sample(fit.estimates, 20_000, rng=1)
    assert np.bincount(draws)[1:] / 20_000 == approx([0.3, 0.2, 0.5], abs=0.015)


def test_the_declared_order_of_levels_is_used_and_printed(table):
    fit = wilks.fit("y ~ x", "ordinal", data=table)
    reordered = table.assign(y=pd.Categorical(table.y, ["unused", *LEVELS[::-1]]))
    for formula, data in (("y ~ x", reordered), (f"C(y, levels={LEVELS[::-1]}) ~ x", table)):
        reversed_fit = wilks.fit(formula, "ordinal", data=data)
        assert reversed_fit.estimates["x"] == approx(-fit.estimates["x"])
        assert "very high < mid < low" in " ".join(reversed_fit.notes)


def test_a_file_a_design_and_a_formula_without_intercept_give_the_same_fit(table, tmp_path):
    table.to_csv(path := tmp_path / "ratings.csv", index=False)
    expected = list(wilks.fit("y ~ x + arm", "ordinal", data=table).estimates.values())
    for fit in (
        wilks.fit("y ~ 0 + x + arm", "ordinal", data=path),
        wilks.fit(table.y, "ordinal", design=np.column_stack([table.x, table.arm == "b"])),
    ):
        assert list(fit.estimates.values()) == approx(expected)


@pytest.mark.parametrize(("family", "infinite_names"), [("ordinal", ["z"]), ("categorical", ["mid~z", "very high~z"])])
def test_separated_rows_give_infinite_coefficients_and_leave_the_others(table, family, infinite_names):
    is_separated = (table["index"] > (family == "ordinal")) & (table.index % 3 == 0)
    fit = wilks.fit("y ~ z", family, data=table.assign(z=is_separated * 1.0))
    assert fit.status == "boundary"
    assert [name for name, value in fit.estimates.items() if value == np.inf] == infinite_names
    subsets = [table["index"][is_separated], table["index"][~is_separated]]
    assert fit.loglik == approx(sum(np.log(s.map(s.value_counts(normalize=True))).sum() for s in subsets))
    assert 0 < fit.interval(infinite_names[0]).lower < np.inf


def test_a_level_that_a_group_lacks_is_a_boundary():
    fit = wilks.fit([1, 2, 2, 1, 2, 3], "ordinal", by=list("aaabbb"))
    assert list(fit.status) == ["boundary", "ok"]
    assert fit.estimates["cut2"] == approx([np.inf, np.log(2)])


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        (["a", "a"], {}, "2 to 30 levels"),
        (np.arange(40), {}, "it has 40"),
        (["a", "b"], {"event": [1, 0]}, 'event= cannot be combined with family="categorical"'),
        (["a", "b"], {"offset": [1, 0]}, "offset= cannot"),
        (["a", "b"], {"link": "probit"}, "only the logit link"),
        (["a", None, "b"], {}, "missing"),
    ],
)
def test_invalid_input_is_rejected(response, options, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit(response, "categorical", **options)


@pytest.mark.parametrize("levels", [["red", "green", "blue"], [10, 20, 50]])
@pytest.mark.parametrize("target", ["mean()", "sd()", "median()", "quantile(0.3)", "1 - cdf(2)", "hazard(1)"])
def test_unordered_labels_have_no_target_that_needs_an_order(levels, target):
    with pytest.raises(wilks.DataError, match="unordered labels"):
        wilks.fit(levels, "categorical", counts=[2, 5, 3]).interval(target)


def test_unordered_labels_have_no_prediction_interval():
    prediction = wilks.fit(["a", "b", "c"], "categorical", counts=[2, 5, 3]).predict(target="probability('a')")
    with pytest.raises(wilks.DataError, match="unordered labels"):
        prediction.prediction_interval()


def test_consecutive_integer_levels_have_a_mean():
    assert wilks.fit([0, 1, 2], "categorical", counts=[2, 5, 3]).estimate("mean()").value == approx(1.1)


def test_predict_gives_the_probability_of_each_level(table):
    fit = wilks.fit("y ~ x", "ordinal", data=table)
    prediction, (slope, *cuts) = fit.predict({"x": [0.0, 2.0]}), fit.estimates.values()
    expected = np.diff(special.expit(np.array([-np.inf, *cuts, np.inf]) - slope * np.array([[0.0], [2.0]])))
    assert (prediction.levels, np.asarray(prediction)) == (tuple(LEVELS), approx(expected))
    lower, upper = prediction.interval()
    assert (lower[1, 2], upper[1, 2]) == approx(tuple(fit.interval('probability("very high")', at={"x": 2})))
    assert prediction.to_frame()["level"].tolist() == np.repeat(LEVELS, 2).tolist()
    assert "very high" in str(prediction)
