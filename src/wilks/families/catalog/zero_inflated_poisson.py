"""A count that is 0 with probability `zero`, and otherwise Poisson."""

import numpy as np

from wilks.families.catalog import poisson
from wilks.families.combinators.point_mass import PointMassFamily
from wilks.families.family import Values
from wilks.families.initialization_data import InitializationData
from wilks.families.traits import Traits
from wilks.numerics.special import where
from wilks.symbolic.graph import make_symbol


def _compute_start(data: InitializationData) -> Values:
    mean = data.compute_mean()
    rate = positive_mean = mean / data.compute_mean(np.minimum(data.x, 1.0))
    for _ in range(3):
        # Newton's method for the Poisson rate whose positive counts have that mean.
        rate = rate - (rate + positive_mean * np.expm1(-rate)) / (1 - positive_mean * np.exp(-rate))
    is_inflated = rate > 1.01 * mean
    return {"rate": where(is_inflated, rate, mean), "zero": where(is_inflated, 1 - mean / rate, 0.01)}


FAMILY = PointMassFamily(
    poisson.FAMILY,
    0.0,
    "zero",
    name="zero_inflated_poisson",
    traits=Traits(title="Zero-inflated Poisson"),
    start=_compute_start,
    log_overlap=-make_symbol("rate"),
)
