"""The negative binomial distribution. Its variance is mean + mean² / size, so an infinite size is the Poisson."""

from typing import Any

import numpy as np

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.pivots import ConditionalPivot, NegativeBinomialPivot, Pivot, PivotContext
from wilks.families.ranges import POSITIVE
from wilks.numerics.arrays import Numeric
from wilks.numerics.tolerances import INFINITE_SHAPE

_MAX_SIZE_RATIO = 1e8
"""SciPy's p rounds to 1 as size / mean grows. At this cap, the rounding and truncation errors are both about 1e-8."""
_LOG_ODDS = "beta_log_odds(size, x + 1, (x + 1) / mean)"


def format_log_density(x: str, mean: str, size: str) -> str:
    """Return the log-density in terms of these expressions."""
    return f"log_rising_remainder({x}, {size}) - mixed_deviance({x}, {mean}, {size}) - log_factorial_remainder({x})"


def _compute_start(data: InitializationData) -> Values:
    mean, sd = data.compute_mean_and_sd()
    return {"mean": mean, "size": mean**2 / np.maximum(sd**2 - mean, 0.02 * mean)}


def _draw_variates(rng: np.random.Generator, shape: Any, /, mean: Numeric, size: Numeric) -> Numeric:
    size = np.minimum(size, INFINITE_SHAPE)
    return rng.poisson(rng.gamma(size, mean / size, shape))


def _freeze_distribution(stats: Any, mean: Numeric, size: Numeric) -> Any:
    size = np.minimum(size, _MAX_SIZE_RATIO * mean)
    return stats.nbinom(size, size / (size + mean))


def _build_mean_pivot(context: PivotContext) -> Pivot:
    return NegativeBinomialPivot(context.values["mean"], context.n, context.values["size"])


FAMILY = Family(
    format_log_density("x", "mean", "size"),
    parameters={"mean": POSITIVE, "size": POSITIVE},
    support=POSITIVE,
    discrete=True,
    name="negative_binomial",
    shortcuts=Shortcuts(
        log_cdf=f"-softplus(-{_LOG_ODDS})",
        log_survival=f"-softplus({_LOG_ODDS})",
        mean="mean",
        sd="sqrt(mean * (1 + mean / size))",
        start=_compute_start,
        draw=_draw_variates,
        scipy=_freeze_distribution,
        pivots={"mean": ConditionalPivot("size", _build_mean_pivot)},
    ),
)
