"""Speed of exact intervals, tests, predictions, sandwich errors, posteriors, sampling and sample sizes.

Each benchmark starts from the data, so its time includes the fit.
"""

import numpy as np
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.proportion import proportion_confint, samplesize_confint_proportion
from statsmodels.stats.rates import confint_poisson
from timing import Benchmark, run_benchmarks

import wilks

TAIL_PROBABILITIES = [0.025, 0.975]


def run_t_test(x):
    fit = wilks.fit(x, "normal")
    return fit.test("mu", 5), fit.interval("mu")


def run_scipy_t_test(x):
    return stats.ttest_1samp(x, 5).confidence_interval()


def run_binomial_test(outcomes):
    fit = wilks.fit(outcomes, "bernoulli")
    return fit.test("p", 0.3), fit.interval("p")


def run_scipy_binomial_test(outcomes):
    return stats.binomtest(int(outcomes.sum()), len(outcomes), 0.3).proportion_ci()


def run_scipy_weibull_test(x):
    unconstrained, constrained = stats.weibull_min.fit(x, floc=0), stats.weibull_min.fit(x, fc=1.7, floc=0)
    return stats.chi2.sf(2 * (stats.weibull_min.nnlf(constrained, x) - stats.weibull_min.nnlf(unconstrained, x)), 1)


def run_scipy_nested_test(x):
    smaller, larger = stats.expon.fit(x, floc=0), stats.weibull_min.fit(x, floc=0)
    return stats.chi2.sf(2 * (stats.expon.nnlf(smaller, x) - stats.weibull_min.nnlf(larger, x)), 1)


def generate_one_sample_benchmarks(rng, size):
    normal, lifetimes = rng.normal(5, 2, size), 80 * rng.weibull(1.7, size)
    outcomes, counts = rng.binomial(1, 0.3, size), rng.poisson(4, size)
    values = f"{size:,} values"
    yield Benchmark(
        f"t test and interval, {values}", "SciPy", lambda: run_t_test(normal), lambda: run_scipy_t_test(normal)
    )
    yield Benchmark(
        f"Binomial test and exact interval, {values}",
        "SciPy, from the sum",
        lambda: run_binomial_test(outcomes),
        lambda: run_scipy_binomial_test(outcomes),
    )
    yield Benchmark(
        f"Exact interval of a Poisson rate, {values}",
        "statsmodels, from the sum",
        lambda: wilks.fit(counts, "poisson").interval("rate"),
        lambda: confint_poisson(counts.sum(), size, method="exact-c"),
    )
    yield Benchmark(
        f"Conjugate posterior of a Poisson rate, {values}",
        "SciPy, from the sum",
        lambda: wilks.fit(counts, "poisson").posterior("gamma(2, 1)").interval("rate"),
        lambda: stats.gamma(2 + counts.sum(), scale=1 / (1 + size)).ppf(TAIL_PROBABILITIES),
    )
    yield Benchmark(
        f"Conjugate posterior of a normal mean and sigma, {values}",
        "scipy.stats.bayes_mvs",
        lambda: wilks.fit(normal, "normal").posterior().intervals(),
        lambda: stats.bayes_mvs(normal, 0.95),
    )
    yield Benchmark(
        f"Test of a Weibull shape, {values}",
        "SciPy, two fits",
        lambda: wilks.fit(lifetimes, "weibull").test("shape", 1.7),
        lambda: run_scipy_weibull_test(lifetimes),
    )
    yield Benchmark(
        f"`lr_test`, exponential in Weibull, {values}",
        "SciPy, two fits",
        lambda: wilks.lr_test(wilks.fit(lifetimes, "exponential"), wilks.fit(lifetimes, "weibull")),
        lambda: run_scipy_nested_test(lifetimes),
    )
    yield Benchmark(
        f"`sample`, {size:,} gamma draws",
        "SciPy",
        lambda: wilks.family("gamma").sample({"shape": 2.5, "rate": 4}, size, rng),
        lambda: stats.gamma.rvs(2.5, scale=1 / 4, size=size, random_state=rng),
    )


def generate_regression_benchmarks(rng, size):
    design = np.column_stack([np.ones(size), rng.normal(size=(size, 4))])
    linear_predictor = design @ [0.5, 0.3, 0, -0.2, 0.1]
    y, counts, clusters = (
        linear_predictor + rng.normal(size=size),
        rng.poisson(np.exp(linear_predictor)),
        rng.integers(size // 10, size=size),
    )
    rows = f"{size:,} rows"

    def fit_wilks(columns=5, **options):
        return wilks.fit(counts, "poisson", design=design[:, :columns], **options)

    def fit_peer(columns=5, **options):
        return sm.Poisson(counts, design[:, :columns]).fit(disp=0, **options)

    yield Benchmark(
        f"`lr_test` of two Poisson regressions, {rows}",
        "statsmodels",
        lambda: wilks.lr_test(fit_wilks(3), fit_wilks()),
        lambda: stats.chi2.sf(2 * (fit_peer().llf - fit_peer(3).llf), 2),
    )
    yield Benchmark(
        f"Poisson regression, sandwich errors, {rows}",
        "statsmodels",
        lambda: fit_wilks(covariance="sandwich").se,
        lambda: fit_peer(cov_type="HC1").bse,
    )
    yield Benchmark(
        f"Poisson regression, clustered errors, {rows}",
        "statsmodels",
        lambda: fit_wilks(cluster=clusters).se,
        lambda: fit_peer(cov_type="cluster", cov_kwds={"groups": clusters}).bse,
    )

    def compute_linear_limits():
        prediction = wilks.fit(y, "normal", design=design).predict(design)
        return prediction.interval(), prediction.prediction_interval()

    def compute_peer_linear_limits():
        prediction = sm.OLS(y, design).fit().get_prediction(design)
        return prediction.conf_int(), prediction.conf_int(obs=True)

    yield Benchmark(
        f"Linear fit, `predict` and both intervals, {rows}",
        "statsmodels",
        compute_linear_limits,
        compute_peer_linear_limits,
    )
    yield Benchmark(
        f"Poisson fit, `predict` and Wald intervals, {rows}",
        "statsmodels",
        lambda: fit_wilks().predict(design).interval(method="wald"),
        lambda: fit_peer().get_prediction(design).conf_int(),
    )


def generate_benchmarks():
    rng = np.random.default_rng(1)
    for size in (50, 10**6):
        yield from generate_one_sample_benchmarks(rng, size)
    for size in (200, 200_000):
        yield from generate_regression_benchmarks(rng, size)

    successes, matrix = rng.binomial(40, 0.3, 100_000), rng.normal(5, 2, (10_000, 50))
    yield Benchmark(
        "Exact intervals of 100,000 proportions",
        "statsmodels",
        lambda: wilks.fit(successes[:, None], "binomial", trials=40, axis=1).interval("p"),
        lambda: proportion_confint(successes, 40, method="beta"),
    )
    yield Benchmark(
        "t tests of 10,000 groups of 50",
        "SciPy",
        lambda: wilks.fit(matrix, "normal", axis=1).test("mu", 5),
        lambda: stats.ttest_1samp(matrix, 5, axis=1),
    )
    yield Benchmark(
        "`sample_size` for a proportion, by Wald's formula",
        "statsmodels, one line of arithmetic",
        lambda: wilks.sample_size("bernoulli", {"p": 0.3}, "p", 0.02, method="wald"),
        lambda: samplesize_confint_proportion(0.3, 0.02),
    )


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks())
