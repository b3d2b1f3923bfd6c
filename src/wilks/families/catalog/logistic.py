"""The logistic distribution."""

import numpy as np

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE, REAL
from wilks.families.traits import Traits


def _compute_start(data: InitializationData) -> Values:
    mean, sd = data.compute_mean_and_sd()
    return {"loc": mean, "scale": sd * 3**0.5 / np.pi}


FAMILY = Family(
    "(x - loc) / scale - 2 * softplus((x - loc) / scale) - log(scale)",
    parameters={"loc": REAL, "scale": POSITIVE},
    name="logistic",
    shortcuts=Shortcuts(
        log_cdf="-softplus(-(x - loc) / scale)",
        log_survival="-softplus((x - loc) / scale)",
        quantile="loc + scale * logit(q)",
        mean="loc",
        sd="scale * pi / sqrt(3)",
        start=_compute_start,
        draw=lambda rng, size, loc, scale: rng.logistic(loc, scale, size),
        scipy=lambda stats, loc, scale: stats.logistic(loc, scale),
    ),
    traits=Traits(binary_alternative="bernoulli", probability_paper="logistic"),
)
