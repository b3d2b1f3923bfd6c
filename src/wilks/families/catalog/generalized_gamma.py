"""Prentice's generalized gamma distribution: q = 0 is the lognormal, q = 1 the Weibull and q = sigma the gamma."""

import numpy as np

from wilks.families.catalog.order_statistics import clip_value
from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE, REAL
from wilks.families.traits import Traits

_W = "((log(x) - mu) / sigma)"
_LOG_MOMENT_1, _LOG_MOMENT_2 = "log_gamma_log_mgf(q, sigma)", "log_gamma_log_mgf(q, 2 * sigma)"


def _compute_start(data: InitializationData) -> Values:
    """Match three moments of log(x), by their expansions in q."""
    log_x = np.log(data.x)
    mean, sd = data.compute_mean_and_sd(log_x)
    z = (log_x - mean) / sd
    q = data.fixed_parameters.get("q", clip_value(-data.compute_mean(z * z * z), -1.2, 1.2))
    sigma = sd / np.sqrt(1 + 0.6 * q * q)
    return {"mu": mean + 0.55 * sigma * q, "sigma": sigma, "q": q}


FAMILY = Family(
    f"log_gamma_log_density(q, {_W}) - log(sigma) - log(x)",
    parameters={"mu": REAL, "sigma": POSITIVE, "q": REAL},
    support=POSITIVE,
    name="generalized_gamma",
    shortcuts=Shortcuts(
        log_cdf=f"log_gamma_log_cdf(q, {_W})",
        log_survival=f"log_gamma_log_survival(q, {_W})",
        quantile="exp(mu + sigma * log_gamma_quantile(q, level))",
        mean=f"exp(mu + {_LOG_MOMENT_1})",
        sd=f"where(2 * q * sigma > -1,"
        f" exp(mu + {_LOG_MOMENT_1}) * sqrt(expm1({_LOG_MOMENT_2} - 2 * {_LOG_MOMENT_1})), inf)",
        start=_compute_start,
    ),
    traits=Traits(has_reliable_start=True),
)
