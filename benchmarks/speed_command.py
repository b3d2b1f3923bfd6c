"""Speed of the command, the file reader and fits with text group labels, compared with pandas and SciPy."""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
from scipy import stats
from timing import FRESH_SEED, Benchmark, run_benchmarks

import wilks
from wilks.data.files import open_table

SCRIPT = """
import sys, pandas
from scipy import stats
print(stats.weibull_min.fit(pandas.read_csv(sys.argv[1])["hours"], floc=0))
"""


def make_process_runner(*arguments):
    return lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def simulate_frame(rng, rows, groups):
    labels = pl.Series([f"site {group}" for group in range(groups)])
    return pl.DataFrame({"hours": 80 * rng.weibull(1.7, rows), "site": labels[rng.permutation(rows) % groups]})


def generate_file_benchmarks(rng, directory):
    for description, rows, required_speedup in (("50 rows", 50, 1), ("five million rows", 5 * 10**6, 5)):
        path = directory / f"{rows}.csv"
        simulate_frame(rng, rows, 10).write_csv(path)
        run_wilks = make_process_runner("-m", "wilks", "fit", path, "hours", "--family", "weibull")
        yield Benchmark(
            f"`wilks fit`, CSV of {description}",
            "a pandas and SciPy script",
            run_wilks,
            make_process_runner("-c", SCRIPT, path),
            required_speedup,
        )
    yield Benchmark(
        "Reading one column of five million rows",
        "DuckDB, unchecked",
        lambda: open_table(path)["hours"],
        lambda: duckdb.read_csv(str(path)).select("hours").fetchnumpy(),
        0,
    )


def make_grouped_fit(frame, family):
    return lambda: wilks.fit("hours", family, data=frame, by="site").se


def make_scipy_grouped_fit(frame):
    return lambda: frame.groupby("site", observed=True)["hours"].apply(lambda x: stats.weibull_min.fit(x, floc=0))


def generate_frame_benchmarks(rng):
    frame = pd.DataFrame({"hours": 80 * rng.weibull(1.7, 50)})
    yield Benchmark(
        "Weibull, pandas column of 50",
        "SciPy",
        lambda: wilks.fit("hours", "weibull", data=frame).se,
        lambda: stats.weibull_min.fit(frame["hours"], floc=0),
    )
    for groups, peer_fraction in ((10, 1), (20_000, 0.005)):
        polars = simulate_frame(rng, 10**6, groups)
        pandas = polars.to_pandas()
        peer = make_scipy_grouped_fit(
            pandas[pandas["site"].isin(pandas["site"].unique()[: round(groups * peer_fraction)])]
        )
        frames = {"pandas text": pandas, "pandas categorical": pandas.astype({"site": "category"}), "Polars": polars}
        for kind, frame in frames.items():
            description = f"Weibull, a million rows, {groups:,} labels, {kind}"
            yield Benchmark(
                description, "groupby and SciPy", make_grouped_fit(frame, "weibull"), peer, peer_fraction=peer_fraction
            )
    many_groups_frame = simulate_frame(rng, 3 * 10**6, 10**6).to_pandas()
    yield Benchmark(
        "Exponential, a million text labels",
        "groupby mean, no errors",
        make_grouped_fit(many_groups_frame, "exponential"),
        lambda: 1 / many_groups_frame.groupby("site")["hours"].mean(),
    )


def generate_benchmarks():
    rng = np.random.default_rng(FRESH_SEED)
    with tempfile.TemporaryDirectory() as directory:
        yield from generate_file_benchmarks(rng, Path(directory))
    yield from generate_frame_benchmarks(rng)


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks())
