"""Speed of every scalar family and each type of censoring, compared with the fastest peer.

A peer that would take many seconds on a million values fits a fraction of them, and its time is scaled up.
"""

import math
from functools import partial

import numpy as np
import surpyval
from iminuit import Minuit
from scipy import optimize, special, stats
from statsmodels.discrete.count_model import ZeroInflatedNegativeBinomialP
from timing import Benchmark, make_fit_runner, run_benchmarks

import wilks

SIZES = (("50 values", 50), ("a million", 10**6))
SLOW_PEER_FRACTION = 0.02


def make_scipy_fitter(name, **fixed):
    return lambda x: getattr(stats, name).fit(x, **fixed)


def make_minuit_fitter(build_cost, compute_start, limits):
    """Return a function that runs MIGRAD and HESSE on a hand-written cost function, from a good start."""

    def run_fit(x):
        solver = Minuit(build_cost(x), *compute_start(x))
        solver.errordef, solver.limits = Minuit.LIKELIHOOD, limits
        return solver.migrad().hesse()

    return run_fit


def make_frequency_cost_builder(log_probability):
    def build_cost(x):
        values, counts = np.unique(x, return_counts=True)
        return lambda *parameters: -counts @ log_probability(values, *parameters)

    return build_cost


def compute_negative_binomial_logpmf(x, mean, size):
    log_rising_factorial = special.gammaln(x + size) - special.gammaln(size)
    return log_rising_factorial - size * math.log1p(mean / size) - x * math.log1p(size / mean)


def compute_zero_inflated_logpmf(x, rate, zero):
    return np.where(x > 0, math.log1p(-zero) + x * math.log(rate) - rate, math.log(zero + (1 - zero) * math.exp(-rate)))


def build_loglogistic_cost(x):
    logs = np.log(x)

    def compute_cost(shape, scale):
        z = shape * (logs - math.log(scale))
        return (2 * np.log1p(np.exp(z)) - z).sum() - len(x) * math.log(shape)

    return compute_cost


POSITIVE, UNIT = (1e-9, None), (1e-9, 1 - 1e-9)
CLOSED_FORM_PEER, ITERATIVE_PEER, NELDER_MEAD_PEER = "SciPy's closed form, no errors", "SciPy", "SciPy, Nelder-Mead"
STATSMODELS_PEER = "statsmodels"
LOCATION_SCALE = {"loc": 3, "scale": 2}

