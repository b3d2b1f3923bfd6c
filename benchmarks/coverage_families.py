"""Coverage of 95% intervals on samples drawn with SciPy. A failed interval counts as a miss.

python benchmarks/coverage_families.py [FAMILY ...] [--samples 20000]
"""

import argparse
import warnings
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from monte_carlo import compute_coverage_percentages
from scipy import stats

import wilks

DEFAULT_TARGETS = ("mean()", "quantile(0.1)", "quantile(0.9)")


class CoverageCase(NamedTuple):
    """`tolerance` is the allowed error in percentage points, in total and per tail, beyond 2 standard errors."""

    family: str
    distribution: Any
    true_parameters: Mapping[str, float]
    n: int = 10
    targets: tuple[str, ...] = DEFAULT_TARGETS
    tolerance: float | None = 0.5
    is_censored: bool = False

    def get_true_value(self, target: str) -> float:
        if target in self.true_parameters:
            return self.true_parameters[target]
        return self.distribution.mean() if target == "mean()" else self.distribution.ppf(float(target[9:-1]))


CASES = [
    CoverageCase("normal", stats.norm(3, 2), {"mu": 3, "sigma": 2}),
    CoverageCase("lognormal", stats.lognorm(0.8, scale=np.e), {"mu": 1, "sigma": 0.8}),
    CoverageCase("exponential", stats.expon(scale=4), {"rate": 0.25}),
    CoverageCase("gamma", stats.gamma(2.5, scale=4), {"shape": 2.5, "rate": 0.25}),
    CoverageCase("weibull", stats.weibull_min(1.7, scale=80), {"shape": 1.7, "scale": 80}),
    CoverageCase("beta", stats.beta(2, 5), {"a": 2, "b": 5}),
    CoverageCase("logistic", stats.logistic(3, 2), {"loc": 3, "scale": 2}),
    CoverageCase("gumbel", stats.gumbel_r(3, 2), {"loc": 3, "scale": 2}),
    CoverageCase("cauchy", stats.cauchy(3, 2), {"loc": 3, "scale": 2}, targets=DEFAULT_TARGETS[1:]),
    CoverageCase("laplace", stats.laplace(3, 2), {"loc": 3, "scale": 2}, targets=DEFAULT_TARGETS[1:]),
    CoverageCase("loglogistic", stats.fisk(4, scale=80), {"shape": 4, "scale": 80}),
    CoverageCase(
        "inverse_gaussian", stats.invgauss(2 / 6, scale=6), {"mean": 2, "shape": 6}, targets=DEFAULT_TARGETS[1:]
    ),
    CoverageCase("rayleigh", stats.rayleigh(scale=2), {"scale": 2}),
    CoverageCase("von_mises", stats.vonmises(4, 0.3), {"mu": 0.3, "kappa": 4}, targets=DEFAULT_TARGETS[1:]),
    CoverageCase("uniform", stats.uniform(1, 4), {"lower": 1, "upper": 5}),
    CoverageCase("pareto", stats.pareto(3, scale=2), {"shape": 3, "scale": 2}),
    CoverageCase("student_t", stats.t(5, 3, 2), {"df": 5, "loc": 3, "scale": 2}, 50, DEFAULT_TARGETS[1:], 1),
    CoverageCase("gev", stats.genextreme(-0.1, 3, 2), {"shape": 0.1}, 50, ("quantile(0.99)",), 1),
    CoverageCase("gpd", stats.genpareto(0.1, scale=2), {"shape": 0.1}, 50, ("quantile(0.99)",), 1),
    CoverageCase(
        "weibull", stats.weibull_min(1.7, scale=80), {"shape": 1.7, "scale": 80}, 20, tolerance=1, is_censored=True
    ),
    CoverageCase("bernoulli", stats.bernoulli(0.2), {"p": 0.2}, 20, (), None),
    CoverageCase("poisson", stats.poisson(1.5), {"rate": 1.5}, 10, (), None),
    CoverageCase("geometric", stats.geom(0.3), {"p": 0.3}, 10, (), None),
    CoverageCase("negative_binomial", stats.nbinom(2, 2 / 7), {"mean": 5, "size": 2}, 30, (), None),
]


def fit_samples(case: CoverageCase, sample_count: int):
    rng = np.random.default_rng(zlib.crc32(f"{case.family} {case.n}".encode()))
    x = case.distribution.rvs((sample_count, case.n), random_state=rng)
    if not case.is_censored:
        return wilks.fit(x, case.family, axis=1)
    # Censoring times from the same distribution censor half of the values.
    limit = case.distribution.rvs(x.shape, random_state=rng)
    return wilks.fit(np.minimum(x, limit), case.family, event=x <= limit, axis=1)


def is_within_tolerance(measured: np.ndarray, tolerance: float, sample_count: int) -> bool:
    nominal = np.array([95, 2.5, 2.5])
    return bool((np.abs(measured - nominal) <= tolerance + 2 * np.sqrt(nominal * (100 - nominal) / sample_count)).all())


def generate_table_rows(case: CoverageCase, sample_count: int):
    fit, targets = fit_samples(case, sample_count), [*case.true_parameters, *case.targets]
    by_method = [
        fit.intervals(method="wald", link="natural", targets=targets),
        fit.intervals(method="profile", targets=targets),
        fit.intervals(targets=targets),
    ]
    for target in targets:
        measured = [
            compute_coverage_percentages(intervals[target], case.get_true_value(target)) for intervals in by_method
        ]
        cells = ["{:.1f} ({:.1f}, {:.1f})".format(*m) if m.any() else "" for m in measured]
        names, counts = np.unique(by_method[-1][target].method, return_counts=True)
        checked = measured[-1]
        if case.family in ("uniform", "pareto") and target in ("lower", "upper", "scale"):
            # The interval for a support endpoint is one-sided, so only its total coverage is checked.
            checked = np.array([checked[0], 2.5, 2.5])
        is_missed = case.tolerance is not None and not is_within_tolerance(checked, case.tolerance, sample_count)
        title = case.family + ", half censored" * case.is_censored
        yield f"| {title} | {case.n} | `{target}` | {' | '.join(cells)}{' †' * is_missed} | {names[counts.argmax()]} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--samples", type=int, default=20_000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", wilks.WilksWarning)
    print("| Family | n | Target | Wald | Profile | Default | Most frequent method |\n|---|--:|---|---|---|---|---|")
    for case in CASES:
        if not arguments.only or case.family in arguments.only:
            print(*generate_table_rows(case, arguments.samples), sep="\n", flush=True)


if __name__ == "__main__":
    main()
