"""Reductions of large datasets: frequency tables, sums of logarithms, and blocks on several threads."""

import math

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import wilks
from wilks.data.frequency_table import count_unique_values
from wilks.numerics.special import sum_logs

RNG = np.random.default_rng(11)


@pytest.mark.parametrize("size", [200, 4099, 200_003])
@pytest.mark.parametrize("maximum", [0, 1, 2, 19, 89, 255, 256, 799])
@pytest.mark.parametrize("dtype", [float, np.float32, np.int64, np.uint16])
def test_frequency_table_equals_numpy_unique(size, maximum, dtype):
    x = np.append(RNG.integers(maximum // 2, maximum + 1, size - 1), maximum).astype(dtype)
    for actual, expected in zip(count_unique_values(x), np.unique(x, return_counts=True), strict=True):
        assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("invalid", [-1, -256, 0.5, 3 + 1e-12, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("container", [np.asarray, pd.Series, pl.Series])
def test_error_names_the_row_of_one_invalid_count(invalid, container):
    x = RNG.poisson(4, 100_001).astype(type(invalid))
    x[77_777] = invalid
    with pytest.raises(wilks.DataError, match="index 77777"):
        wilks.fit(container(x), "poisson")


def test_many_counts_in_any_container():
    x = RNG.binomial(20, 0.3, 5001)
    for fit in (
        wilks.fit(x, "binomial", trials=20),
        wilks.fit(pl.Series(x), "binomial", trials=20),
        wilks.fit("k", "binomial", trials=20, data=pd.DataFrame({"k": [*x, np.nan]})),
    ):
        assert (fit.n, fit.estimates["p"]) == (5001, approx(x.mean() / 20))
        assert fit.loglik == approx(stats.binom.logpmf(x, 20, x.mean() / 20).sum())
    with pytest.raises(wilks.DataError, match=f"index {np.argmax(x > 12)}"):
        wilks.fit(x, "binomial", trials=12)


@pytest.mark.parametrize(("center", "sd"), [(0, 1), (0, 1e-7), (-44, 0.1), (60, 1), (-300, 1), (0, 100)])
def test_sum_of_logarithms_is_accurate(center, sd):
    x = np.exp(RNG.normal(center, sd, (2, 8192)))
    with np.errstate(all="ignore"):
        actual = sum_logs(x, np.ones(8192))
    assert actual == approx([math.fsum(map(math.log, row)) for row in x], rel=1e-13, abs=1e-12 * sd)


def test_two_negative_values_do_not_cancel_in_a_total_of_logarithms():
    x = RNG.uniform(1, 2, 8192)
    x[[0, 512]] *= -1
    with np.errstate(all="ignore"):
        assert np.isnan(sum_logs(x, np.ones(8192)))


@pytest.mark.parametrize("shape", [0.03, 2.5, 1e5, 1e13])
@pytest.mark.parametrize("order", [np.asarray, np.sort])
def test_large_gamma_fit_equals_mpmath(shape, order):
    values = RNG.gamma(shape, 7.0, 300)
    fit = wilks.fit(order(np.tile(values, 300)), "gamma")
    with mpmath.workdps(50):
        log_mean_ratio = mpmath.log(mpmath.fsum(values) / 300) - mpmath.fsum(map(mpmath.log, values)) / 300
        expected = mpmath.findroot(
            lambda a: mpmath.log(a) - mpmath.digamma(a) - log_mean_ratio,
            (0.5 / log_mean_ratio, 1 / log_mean_ratio),
            "anderson",
        )
    assert fit.estimates["shape"] == approx(float(expected), rel=1e-7)


def test_a_constant_target_has_no_test():
    with pytest.raises(wilks.DataError, match=r"cdf\(-1\) is the constant 0"):
        wilks.fit([1.0, 2.0, 4.0], "weibull").test("cdf(-1)", 0.5)


def test_results_are_identical_for_any_thread_count():
    long, groups = RNG.gamma(2.5, 3, 900_001), RNG.weibull(2, (40_000, 5))

    def compute_results(threads):
        wilks.set_threads(threads)
        try:
            fits = wilks.fit(long, "gamma"), wilks.fit(long, "weibull"), wilks.fit(groups, "weibull", axis=1)
            return np.concatenate([np.ravel([*fit.estimates.values(), *fit.se.values()]) for fit in fits])
        finally:
            wilks.set_threads(None)

    assert np.array_equal(compute_results(1), compute_results(3))


@pytest.mark.parametrize("rate", [3, 3e3, 1e12])
@pytest.mark.parametrize("size", [40, 4000])
def test_poisson_regression_is_accurate_for_counts_of_any_size(rate, size):
    second = np.arange(size) % 2
    counts = RNG.poisson(rate * (1 + second))
    fit = wilks.fit(counts, "poisson", design=np.column_stack([np.ones(size), second]))
    with mpmath.workdps(40):
        means = [mpmath.mpf(int(counts[side::2].sum())) * 2 / size for side in (0, 1)]
        rows = zip(counts.tolist(), means * (size // 2), strict=True)
        loglik = mpmath.fsum(x * mpmath.log(mean) - mean - mpmath.loggamma(x + 1) for x, mean in rows)
    assert fit.estimates["x1"] == approx(float(mpmath.log(means[1] / means[0])), abs=1e-4 * fit.se["x1"])
    assert fit.loglik == approx(float(loglik), abs=1e-6)
