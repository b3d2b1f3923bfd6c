"""The headline speedups: fits with standard errors, and intervals, compared with iminuit and SciPy."""

import subprocess
import sys
from functools import partial

import numpy as np
import statsmodels.api as sm
import surpyval
from iminuit import Minuit
from scipy import special, stats
from speed_regression import make_glum_runner, make_statsmodels_runner, simulate_design
from timing import FRESH_SEED, Benchmark, make_fit_runner, run_benchmarks

import wilks


def fit_weibull_with_minuit(x, minos=False):
    """Run MIGRAD and HESSE on a hand-written cost function, with precomputed logarithms and a good start."""
    logs = np.log(x)
    n, total = len(x), logs.sum()

    def compute_cost(shape, scale):
        log_scale = np.log(scale)
        power = np.exp(shape * (logs - log_scale)).sum()
        return power - n * (np.log(shape) - shape * log_scale) - (shape - 1) * total

    compute_cost.errordef = Minuit.LIKELIHOOD
    minuit = Minuit(compute_cost, shape=1.2 / logs.std(), scale=x.mean())
    minuit.limits = [(0, None), (0, None)]
    minuit.migrad().hesse()
    return minuit.minos(cl=0.95) if minos else minuit


def make_interval_runner(x, method, **options):
    return lambda: wilks.fit(x, "weibull", **options).intervals(method=method)


def make_process_runner(code):
    return lambda: subprocess.run([sys.executable, "-c", code], check=True)


def generate_weibull_benchmarks(rng):
    small, large, groups = (80 * rng.weibull(1.7, size) for size in (60, 1_300_000, (12_000, 60)))
    for size, x, goal in (("60 values", small, 4), ("1.3 million", large, 20)):
        peer = partial(fit_weibull_with_minuit, x)
        yield Benchmark(f"Weibull, {size}", "iminuit", make_fit_runner(x, "weibull"), peer, goal)
    for name, method, goal in (("profile", "profile", 3), ("default (r*)", "auto", 2)):
        description, peer = f"Weibull with {name} intervals, 60 values", partial(fit_weibull_with_minuit, small, True)
        yield Benchmark(description, "iminuit MINOS", make_interval_runner(small, method), peer, goal)

    def make_loop_runner(minos):
        return lambda: [fit_weibull_with_minuit(x, minos) for x in groups[:120]]

    run_wilks = make_fit_runner(groups.ravel(), "weibull", by=np.repeat(np.arange(12_000), 60))
    yield Benchmark("Weibull, 12,000 groups of 60", "iminuit in a loop", run_wilks, make_loop_runner(False), 250, 0.01)
    run_wilks = make_interval_runner(groups, "auto", axis=1)
    yield Benchmark("The same with default intervals", "MINOS in a loop", run_wilks, make_loop_runner(True), 100, 0.01)
    for size, count in (("80 values", 80), ("200,000", 200_000)):
        life, limit = 80 * rng.weibull(1.7, count), rng.uniform(0, 250, count)
        time, is_censored = np.minimum(life, limit), life > limit
        run_wilks, peer = (
            make_fit_runner(time, "weibull", event=~is_censored),
            partial(surpyval.Weibull.fit, time, 1 * is_censored),
        )
        yield Benchmark(f"Censored Weibull, {size}", "surpyval", run_wilks, peer, 30)
    run_wilks = make_process_runner(f"import wilks; wilks.fit({small.tolist()}, 'weibull').se")
    peer = make_process_runner(f"from scipy import stats; stats.weibull_min.fit({small.tolist()}, floc=0)")
    yield Benchmark("A new process, to its first Weibull fit", "SciPy", run_wilks, peer, 1)


def generate_scipy_benchmarks(rng):
    levels = (rng.permutation(60) + rng.random(60)) / 60
    t, maxima = stats.t(5, 3, 2).ppf(levels), stats.genextreme(-0.1, 10, 2).ppf(levels)
    gamma = rng.gamma(2.5, 4, 1_300_000)
    yield Benchmark("Student t, 60 values", "SciPy", make_fit_runner(t, "student_t"), partial(stats.t.fit, t), 50)
    yield Benchmark(
        "GEV, 60 values", "SciPy", make_fit_runner(maxima, "gev"), partial(stats.genextreme.fit, maxima), 20
    )
    peer = partial(stats.gamma.fit, gamma, floc=0)
    yield Benchmark("Gamma, 1.3 million", "SciPy, no errors", make_fit_runner(gamma, "gamma"), peer)


def generate_logistic_benchmarks(rng):
    for rows, columns, goal in ((300, 6, 3), (800_000, 25, 12)):
        design, predictor = simulate_design(rows, columns)
        y = 1.0 * (rng.random(rows) < special.expit(predictor))
        description, run_wilks = (
            f"Logistic regression, {rows:,} × {columns}",
            make_fit_runner(y, "bernoulli", design=design),
        )
        yield Benchmark(description, "statsmodels", run_wilks, make_statsmodels_runner(sm.Logit, y, design), goal)
    yield Benchmark(description, "glum", run_wilks, make_glum_runner(y, design), 4)


def generate_benchmarks():
    rng = np.random.default_rng(FRESH_SEED)
    for generate in (generate_weibull_benchmarks, generate_scipy_benchmarks, generate_logistic_benchmarks):
        yield from generate(rng)


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks())
