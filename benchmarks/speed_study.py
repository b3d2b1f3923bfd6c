"""Speed of goodness-of-fit tests, bootstraps and simulation studies, compared with SciPy per replicate."""

import numpy as np
from scipy import stats
from timing import Benchmark, run_benchmarks

import wilks

REPLICATES = 1999


def build_goodness_of_fit_benchmark(
    description, x, family, peer, fixed_parameters, peer_replicates, required_speedup=50
):
    """SciPy's time is proportional to the replicate count, so it runs only `peer_replicates`."""
    return Benchmark(
        f"Goodness of fit, {description}",
        "scipy.stats.goodness_of_fit",
        lambda: wilks.fit(x, family).goodness_of_fit(replicates=REPLICATES),
        lambda: stats.goodness_of_fit(
            peer, x, known_params=fixed_parameters, statistic="ad", n_mc_samples=peer_replicates, rng=1
        ),
        required_speedup,
        peer_replicates / REPLICATES,
    )


def build_bootstrap_benchmark(description, x, family, target, statistic, peer_replicates):
    """Each call uses new random numbers, so that no cached pivot distribution is reused."""
    rng = np.random.default_rng(1)
    return Benchmark(
        f"Bootstrap interval, {description}",
        "scipy.stats.bootstrap",
        lambda: wilks.fit(x, family).interval(target, method="bootstrap", rng=rng, replicates=REPLICATES),
        lambda: stats.bootstrap((x,), statistic, n_resamples=peer_replicates, method="percentile", rng=1),
        2,
        peer_replicates / REPLICATES,
    )


def estimate_weibull_shape(x):
    return stats.weibull_min.fit(x, floc=0)[0]


def generate_benchmarks():
    rng = np.random.default_rng(1)
    lifetimes, maxima = 80 * rng.weibull(1.7, 50), stats.genextreme(-0.1, 30, 8).rvs(50, random_state=rng)
    yield build_goodness_of_fit_benchmark("Weibull, 50 values", lifetimes, "weibull", stats.weibull_min, {"loc": 0}, 99)
    yield build_goodness_of_fit_benchmark("GEV, 50 values", maxima, "gev", stats.genextreme, None, 39)
    yield build_goodness_of_fit_benchmark(
        "Weibull, 100,000 values", rng.weibull(1.7, 100_000), "weibull", stats.weibull_min, {"loc": 0}, 4
    )
    yield build_goodness_of_fit_benchmark(
        "gamma, 50 values", rng.gamma(2.5, 4, 50), "gamma", stats.gamma, {"loc": 0}, 499, 2
    )
    yield build_bootstrap_benchmark(
        "Weibull shape, 50 values", lifetimes, "weibull", "shape", estimate_weibull_shape, 99
    )
    yield build_bootstrap_benchmark(
        "GEV shape, 50 values", maxima, "gev", "shape", lambda x: stats.genextreme.fit(x)[0], 39
    )
    yield build_bootstrap_benchmark(
        "Laplace scale, 50 values", rng.laplace(size=50), "laplace", "scale", lambda x: stats.laplace.fit(x)[1], 1999
    )
    yield Benchmark(
        "Estimates of 10,000 Weibull samples of 50",
        "SciPy in a loop",
        lambda: wilks.efficiency("mle", "weibull", {"shape": 1.7, "scale": 80}, 50, "shape"),
        lambda: [estimate_weibull_shape(x) for x in 80 * rng.weibull(1.7, (100, 50))],
        100,
        0.01,
    )


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks())
