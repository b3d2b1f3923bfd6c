"""CPU seconds and peak memory of each model, analysis and file format, at a small, a usual and ten times that size.

`python benchmarks/speed_sweep.py TEXT` runs the cases whose names contain TEXT. The command runs inside the process;
speed_command.py times its start-up. Memory is the growth of the peak resident size. A step that exceeds the timeout is
not run at larger sizes, so the whole sweep takes a few minutes.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import wilks
from wilks.cli.family_names import parse_family
from wilks.cli.main import main as run_command

TIMEOUT_SECONDS = 8
TIMEOUT_TEXT = f"**over {TIMEOUT_SECONDS}**"
PROCESS_COUNT = 2
SIZES = (100, 3_000, 30_000)
FILE_SIZES = (100, 50_000, 500_000)


class Model(NamedTuple):
    """The arguments of a fit, in a form that both `wilks.fit` and the command take."""

    response: str
    family: str
    options: dict


MODELS = {
    "generalized gamma, censored": Model("hours ~ x", "generalized_gamma", {"event": "failed"}),
    "Gompertz, censored": Model("hours", "gompertz", {"event": "failed"}),
    "Pearson III": Model("life", "pearson3", {}),
    "zero-inflated negative binomial": Model("count ~ x", "zero_inflated_negative_binomial", {}),
    "beta-binomial": Model("successes ~ x", "beta_binomial", {"trials": 20}),
    "ordinal": Model("grade ~ x + arm", "ordinal", {}),
    "categorical": Model("grade ~ x", "categorical", {}),
    "overdispersed Poisson": Model("count ~ x + arm", "poisson", {}),
    "clusters": Model("life ~ x + arm", "gamma", {"cluster": "batch"}),
    "wide factor": Model("count ~ x + C(batch)", "negative_binomial", {}),
    "curve": Model("rate ~ v * dose / (k + dose)", "normal", {"coefficients": {"v": 100, "k": 1}}),
    "mixture": Model("size", "mixture(normal, normal)", {}),
    "competing risks": Model("hours", "competing_risks(weibull, weibull)", {"event": "failed", "cause": "cause"}),
    "cure": Model("hours", "cure(weibull)", {"event": "failed"}),
    "peaks over a threshold": Model("life", "gpd", {"threshold": 100}),
    "random slope, normal": Model("y ~ x + (1 + x|batch)", "normal", {}),
    "random intercept, Weibull": Model("hours ~ x + (1|batch)", "weibull", {"event": "failed"}),
    "crossed effects, normal": Model("y ~ x + (1|batch) + (1|rater)", "normal", {}),
}


def simulate_table(size: int) -> pd.DataFrame:
    """Return a table with a response for each model. A batch has ten rows."""
    rng = np.random.default_rng(0)
    x, dose, batch = rng.normal(size=size), rng.uniform(0.1, 5, size), np.arange(size) // 10
    rater = rng.integers(0, max(5, size // 100), size)
    effects, slopes, rater_effects = rng.normal(0, 0.4, (3, size))
    life = 100 * np.exp(0.3 * x + effects[batch]) * rng.weibull(2, size)
    censoring_times = rng.uniform(50, 400, size)
    hours = np.minimum(np.where(rng.random(size) < 0.15, np.inf, life), censoring_times)
    columns = {
        "x": x,
        "dose": dose,
        "batch": batch,
        "rater": rater,
        "arm": rng.choice(["control", "low", "high"], size),
        "life": life,
        "hours": hours,
        "failed": (failed := (hours < censoring_times) * 1),
        "cause": failed * rng.integers(1, 3, size),
        "count": rng.poisson(rng.gamma(2, 3 * np.exp(0.3 * x))) * (rng.random(size) < 0.85),
        "successes": rng.binomial(20, rng.beta(3 * np.exp(0.3 * x), 4)),
        "grade": np.digitize(x + rng.logistic(size=size), [-1, 0, 1.5]),
        "rate": 200 * dose / (0.7 + dose) + rng.normal(0, 8, size),
        "size": rng.normal(0, 1, size) + 4 * (rng.random(size) < 0.4),
        "y": x * (1 + slopes[batch]) + 2 * effects[batch] + rater_effects[rater] + rng.normal(size=size),
    }
    return pd.DataFrame(columns).round(4)


def build_model_steps(model: Model, size: int) -> dict[str, Callable]:
    """Return the steps that take one model through each entry point."""
    table, fits = simulate_table(size), []
    table.to_csv("data.csv", index=False)
    fit = partial(wilks.fit, model.response, parse_family(model.family), **model.options)
    command = ["fit", "data.csv", model.response, "--family", model.family, "--method", "wald"]
    for name, value in model.options.items():
        text = ",".join(f"{key}={item}" for key, item in value.items()) if isinstance(value, dict) else str(value)
        command += [f"--{name}", text]
    return {
        "arrays": lambda: fits.append(fit(data={name: column.to_numpy() for name, column in table.items()})),
        "table": lambda: fit(data=table),
        "file": lambda: fit(data="data.csv"),
        "command": lambda: run_command(command),
        "print": lambda: str(fits[0]),
        "report": lambda: fits[0].report("report.html"),
    }


def build_regression_steps(size: int) -> dict[str, Callable]:
    table = simulate_table(size)
    fit = wilks.fit("hours ~ x * arm", "weibull", data=table, event="failed")
    return {
        "anova": fit.anova,
        "contrast": lambda: fit.contrast("restricted_mean(150)", {"arm": "high"}, {"arm": "control"}),
        "predict": lambda: fit.predict(table, "median()").interval(),
        "forecast": lambda: str(fit.forecast(50)),
        "hazard plot": lambda: fit.plot("hazard", by="arm"),
        "save and load": lambda: wilks.load(fit.save("fit.wilks")),
    }


def build_composition_steps(size: int) -> dict[str, Callable]:
    table = simulate_table(size)
    table.to_csv("data.csv", index=False)
    fits = {arm: wilks.fit("life", "weibull", data=rows) for arm, rows in table.groupby("arm")}
    return {
        "joint fit": lambda: str(wilks.fit_joint(fits, shared=["shape"])),
        "compare": lambda: wilks.compare("life", data=table).average("quantile(0.1)"),
        "compare command": lambda: run_command(["compare", "data.csv", "hours", "--event", "failed"]),
    }


def build_reader_steps(size: int) -> dict[str, Callable]:
    """Return a cheap fit to each kind of file. A workbook has a tenth of the rows."""
    rng = np.random.default_rng(0)
    life = (1000 * rng.weibull(2, size)).round(3)
    table = pd.DataFrame({"life": life, "site": rng.choice(["Nord", "Süd"], size), "load": rng.integers(1, 99, size)})
    table.to_csv("plain.csv", index=False)
    table.to_csv("cp1252.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    table.assign(life=np.where(life < 200, "<200", life)).to_csv("censored.csv", index=False)
    table.to_parquet("data.parquet")
    table[: max(size // 10, 100)].to_excel("data.xlsx", index=False)
    paths = ("plain.csv", "cp1252.csv", "censored.csv", "data.parquet", "data.xlsx")
    return {path: partial(wilks.fit, "life", "exponential", data=path, by="site") for path in paths}


def raise_timeout(*_) -> None:
    raise KeyboardInterrupt


def measure_step(step: Callable) -> tuple[str, bool]:
    """Return the CPU seconds of `step` as text, and whether it finished."""
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS, 0.5)  # It repeats, since a finalizer may swallow it.
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            step()
    except KeyboardInterrupt:
        return TIMEOUT_TEXT, False
    except wilks.WilksError as error:
        return type(error).__name__, False
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    seconds = time.process_time() - start
    return f"**{seconds:.1f}**" if seconds > 2 else f"{seconds:.2f}", True


def get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def run_case(case: tuple[str, Callable[[int], dict[str, Callable]], tuple[int, ...]]) -> str:
    """Return a table row for each size. Sizes increase, so the peak memory of the process is that of the last."""
    (name, build_steps, sizes), rows, timed_out_steps = case, [], set()
    os.chdir(tempfile.mkdtemp(dir=os.getcwd()))
    signal.signal(signal.SIGPROF, raise_timeout)
    for size in sizes:
        cells, steps = [], build_steps(size)
        baseline = get_peak_megabytes()
        for step_name, step in steps.items():
            text, is_finished = ("skipped", False) if step_name in timed_out_steps else measure_step(step)
            if text == TIMEOUT_TEXT:
                timed_out_steps.add(step_name)
            cells.append(f"{step_name} {text}")
            if not is_finished and step_name == "arrays":  # Later steps use that fit.
                break
        rows.append(f"| {name} | {size:,} | {', '.join(cells)} | {get_peak_megabytes() - baseline:.0f} |")
    return "\n".join(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", default=[""], help="run only the cases whose names contain one of these")
    filters = parser.parse_args().only
    cases = {name: (partial(build_model_steps, model), SIZES) for name, model in MODELS.items()}
    cases["analyses of a regression"] = build_regression_steps, SIZES
    cases["joint fits and comparisons"] = build_composition_steps, SIZES
    cases["readers"] = build_reader_steps, FILE_SIZES
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        # Each case is a fork of this process, which has loaded the libraries.
        wilks.fit("life ~ x", "weibull", data=simulate_table(SIZES[0])).report("report.html")
        print("| Case | Rows | CPU seconds | Memory, MB |\n|---|--:|---|--:|", flush=True)
        selected = [(name, *case) for name, case in cases.items() if any(f.lower() in name.lower() for f in filters)]
        with multiprocessing.get_context("fork").Pool(PROCESS_COUNT, maxtasksperchild=1) as pool:
            for rows in pool.imap(run_case, selected):
                print(rows, flush=True)


if __name__ == "__main__":
    main()
