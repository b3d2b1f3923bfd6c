"""The lognormal distribution: log x is normal(mu, sigma)."""

import numpy as np

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.normal_pivots import NORMAL_PIVOTS
from wilks.families.ranges import POSITIVE, REAL
from wilks.families.traits import Traits


def _compute_start(data: InitializationData) -> Values:
    mean, sd = data.compute_mean_and_sd(np.log(data.x))
    return {"mu": mean, "sigma": sd}


FAMILY = Family(
    "-((log(x) - mu) / sigma)**2 / 2 - log(sigma) - log(x) - log(2 * pi) / 2",
    parameters={"mu": REAL, "sigma": POSITIVE},
    support=POSITIVE,
    name="lognormal",
    shortcuts=Shortcuts(
        log_cdf="log_ndtr((log(x) - mu) / sigma)",
        log_survival="log_ndtr((mu - log(x)) / sigma)",
        quantile="exp(mu + sigma * ndtri(q))",
        mean="exp(mu + sigma**2 / 2)",
        sd="exp(mu + sigma**2 / 2) * sqrt(expm1(sigma**2))",
        start=_compute_start,
        draw=lambda rng, size, mu, sigma: rng.lognormal(mu, sigma, size),
        scipy=lambda stats, mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
        pivots=NORMAL_PIVOTS,
    ),
    traits=Traits(is_normal_theory=True, probability_paper="lognormal"),
)
