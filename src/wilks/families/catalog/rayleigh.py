"""The Rayleigh distribution: the length of two independent normal(0, scale) components."""

from wilks.families.family import Family, Shortcuts
from wilks.families.pivots import make_scale_pivot
from wilks.families.ranges import POSITIVE

FAMILY = Family(
    "log(x) - 2 * log(scale) - (x / scale)**2 / 2",
    parameters={"scale": POSITIVE},
    support=POSITIVE,
    name="rayleigh",
    shortcuts=Shortcuts(
        log_survival="-(x / scale)**2 / 2",
        quantile="scale * sqrt(-2 * log1p(-q))",
        mean="scale * sqrt(pi / 2)",
        sd="scale * sqrt(2 - pi / 2)",
        start=lambda data: {"scale": (data.compute_mean(data.x * data.x) / 2) ** 0.5},
        draw=lambda rng, size, scale: rng.rayleigh(scale, size),
        scipy=lambda stats, scale: stats.rayleigh(scale=scale),
        pivots={"scale": make_scale_pivot("scale", df=2, power=2)},
    ),
)
