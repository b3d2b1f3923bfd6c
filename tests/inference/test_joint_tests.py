"""Joint tests, the analysis of deviance and the calibration of likelihood ratios."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import optimize, stats
from statsmodels.stats.anova import anova_lm

import wilks

RNG = np.random.default_rng(3)
TABLE = pd.DataFrame({"x": RNG.normal(size=36), "arm": list("abc") * 12, "site": np.repeat(["north", "south"], 18)})
TABLE["y"] = TABLE.x + RNG.normal(size=36)
TABLE["count"] = RNG.poisson(np.exp(2 + 0.3 * TABLE.x))
ARMS = ["arm[T.b]", "arm[T.c]"]


def test_normal_anova_is_the_type_two_f_test():
    expected = anova_lm(smf.ols("y ~ x * arm + site", TABLE).fit(), typ=2).dropna()
    anova = wilks.fit("y ~ x * arm + site", "normal", data=TABLE).anova()
    assert {term: test.pvalue for term, test in anova.items()} == approx(expected["PR(>F)"].to_dict())


def test_main_effect_is_tested_without_its_interactions():
    larger, smaller = (smf.poisson(text, TABLE).fit(disp=0) for text in ("count ~ x + arm", "count ~ x"))
    test = wilks.fit("count ~ x * arm", "poisson", data=TABLE).anova("profile")["arm"]
    statistic = 2 * (larger.llf - smaller.llf)
    assert (test.statistic, test.pvalue) == approx((statistic, stats.chi2.sf(statistic, 2)))


def test_equivalent_hypotheses_have_the_same_pvalue():
    larger = wilks.fit("count ~ x + arm", "poisson", data=TABLE)
    expected = larger.anova()["arm"].pvalue
    assert larger.test(["exp(`arm[T.b]`)", "`arm[T.b]` - `arm[T.c]`"], [1, 0]).pvalue == approx(expected, rel=1e-4)
    for formula in ("count ~ x", "count ~ I(2 * x)"):
        assert wilks.lr_test(wilks.fit(formula, "poisson", data=TABLE), larger).pvalue == approx(expected, rel=1e-4)
    assert larger.anova()["x"].pvalue == approx(larger.test("x", 0).pvalue)


def test_nonlinear_constraints_give_the_constrained_maximum():
    def compute_deviance(sigma):
        return -2 * stats.norm.logpdf(TABLE.y, 0.1 * sigma + 0.5 / sigma * TABLE.x, sigma).sum()

    fit = wilks.fit("y ~ x", "normal", data=TABLE)
    expected = optimize.minimize_scalar(compute_deviance, bounds=(0.3, 3)).fun + 2 * fit.loglik
    assert fit.test(["Intercept / sigma", "x * sigma"], [0.1, 0.5]).statistic == approx(expected, abs=1e-6)


@pytest.mark.parametrize("method", ["rstar", "bootstrap"])
def test_approximations_are_near_the_f_test(method):
    fit = wilks.fit("y ~ x + arm", "normal", data=TABLE[:12])
    expected = anova_lm(smf.ols("y ~ x + arm", TABLE[:12]).fit(), typ=2)["PR(>F)"]["arm"]
    assert fit.test(ARMS, 0, method, replicates=2000).pvalue == approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("family", "options", "size_range"),
    [("weibull", {}, (0.03, 0.07)), ("lognormal", {"covariance": "sandwich"}, (0.015, 0.06))],
)
def test_size_with_twenty_rows(family, options, size_range):
    """The first range is 3 Monte Carlo errors about 5%. The second is that of the jackknife's intervals."""
    rng = np.random.default_rng(1)
    table = {name: np.tile(rng.normal(size=20), 1000) for name in "abcd"}
    table |= {"y": rng.weibull(2, 20_000), "replicate": np.arange(1000).repeat(20)}
    fit = wilks.fit("y ~ a + b + c + d", family, data=table, by="replicate", **options)
    assert size_range[0] <= np.mean(fit.test(list("bcd"), 0).pvalue < 0.05) <= size_range[1]


def test_grouped_anova_equals_separate_fits():
    anova = wilks.fit("count ~ x + arm", "poisson", data=TABLE, by="site").anova()
    alone = wilks.fit("count ~ x + arm", "poisson", data=TABLE[TABLE.site == "south"]).anova()
    assert anova["arm"].pvalue[1] == approx(alone["arm"].pvalue)
    assert anova.to_dict() == anova.to_frame().to_dict("records")


@pytest.mark.parametrize(
    ("targets", "values", "message"),
    [(["x", "2 * x"], 0, "determined by the others"), (ARMS, [0, 0, 0], "one for each"), (["x", "sigma"], 0, "range")],
)
def test_invalid_hypotheses_are_rejected(targets, values, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit("y ~ x + arm", "normal", data=TABLE).test(targets, values)


def test_separated_nuisance_levels_do_not_affect_a_joint_test():
    """A level with no successes has no information about the other terms, so the table without it is the reference."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"arm": list("abc") * 30, "site": np.repeat(list("pqrstu"), 15), "y": rng.integers(0, 2, 90)})
    table.loc[table.site == "u", "y"] = 0
    separated, regular = (
        wilks.fit("y ~ arm + site", "bernoulli", data=rows).test(ARMS, 0.0)
        for rows in (table, table[table.site != "u"])
    )
    assert (separated.method, separated.pvalue) == ("rstar", approx(regular.pvalue, rel=1e-3))
