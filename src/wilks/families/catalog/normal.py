"""The normal distribution."""

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.normal_pivots import NORMAL_PIVOTS
from wilks.families.ranges import POSITIVE, REAL
from wilks.families.traits import Traits


def _compute_start(data: InitializationData) -> Values:
    mean, sd = data.compute_mean_and_sd()
    return {"mu": mean, "sigma": sd}


FAMILY = Family(
    "-((x - mu) / sigma)**2 / 2 - log(sigma) - log(2 * pi) / 2",
    parameters={"mu": REAL, "sigma": POSITIVE},
    name="normal",
    shortcuts=Shortcuts(
        log_cdf="log_ndtr((x - mu) / sigma)",
        log_survival="log_ndtr((mu - x) / sigma)",
        quantile="mu + sigma * ndtri(q)",
        mean="mu",
        sd="sigma",
        start=_compute_start,
        draw=lambda rng, size, mu, sigma: rng.normal(mu, sigma, size),
        scipy=lambda stats, mu, sigma: stats.norm(mu, sigma),
        pivots=NORMAL_PIVOTS,
    ),
    traits=Traits(is_normal_theory=True, probability_paper="normal"),
)
