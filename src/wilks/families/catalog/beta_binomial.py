"""Successes in trials whose probability is beta with mean `p` and a + b = `precision`. Infinity is the binomial."""

from typing import Any

import numpy as np

from wilks.families.catalog.negative_binomial import format_log_density
from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE, UNIT
from wilks.families.traits import Traits
from wilks.numerics.arrays import Numeric
from wilks.numerics.tolerances import INFINITE_SHAPE, TINY

# Two negative binomial counts, conditional on their sum. Unlike log-beta functions, this is stable for any precision.
_MAX_PRECISION_PER_TRIAL = 1e7
"""SciPy's log-beta functions cancel as the precision grows. At this cap, both errors are about 1e-7."""
_SUCCESSES = format_log_density("x", "trials * p", "precision * p")
_FAILURES = format_log_density("trials - x", "trials * (1 - p)", "precision * (1 - p)")
_TOTAL = "(log_rising_remainder(trials, precision) - log_factorial_remainder(trials))"


def _compute_start(data: InitializationData) -> Values:
    """Match the mean and the intraclass correlation, 1 / (1 + precision)."""
    trials = data.columns["trials"]
    p = data.compute_mean() / data.compute_mean(trials)
    excess_variance = data.compute_mean((data.x - trials * p) ** 2) / (p * (1 - p)) - data.compute_mean(trials)
    correlation = excess_variance / data.compute_mean(trials * (trials - 1))
    return {"p": p, "precision": 1 / np.clip(correlation, 0.02 / data.compute_mean(trials), 0.9) - 1}


def _draw_variates(rng: np.random.Generator, size: Any, p: Numeric, precision: Numeric, trials: Numeric) -> Numeric:
    a, b = (np.maximum(np.minimum(precision, INFINITE_SHAPE) * fraction, TINY) for fraction in (p, 1 - p))
    return rng.binomial(np.asarray(trials, dtype=np.int64), rng.beta(a, b, size))


def _freeze_distribution(stats: Any, p: Numeric, precision: Numeric, trials: Numeric) -> Any:
    precision = np.minimum(precision, _MAX_PRECISION_PER_TRIAL * np.maximum(trials, 1))
    return stats.betabinom(np.asarray(trials, dtype=np.int64), p * precision, (1 - p) * precision)


FAMILY = Family(
    f"where(trials, {_SUCCESSES} + {_FAILURES} - {_TOTAL}, 0)",
    parameters={"p": UNIT, "precision": POSITIVE},
    support=(0, "trials"),
    discrete=True,
    name="beta_binomial",
    columns=("x", "trials"),
    shortcuts=Shortcuts(
        mean="trials * p",
        sd="sqrt(trials * p * (1 - p) * (1 + (trials - 1) / (1 + precision)))",
        start=_compute_start,
        draw=_draw_variates,
        scipy=_freeze_distribution,
    ),
    traits=Traits(title="Beta-binomial"),
)
