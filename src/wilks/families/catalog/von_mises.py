"""The von Mises distribution of an angle in radians, which may be given modulo 2π.

Its tails, quantiles and moments are those of the period from mu - π to mu + π.
"""

import numpy as np

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE, REAL


def _compute_start(data: InitializationData) -> Values:
    mu = data.fixed_parameters.get(
        "mu", np.arctan2(data.compute_mean(np.sin(data.x)), data.compute_mean(np.cos(data.x)))
    )
    variance = 2 * data.compute_mean(np.sin((data.x - mu) / 2) ** 2)
    resultant_length = 1 - variance
    # The approximation of Banerjee, Dhillon, Ghosh and Sra (2005).
    return {"mu": mu, "kappa": resultant_length * (2 - resultant_length**2) / (variance * (1 + resultant_length))}


FAMILY = Family(
    "-2 * kappa * sin((x - mu) / 2)**2 - log_i0e(kappa) - log(2 * pi)",
    parameters={"mu": REAL, "kappa": POSITIVE},
    name="von_mises",
    shortcuts=Shortcuts(
        log_cdf="-softplus(-von_mises_log_odds(kappa, x - mu))",
        log_survival="-softplus(von_mises_log_odds(kappa, x - mu))",
        quantile="mu + von_mises_quantile(kappa, q)",
        mean="mu",
        sd="von_mises_sd(kappa)",
        start=_compute_start,
        draw=lambda rng, size, mu, kappa: mu + rng.vonmises(0.0, kappa, size),
        scipy=lambda stats, mu, kappa: stats.vonmises(kappa, mu),
        circular=True,
    ),
)
