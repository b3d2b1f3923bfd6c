"""The log-logistic, or Fisk, distribution. Its scale is its median."""

import numpy as np

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE
from wilks.families.traits import Traits

_Z = "(shape * log(x / scale))"
_MEAN = "(pi / shape / sin(pi / shape))"
_LGAMMA_SECOND_DIFFERENCE = "(lgamma_second_difference(1 / shape) + lgamma_second_difference(-1 / shape))"


def _compute_start(data: InitializationData) -> Values:
    mean, sd = data.compute_mean_and_sd(np.log(data.x))
    return {"shape": np.pi / 3**0.5 / sd, "scale": np.exp(mean)}


FAMILY = Family(
    f"log(shape) - log(x) + {_Z} - 2 * softplus({_Z})",
    parameters={"shape": POSITIVE, "scale": POSITIVE},
    support=POSITIVE,
    name="loglogistic",
    shortcuts=Shortcuts(
        log_cdf=f"-softplus(-{_Z})",
        log_survival=f"-softplus({_Z})",
        quantile="scale * exp(logit(q) / shape)",
        mean=f"scale * where(shape > 1, {_MEAN}, inf)",
        sd=f"scale * where(shape > 2, {_MEAN} * sqrt(expm1({_LGAMMA_SECOND_DIFFERENCE} / shape**2)), inf)",
        start=_compute_start,
        draw=lambda rng, size, shape, scale: scale * np.exp(rng.logistic(size=size) / shape),
        scipy=lambda stats, shape, scale: stats.fisk(shape, scale=scale),
        regression="scale",
    ),
    traits=Traits(probability_paper="loglogistic"),
)
