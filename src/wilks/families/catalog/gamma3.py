"""The gamma distribution above a threshold, or Pearson's type III. `mean` is that of the excess, as for the gamma."""

import math

from wilks.families.catalog import gamma
from wilks.families.catalog.order_statistics import clip_value
from wilks.families.catalog.threshold import add_threshold
from wilks.families.ranges import POSITIVE
from wilks.numerics.arrays import Numeric
from wilks.numerics.special import get_scipy_special


def _approximate_quantile(skewness: Numeric, level: Numeric) -> Numeric:
    shape = 1 / (3 * math.pi * clip_value(skewness, 0.02, 0.7) ** 2)
    return get_scipy_special().gammaincinv(shape, level)


FAMILY = add_threshold(gamma.MEAN_PARAMETRIZED, "gamma3", "Three-parameter gamma", _approximate_quantile).reparametrize(
    {"mean": "shape / rate"}, {"shape": POSITIVE, "rate": POSITIVE}, inverse={"rate": "shape / mean"}
)
