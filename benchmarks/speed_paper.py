"""Speed of wide factors, printing, responses of labels, and the families of overdispersed and skewed data."""

import numpy as np
import pandas as pd
import pyfixest
import statsmodels.formula.api as smf
from scipy import special
from speed_families import generate_family_benchmarks
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from timing import Benchmark, make_fit_runner, run_benchmarks

import wilks

RNG = np.random.default_rng(0)
FORMULA = "y ~ x + z + C(firm)"
ROW_COUNT, COVARIATE_COUNT, LEVEL_COUNT = 50_000, 5, 4
FAMILY_NAMES = ("zero_inflated_negative_binomial", "beta_binomial", "pearson3", "generalized_gamma", "gompertz")


def simulate_counts(row_count, level_count):
    firm, (x, z) = RNG.integers(0, level_count, row_count), RNG.normal(size=(2, row_count))
    rate = np.exp(0.2 * x - 0.1 * z + RNG.normal(0, 0.5, level_count)[firm])
    return pd.DataFrame({"y": RNG.poisson(rate), "x": x, "z": z, "firm": firm})


def generate_wide_benchmarks():
    large, small = simulate_counts(200_000, 1000), simulate_counts(5000, 100)
    fit_large = make_fit_runner(FORMULA, "poisson", data=large)
    yield Benchmark(
        "Poisson, 200,000 rows, 1,000 levels",
        "pyfixest fepois",
        fit_large,
        lambda: pyfixest.fepois("y ~ x + z | firm", large, vcov="iid").se(),
    )
    yield Benchmark(
        "The same with clustered errors",
        "pyfixest fepois",
        make_fit_runner(FORMULA, "poisson", data=large, cluster="firm"),
        lambda: pyfixest.fepois("y ~ x + z | firm", large, vcov={"CRV1": "firm"}).se(),
    )
    yield Benchmark(
        "Fit and print, 5,000 rows, 100 levels",
        "statsmodels",
        lambda: str(wilks.fit(FORMULA, "poisson", data=small)),
        lambda: str(smf.poisson(FORMULA, small).fit(disp=0).summary()),
        required_speedup=1,
    )
    yield Benchmark(
        "Fit and print, 200,000 rows, 1,000 levels",
        "the fit itself",
        lambda: str(wilks.fit(FORMULA, "poisson", data=large)),
        fit_large,
        required_speedup=1 / 3,
    )
    large["dispersed"] = RNG.poisson(RNG.gamma(3, (1 + large["y"]) / 3))
    for response, family in (("dispersed", "negative_binomial"), ("I(dispersed + x)", "laplace")):
        fit_wide = make_fit_runner(formula := FORMULA.replace("y", response, 1), family, data=large)
        yield Benchmark(
            f"The same for {family}",
            "the fit itself",
            lambda formula=formula, family=family: str(wilks.fit(formula, family, data=large)),
            fit_wide,
            required_speedup=1 / 2,
        )


def generate_level_benchmarks():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROW_COUNT, COVARIATE_COUNT))
    rating = np.digitize(x @ rng.uniform(-1, 1, COVARIATE_COUNT) + rng.logistic(size=ROW_COUNT), [-1.5, 0, 1.5])
    yield Benchmark(
        "ordinal, 50,000 × 5",
        "statsmodels OrderedModel",
        make_fit_runner(rating, "ordinal", design=x),
        lambda: OrderedModel(rating, x, distr="logit").fit(method="bfgs", disp=False).bse,
        20,
    )
    design = np.column_stack([np.ones(ROW_COUNT), x])
    probabilities = special.softmax(design @ rng.uniform(-0.5, 0.5, (COVARIATE_COUNT + 1, LEVEL_COUNT)), axis=1)
    choice = (rng.random((ROW_COUNT, 1)) > probabilities.cumsum(1)[:, :-1]).sum(1)
    yield Benchmark(
        "categorical, 50,000 × 5",
        "statsmodels MNLogit",
        make_fit_runner(choice, "categorical", design=design),
        lambda: MNLogit(choice, design).fit(disp=False).bse,
        3,
    )


def generate_benchmarks():
    yield from generate_wide_benchmarks()
    yield from generate_level_benchmarks()
    yield from generate_family_benchmarks(np.random.default_rng(0), FAMILY_NAMES)


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks())
