"""Speed of family ranking, posteriors and multivariate fits, compared with hand-written SciPy code."""

import numpy as np
from scipy import integrate, optimize, special, stats
from timing import FRESH_SEED, Benchmark, run_benchmarks

import wilks

SCIPY_DISTRIBUTIONS = {
    "normal": (stats.norm, {}),
    "student_t": (stats.t, {}),
    "logistic": (stats.logistic, {}),
    "gumbel": (stats.gumbel_r, {}),
    "gev": (stats.genextreme, {}),
    "exponential": (stats.expon, {"floc": 0}),
    "gamma": (stats.gamma, {"floc": 0}),
    "weibull": (stats.weibull_min, {"floc": 0}),
    "lognormal": (stats.lognorm, {"floc": 0}),
    "loglogistic": (stats.fisk, {"floc": 0}),
}
TAIL_PROBABILITIES = (0.025, 0.975)


def rank_families_with_scipy(x):
    aicc = {}
    for name, (distribution, fixed_parameters) in SCIPY_DISTRIBUTIONS.items():
        values = distribution.fit(x, **fixed_parameters)
        k = len(values) - len(fixed_parameters)
        aicc[name] = 2 * k * len(x) / (len(x) - k - 1) - 2 * distribution.logpdf(x, *values).sum()
    return sorted(aicc, key=aicc.get)


def compute_quadrature_limits(density, low, high):
    """Return equal-tailed limits by `quad` and `brentq` on [`low`, `high`], at about the accuracy of wilks."""

    def integrate_density(upper_limit):
        return integrate.quad(density, low, upper_limit, epsabs=0, epsrel=1e-3)[0]

    total_mass = integrate_density(high)
    return [
        optimize.brentq(lambda upper_limit, p=p: integrate_density(upper_limit) - p * total_mass, low, high, rtol=1e-3)
        for p in TAIL_PROBABILITIES
    ]


def compute_scipy_rate_limits(x, prior):
    n, total = len(x), x.sum()
    return compute_quadrature_limits(
        lambda rate: rate**n * np.exp(-rate * total) * prior.pdf(rate), 1e-9, 6 * n / total
    )


def compute_scipy_shape_limits(x):
    logs = np.log(x / x.mean())

    def compute_joint_density(log_scale, shape):
        z = shape * (logs - log_scale)
        return np.exp(len(x) * np.log(shape) + (z - np.exp(z)).sum())

    return compute_quadrature_limits(
        lambda shape: integrate.quad(compute_joint_density, -2, 2, (shape,), epsabs=0, epsrel=1e-3)[0], 0.1, 8
    )


def fit_dirichlet_with_scipy(rows):
    logs = np.log(rows).mean(0)

    def compute_cost(log_alpha):
        alpha = np.exp(log_alpha)
        value = special.gammaln(alpha).sum() - special.gammaln(alpha.sum()) - alpha @ logs
        return value, alpha * (special.psi(alpha) - special.psi(alpha.sum()) - logs)

    alpha = np.exp(optimize.minimize(compute_cost, np.zeros(len(logs)), jac=True).x)
    information = np.diag(special.polygamma(1, alpha)) - special.polygamma(1, alpha.sum())
    return alpha, np.sqrt(np.linalg.inv(len(rows) * information).diagonal())


def make_credible_interval_runner(x, family, target, prior="jeffreys"):
    return lambda: wilks.fit(x, family).posterior(prior).interval(target)


def generate_benchmarks():
    rng = np.random.default_rng(FRESH_SEED)
    for size in (50, 20_000):
        x = 80 * rng.weibull(1.7, size)
        description = f"Ranking ten families, {size:,} values"
        yield Benchmark(
            description,
            "SciPy in a loop",
            lambda x=x: wilks.compare(x, SCIPY_DISTRIBUTIONS),
            lambda x=x: rank_families_with_scipy(x),
        )

    waiting_times, lifetimes, prior = rng.exponential(2, 15), 80 * rng.weibull(1.7, 15), stats.lognorm(1)
    run_wilks = make_credible_interval_runner(waiting_times, "exponential", "rate", prior)
    yield Benchmark(
        "Posterior of a rate, lognormal prior",
        "SciPy quadrature",
        run_wilks,
        lambda: compute_scipy_rate_limits(waiting_times, prior),
    )
    run_wilks = make_credible_interval_runner(lifetimes, "weibull", "shape")
    yield Benchmark(
        "Posterior of a Weibull shape", "SciPy quadrature", run_wilks, lambda: compute_scipy_shape_limits(lifetimes)
    )

    for size in (50, 10**6):
        proportions, normal = rng.dirichlet([2, 3, 4, 5], size), rng.normal(size=(size, 4))
        yield Benchmark(
            f"Dirichlet, {size:,} rows of 4",
            "scipy.optimize, by hand",
            lambda rows=proportions: wilks.fit(rows, "dirichlet").se,
            lambda rows=proportions: fit_dirichlet_with_scipy(rows),
        )
        yield Benchmark(
            f"Multivariate normal, {size:,} rows of 4",
            "SciPy's closed form, no errors",
            lambda rows=normal: wilks.fit(rows, "multivariate_normal").se,
            lambda rows=normal: stats.multivariate_normal.fit(rows),
            0 if size == 50 else 2,
        )


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks())
