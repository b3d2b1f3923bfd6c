"""The Weibull distribution."""

import numpy as np

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.pivots import ConditionalPivot, Pivot, PivotContext, make_scale_pivot
from wilks.families.ranges import POSITIVE
from wilks.families.traits import Traits

_GUMBEL_VARIANCE = np.pi**2 / 6
"""The variance of shape * log(x)."""
_MAX_EXPONENT = 30.0
"""Keeps the power of an outlier finite, also where its weight is 0."""


def _compute_start(data: InitializationData) -> Values:
    """Match the moments of log(x), then take one scoring step in log(shape), which saves more than one iteration."""
    logs = np.log(data.x)
    mean = data.compute_mean(logs)
    centered = logs - mean
    moment_shape = (_GUMBEL_VARIANCE / data.compute_mean_product(centered, centered)) ** 0.5
    powers = np.exp(np.minimum(moment_shape * centered, _MAX_EXPONENT))
    mean_power = data.compute_mean(powers)
    tilted_mean = data.compute_mean_product(powers, centered) / mean_power  # At the maximum it is 1 / shape.
    shape = moment_shape * (moment_shape * tilted_mean) ** (-1 / _GUMBEL_VARIANCE)
    # The scale's MLE is the power mean of order `shape`, which the trapezoidal rule carries over from `moment_shape`.
    log_mean_power = np.log(mean_power) + (shape - moment_shape) * (tilted_mean + 1 / shape) / 2
    return {"shape": shape, "scale": np.exp(mean + log_mean_power / shape)}


def _build_scale_pivot(context: PivotContext) -> Pivot:
    return make_scale_pivot("scale", 2, context.values["shape"])(context)


FAMILY = Family(
    "log(shape) - log(scale) + (shape - 1) * log(x / scale) - (x / scale)**shape",
    parameters={"shape": POSITIVE, "scale": POSITIVE},
    support=POSITIVE,
    name="weibull",
    shortcuts=Shortcuts(
        log_cdf="log1mexp(-(x / scale)**shape)",
        log_survival="-(x / scale)**shape",
        quantile="scale * (-log1p(-q))**(1 / shape)",
        mean="scale * gamma(1 + 1 / shape)",
        sd="scale * gamma(1 + 1 / shape) * sqrt(expm1(lgamma_second_difference(1 / shape) / shape**2))",
        start=_compute_start,
        draw=lambda rng, size, shape, scale: scale * rng.weibull(shape, size),
        scipy=lambda stats, shape, scale: stats.weibull_min(shape, scale=scale),
        pivots={"scale": ConditionalPivot("shape", _build_scale_pivot)},
        regression="scale",
    ),
    traits=Traits(probability_paper="weibull"),
)
