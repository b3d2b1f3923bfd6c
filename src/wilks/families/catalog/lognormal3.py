"""The lognormal distribution above a threshold: log(x - loc) is normal(mu, sigma)."""

import numpy as np

from wilks.families.catalog import lognormal
from wilks.families.catalog.order_statistics import clip_value
from wilks.families.catalog.threshold import add_threshold
from wilks.numerics.arrays import Numeric
from wilks.numerics.special import get_scipy_special


def _approximate_quantile(skewness: Numeric, level: Numeric) -> Numeric:
    sigma = 2.05 * np.arctanh(clip_value(skewness, 0.02, 0.95))
    return np.exp(sigma * get_scipy_special().ndtri(level))


FAMILY = add_threshold(lognormal.FAMILY, "lognormal3", "Three-parameter lognormal", _approximate_quantile)
