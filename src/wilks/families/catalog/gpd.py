"""The generalized Pareto distribution of excesses. A positive shape is a heavy tail, and 0 is the exponential."""

import math

import numpy as np

from wilks.families.catalog.order_statistics import OrderStatistics, clip_value
from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE, REAL
from wilks.families.traits import Traits
from wilks.numerics.arrays import Numeric
from wilks.numerics.special import where
from wilks.numerics.tolerances import NEGLIGIBLE_SHAPE


def _compute_standard_variate(shape: Numeric, exponential: Numeric) -> Numeric:
    shape = shape + NEGLIGIBLE_SHAPE
    return np.expm1(shape * exponential) / shape


def _compute_start(data: InitializationData) -> Values:
    """Match L-moments, or quantiles if the tail is heavy."""
    ordered = OrderStatistics(data)
    shape = clip_value(2 - ordered.mean / ordered.l_scale, 0.0 if "scale" in data.fixed_parameters else -0.7, 0.9)
    shape = np.float64(data.fixed_parameters["shape"]) if "shape" in data.fixed_parameters else shape
    scale = (1 - shape) * ordered.mean
    if np.count_nonzero(is_heavy_tailed := shape > 0.5):
        # L-moments require a finite mean.
        median, high = ordered.data.compute_quantiles(0.5, 0.75)
        is_heavy_tailed = is_heavy_tailed & (median > 0)
        quantile_shape = clip_value(np.log2(high / median - 1), 0.3, 20.0)
        shape = data.fixed_parameters.get("shape", where(is_heavy_tailed, quantile_shape, shape))
        scale = where(is_heavy_tailed, median / _compute_standard_variate(shape, math.log(2)), scale)
    # Increase the scale until the maximum is well inside the support.
    min_scale = ordered.maximum / _compute_standard_variate(shape, np.log(10 * ordered.size))
    return {"scale": np.maximum(scale, min_scale * (shape < 0)), "shape": shape}


FAMILY = Family(
    "-log(scale) - (1 + shape) * shaped_log(shape, x / scale)",
    parameters={"scale": POSITIVE, "shape": REAL},
    support=(0, "where(shape < 0, -scale / shape, inf)"),
    name="gpd",
    shortcuts=Shortcuts(
        log_cdf="where(shape * x / scale <= -1, 0, log1mexp(-shaped_log(shape, x / scale)))",
        log_survival="where(shape * x / scale <= -1, -inf, -shaped_log(shape, x / scale))",
        quantile="-scale * log1p(-q) * exprel(-shape * log1p(-q))",
        mean="scale * where(shape < 1, 1 / (1 - shape), inf)",
        sd="scale * where(shape < 1 / 2, 1 / ((1 - shape) * sqrt(1 - 2 * shape)), inf)",
        start=_compute_start,
        draw=lambda rng, size, scale, shape: scale * _compute_standard_variate(shape, rng.standard_exponential(size)),
        scipy=lambda stats, scale, shape: stats.genpareto(shape, scale=scale),
    ),
    traits=Traits(is_extreme_value=True, title="Generalised Pareto"),
)
