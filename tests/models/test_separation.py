"""Separation and Firth's estimator, against linear programs and closed forms. All data are simulated."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats

import wilks

CRITICAL_VALUE = stats.chi2.ppf(0.95, 1)


def can_increase(y, design, form):
    """Return whether some direction increases `form` and decreases no row's likelihood."""
    signed = np.where(y > 0, 1, -1)[:, None] * design
    return -optimize.linprog(-form, A_ub=-signed, b_ub=np.zeros(len(y)), bounds=(-1, 1)).fun > 1e-7


def compute_supremum(y, design, offset):
    def compute_loss(beta):
        u = (1 - 2 * y) * (design @ beta + offset)
        return np.logaddexp(0, u).sum(), design.T @ ((1 - 2 * y) * special.expit(u))

    return -optimize.minimize(
        compute_loss, np.zeros(design.shape[1]), jac=True, method="BFGS", options={"gtol": 1e-8}
    ).fun


def test_separation_agrees_with_a_linear_program():
    rng = np.random.default_rng(4)
    design = np.column_stack([np.ones(12), rng.integers(0, 4, 12), np.arange(12) < 4])
    ys = 1.0 * (rng.random((12, 12)) < special.expit(design @ [-2, 1.5, 1]))
    fit = wilks.fit(ys, "bernoulli", design=design, axis=1)
    limits = np.array([tuple(interval) for interval in fit.intervals(method="profile").values()])
    assert set(fit.status) == {"ok", "boundary"}
    for group, y in enumerate(ys):
        is_unbounded = np.array([[can_increase(y, design, side * form) for side in (-1, 1)] for form in np.eye(3)])
        assert (fit.status[group] == "boundary") == is_unbounded.any()
        assert np.array_equal(np.isinf(limits[..., group]), is_unbounded)
        assert fit.loglik[group] == pytest.approx(compute_supremum(y, design, 0), abs=1e-5)
        for column, side in np.argwhere(~is_unbounded):
            constrained_loglik = compute_supremum(
                y, np.delete(design, column, 1), design[:, column] * limits[column, side, group]
            )
            assert 2 * (fit.loglik[group] - constrained_loglik) == pytest.approx(CRITICAL_VALUE, abs=1e-3)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (60, 1.75e9)])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_complete_separation_at_any_scale(unit, offset, link):
    dose = np.array([1, 2, 3, 5, 5.25, 8, 13, 40]) * unit + offset
    data = {"dose": dose, "y": 3 * (np.arange(8) > 3)}
    fit = wilks.fit("y ~ dose", "binomial", data=data, trials=3, link=link)
    assert fit.estimates == {"Intercept": -np.inf, "dose": np.inf}
    assert fit.loglik == pytest.approx(0, abs=1e-8)
    assert 0 < fit.interval("dose").lower < fit.interval("dose").upper == np.inf
    assert all(word in " ".join(fit.notes) for word in ("dose", 'estimator="firth"'))


def test_small_overlap_is_not_separation():
    dose, y = np.array([1, 2, 3, 4.001, 4, 5, 6, 7]), 1.0 * (np.arange(8) > 3)
    fit = wilks.fit(y, "bernoulli", design=sm.add_constant(dose))
    assert fit.status == "ok"
    assert fit.loglik == pytest.approx(compute_supremum(y, sm.add_constant(dose), 0), abs=1e-6)


def test_a_baseline_of_zero_counts_leaves_contrasts_finite():
    data = {"y": [0, 0, 0, 2, 5, 3, 7, 9, 4], "g": list("aaabbbccc")}
    fit = wilks.fit("y ~ g", "poisson", data=data)
    assert list(fit.estimates.values()) == [-np.inf, np.inf, np.inf]
    contrast = fit.estimate("`g[T.c]` - `g[T.b]`")
    assert (contrast.value, contrast.se) == pytest.approx((np.log(2), np.sqrt(1 / 10 + 1 / 20)))
    assert fit.estimate("mean()", at={"g": "a"}).value == 0
    assert tuple(fit.interval("mean()", at={"g": "a"})) == pytest.approx((0, -np.log(0.025) / 3))
    assert fit.predict({"g": ["a", "b"]}).value == pytest.approx([0, 10 / 3])
    negative_binomial_fit = wilks.fit("y ~ g", "negative_binomial", data=data)
    assert negative_binomial_fit.estimates["size"] == np.inf
    assert negative_binomial_fit.loglik == pytest.approx(fit.loglik, abs=1e-6)


