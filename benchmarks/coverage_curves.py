"""Coverage of the default 95% intervals of nonlinear curves at n = 12. The goal is 94-96.5%."""

import sys

import numpy as np

import wilks

CONCENTRATIONS = np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2)
DOSES = np.repeat([0.0, 1, 3, 10, 30, 100], 2)
SCENARIOS = (
    (
        "y ~ Vm * x / (K + x)",
        "normal",
        CONCENTRATIONS,
        210 * CONCENTRATIONS / (0.06 + CONCENTRATIONS),
        {"Vm": 210, "K": 0.06},
    ),
    (
        "y ~ top / (1 + (x / ec50)**slope)",
        "normal",
        DOSES,
        200 / (1 + (DOSES / 8) ** 1.3),
        {"top": 200, "ec50": 8, "slope": 1.3},
    ),
    (
        "y ~ Vm * x / (K + x)",
        "poisson",
        CONCENTRATIONS,
        40 * CONCENTRATIONS / (0.06 + CONCENTRATIONS),
        {"Vm": 40, "K": 0.06},
    ),
)


def print_coverage(replicate_count):
    rng, shape = np.random.default_rng(1), (replicate_count, 12)
    print("| Curve | Family | Target | Coverage | Monte Carlo error | Failed fits |\n|---|---|---|--:|--:|--:|")
    for formula, family, x, mean, truth in SCENARIOS:
        y = rng.normal(mean, 10, shape) if family == "normal" else rng.poisson(mean, shape)
        table = {"x": np.tile(x, replicate_count), "y": y.ravel(), "run": np.arange(replicate_count).repeat(12)}
        start = {name: 1.5 * value for name, value in truth.items()}
        fit = wilks.fit(formula, family, data=table, coefficients=start, by="run")
        for target, value in (truth | {"mean()": mean[5]}).items():
            lower, upper = fit.interval(target, at={"x": x[5]})
            coverage = np.mean((lower <= value) & (value <= upper))
            error = np.sqrt(coverage * (1 - coverage) / replicate_count)
            print(f"| `{formula}` | {family} | {target} | {coverage:.1%} | {error:.1%} | {np.isnan(lower).sum()} |")


if __name__ == "__main__":
    print_coverage(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
