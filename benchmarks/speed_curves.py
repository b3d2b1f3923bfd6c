"""Speed of nonlinear formulas, compared with SciPy's curve_fit and iminuit."""

from functools import partial

import numpy as np
from iminuit import Minuit
from scipy.optimize import curve_fit
from timing import Benchmark, make_fit_runner, run_benchmarks

import wilks

FORMULA, TRUTH, START = "y ~ a * exp(-k * t) + c", (5.0, 0.8, 1.0), {"a": 3.0, "k": 0.5, "c": 0.0}
CURVE_COUNT, PEER_CURVE_COUNT = 20_000, 400


def compute_decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def simulate_table(point_count, curve_count=1):
    t = np.tile(np.linspace(0, 6, point_count), curve_count)
    y = compute_decay(t, *TRUTH) + np.random.default_rng(1).normal(0, 0.2, len(t))
    return {"t": t, "y": y, "curve": np.arange(curve_count).repeat(point_count)}


def run_curve_fit(t, y):
    return curve_fit(compute_decay, t, y, list(START.values()))


def run_minos(table):
    def compute_negative_loglik(a, k, c, sigma):
        residuals = table["y"] - compute_decay(table["t"], a, k, c)
        return residuals @ residuals / (2 * sigma**2) + len(residuals) * np.log(sigma)

    fit = Minuit(compute_negative_loglik, **START, sigma=1.0)
    fit.errordef, fit.limits["sigma"] = Minuit.LIKELIHOOD, (0, None)
    return fit.migrad().hesse().minos(cl=0.95)


def generate_benchmarks():
    large, batch, small = simulate_table(500_000), simulate_table(30, CURVE_COUNT), simulate_table(40)
    yield Benchmark(
        "A three-parameter curve, 500,000 points",
        "`curve_fit`",
        make_fit_runner(FORMULA, "normal", data=large, coefficients=START),
        partial(run_curve_fit, large["t"], large["y"]),
        3,
    )
    yield Benchmark(
        "20,000 curves of 30 points, with `by`",
        "`curve_fit` in a loop",
        make_fit_runner(FORMULA, "normal", data=batch, coefficients=START, by="curve"),
        lambda: [run_curve_fit(batch["t"][:30], y) for y in batch["y"].reshape(-1, 30)[:PEER_CURVE_COUNT]],
        20,
        PEER_CURVE_COUNT / CURVE_COUNT,
    )
    yield Benchmark(
        "One curve of 40 points, with profile intervals",
        "iminuit MINOS",
        lambda: wilks.fit(FORMULA, "normal", data=small, coefficients=START).intervals(method="profile"),
        partial(run_minos, small),
        1,
    )


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks())