@pytest.mark.parametrize(("family", "unit"), [("weibull", 1), ("lognormal", 1), ("normal", 1e6)])
def test_a_level_without_events(family, unit):
    time = unit * np.random.default_rng(5).weibull(2, 30)
    spare = np.arange(30) >= 24
    fit = wilks.fit("time ~ spare", family, data={"time": time, "spare": spare}, event=~spare)
    subset_fit = wilks.fit("time ~ 1", family, data={"time": time[~spare]})
    assert (fit.status, fit.estimates["spare"]) == ("boundary", np.inf)
    assert fit.loglik == pytest.approx(subset_fit.loglik, abs=1e-6)
    assert fit.se["Intercept"] == pytest.approx(subset_fit.se["Intercept"], rel=1e-5)
    assert np.isfinite(fit.interval("spare").lower)


def test_rare_separated_level_in_a_large_sample():
    rng = np.random.default_rng(6)
    design = np.column_stack([np.ones(30_000), rng.normal(size=30_000), np.arange(30_000) < 2])
    y = np.where(design[:, 2], 1, rng.random(30_000) < special.expit(design[:, 1]))
    fit = wilks.fit(y, "bernoulli", design=design)
    assert fit.estimates["x2"] == np.inf
    assert fit.loglik == pytest.approx(sm.Logit(y[2:], design[2:, :2]).fit(disp=0).llf, abs=1e-6)


@pytest.mark.parametrize("repeats", [1, 450])  # The second exceeds one block, and the limit of the exact Hessian.
def test_firth_adds_a_half_to_each_cell(repeats):
    cells = np.array([[0, 4], [3 * repeats, 5 * repeats], [1, 0], *[[2 * repeats, repeats]] * 4])
    level, y = np.repeat(np.arange(7), cells.sum(1)), np.repeat(np.tile([1, 0], 7), cells.ravel())
    fit = wilks.fit("y ~ 0 + C(level)", "bernoulli", data={"y": y, "level": level}, estimator="firth")
    np.testing.assert_allclose(
        list(fit.estimates.values()), np.log((cells[:, 0] + 0.5) / (cells[:, 1] + 0.5)), atol=1e-5
    )
    p = special.expit(np.array([fit.estimates[fit.names[0]], *fit.interval(fit.names[0])]))
    penalized = 0.5 * np.log(p) + 4.5 * np.log1p(-p)
    assert 2 * (penalized[0] - penalized[1:]) == pytest.approx([CRITICAL_VALUE, CRITICAL_VALUE], abs=1e-4)


def test_firth_without_a_formula():
    assert wilks.fit([0, 0, 0], "bernoulli", estimator="firth").estimates == pytest.approx({"p": 0.5 / 4})
    fit = wilks.fit([[0, 0], [3, 4]], "poisson", axis=1, estimator="firth")
    assert fit.estimates["rate"] == pytest.approx([0.25, 3.75])


def test_a_quantile_at_a_level_without_events():
    time, spare = np.random.default_rng(5).weibull(2, 30), np.arange(30) >= 24
    fit = wilks.fit("time ~ spare", "weibull", data={"time": time, "spare": spare}, event=~spare)
    lower, upper = fit.interval("quantile(0.1)", method="profile", at={"spare": 1})

    def compute_loss(logs):
        scale, shape = np.exp(logs)
        distribution = stats.weibull_min(shape, scale=np.where(spare, lower / (-np.log(0.9)) ** (1 / shape), scale))
        return -np.where(spare, distribution.logsf(time), distribution.logpdf(time)).sum()

    assert upper == np.inf
    assert 2 * (fit.loglik + optimize.minimize(compute_loss, [0, 0.5]).fun) == pytest.approx(CRITICAL_VALUE, abs=1e-4)
    with pytest.raises(wilks.NoMaximumError):
        wilks.fit("time ~ spare", "weibull", data={"time": time, "spare": spare}, event=0)


def test_a_ratio_of_infinite_coefficients_is_refused():
    fit = wilks.fit("y ~ dose", "bernoulli", data={"dose": [1, 2, 3, 4], "y": [0, 0, 1, 1]})
    with pytest.raises(wilks.NonRegularError, match="firth"):
        fit.interval("-Intercept / dose")
