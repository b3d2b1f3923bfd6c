"""The Weibull distribution above a threshold."""

import numpy as np

from wilks.families.catalog import weibull
from wilks.families.catalog.order_statistics import clip_value, estimate_gev_shape
from wilks.families.catalog.threshold import add_threshold
from wilks.numerics.arrays import Numeric


def _approximate_quantile(skewness: Numeric, level: Numeric) -> Numeric:
    # A Weibull is a reflected GEV with shape -1 / (Weibull shape).
    return (-np.log1p(-level)) ** clip_value(-estimate_gev_shape(-skewness), 0.05, 3.0)


FAMILY = add_threshold(weibull.FAMILY, "weibull3", "Three-parameter Weibull", _approximate_quantile)
