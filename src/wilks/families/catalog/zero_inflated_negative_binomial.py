"""A count that is 0 with probability `zero`, and otherwise negative binomial with this `mean` and `size`."""

import numpy as np

from wilks.families.catalog import negative_binomial
from wilks.families.combinators.point_mass import PointMassFamily
from wilks.families.definition import read_expression
from wilks.families.family import Values
from wilks.families.initialization_data import InitializationData
from wilks.families.traits import Traits


def _compute_start(data: InitializationData) -> Values:
    """Match two moments and the fraction of zeros, by fixed-point iteration."""
    overall_mean, sd = data.compute_mean_and_sd()
    positive_fraction = data.compute_mean(np.minimum(data.x, 1.0))
    zero = (1 - positive_fraction) / 2
    for _ in range(4):
        mean = overall_mean / (1 - zero)
        size = mean / np.maximum(sd**2 / overall_mean + overall_mean - 1 - mean, 0.02)
        zero = np.maximum(1 + positive_fraction / np.expm1(-size * np.log1p(mean / size)), 0.01)
    return {"mean": mean, "size": size, "zero": zero}


FAMILY = PointMassFamily(
    negative_binomial.FAMILY,
    0.0,
    "zero",
    name="zero_inflated_negative_binomial",
    traits=Traits(has_reliable_start=True, title="Zero-inflated negative binomial"),
    start=_compute_start,
    log_overlap=read_expression("-mean * shaped_log(mean / size, 1)", ("mean", "size")),
)