FAMILIES = {
    "normal": ({"mu": 3, "sigma": 2}, CLOSED_FORM_PEER, make_scipy_fitter("norm")),
    "student_t": ({"df": 5, **LOCATION_SCALE}, NELDER_MEAD_PEER, make_scipy_fitter("t")),
    "cauchy": (LOCATION_SCALE, NELDER_MEAD_PEER, make_scipy_fitter("cauchy")),
    "logistic": (LOCATION_SCALE, ITERATIVE_PEER, make_scipy_fitter("logistic")),
    "laplace": (LOCATION_SCALE, CLOSED_FORM_PEER, make_scipy_fitter("laplace")),
    "gumbel": (LOCATION_SCALE, ITERATIVE_PEER, make_scipy_fitter("gumbel_r")),
    "gev": ({**LOCATION_SCALE, "shape": 0.1}, NELDER_MEAD_PEER, make_scipy_fitter("genextreme")),
    "exponential": ({"rate": 2}, CLOSED_FORM_PEER, make_scipy_fitter("expon", floc=0)),
    "gamma": ({"shape": 2.5, "rate": 2}, CLOSED_FORM_PEER, make_scipy_fitter("gamma", floc=0)),
    "weibull": ({"shape": 1.7, "scale": 80}, NELDER_MEAD_PEER, make_scipy_fitter("weibull_min", floc=0)),
    "lognormal": ({"mu": 1, "sigma": 0.5}, CLOSED_FORM_PEER, make_scipy_fitter("lognorm", floc=0)),
    "loglogistic": (
        {"shape": 3, "scale": 80},
        "iminuit",
        make_minuit_fitter(build_loglogistic_cost, lambda x: (1.8 / np.log(x).std(), x.mean()), [POSITIVE] * 2),
    ),
    "inverse_gaussian": ({"mean": 2, "shape": 5}, CLOSED_FORM_PEER, make_scipy_fitter("invgauss", floc=0)),
    "rayleigh": ({"scale": 2}, CLOSED_FORM_PEER, make_scipy_fitter("rayleigh", floc=0)),
    "gpd": ({"scale": 2, "shape": 0.1}, NELDER_MEAD_PEER, make_scipy_fitter("genpareto", floc=0)),
    "beta": ({"a": 2, "b": 5}, ITERATIVE_PEER, make_scipy_fitter("beta", floc=0, fscale=1)),
    "von_mises": ({"mu": 1, "kappa": 3}, ITERATIVE_PEER, make_scipy_fitter("vonmises")),
    "bernoulli": ({"p": 0.3}, "SciPy's binomtest", lambda x: stats.binomtest(int(x.sum()), len(x))),
    "binomial": ({"p": 0.3, "trials": 20}, "SciPy's binomtest", lambda x: stats.binomtest(int(x.sum()), 20 * len(x))),
    "poisson": (
        {"rate": 4},
        "iminuit",
        make_minuit_fitter(
            make_frequency_cost_builder(lambda x, rate: x * math.log(rate) - rate), lambda x: [x.mean()], [POSITIVE]
        ),
    ),
    "geometric": (
        {"p": 0.2},
        "iminuit",
        make_minuit_fitter(
            make_frequency_cost_builder(lambda x, p: math.log(p) + (x - 1) * math.log1p(-p)),
            lambda x: [1 / x.mean()],
            [UNIT],
        ),
    ),
    "negative_binomial": (
        {"mean": 6, "size": 2},
        "iminuit",
        make_minuit_fitter(
            make_frequency_cost_builder(compute_negative_binomial_logpmf), lambda x: (x.mean(), 1.0), [POSITIVE] * 2
        ),
    ),
    "zero_inflated_poisson": (
        {"rate": 4, "zero": 0.3},
        "iminuit",
        make_minuit_fitter(
            make_frequency_cost_builder(compute_zero_inflated_logpmf), lambda x: (x.mean(), 0.2), [POSITIVE, UNIT]
        ),
    ),
    "zero_inflated_negative_binomial": (
        {"mean": 6, "size": 2, "zero": 0.3},
        STATSMODELS_PEER,
        lambda x: ZeroInflatedNegativeBinomialP(x, np.ones((len(x), 1))).fit(disp=False, maxiter=200).bse,
    ),
    "beta_binomial": (
        {"p": 0.3, "precision": 5, "trials": 20},
        NELDER_MEAD_PEER,
        lambda x: optimize.minimize(
            lambda v: -stats.betabinom.logpmf(x, 20, *np.exp(v)).sum(), [0.5, 1], method="Nelder-Mead"
        ),
    ),
    "pearson3": ({**LOCATION_SCALE, "skew": 0.6}, NELDER_MEAD_PEER, make_scipy_fitter("pearson3")),
    "generalized_gamma": ({"mu": 1, "sigma": 0.5, "q": 0.6}, NELDER_MEAD_PEER, make_scipy_fitter("gengamma", floc=0)),
    "gompertz": ({"shape": 0.5, "rate": 0.1}, NELDER_MEAD_PEER, make_scipy_fitter("gompertz", floc=0)),
    "uniform": ({"lower": 1, "upper": 3}, CLOSED_FORM_PEER, make_scipy_fitter("uniform")),
    "pareto": ({"shape": 3, "scale": 2}, CLOSED_FORM_PEER, make_scipy_fitter("pareto", floc=0)),
    "weibull3": ({"shape": 3, **LOCATION_SCALE}, NELDER_MEAD_PEER, make_scipy_fitter("weibull_min")),
    "gamma3": ({"shape": 5, "rate": 2, "loc": 3}, NELDER_MEAD_PEER, make_scipy_fitter("gamma")),
    "lognormal3": ({"mu": 1, "sigma": 0.5, "loc": 3}, ITERATIVE_PEER, make_scipy_fitter("lognorm")),
}
REQUIRED_SPEEDUPS = {("gev", 50): 20, ("gev", 10**6): 100, ("student_t", 50): 20, ("student_t", 10**6): 100}


