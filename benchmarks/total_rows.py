"""Error rates of the search for total rows: false alarms on simulated tables, and misses once totals are inserted."""

import sys

import numpy as np

from wilks.data.table import Table
from wilks.data.total_rows import scan_column, validate_table_column
from wilks.errors import DataError

GENERATORS = {
    "Poisson(2)": lambda rng, n: rng.poisson(2, n),
    "overdispersed counts": lambda rng, n: rng.negative_binomial(0.5, 0.02, n),
    "whole hours": lambda rng, n: np.ceil(500 * rng.weibull(1.2, n)),
    "lognormal, 2 decimals": lambda rng, n: np.round(rng.lognormal(2, 1.5, n), 2),
    "Pareto, integers": lambda rng, n: np.ceil(100 * rng.pareto(1, n)),
    "normal, 2 decimals": lambda rng, n: np.round(rng.normal(0, 10, n), 2),
}


def is_rejected(values, labels):
    table = Table(np.rec.fromarrays([values, labels], names="x,label"))
    try:
        validate_table_column("x", [scan_column(values)], table)
    except DataError:
        return True
    return False


def simulate_rates(generate, row_count, replicates, rng):
    """Return the rates of false alarms, of missed totals and of missed subtotals. No label contains a known word."""
    errors = np.zeros(3)
    for _ in range(replicates):
        x, labels = generate(rng, row_count).astype(float), rng.choice(["a", "b"], row_count)
        ends = [row_count // 2, row_count]
        subtotals = [group.sum() for group in np.split(x, ends[:1])]
        errors += (
            is_rejected(x, labels),
            not is_rejected(np.append(x, x.sum()), np.append(labels, "z")),
            not is_rejected(np.insert(x, ends, subtotals), np.insert(labels, ends, "z")),
        )
    return errors / replicates


if __name__ == "__main__":
    replicates, rng = int(sys.argv[1]) if sys.argv[1:] else 10_000, np.random.default_rng(0)
    print("| Data | Rows | False alarms | Missed totals | Missed subtotals |\n|---|--:|--:|--:|--:|")
    for name, generate in GENERATORS.items():
        for row_count in (6, 20, 200):
            rates = " | ".join(f"{rate:.2%}" for rate in simulate_rates(generate, row_count, replicates, rng))
            print(f"| {name} | {row_count} | {rates} |")
