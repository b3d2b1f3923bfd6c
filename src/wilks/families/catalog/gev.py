"""The generalized extreme-value distribution. A positive shape is a heavy upper tail, and 0 is the Gumbel."""

import numpy as np

from wilks.families.catalog.order_statistics import OrderStatistics, clip_value, estimate_gev_shape
from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE, REAL
from wilks.families.traits import Traits
from wilks.numerics.arrays import Numeric
from wilks.numerics.special import where
from wilks.numerics.tolerances import NEGLIGIBLE_SHAPE

_Z = "((x - loc) / scale)"
_GUMBEL = f"shaped_log(shape, {_Z})"
_LOG_GAMMA = "(euler_gamma + shape * lgamma1p_remainder(-shape))"  # log Γ(1 - shape) / shape
_LGAMMA_DIFFERENCE = "lgamma_second_difference(-shape)"


def _compute_standard_quantile(shape: Numeric, q: Numeric) -> Numeric:
    shape = shape + NEGLIGIBLE_SHAPE
    return np.expm1(-shape * np.log(-np.log(q))) / shape


def _compute_start(data: InitializationData) -> Values:
    """Match L-moments, or quantiles if the tail is heavy, and widen the support to contain the data."""
    ordered = OrderStatistics(data)
    # With a fixed scale, only shape 0 guarantees that the support contains the data.
    fixed_shape = data.fixed_parameters.get("shape", 0.0 if "scale" in data.fixed_parameters else None)
    estimated_shape = clip_value(estimate_gev_shape(ordered.l_skewness), -0.7, 1.0)
    shape = estimated_shape if fixed_shape is None else np.float64(fixed_shape)
    standard = _compute_standard_quantile(shape, ordered.plotting_positions)
    scale = ordered.l_scale / ordered.compute_l_scale(standard)
    loc = ordered.mean - scale * ordered.data.compute_mean(standard)
    if np.count_nonzero(is_heavy_tailed := shape > 0.5):
        # L-moments require a finite mean. These three levels are 1.2 apart on the Gumbel scale.
        low, middle, high = ordered.data.compute_quantiles(0.1, 0.5, 0.8116)
        is_heavy_tailed = is_heavy_tailed & (middle > low)
        if fixed_shape is None:
            shape = where(is_heavy_tailed, clip_value(np.log((high - middle) / (middle - low)) / 1.2, 0.3, 20.0), shape)
        standard_low, standard_middle = (_compute_standard_quantile(shape, level) for level in (0.1, 0.5))
        scale = where(is_heavy_tailed, (middle - low) / (standard_middle - standard_low), scale)
        loc = where(is_heavy_tailed, low - scale * standard_low, loc)
    loc, tail_probability = data.fixed_parameters.get("loc", loc), 0.1 / ordered.size
    below = (ordered.minimum - loc) / _compute_standard_quantile(shape, tail_probability)
    above = (ordered.maximum - loc) / _compute_standard_quantile(shape, 1 - tail_probability)
    return {"loc": loc, "scale": np.maximum(np.maximum(scale, below), above * (shape < 0)), "shape": shape}


FAMILY = Family(
    f"-log(scale) - (1 + shape) * {_GUMBEL} - exp(-{_GUMBEL})",
    parameters={"loc": REAL, "scale": POSITIVE, "shape": REAL},
    support=("where(shape > 0, loc - scale / shape, -inf)", "where(shape < 0, loc - scale / shape, inf)"),
    name="gev",
    shortcuts=Shortcuts(
        log_cdf=f"where(shape * {_Z} <= -1, where(x < loc, -inf, 0), -exp(-{_GUMBEL}))",
        log_survival=f"where(shape * {_Z} <= -1, where(x < loc, 0, -inf), log1mexp(-exp(-{_GUMBEL})))",
        quantile="loc - scale * log(-log(q)) * exprel(-shape * log(-log(q)))",
        mean=f"loc + scale * where(shape < 1, {_LOG_GAMMA} * exprel(shape * {_LOG_GAMMA}), inf)",
        sd=f"scale * where(shape < 1 / 2, gamma(1 - shape)"
        f" * sqrt({_LGAMMA_DIFFERENCE} * exprel(shape**2 * {_LGAMMA_DIFFERENCE})), inf)",
        start=_compute_start,
        draw=lambda rng, size, loc, scale, shape: loc + scale * _compute_standard_quantile(shape, rng.random(size)),
        scipy=lambda stats, loc, scale, shape: stats.genextreme(-shape, loc, scale),
    ),
    traits=Traits(is_extreme_value=True, probability_paper="gumbel", title="GEV"),
)
