"""The exponential distribution. The solver and regressions use its mean."""

from wilks.families.family import Family, Shortcuts
from wilks.families.pivots import make_scale_pivot
from wilks.families.ranges import POSITIVE
from wilks.families.traits import Traits

_MEAN_PARAMETRIZED = Family(
    "-log(mean) - x / mean",
    parameters={"mean": POSITIVE},
    support=POSITIVE,
    name="exponential",
    shortcuts=Shortcuts(
        log_survival="-x / mean",
        quantile="-mean * log1p(-q)",
        mean="mean",
        sd="mean",
        start=lambda data: {"mean": data.compute_mean()},
        draw=lambda rng, size, mean: rng.exponential(mean, size),
        scipy=lambda stats, mean: stats.expon(scale=mean),
        pivots={"mean": make_scale_pivot("mean", df=2)},
    ),
)

FAMILY = _MEAN_PARAMETRIZED.reparametrize(
    {"mean": "1 / rate"}, {"rate": POSITIVE}, inverse={"rate": "1 / mean"}, traits=Traits(uses_base_in_regression=True)
)
