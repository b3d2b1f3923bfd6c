"""The number of trials up to and including the first success."""

import math

from wilks.families.family import Family, Shortcuts
from wilks.families.pivots import GeometricPivot, NegativeBinomialPivot, Pivot, PivotContext
from wilks.families.ranges import UNIT


def _build_pivot(context: PivotContext) -> Pivot:
    return GeometricPivot(NegativeBinomialPivot(1 / context.values["p"] - 1, context.n, 1))


FAMILY = Family(
    "log(p) + (x - 1) * log1p(-p)",
    parameters={"p": UNIT},
    support=(1, math.inf),
    discrete=True,
    name="geometric",
    shortcuts=Shortcuts(
        log_survival="x * log1p(-p)",
        # The last factor keeps a level equal to a count's cumulative probability from being rounded past it.
        quantile="1 + floor(log1p(-q) / log1p(-p) * (1 - 1e-14))",
        mean="1 / p",
        sd="sqrt(1 - p) / p",
        start=lambda data: {"p": 1 / data.compute_mean()},
        draw=lambda rng, size, p: rng.geometric(p, size),
        scipy=lambda stats, p: stats.geom(p),
        pivots={"p": _build_pivot},
    ),
)
