"""Ranking families, and likelihood-ratio tests of nested models."""

import json
from math import inf

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import wilks

RNG = np.random.default_rng(11)
TABLE = pd.DataFrame({"a": RNG.normal(size=240), "b": RNG.normal(size=240), "t": RNG.uniform(1, 2, 240)}).assign(
    life=80 * RNG.weibull(1.15, 240),
    noise=RNG.standard_t(9, 240),
    maxima=RNG.gumbel(size=240),
    count=RNG.negative_binomial(12, 0.8, 240),
    event=RNG.random(240) < 0.7,
    site=np.arange(240) % 3,
)
LIFE = TABLE.life.to_numpy()


def fit_table(response, family, **options):
    return wilks.fit(response, family, data=TABLE, **options)


def test_ranking_is_by_aicc():
    distributions = {
        "weibull": stats.weibull_min,
        "gamma": stats.gamma,
        "exponential": stats.expon,
        "lognormal": stats.lognorm,
    }
    expected = {}
    for name, distribution in distributions.items():
        values = distribution.fit(LIFE[:30], floc=0)
        k = len(values) - 1
        expected[name] = -2 * distribution.logpdf(LIFE[:30], *values).sum() + 2 * k * 30 / (30 - k - 1)
    ranking = wilks.compare(LIFE[:30], list(distributions))
    assert ranking.aicc == approx(expected, abs=1e-5)
    assert [fitted.family.name for fitted in ranking] == sorted(expected, key=expected.get)
    assert ranking.best is ranking[0] is ranking[min(expected, key=expected.get)]
    odds = np.exp(-np.sort(list(expected.values())) / 2)
    assert ranking.to_frame().weight.to_numpy() == approx(odds / odds.sum(), abs=1e-5)


def test_every_family_is_ranked_or_explained():
    ranking = wilks.compare(LIFE[:40])
    record = json.loads(json.dumps(ranking.to_dict(), allow_nan=False))
    assert len(record["families"]) == len(wilks.list_families()) - 5
    assert all((row["rank"] is None) == bool(row["reason"]) for row in record["families"])
    assert {"uniform", "pareto"} <= ranking.unranked.keys()
    assert "support" in ranking.left_out["beta"]
    assert "probability" in ranking.left_out["poisson"]
    assert "measurements" in str(ranking)
    with pytest.raises(KeyError, match="support"):
        ranking["beta"]


def test_densities_and_probabilities_are_never_mixed():
    counts, both = TABLE["count"], ["normal", "poisson"]
    ranking = wilks.compare(counts, both)
    assert (list(ranking.ranked), ranking.discrete) == (["poisson"], True)
    assert "discrete=False" in ranking.notes[0]
    assert list(wilks.compare(counts, both, discrete=False).ranked) == ["normal"]
    assert list(wilks.compare(counts + 0.5, both).ranked) == ["normal"]
    assert list(wilks.compare(counts, both, event=TABLE.event).ranked) == ["normal"]
    assert list(wilks.compare(counts, trials=50).ranked) == ["beta_binomial", "binomial"]


def test_options_are_passed_to_every_fit(tmp_path):
    path = tmp_path / "parts.csv"
    TABLE.assign(a=TABLE.a.mask(TABLE.index < 2)).to_csv(path, index=False, sep=";", decimal=",")
    ranking = wilks.compare("life ~ a", ["weibull", "lognormal", "uniform"], data=path, event="event", decimal=",")
    assert [(fitted.n, fitted.names[1]) for fitted in ranking] == [(238, "a")] * 2
    assert "covariates" in ranking.left_out["uniform"]
    assert "2 rows" in ranking.notes[0]


def test_aicc_is_summed_over_groups():
    ranking = wilks.compare("life", ["exponential", "gamma"], data=TABLE, by="site")
    means = TABLE.groupby("site").life.mean()
    assert ranking.aicc["exponential"] == approx(np.sum(160 * (np.log(means) + 1) + 160 / 78))


