"""Speed on large inputs: many and unequal groups, each interval method and target, and out-of-core files."""

import math
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
from iminuit import Minuit
from speed_core import fit_weibull_with_minuit, make_interval_runner
from timing import FRESH_SEED, Benchmark, make_fit_runner, run_benchmarks

import wilks

TARGETS = {
    "quantile(0.1)": lambda shape, value: math.log(value) - math.log(-math.log(0.9)) / shape,
    "mean()": lambda shape, value: math.log(value) - math.lgamma(1 + 1 / shape),
    "survival(50)": lambda shape, value: math.log(50) - math.log(-math.log(value)) / shape,
}
"""For each target, log(scale) as a function of the shape and the target's value."""


def compute_minos_interval(x, compute_log_scale, start):
    """Run MINOS for one target, on a cost function reparametrized by hand in terms of that target."""
    logs = np.log(x)
    n, total = len(x), logs.sum()

    def compute_cost(shape, value):
        log_scale = compute_log_scale(shape, value)
        power = np.exp(shape * (logs - log_scale)).sum()
        return power - n * (math.log(shape) - shape * log_scale) - (shape - 1) * total

    minuit = Minuit(compute_cost, shape=1.2 / logs.std(), value=0.95 * start)
    minuit.errordef, minuit.limits = Minuit.LIKELIHOOD, [(1e-9, None), (1e-9, 1 - 1e-9 if start < 1 else None)]
    return minuit.migrad().hesse().minos("value", cl=0.95)


def compute_target_interval(x, target, method):
    return wilks.fit(x, "weibull").interval(target, method=method)


def generate_benchmarks():
    rng = np.random.default_rng(FRESH_SEED)
    large = 80 * rng.weibull(1.7, 10**7)
    run_wilks, peer = make_fit_runner(large, "weibull"), lambda: fit_weibull_with_minuit(large[: 10**6])
    yield Benchmark("Weibull, ten million", "iminuit", run_wilks, peer, 2, 0.1, large)

    sizes = 5 + (20 * rng.pareto(1.1, 5000)).clip(max=200_000).astype(int)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = large[: len(labels)]
    group_samples = np.split(x[np.argsort(labels)], np.cumsum(sizes)[:-1])
    run_wilks = make_fit_runner(x, "weibull", by=labels)
    yield Benchmark(
        "Weibull, 5,000 very unequal groups, shuffled",
        "iminuit in a loop",
        run_wilks,
        lambda: [*map(fit_weibull_with_minuit, group_samples)],
    )
    groups_of_ten = large.reshape(-1, 10)
    run_wilks = make_fit_runner(groups_of_ten, "weibull", axis=1)
    yield Benchmark(
        "Weibull, a million groups of 10",
        "iminuit in a loop",
        run_wilks,
        lambda: [*map(fit_weibull_with_minuit, groups_of_ten[:500])],
        2,
        5e-4,
    )

    for description, x in (("50 values", large[:50]), ("a million", large[: 10**6])):
        yield Benchmark(
            f"Weibull fit and Wald intervals, {description}",
            "iminuit",
            make_interval_runner(x, "wald"),
            lambda x=x: fit_weibull_with_minuit(x),
        )
        for method in ("score", "profile", "auto") if len(x) > 50 else ("score",):
            peer = lambda x=x: fit_weibull_with_minuit(x, minos=True)  # noqa: E731
            yield Benchmark(
                f"Weibull fit and {method} intervals, {description}",
                "iminuit MINOS",
                make_interval_runner(x, method),
                peer,
            )
        for target, log_scale in TARGETS.items():
            peer = partial(compute_minos_interval, x, log_scale, wilks.fit(x, "weibull").estimate(target).value)
            for method, required_speedup in (("profile", 2), ("auto", 1)):
                run_wilks = partial(compute_target_interval, x, target, method)
                yield Benchmark(
                    f"Weibull fit and the {method} interval of `{target}`, {description}",
                    "iminuit MINOS",
                    run_wilks,
                    peer,
                    required_speedup,
                )


def measure_streaming_fit(rows: int, directory: Path) -> str:
    """Return the time and peak memory of a process that fits a Parquet file and formats its summary."""
    path = directory / f"{rows}.parquet"
    duckdb.execute(f"copy (select 80 * pow(-ln(1 - random()), 1 / 1.7) as hours from range({rows})) to '{path}'")
    code = (
        "import sys, wilks; str(wilks.fit('hours', 'weibull', data=sys.argv[1]));"
        "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
    )
    start = time.perf_counter()
    peak_memory_kb = subprocess.run(
        [sys.executable, "-c", code, path], capture_output=True, text=True, check=True
    ).stdout
    return f"| {rows:,} | {time.perf_counter() - start:.1f} s | {int(peak_memory_kb) / 1024:.0f} MB |"


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks(), with_pass_counts=True)
    if sys.argv[1:] in ([], ["parquet"]) and sys.platform == "linux":
        print("\n| Parquet rows | Whole process | Peak memory |\n|--:|--:|--:|")
        with tempfile.TemporaryDirectory() as directory:
            print(*(measure_streaming_fit(rows, Path(directory)) for rows in (10**7, 10**8)), sep="\n")
