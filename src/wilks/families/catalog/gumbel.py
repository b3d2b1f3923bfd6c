"""The Gumbel distribution of maxima."""

import numpy as np

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE, REAL
from wilks.families.traits import Traits


def _compute_start(data: InitializationData) -> Values:
    mean, sd = data.compute_mean_and_sd()
    scale = sd * 6**0.5 / np.pi
    return {"loc": mean - np.euler_gamma * scale, "scale": scale}


FAMILY = Family(
    "(loc - x) / scale - exp((loc - x) / scale) - log(scale)",
    parameters={"loc": REAL, "scale": POSITIVE},
    name="gumbel",
    shortcuts=Shortcuts(
        log_cdf="-exp((loc - x) / scale)",
        quantile="loc - scale * log(-log(q))",
        mean="loc + euler_gamma * scale",
        sd="scale * pi / sqrt(6)",
        start=_compute_start,
        draw=lambda rng, size, loc, scale: rng.gumbel(loc, scale, size),
        scipy=lambda stats, loc, scale: stats.gumbel_r(loc, scale),
    ),
    traits=Traits(is_extreme_value=True, probability_paper="gumbel"),
)
