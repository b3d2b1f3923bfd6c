"""Model averaging, against the exact t tail areas of the normal and lognormal medians."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import wilks

X = np.random.default_rng(4).lognormal(2, 0.25, (3, 12))


def compute_expected_average(x, tail):
    logliks = [stats.norm.logpdf(x, x.mean(), x.std()).sum()]
    logliks.append(stats.lognorm.logpdf(x, np.log(x).std(), scale=stats.gmean(x)).sum())
    weights = np.exp(logliks) / np.exp(logliks).sum()

    def compute_tail(value):
        pairs = (x, value), (np.log(x), np.log(value))
        return weights @ [stats.ttest_1samp(*pair, alternative="greater").pvalue for pair in pairs]

    limits = [optimize.brentq(lambda value, p=p: compute_tail(value) - p, 1, 30) for p in (tail, 1 - tail)]
    return weights @ [x.mean(), stats.gmean(x)], *limits


def test_limits_equate_the_weighted_tail_area():
    ranking = wilks.compare(X[0], ["normal", "lognormal"])
    interval = ranking.average("median()")
    assert (interval.estimate, *interval) == approx(compute_expected_average(X[0], 0.025), rel=1e-5)
    assert ranking.average("median()", side="lower").lower == approx(compute_expected_average(X[0], 0.05)[1], rel=1e-5)


def test_grouped_limits_lie_between_the_families_own():
    ranking = wilks.compare(X, ["normal", "lognormal"], axis=1)
    own = np.array([tuple(fit.interval("quantile(0.9)")) for fit in ranking])
    limits = np.array(tuple(ranking.average("quantile(0.9)")))
    assert ((own.min(0) < limits) & (limits < own.max(0))).all()


def test_undefined_target_names_the_family():
    with pytest.raises(wilks.DataError, match="cauchy"):
        wilks.compare(X[0], ["normal", "cauchy"]).average("mean()")
