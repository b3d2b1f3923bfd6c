"""Speed of fits with random effects, with standard errors, compared with glmm, surpyval and R's lme4."""

import multiprocessing
import shutil
import subprocess
import time

import glmm
import numpy as np
import pandas as pd
import surpyval
from scipy.special import expit
from timing import Benchmark, make_fit_runner, run_benchmarks

import wilks

RNG = np.random.default_rng(0)
SLOPE_FORMULA = "y ~ x + (1 + x|g)"
CONFINT_FRACTION = 0.02


def make_glmm_runner(table, formula, family="gaussian", **options):
    return lambda: glmm.fit(table, formula, family, satterthwaite=False, **options).se


def make_lme4_runner(table, statement, repeats, fraction=1.0):
    """Return a function that takes `fraction` of the time of `statement` within R, without R's start."""
    if multiprocessing.parent_process() is None:  # Only the peer's process calls it.
        return None
    program = (
        "suppressMessages(library(lme4)); d <- read.csv(file('stdin'));"
        f"fit <- function() lmer({SLOPE_FORMULA}, d, REML = FALSE); model <- fit();"
        f"cat(system.time(for (i in 1:{repeats}) suppressMessages({statement}))[['elapsed']] / {repeats})"
    )
    process = subprocess.run(
        ["Rscript", "-e", program], input=table.to_csv(), capture_output=True, text=True, check=True
    )
    return lambda: time.sleep(fraction * float(process.stdout))


def generate_benchmarks():
    g, x = RNG.integers(5000, size=100_000), RNG.normal(size=100_000)
    y = RNG.binomial(1, expit(0.5 * x + RNG.normal(size=5000)[g]))
    table, formula = pd.DataFrame({"y": y, "x": x, "g": pd.Categorical(g.astype(str))}), "y ~ x + (1|g)"
    runners = make_fit_runner(formula, "bernoulli", data=table), make_glmm_runner(table, formula, "binomial")
    yield Benchmark("Bernoulli, 100,000 rows, 5,000 groups", "glmm (Laplace)", *runners, 2)

    a, b, x = RNG.integers(3000, size=70_000), RNG.integers(1100, size=70_000), RNG.normal(size=70_000)
    y = RNG.normal(0.5 * x + RNG.normal(0, 0.3, 3000)[a] + RNG.normal(0, 0.5, 1100)[b])
    table = pd.DataFrame({"y": y, "x": x, "a": pd.Categorical(a.astype(str)), "b": pd.Categorical(b.astype(str))})
    formula = "y ~ x + (1|a) + (1|b)"
    runners = make_fit_runner(formula, "normal", data=table), make_glmm_runner(table, formula, reml=False)
    yield Benchmark("Normal, 70,000 rows, crossed 3,000 × 1,100", "glmm", *runners, 2)

    g, x = np.repeat(np.arange(200), 10), RNG.normal(size=2000)
    lifetimes = np.exp(0.3 * x + RNG.normal(0, 0.4, 200)[g]) * RNG.weibull(2, 2000)
    columns = {"y": np.minimum(lifetimes, 1.3), "failed": lifetimes < 1.3, "x": x, "g": g}
    yield Benchmark(
        "Weibull frailty, 2,000 censored rows, 200 groups",
        "surpyval (lognormal frailty)",
        make_fit_runner("y ~ x + (1|g)", "weibull", data=columns, event="failed"),
        lambda: surpyval.Frailty(surpyval.Weibull, "lognormal").fit(
            columns["y"], x[:, None], 1 * ~columns["failed"], groups=g
        ),
        10,
    )

    # Like lme4's sleep study. This seed gives an interior maximum, as those data do.
    rng, (g, x) = np.random.default_rng(1), np.divmod(np.arange(180), 10)
    y = rng.normal(rng.normal(250, 25, 18)[g] + rng.normal(10, 6, 18)[g] * x, 25)
    table = pd.DataFrame({"y": y, "x": 1.0 * x, "g": pd.Categorical(g.astype(str))})
    run_wilks, description = make_fit_runner(SLOPE_FORMULA, "normal", data=table), "Normal random slope, 180 rows"
    yield Benchmark(description, "glmm", run_wilks, make_glmm_runner(table, SLOPE_FORMULA, reml=False), 1)
    if shutil.which("Rscript"):
        yield Benchmark(description, "lme4", run_wilks, make_lme4_runner(table, "vcov(fit())", 20), 20)
        yield Benchmark(
            "Default intervals of all parameters, 180 rows",
            "lme4 confint",
            lambda: wilks.fit(SLOPE_FORMULA, "normal", data=table).intervals(),
            make_lme4_runner(table, "confint(model)", 1, CONFINT_FRACTION),
            2,
            CONFINT_FRACTION,
        )


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks())
