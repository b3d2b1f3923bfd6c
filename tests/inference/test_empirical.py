"""Nonparametric estimates of the distribution, checked against SciPy and statsmodels."""

import numpy as np
import pytest
from scipy import optimize, stats
from statsmodels.duration.survfunc import SurvfuncRight

import wilks
from wilks.inference.empirical import estimate_empirical_distribution
from wilks.numerics.arrays import ignore_float_errors


@ignore_float_errors
def estimate_distribution(response, family="normal", **options):
    fit = wilks.fit(response, family, **options)
    return estimate_empirical_distribution(fit.solution.model.dataset, fit.family.discrete)


def test_kaplan_meier_with_ties_and_counts():
    rng = np.random.default_rng(1)
    x, is_observed, counts = rng.integers(1, 15, 60).astype(float), rng.random(60) < 0.6, rng.integers(1, 4, 60)
    peer = stats.ecdf(stats.CensoredData.right_censored(np.repeat(x, counts), np.repeat(~is_observed, counts))).cdf
    assert estimate_distribution(x, event=is_observed, counts=counts).cdf(x) == pytest.approx(peer.evaluate(x))
    assert estimate_distribution(x, event=is_observed, weights=counts / 7).cdf(x) == pytest.approx(peer.evaluate(x))


def test_kaplan_meier_with_late_entry():
    rng = np.random.default_rng(2)
    entry = rng.uniform(1, 3, 80)
    x, is_observed = entry + rng.exponential(4, 80), rng.random(80) < 0.7
    peer, actual = (
        SurvfuncRight(x, is_observed, entry=entry),
        estimate_distribution(x, "weibull", event=is_observed, truncate=(entry, None)),
    )
    assert 1 - actual.cdf(peer.surv_times) == pytest.approx(peer.surv_prob)
    assert actual.truncation_interval == (entry.min(), np.inf)


def test_empty_risk_set_does_not_end_the_curve():
    actual = estimate_distribution([2.0, 5, 6, 7, 9], truncate=([1, 3, 3, 4, 4], None))
    assert actual.truncation_interval[0] == 3
    assert actual.cdf(np.array([5, 6, 7, 9])) == pytest.approx([0.25, 0.5, 0.75, 1])


def test_left_censoring():
    # The reverse hazards are 1/5 at 6, 1/3 at 4 and 1/2 at 2: a row censored at 4 leaves the risk set there.
    actual = estimate_distribution(wilks.between([6, 4, np.nan, 2, np.nan], [6, 4, 4, 2, 1]))
    assert actual.cdf(np.array([1, 2, 4, 6])) == pytest.approx([0.8 * 2 / 3 / 2, 0.8 * 2 / 3, 0.8, 1])


def test_turnbull_for_current_status_data_is_isotonic_regression():
    rng = np.random.default_rng(3)
    inspected = np.sort(rng.uniform(0, 3, 300))
    failed = rng.exponential(1, 300) <= inspected
    actual = estimate_distribution(
        wilks.between(np.where(failed, np.nan, inspected), np.where(failed, inspected, np.nan))
    )
    assert actual.name == "Turnbull"
    assert actual.cdf(inspected) == pytest.approx(optimize.isotonic_regression(failed * 1.0).x, abs=2e-3)


def test_double_truncation_maximises_the_likelihood():
    rng = np.random.default_rng(4)
    x = np.sort(rng.normal(0, 1, 15))
    after, until = x - rng.uniform(0.5, 2.5, 15), x + rng.uniform(0.5, 2.5, 15)
    possible = (after[:, None] < x) & (x <= until[:, None])
    logs = optimize.minimize(lambda z: np.log(possible @ np.exp(z)).sum() - z.sum(), np.zeros(15), tol=1e-10).x
    assert estimate_distribution(x, truncate=(after, until)).mass == pytest.approx(
        np.exp(logs) / np.exp(logs).sum(), abs=1e-4
    )


def test_turnbull_on_many_rows_is_near_the_truth():
    rng = np.random.default_rng(5)
    x, width = rng.normal(0, 1, 20_000), rng.uniform(0.1, 0.6, 20_000)
    shift = rng.random(20_000) * width
    lower = np.floor((x - shift) / width) * width + shift
    actual, grid = estimate_distribution(wilks.between(lower, lower + width)), np.linspace(-2, 2, 9)
    assert actual.name == "Turnbull"
    assert actual.cdf(grid) == pytest.approx(stats.norm.cdf(grid), abs=0.025)
