"""Speed of user-defined families and likelihood functions, compared with the catalog, SciPy and iminuit."""

from functools import partial
from math import inf

import numpy as np
from iminuit import Minuit
from scipy import optimize, special, stats
from timing import Benchmark, make_fit_runner, run_benchmarks

import wilks

POSITIVE, REAL = (0, inf), (-inf, inf)
TIMED_EVALUATIONS, SEARCH_EVALUATIONS = 10, 284
"""SciPy's fit of the censored mixture is timed for the first number of evaluations, and converges after the second."""


def compute_weibull_logpdf(x, shape, scale):
    return np.log(shape / scale) + (shape - 1) * np.log(x / scale) - (x / scale) ** shape


def compute_gamma_logpdf(x, shape, rate):
    return shape * np.log(rate) + (shape - 1) * np.log(x) - rate * x - special.gammaln(shape)


CUSTOM_FAMILIES = {
    "normal": wilks.Family("-((x - mu) / sigma)**2 / 2 - log(sigma * sqrt(2 * pi))", {"mu": REAL, "sigma": POSITIVE}),
    "weibull": wilks.Family(compute_weibull_logpdf, {"shape": POSITIVE, "scale": POSITIVE}, POSITIVE),
    "gamma": wilks.Family(compute_gamma_logpdf, {"shape": POSITIVE, "rate": POSITIVE}, POSITIVE),
    "poisson": wilks.Family("x * log(rate) - rate - lgamma(x + 1)", {"rate": POSITIVE}, POSITIVE, discrete=True),
    "student_t": wilks.Family(
        "-betaln(df / 2, 1 / 2) - log(scale * sqrt(df)) - (df + 1) / 2 * log1p(((x - loc) / scale)**2 / df)",
        {"df": POSITIVE, "loc": REAL, "scale": POSITIVE},
    ),
}


def build_likelihood_benchmark(description, loglik, start, ranges):
    def run_minuit():
        fit = Minuit(lambda *values: -loglik(*values), *start.values(), name=list(start))
        fit.errordef = Minuit.LIKELIHOOD
        for name, bounds in ranges.items():
            fit.limits[name] = bounds
        return fit.migrad().hesse().minos(cl=0.95)

    def run_wilks():
        return wilks.fit_likelihood(loglik, start, ranges).intervals()

    return Benchmark(
        f"A likelihood function {description}, with profile intervals", "iminuit MINOS", run_wilks, run_minuit
    )


def compute_mixture_logpdf(x, p, shape_1, scale_1, shape_2, scale_2):
    first, second = compute_weibull_logpdf(x, shape_1, scale_1), compute_weibull_logpdf(x, shape_2, scale_2)
    return np.logaddexp(np.log(p) + first, np.log1p(-p) + second)


class WeibullMixture(stats.rv_continuous):
    def _pdf(self, x, p, shape_1, scale_1, shape_2, scale_2):
        return np.exp(compute_mixture_logpdf(x, p, shape_1, scale_1, shape_2, scale_2))


def build_mixture_benchmark():
    """Both get only the density. SciPy also gets the true values as its start, and runs part of its search."""
    rng = np.random.default_rng(1)
    life = np.where(rng.random(200) < 0.2, 50 * rng.weibull(0.8, 200), 1000 * rng.weibull(4, 200))
    time, event = np.minimum(life, 1100), life < 1100
    ranges = {"p": (0, 1)} | dict.fromkeys(["shape_1", "scale_1", "shape_2", "scale_2"], POSITIVE)
    run_wilks = make_fit_runner(time, wilks.Family(compute_mixture_logpdf, ranges, POSITIVE), event=event)
    censored = stats.CensoredData.right_censored(time, ~event)
    optimizer = partial(optimize.fmin, maxfun=TIMED_EVALUATIONS)
    run_peer = partial(WeibullMixture(a=0).fit, censored, 0.2, 0.8, 50, 4, 1000, floc=0, fscale=1, optimizer=optimizer)
    description = "A user's mixture of two Weibulls without shortcuts, 200 censored values"
    return Benchmark(description, "SciPy", run_wilks, run_peer, peer_fraction=TIMED_EVALUATIONS / SEARCH_EVALUATIONS)


def generate_censored_benchmarks():
    """Families without a closed-form survival function, which is then integrated for each censored row."""
    rng = np.random.default_rng(1)
    life, limit = stats.exponweib.rvs(2, 1.5, scale=10, size=400, random_state=rng), rng.uniform(0, 30, 400)
    time, event = np.minimum(life, limit), life < limit
    censored = stats.CensoredData.right_censored(time, ~event)
    for label, family, options, peer in (
        ("A user's Weibull without shortcuts", CUSTOM_FAMILIES["weibull"], {}, stats.weibull_min),
        ("`stats.exponweib`", stats.exponweib, {"fixed": {"loc": 0}}, stats.exponweib),
    ):
        run_wilks = make_fit_runner(time, family, event=event, **options)
        yield Benchmark(f"{label}, 400 censored values", "SciPy", run_wilks, partial(peer.fit, censored, floc=0))


def generate_benchmarks():
    for name, family in CUSTOM_FAMILIES.items():
        for size in (50, 10**6):
            x = wilks.family(name).sample(dict.fromkeys(family.parameters, 2.5), size, rng=1).astype(float)
            yield Benchmark(
                f"A user's {name}, {size:,} values",
                "the built-in",
                make_fit_runner(x, family),
                make_fit_runner(x, name),
                0.5,
            )

    for peer in (stats.lomax, stats.nakagami):
        x = peer.rvs(2, size=500, random_state=1)
        run_wilks = make_fit_runner(x, peer, fixed={"loc": 0})
        yield Benchmark(
            f"`stats.{peer.name}`, 500 values", "its own fit", run_wilks, lambda x=x, peer=peer: peer.fit(x, floc=0)
        )

    for peer in (stats.skewnorm, stats.pearson3):
        x = peer.rvs(0.8, 10, 2, size=400, random_state=1)
        description = f"`stats.{peer.name}`, 400 values"
        yield Benchmark(description, "its own fit", make_fit_runner(x, peer), partial(peer.fit, x))
    yield from generate_censored_benchmarks()
    yield build_mixture_benchmark()

    rng = np.random.default_rng(1)
    lifetimes, series = 80 * rng.weibull(1.7, 5000), rng.normal(size=200).cumsum()
    design, outcomes = rng.normal(size=(8, 1000)) + rng.normal(size=1000), rng.random(1000) < 0.5

    def compute_autoregression_loglik(rho, sigma):
        return stats.norm.logpdf(series[1:], rho * series[:-1], sigma).sum()

    def compute_logistic_loglik(a, b, c, d, e, f, g, h):
        log_odds = np.array([a, b, c, d, e, f, g, h]) @ design
        return outcomes @ log_odds - np.logaddexp(0, log_odds).sum()

    yield build_likelihood_benchmark(
        "of 5,000 values",
        lambda shape, scale: compute_weibull_logpdf(lifetimes, shape, scale).sum(),
        {"shape": 1.0, "scale": 50.0},
        {"shape": POSITIVE, "scale": POSITIVE},
    )
    yield build_likelihood_benchmark(
        "through `scipy.stats`", compute_autoregression_loglik, {"rho": 0.5, "sigma": 1.0}, {"sigma": POSITIVE}
    )
    yield build_likelihood_benchmark(
        "with a matrix of 8 columns", compute_logistic_loglik, dict.fromkeys("abcdefgh", 0.0), {}
    )


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks())
