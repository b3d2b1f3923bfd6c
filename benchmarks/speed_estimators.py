"""Speed of multimodal and non-regular fits, and of the moment and spacing estimators, compared with SciPy."""

import contextlib

import numpy as np
from scipy import stats
from timing import FRESH_SEED, Benchmark, run_benchmarks

import wilks


def make_fit_runner(x, family, **options):
    def run_fit():
        with contextlib.suppress(wilks.NoMaximumError):
            return wilks.fit(x, family, **options).se

    return run_fit


def generate_benchmarks():
    rng = np.random.default_rng(FRESH_SEED)
    uniform_sample, shifted_weibull_sample = rng.uniform(-20, 20, 50), 5 + rng.weibull(0.7, 50)
    yield Benchmark(
        "Cauchy with a fixed scale and many maxima, 50 values",
        "SciPy (a local maximum)",
        make_fit_runner(uniform_sample, "cauchy", fixed={"scale": 1}),
        lambda: stats.cauchy.fit(uniform_sample, fscale=1),
        required_speedup=0,
    )
    yield Benchmark(
        "Student t at its normal limit, 50 values",
        "SciPy",
        make_fit_runner(uniform_sample, "student_t"),
        lambda: stats.t.fit(uniform_sample),
    )
    yield Benchmark(
        "Three-parameter Weibull with no maximum, 50 values",
        "SciPy (near the singularity)",
        make_fit_runner(shifted_weibull_sample, "weibull3"),
        lambda: stats.weibull_min.fit(shifted_weibull_sample),
        required_speedup=0,
    )
    bounds = {"c": (0.1, 10), "loc": (0, shifted_weibull_sample.min()), "scale": (0.1, 10)}
    yield Benchmark(
        "Spacing, three-parameter Weibull, 50 values",
        "scipy.stats.fit",
        make_fit_runner(shifted_weibull_sample, "weibull3", estimator="spacing"),
        lambda: stats.fit(stats.weibull_min, shifted_weibull_sample, bounds, method="mse"),
    )
    groups = rng.weibull(1.7, (10_000, 50))

    def run_peer(x):
        return stats.weibull_min.fit(x, floc=0, method="MM")

    moments = {"family": "weibull", "estimator": "moments"}
    yield Benchmark(
        "Moments, Weibull, 50 values", "SciPy", make_fit_runner(groups[0], **moments), lambda: run_peer(groups[0])
    )
    yield Benchmark(
        "Moments, Weibull, 10,000 groups of 50",
        "SciPy in a loop",
        make_fit_runner(groups, axis=1, **moments),
        lambda: [run_peer(x) for x in groups[:20]],
        peer_fraction=0.002,
    )


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks())
