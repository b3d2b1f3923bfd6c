"""Speed of two-component mixtures, compared with scikit-learn and surpyval."""

import numpy as np
import surpyval
from sklearn.mixture import GaussianMixture
from timing import Benchmark, make_fit_runner, run_benchmarks

import wilks


def draw_two_normals(rng, size):
    return np.where(rng.random(size) < 0.35, rng.normal(0, 1, size), rng.normal(4, 1.3, size))


def fit_surpyval_mixture(hours, event):
    model = surpyval.MixtureModel(dist=surpyval.Weibull, m=2)
    model.fit(x=hours, c=1 - event)
    return model


def generate_benchmarks():
    rng, normals = np.random.default_rng(0), wilks.mixture(["normal", "normal"])
    small, large = draw_two_normals(rng, 300), draw_two_normals(rng, 500_000)
    yield Benchmark(
        "two normals, 300 values",
        "scikit-learn GaussianMixture, to convergence",
        make_fit_runner(small, normals),
        lambda: GaussianMixture(2, tol=1e-10, max_iter=10_000, random_state=0).fit(small[:, None]),
        3,
    )
    yield Benchmark(
        "two normals, 500,000 values",
        "scikit-learn GaussianMixture",
        make_fit_runner(large, normals),
        lambda: GaussianMixture(2, random_state=0).fit(large[:, None]),
        2,
    )
    life = np.where(rng.random(300) < 0.4, 100 * rng.weibull(2, 300), 500 * rng.weibull(4, 300))
    hours, event = np.minimum(life, 550), (life < 550).astype(int)
    yield Benchmark(
        "two Weibulls, 300 censored values",
        "surpyval MixtureModel",
        make_fit_runner(hours, wilks.mixture(["weibull", "weibull"]), event=event),
        lambda: fit_surpyval_mixture(hours, event),
        30,
    )


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks())
