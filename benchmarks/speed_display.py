"""Speed of summaries and plots, compared with statsmodels and lifelines."""

import numpy as np
import statsmodels.api as sm
from lifelines import KaplanMeierFitter, WeibullFitter
from matplotlib.figure import Figure
from timing import Benchmark, run_benchmarks

import wilks


def generate_benchmarks():
    rng = np.random.default_rng(1)
    for size in (100, 100_000):
        lifetimes, censoring_times = 80 * rng.weibull(1.7, size), rng.uniform(20, 160, size)
        hours, failed = np.minimum(lifetimes, censoring_times), lifetimes < censoring_times

        def run_wilks(hours=hours, failed=failed):
            wilks.fit(hours, "weibull", event=failed).plot(ax=Figure().add_subplot())

        def run_peer(hours=hours, failed=failed):
            ax = Figure().add_subplot()
            KaplanMeierFitter().fit(hours, failed).plot_survival_function(ax=ax, ci_show=False)
            WeibullFitter().fit(hours, failed).plot_survival_function(ax=ax)

        yield Benchmark(f"Censored Weibull fit and its plot, {size:,} rows", "lifelines", run_wilks, run_peer)

    design = np.column_stack([np.ones(200), rng.normal(size=(200, 3))])
    counts = rng.poisson(np.exp(design @ [1, 0.3, 0, -0.2]))
    for intervals, method in (("Wald", "wald"), ("default r*", "auto")):
        yield Benchmark(
            f"Poisson regression and its summary with {intervals} intervals, 200 rows",
            "statsmodels, Wald only",
            lambda method=method: wilks.fit(counts, "poisson", design=design).summary(method=method),
            lambda: str(sm.GLM(counts, design, sm.families.Poisson()).fit().summary()),
        )


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks())
