"""The table that the coverage scripts share: each `Scenario` is simulated, and compared with its required range."""

import argparse
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import wilks

MARGIN_IN_ERRORS = 2.5
"""A row fails if it is this many Monte Carlo errors outside its range. About 1 in 160 on the edge does by chance."""


class Scenario(NamedTuple):
    """A sampling model, and the range in percent in which the coverage of each target's interval must lie."""

    condition: str
    family: str
    fit_replicates: Callable[[np.random.Generator, int], Any]
    """(rng, replicate_count) -> a fit with one group for each replicate."""
    true_values: Mapping[str, float]
    required_range: tuple[float, float] = (94, 96.5)
    interval_options: Mapping[str, Any] = {}
    replicate_fraction: float = 1.0
    """The fraction of `--replicates` to use, for a scenario that is expensive."""
    may_lack_estimate: bool = False
    """Whether to omit the replicates with no estimate, such as life tests without a failure. Otherwise they miss."""


def stack_replicates(response: np.ndarray, **columns: Any) -> dict[str, np.ndarray]:
    """Return the long table of `response`, (replicates, rows), as `y` and `replicate`. `columns` are broadcast."""
    columns |= {"y": response, "replicate": np.arange(len(response))[:, None]}
    return {name: np.broadcast_to(values, response.shape).ravel() for name, values in columns.items()}


def compute_coverage_percentages(interval: Any, true_value: float) -> np.ndarray:
    """Return the percentages of intervals that contain, lie above and lie below `true_value`. NaN is a miss."""
    lower, upper = interval
    masks = (lower <= true_value) & (true_value <= upper), lower > true_value, upper < true_value
    return 100 * np.mean(masks, axis=1)


def compute_monte_carlo_error(percentage: float, replicate_count: int) -> float:
    """Return the binomial standard error of a percentage."""
    return float(np.sqrt(percentage * (100 - percentage) / replicate_count))


def measure_scenario(scenario: Scenario, replicate_count: int) -> Iterator[tuple[str, bool]]:
    """Yield the table row of each target, and whether its coverage is in the required range."""
    rng = np.random.default_rng(zlib.crc32(f"{scenario.condition} {scenario.family}".encode()))
    fit, (minimum, maximum) = scenario.fit_replicates(rng, replicate_count), scenario.required_range
    for target, true_value in scenario.true_values.items():
        interval = fit.interval(target, **scenario.interval_options)
        is_counted = ~np.isnan(interval.estimate) if scenario.may_lack_estimate else slice(None)
        limits = np.array(tuple(interval))[:, is_counted]
        (coverage, above, below), count = compute_coverage_percentages(limits, true_value), limits.shape[1]
        lowest, highest = (
            bound + sign * MARGIN_IN_ERRORS * compute_monte_carlo_error(bound, count)
            for bound, sign in ((minimum, -1), (maximum, 1))
        )
        methods, counts = np.unique(interval.method, return_counts=True)
        is_in_range = bool(lowest <= coverage <= highest)
        cells = (
            scenario.condition,
            scenario.family,
            f"`{target}`",
            f"{coverage:.1f} ± {compute_monte_carlo_error(coverage, count):.1f}",
            f"{above:.1f}, {below:.1f}",
            f"{minimum:g}–{maximum:g}" + " **missed**" * (not is_in_range),
            methods[counts.argmax()],
            f"{count:,}" + f" of {replicate_count:,}" * (count != replicate_count),
        )
        yield f"| {' | '.join(cells)} |", is_in_range


def print_coverage_table(scenarios: Sequence[Scenario], description: str | None, replicates: int = 2000) -> None:
    """Parse the command line, and print a Markdown table of the scenarios that it selects."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("keywords", nargs="*", help="run the scenarios whose condition and family contain all of these")
    parser.add_argument("--replicates", type=int, default=replicates)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", wilks.WilksWarning)
    print("| Condition | Family | Target | Coverage | Above, below | Required | Usual method | Replicates |")
    print("|---|---|---|--:|--:|---|---|--:|")
    outcomes = []
    for scenario in scenarios:
        if all(keyword in f"{scenario.condition} {scenario.family}" for keyword in arguments.keywords):
            for row, is_in_range in measure_scenario(
                scenario, round(arguments.replicates * scenario.replicate_fraction)
            ):
                print(row, flush=True)
                outcomes.append(is_in_range)
    print(f"\n{sum(outcomes)} of {len(outcomes)} rows are within {MARGIN_IN_ERRORS} Monte Carlo errors of their range.")
