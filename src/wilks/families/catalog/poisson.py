"""The Poisson distribution."""

from wilks.families.family import Family, Shortcuts
from wilks.families.pivots import PoissonPivot
from wilks.families.ranges import POSITIVE
from wilks.families.traits import Traits

FAMILY = Family(
    "-deviance(x, rate) - log_factorial_remainder(x)",
    parameters={"rate": POSITIVE},
    support=POSITIVE,
    discrete=True,
    name="poisson",
    shortcuts=Shortcuts(
        log_cdf="log_gammaincc(x + 1, rate)",
        log_survival="log_gammainc(x + 1, rate)",
        mean="rate",
        sd="sqrt(rate)",
        start=lambda data: {"rate": data.compute_mean()},
        draw=lambda rng, size, rate: rng.poisson(rate, size),
        scipy=lambda stats, rate: stats.poisson(rate),
        pivots={"rate": lambda context: PoissonPivot(context.values["rate"], context.exposure)},
    ),
    traits=Traits(has_canonical_link=True),
)
