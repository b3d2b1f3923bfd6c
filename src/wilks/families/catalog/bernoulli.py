"""One trial: 1 with probability p, otherwise 0."""

from wilks.families.family import Family, Shortcuts
from wilks.families.pivots import BinomialPivot
from wilks.families.ranges import UNIT
from wilks.families.traits import Traits

FAMILY = Family(
    "x * log(p) + (1 - x) * log(1 - p)",
    parameters={"p": UNIT},
    support=(0, 1),
    discrete=True,
    name="bernoulli",
    shortcuts=Shortcuts(
        log_cdf="where(x < 1, log(1 - p), 0)",
        quantile="q > 1 - p",
        mean="p",
        sd="sqrt(p * (1 - p))",
        start=lambda data: {"p": data.compute_mean()},
        draw=lambda rng, size, p: rng.random(size) < p,
        scipy=lambda stats, p: stats.bernoulli(p),
        pivots={"p": lambda context: BinomialPivot(context.values["p"], context.exposure)},
    ),
    traits=Traits(has_canonical_link=True),
)
