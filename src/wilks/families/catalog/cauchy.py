"""The Cauchy distribution, which has no mean."""

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE, REAL
from wilks.numerics.special import where


def _compute_start(data: InitializationData) -> Values:
    low, median, high = data.compute_quantiles(0.25, 0.5, 0.75)
    return {"loc": median, "scale": where(high > low, (high - low) / 2, data.compute_mean(abs(data.x - median)))}


FAMILY = Family(
    "-log1p(((x - loc) / scale)**2) - log(scale) - log(pi)",
    parameters={"loc": REAL, "scale": POSITIVE},
    name="cauchy",
    shortcuts=Shortcuts(
        log_cdf="log(arctan2(1, (loc - x) / scale) / pi)",
        log_survival="log(arctan2(1, (x - loc) / scale) / pi)",
        quantile="loc + scale * sin(pi * (q - 1 / 2)) / sin(pi * minimum(q, 1 - q))",
        mean="undefined(loc)",
        sd="undefined(scale)",
        start=_compute_start,
        draw=lambda rng, size, loc, scale: loc + scale * rng.standard_cauchy(size),
        scipy=lambda stats, loc, scale: stats.cauchy(loc, scale),
    ),
)
