"""Shared code of the speed benchmarks: timing against a peer in a process of its own, and the table of speedups."""

import argparse
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from typing import NamedTuple
from unittest import mock

import numpy as np

import wilks

FRESH_SEED = np.random.SeedSequence().entropy
"""Different in each run, so that nothing is tuned to one input, and the same in the peer's process."""


class Benchmark(NamedTuple):
    """One comparison. A slow peer runs `peer_fraction` of the workload, and its time is scaled up.

    With `data`, the time of wilks is also reported as a number of NumPy passes over that array.
    """

    description: str
    peer_name: str
    run_wilks: Callable[[], object]
    run_peer: Callable[[], object]
    required_speedup: float = 2.0
    peer_fraction: float = 1.0
    data: np.ndarray | None = None


def make_fit_runner(response, family, **options) -> Callable[[], object]:
    """Return a function that fits `family` and computes the standard errors."""
    return lambda: wilks.fit(response, family, **options).se


def _measure_seconds(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def measure_median_times(
    time_wilks: Callable[[int], float], time_peer: Callable[[int], float], budget_seconds: float = 1.0
) -> tuple[float, float]:
    """Return the median of each timer, a function of the repeat count. They alternate, so noise affects both."""
    times = []
    for measure in (time_wilks, time_peer):
        warm_up = measure(1)
        times.append([warm_up if warm_up > 5 * budget_seconds else measure(1)])
    deadline = time.perf_counter() + budget_seconds
    for round_index in range(25):
        for measure, timings in zip((time_wilks, time_peer), times, strict=True):
            if timings[0] < budget_seconds and (round_index < 4 or time.perf_counter() < deadline):
                timings.append(measure(max(1, int(0.01 / timings[0]))))
    return float(np.median(times[0])), float(np.median(times[1]))


def _serve_peer_timings(benchmarks: Iterable[Benchmark], connection: Connection) -> None:
    """Build each benchmark in step with the parent process, and time its peer until the repeat count is 0."""
    # A benchmark's setup may call wilks, whose allocator warm-up would also speed up the peer.
    with mock.patch("wilks.numerics.threads._raise_mmap_threshold"):
        for benchmark in benchmarks:
            connection.send(None)
            while repeats := connection.recv():
                connection.send(_measure_seconds(benchmark.run_peer, repeats))


def _measure_benchmarks(benchmarks: Iterator[Benchmark]) -> Iterator[tuple[Benchmark, float, float]]:
    """Yield each of `benchmarks`, a generator that has not started, with the seconds of wilks and of its peer."""
    connection, peer_connection = multiprocessing.Pipe()
    peer = multiprocessing.get_context("fork").Process(target=_serve_peer_timings, args=(benchmarks, peer_connection))
    peer.start()
    peer_connection.close()

    def time_peer(repeats: int) -> float:
        connection.send(repeats)
        return connection.recv()

    try:
        for benchmark in benchmarks:
            connection.recv()
            yield benchmark, *measure_median_times(partial(_measure_seconds, benchmark.run_wilks), time_peer)
            connection.send(0)
    except BaseException:
        peer.terminate()
        raise
    peer.join()


def format_duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def format_pass_count(seconds: float, data: np.ndarray | None) -> str:
    """Format `seconds` as a multiple of the time of one NumPy pass over `data`."""
    if data is None:
        return ""
    pass_seconds = min(_measure_seconds(lambda: (data - 1.0).sum(), 1) for _ in range(7))
    return f"{float(f'{seconds / pass_seconds:.2g}'):g}"


def run_benchmarks(benchmarks: Iterable[Benchmark], with_pass_counts: bool = False) -> None:
    """Run the benchmarks whose description contains the command-line argument, and print a Markdown table."""
    parser = argparse.ArgumentParser()
    parser.add_argument("only", nargs="?", default="", help="run only the rows whose description contains this text")
    name_filter = parser.parse_args().only.lower()
    warnings.simplefilter("ignore")
    print("| Benchmark | Peer | wilks | Peer's time | Ratio | Target |" + " Passes |" * with_pass_counts)
    print("|---|---|--:|--:|--:|--:|" + "--:|" * with_pass_counts)
    selected = (benchmark for benchmark in benchmarks if name_filter in benchmark.description.lower())
    for benchmark, wilks_seconds, peer_seconds in _measure_benchmarks(selected):
        peer_seconds /= benchmark.peer_fraction
        ratio, required = peer_seconds / wilks_seconds, benchmark.required_speedup
        ratio_text = f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"
        required_text = f"{required:.3g}×" + " **missed**" * (ratio < required) if required else ""
        durations = map(format_duration, (wilks_seconds, peer_seconds))
        cells = [benchmark.description, benchmark.peer_name, *durations, ratio_text, required_text]
        cells += [format_pass_count(wilks_seconds, benchmark.data)] * with_pass_counts
        print("|", " | ".join(cells), "|", flush=True)