def test_custom_families_keep_their_names_as_text():
    html_named = wilks.Family("log(k) - k * x", {"k": (0, inf)}, (0, inf), name="<b>mine</b>")
    ranking = wilks.compare(LIFE, [html_named, html_named, wilks.family("weibull").fix(shape=3)])
    assert list(ranking.ranked) == ["<b>mine</b>", "<b>mine</b> 2", "weibull(shape=3, scale)"]
    assert "<b>" not in ranking._repr_html_()


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        (LIFE, {"weights": LIFE}, "weights"),
        (LIFE, {"estimator": "moments"}, "estimator"),
        (LIFE, {"families": ["weibul"]}, "Did you mean"),
        (LIFE, {"families": []}, "empty"),
        (-LIFE, {"families": ["gamma", "beta"]}, "No family"),
        ("lives", {"data": TABLE}, "^Unknown column"),
        ([1.5, np.nan], {}, "^The data: missing"),
    ],
)
def test_compare_rejects_invalid_input(response, options, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.compare(response, **options)


@pytest.mark.parametrize(
    ("column", "smaller", "larger", "null", "distribution", "fixed_options"),
    [
        ("life", "exponential", "weibull", stats.expon, stats.weibull_min, {"floc": 0}),
        ("life", "exponential", "gamma", stats.expon, stats.gamma, {"floc": 0}),
        ("maxima", "gumbel", "gev", stats.gumbel_r, stats.genextreme, {}),
        ("noise", "cauchy", "student_t", stats.cauchy, stats.t, {}),
        ("noise", "normal", "student_t", stats.norm, stats.t, {}),
    ],
)
def test_ratio_across_families(column, smaller, larger, null, distribution, fixed_options):
    x = TABLE[column].to_numpy()
    statistic = 2 * np.diff([peer.logpdf(x, *peer.fit(x, **fixed_options)).sum() for peer in (null, distribution)])[0]
    test, at_boundary = wilks.lr_test(wilks.fit(x, smaller), wilks.fit(x, larger), "profile"), smaller == "normal"
    assert (test.df, test.boundary) == (1, at_boundary)
    assert test.statistic == approx(statistic, abs=1e-4)
    assert test.pvalue == approx(stats.chi2(1).sf(statistic) / (1 + at_boundary), rel=1e-3)


def test_ratio_in_regressions():
    import statsmodels.formula.api as smf

    larger, smaller = (smf.ols(formula, TABLE).fit() for formula in ("noise ~ a * b", "noise ~ a"))
    test = wilks.lr_test(fit_table("noise ~ a", "normal"), fit_table("noise ~ a * b", "normal"))
    assert (test.statistic, test.df) == approx(larger.compare_lr_test(smaller)[::2])
    assert test.pvalue == approx(larger.compare_f_test(smaller)[1])

    poisson = smf.poisson("count ~ 1", TABLE).fit(disp=False)
    overdispersed = smf.negativebinomial("count ~ a", TABLE).fit(disp=False, gtol=1e-9)
    statistic = 2 * (overdispersed.llf - poisson.llf)
    test = wilks.lr_test(fit_table("count", "poisson"), fit_table("count ~ a", "negative_binomial"), "profile")
    assert test.pvalue == approx(stats.chi2([1, 2]).sf(statistic).mean(), rel=1e-4)
    assert "size = inf" in str(test)
    assert wilks.lr_test(fit_table("life ~ a", "exponential"), fit_table("life ~ a + b", "weibull")).df == 2
    assert (
        wilks.lr_test(fit_table("event ~ 1", "bernoulli"), fit_table("event ~ a", "bernoulli", link="probit")).df == 1
    )


def test_ratio_with_fixed_parameters_groups_and_custom_families():
    test = wilks.lr_test(
        fit_table("noise", "normal", fixed={"mu": 0}, by="site"), fit_table("noise", "normal", by="site")
    )
    t = np.array([stats.ttest_1samp(x, 0).statistic for _, x in TABLE.groupby("site").noise])
    assert test.statistic == approx(80 * np.log1p(t**2 / 79))
    custom_family = wilks.Family("log(k) - k * x", {"k": (0, inf)}, (0, inf))
    assert wilks.lr_test(fit_table("life", custom_family), fit_table("life", "gamma")).df == 1


def test_the_boundary_mixture_holds_its_level():
    counts = np.random.default_rng(2).poisson(6, (1500, 300))
    test = wilks.lr_test(*(wilks.fit(counts, name, axis=1) for name in ("poisson", "negative_binomial")))
    assert np.mean(test.pvalue < 0.1) == approx(0.1, abs=3 * (0.09 / 1500) ** 0.5)
    assert (test.pvalue[counts.var(1) < counts.mean(1)] == 1).all()


@pytest.mark.parametrize(
    ("smaller", "larger", "message"),
    [
        (lambda: fit_table("life", "exponential"), lambda: fit_table("life", "lognormal"), "not a special case"),
        (lambda: fit_table("noise", "logistic"), lambda: fit_table("noise", "student_t"), "not a special case"),
        (
            lambda: fit_table("maxima", "gumbel", fixed={"loc": 0}),
            lambda: fit_table("maxima", "gev", fixed={"loc": 1}),
            "special",
        ),
        (lambda: fit_table("life", "gamma"), lambda: fit_table("life", "weibull"), "wilks.compare"),
        (lambda: fit_table("life", "gamma"), lambda: fit_table("life", "exponential"), "Swap"),
        (lambda: fit_table("life", "exponential"), lambda: fit_table("t", "gamma"), "same rows"),
        (lambda: fit_table("life", "exponential"), lambda: fit_table("life", "gamma", event="event"), "same rows"),
        (lambda: fit_table("life", "exponential"), lambda: fit_table("life", "gamma", by="site"), "different groups"),
        (
            lambda: fit_table("life", "exponential", weights="t"),
            lambda: fit_table("life", "gamma", weights="t"),
            "weights",
        ),
        (lambda: fit_table("noise ~ a", "normal"), lambda: fit_table("noise ~ b + t", "normal"), "not nested"),
        (
            lambda: fit_table("count ~ a", "poisson", offset="t"),
            lambda: fit_table("count ~ a + b", "poisson"),
            "not nested",
        ),
        (
            lambda: fit_table("event ~ a", "bernoulli"),
            lambda: fit_table("event ~ a + b", "bernoulli", link="probit"),
            "links",
        ),
        (lambda: fit_table("t", "uniform", fixed={"lower": 0}), lambda: fit_table("t", "uniform"), "not regular"),
    ],
)
def test_lr_test_rejects_invalid_fits(smaller, larger, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.lr_test(smaller(), larger())
