"""The Pareto distribution: a power law above `scale`."""

import math

import numpy as np

from wilks.families.extremum_pivots import LogExtremumPivot
from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.pivots import ChiSquarePivot, Pivot, PivotContext
from wilks.families.ranges import POSITIVE
from wilks.numerics.tolerances import INFINITE_SHAPE


def _compute_start(data: InitializationData) -> Values:
    minimum = data.fixed_parameters.get("scale", data.compute_min_max()[0])
    return {"shape": 1 / data.compute_mean(np.log(data.x / minimum)), "scale": minimum}


def _build_shape_pivot(context: PivotContext) -> Pivot:
    df = 2 * (context.n - ("scale" not in context.fixed_parameters))
    return ChiSquarePivot(context.values["shape"], 2 * context.n, df, -1)


def _build_scale_pivot(context: PivotContext) -> Pivot:
    scale, index = context.values["scale"], context.n * context.values["shape"]
    # A fixed shape is equivalent to one estimated from an infinite sample.
    size = INFINITE_SHAPE if "shape" in context.fixed_parameters else context.n
    return LogExtremumPivot(0.0, size / index, size - 1, 1, 0, lambda stats: stats.pareto(index, scale=scale), scale)


FAMILY = Family(
    "log(shape) - log(scale) - (shape + 1) * log(x / scale)",
    parameters={"shape": POSITIVE, "scale": POSITIVE},
    support=("scale", math.inf),
    name="pareto",
    shortcuts=Shortcuts(
        log_cdf="where(x <= scale, -inf, log1mexp(-shape * log(x / scale)))",
        log_survival="where(x <= scale, 0, -shape * log(x / scale))",
        quantile="scale * exp(-log1p(-q) / shape)",
        mean="scale * where(shape > 1, shape / (shape - 1), inf)",
        sd="scale * where(shape > 2, sqrt(shape / (shape - 2)) / (shape - 1), inf)",
        start=_compute_start,
        draw=lambda rng, size, shape, scale: scale * np.exp(rng.standard_exponential(size) / shape),
        scipy=lambda stats, shape, scale: stats.pareto(shape, scale=scale),
        pivots={"shape": _build_shape_pivot, "scale": _build_scale_pivot},
    ),
)
