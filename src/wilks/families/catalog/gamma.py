"""The gamma distribution. The solver and regressions use its mean and shape, which are orthogonal."""

import numpy as np

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.pivots import ConditionalPivot, Pivot, PivotContext, make_scale_pivot
from wilks.families.ranges import POSITIVE
from wilks.families.traits import Traits


def _compute_start(data: InitializationData) -> Values:
    mean = data.compute_mean()
    ratio = data.x / mean
    log_ratio = data.compute_mean(ratio - 1 - np.log(ratio))
    # Minka's approximation to the root of log(shape) - digamma(shape) = log_ratio.
    shape = (3 - log_ratio + np.sqrt((log_ratio - 3) ** 2 + 24 * log_ratio)) / (12 * log_ratio)
    return {"mean": mean, "shape": shape}


def _build_mean_pivot(context: PivotContext) -> Pivot:
    return make_scale_pivot("mean", 2 * context.values["shape"])(context)


MEAN_PARAMETRIZED = Family(
    "shape * logmxp1(x / mean) - log(x / mean) - log(mean) + log(shape / (2 * pi)) / 2 - stirling(shape)",
    parameters={"mean": POSITIVE, "shape": POSITIVE},
    support=POSITIVE,
    name="gamma",
    shortcuts=Shortcuts(
        log_cdf="log_gammainc(shape, shape * x / mean)",
        log_survival="log_gammaincc(shape, shape * x / mean)",
        quantile="mean * gammaincinv(shape, q) / shape",
        mean="mean",
        sd="mean / sqrt(shape)",
        start=_compute_start,
        draw=lambda rng, size, mean, shape: rng.gamma(shape, mean / shape, size),
        scipy=lambda stats, mean, shape: stats.gamma(shape, scale=mean / shape),
        pivots={"mean": ConditionalPivot("shape", _build_mean_pivot)},
    ),
)

FAMILY = MEAN_PARAMETRIZED.reparametrize(
    {"mean": "shape / rate"},
    {"shape": POSITIVE, "rate": POSITIVE},
    inverse={"rate": "shape / mean"},
    traits=Traits(uses_base_in_regression=True),
)
