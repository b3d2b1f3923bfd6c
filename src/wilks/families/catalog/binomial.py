"""The number of successes in a known number of trials."""

import numpy as np

from wilks.families.family import Family, Shortcuts
from wilks.families.pivots import BinomialPivot
from wilks.families.ranges import UNIT
from wilks.families.traits import Traits

FAMILY = Family(
    "-deviance(x, trials * p) - deviance(trials - x, trials * (1 - p))"
    " + log_factorial_remainder(trials) - log_factorial_remainder(x) - log_factorial_remainder(trials - x)",
    parameters={"p": UNIT},
    support=(0, "trials"),
    discrete=True,
    name="binomial",
    columns=("x", "trials"),
    shortcuts=Shortcuts(
        log_cdf="where(x < trials, log_betaincc(x + 1, trials - x, p), 0)",
        log_survival="where(x < trials, log_betainc(x + 1, trials - x, p), -inf)",
        mean="trials * p",
        sd="sqrt(trials * p * (1 - p))",
        start=lambda data: {"p": data.compute_mean() / data.compute_mean(data.columns["trials"])},
        draw=lambda rng, size, p, trials: rng.binomial(np.asarray(trials, dtype=np.int64), p, size),
        scipy=lambda stats, p, trials: stats.binom(trials, p),
        pivots={"p": lambda context: BinomialPivot(context.values["p"], context.exposure)},
    ),
    traits=Traits(has_canonical_link=True),
)
