"""The Laplace, or double exponential, distribution."""

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.pivots import ConditionalPivot, make_scale_pivot
from wilks.families.ranges import POSITIVE, REAL

_Z = "((x - loc) / scale)"


def _compute_start(data: InitializationData) -> Values:
    (median,) = data.compute_quantiles(0.5)
    return {"loc": median, "scale": data.compute_mean(abs(data.x - median))}


FAMILY = Family(
    "-abs(x - loc) / scale - log(scale) - log(2)",
    parameters={"loc": REAL, "scale": POSITIVE},
    name="laplace",
    shortcuts=Shortcuts(
        log_cdf=f"where(x < loc, {_Z} - log(2), log1p(-exp(-{_Z}) / 2))",
        log_survival=f"where(x > loc, -{_Z} - log(2), log1p(-exp({_Z}) / 2))",
        quantile="loc + scale * where(q < 1 / 2, log(2 * q), -log(2 - 2 * q))",
        mean="loc",
        sd="scale * sqrt(2)",
        start=_compute_start,
        draw=lambda rng, size, loc, scale: rng.laplace(loc, scale, size),
        scipy=lambda stats, loc, scale: stats.laplace(loc, scale),
        pivots={"scale": ConditionalPivot("loc", make_scale_pivot("scale", df=2))},
    ),
)
