"""Speed of regressions with standard errors on simulated data, compared with statsmodels, glum and lifelines."""

import tracemalloc

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor
from lifelines import WeibullAFTFitter
from scipy import special
from timing import Benchmark, make_fit_runner, run_benchmarks

import wilks

RNG = np.random.default_rng(0)
LARGE_ROW_COUNT = 10**6


def simulate_design(rows, columns):
    """Return a design matrix with an intercept, and its linear predictor."""
    design = RNG.normal(size=(rows, columns))
    design[:, 0] = 1
    return design, design @ RNG.normal(size=columns) / np.sqrt(2 * columns)


def make_statsmodels_runner(model, *data, **options):
    return lambda: model(*data).fit(disp=0, **options).bse


def make_glum_runner(y, design):
    model = GeneralizedLinearRegressor(family="binomial", alpha=0, fit_intercept=False)
    return lambda: model.fit(design, y).std_errors(design, y, robust=False)


def build_table(design, **columns):
    """Return a data frame with one categorical covariate, and the right-hand side of its formula."""
    table = pd.DataFrame(design[:, 1:-2]).add_prefix("v").assign(site=RNG.choice(list("abc"), len(design)))
    return table.assign(**columns), " + ".join(table.columns)


def get_design_if_large(design):
    return design if len(design) == LARGE_ROW_COUNT else None


def generate_logistic_benchmarks(size, rows, columns, required_speedup):
    design, eta = simulate_design(rows, columns)
    y = 1.0 * (RNG.random(rows) < special.expit(eta))
    run_wilks, description = make_fit_runner(y, "bernoulli", design=design), f"Logistic, {size} × {columns}"
    yield Benchmark(
        description,
        "statsmodels Logit",
        run_wilks,
        make_statsmodels_runner(sm.Logit, y, design),
        required_speedup,
        data=get_design_if_large(design),
    )
    table, terms = build_table(design, y=y)
    from_formula = make_fit_runner(f"y ~ {terms}", "bernoulli", data=table)
    yield Benchmark(
        f"{description}, formula",
        "statsmodels",
        from_formula,
        make_statsmodels_runner(smf.logit, f"y ~ {terms}", table),
    )
    if rows == LARGE_ROW_COUNT:
        yield Benchmark(description, "glum", run_wilks, make_glum_runner(y, design))
        fitted = wilks.fit(y, "bernoulli", design=design)
        yield Benchmark(f"Printing the {description.lower()}", "the fit itself", lambda: str(fitted), run_wilks, 1 / 3)


def generate_family_benchmarks(size, rows, columns, peer_fraction):
    """Yield one benchmark for each family. The slowest peers fit `peer_fraction` of the rows."""
    design, eta = simulate_design(rows, columns)
    peer_rows, large, shape = slice(int(rows * peer_fraction)), rows == LARGE_ROW_COUNT, f"{size} × {columns}"
    y = eta + RNG.normal(size=rows)
    run_wilks, data = make_fit_runner(y, "normal", design=design), get_design_if_large(design)
    yield Benchmark(
        f"Linear, {shape}", "statsmodels OLS", run_wilks, make_statsmodels_runner(sm.OLS, y, design), data=data
    )
    y = RNG.poisson(np.exp(1 + eta))
    peer = make_statsmodels_runner(sm.Poisson, y, design)
    yield Benchmark(
        f"Poisson, {shape}",
        "statsmodels",
        make_fit_runner(y, "poisson", design=design),
        peer,
        5 if large else 2,
        data=data,
    )
    y = RNG.poisson(RNG.gamma(2, np.exp(1 + eta) / 2))
    run_wilks, peer = (
        make_fit_runner(y, "negative_binomial", design=design),
        make_statsmodels_runner(sm.NegativeBinomial, y[peer_rows], design[peer_rows]),
    )
    yield Benchmark(
        f"Negative binomial, {shape}", "statsmodels", run_wilks, peer, 5 if large else 2, peer_fraction, data
    )
    y = RNG.gamma(3, np.exp(eta) / 3)
    peer = make_statsmodels_runner(sm.GLM, y[peer_rows], design[peer_rows], sm.families.Gamma(sm.families.links.Log()))
    yield Benchmark(
        f"Gamma, {shape}", "statsmodels", make_fit_runner(y, "gamma", design=design), peer, 2, peer_fraction, data
    )
    y = 1.0 * (RNG.random(rows) < special.ndtr(eta))
    run_wilks, peer = (
        make_fit_runner(y, "bernoulli", design=design, link="probit"),
        make_statsmodels_runner(sm.Probit, y[peer_rows], design[peer_rows]),
    )
    yield Benchmark(f"Probit, {shape}", "statsmodels", run_wilks, peer, 2, peer_fraction, data)
    lifetimes, limit = np.exp(eta) * RNG.weibull(1.5, rows), RNG.exponential(2, rows)
    time, failed = np.minimum(lifetimes, limit), lifetimes < limit
    table = pd.DataFrame(design[peer_rows, 1:]).add_prefix("v").assign(time=time[peer_rows], failed=failed[peer_rows])
    run_wilks = make_fit_runner(time, "weibull", design=design, event=failed)
    yield Benchmark(
        f"Censored Weibull, {shape}",
        "lifelines",
        run_wilks,
        lambda: WeibullAFTFitter().fit(table, "time", "failed").standard_errors_,
        10,
        peer_fraction,
        data,
    )


def generate_benchmarks():
    yield from generate_logistic_benchmarks("300", 300, 6, 2)
    yield from generate_family_benchmarks("300", 300, 6, 1.0)
    yield from generate_logistic_benchmarks("a million", LARGE_ROW_COUNT, 20, 5)
    yield from generate_family_benchmarks("a million", LARGE_ROW_COUNT, 20, 0.1)


def measure_peak_memory_ratio():
    design, eta = simulate_design(LARGE_ROW_COUNT, 20)
    y = RNG.random(LARGE_ROW_COUNT) < special.expit(eta)
    tracemalloc.start()
    str(wilks.fit(y, "bernoulli", design=design))
    return tracemalloc.get_traced_memory()[1] / design.nbytes


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks(), with_pass_counts=True)
    ratio = measure_peak_memory_ratio()
    print(f"\nPeak memory of the large logistic fit and its summary: {ratio:.2f} times the design (target: 2).")