def generate_family_benchmarks(rng, names=FAMILIES):
    for name in names:
        values, peer_name, peer = FAMILIES[name]
        options = {"trials": values["trials"]} if "trials" in values else {}
        for label, size in SIZES:
            # Stratified, so that the small sample has an interior maximum.
            pool = np.sort(wilks.family(name).sample(values, max(size, 5000), rng))
            x = rng.permutation(pool[len(pool) // size // 2 :: len(pool) // size]).astype(float)
            peer_fraction = (
                SLOW_PEER_FRACTION if peer_name in (NELDER_MEAD_PEER, STATSMODELS_PEER) and size > 50 else 1.0
            )
            peer_data = x[: int(peer_fraction * size)]
            is_exempt = peer_name == CLOSED_FORM_PEER and size == 50
            required_speedup = REQUIRED_SPEEDUPS.get((name, size), 0 if is_exempt else 1 if name == "gamma" else 2)
            run_wilks = make_fit_runner(x, name, **options)
            yield Benchmark(
                f"{name}, {label}",
                peer_name,
                run_wilks,
                partial(peer, peer_data),
                required_speedup,
                peer_fraction,
                x if size > 50 else None,
            )


def generate_censoring_benchmarks(rng):
    for label, size in (("100 values", 100), ("200,000", 200_000)):
        lifetimes, limit = 80 * rng.weibull(1.7, size), rng.uniform(20, 200, size)
        failed, is_left_censored, start = lifetimes <= limit, lifetimes <= limit / 3, lifetimes * rng.random(size) / 2
        observed_times, low = np.minimum(lifetimes, limit), np.where(is_left_censored, limit / 3, lifetimes)
        interval_lower = np.maximum(lifetimes - 20 * rng.random(size), lifetimes / 2)
        kinds = {
            "right-censored": (observed_times, {"event": failed}, {"x": observed_times, "c": 1 - failed}),
            "left-censored": (
                wilks.between(np.where(is_left_censored, np.nan, lifetimes), low),
                {},
                {"x": low, "c": -1 * is_left_censored},
            ),
            "interval-censored": (
                wilks.between(interval_lower, interval_lower + 20),
                {},
                {"xl": interval_lower, "xr": interval_lower + 20},
            ),
            "left-truncated": (lifetimes, {"truncate": (start, None)}, {"x": lifetimes, "tl": start}),
        }
        cases = [("Weibull", kind) for kind in kinds] + [("LogNormal", "right-censored"), ("Gamma", "right-censored")]
        for name, kind in cases:
            response, options, peer_arguments = kinds[kind]
            peer_fraction = 0.1 if size > 100 and name == "Gamma" else 1.0
            peer_data = {key: column[: int(peer_fraction * size)] for key, column in peer_arguments.items()}
            yield Benchmark(
                f"{name.lower()}, {kind}, {label}",
                "surpyval",
                make_fit_runner(response, name, **options),
                lambda name=name, peer_data=peer_data: getattr(surpyval, name).fit(**peer_data),
                10 if name == "Weibull" else 2,
                peer_fraction,
                lifetimes if size > 100 else None,
            )


def generate_benchmarks():
    rng = np.random.default_rng(0)
    yield from generate_family_benchmarks(rng)
    yield from generate_censoring_benchmarks(rng)


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks(), with_pass_counts=True)
