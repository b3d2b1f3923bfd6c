"""Student's t distribution, with a location and a scale."""

import numpy as np

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE, REAL


def _compute_start(data: InitializationData) -> Values:
    low, median, high = data.compute_quantiles(0.25, 0.5, 0.75)
    return {"df": 5.0, "loc": median, "scale": np.where(high > low, (high - low) / 1.45, data.compute_mean_and_sd()[1])}


FAMILY = Family(
    "t_log_density(df, (x - loc) / scale) - log(scale)",
    parameters={"df": POSITIVE, "loc": REAL, "scale": POSITIVE},
    name="student_t",
    shortcuts=Shortcuts(
        log_cdf="log_stdtr(df, (x - loc) / scale)",
        log_survival="log_stdtrc(df, (x - loc) / scale)",
        quantile="loc + scale * stdtrit(df, q)",
        mean="where(df > 1, loc, undefined(loc))",
        sd="scale * where(df > 2, 1 / sqrt(1 - 2 / df), where(df > 1, inf, undefined(df)))",
        start=_compute_start,
        draw=lambda rng, size, df, loc, scale: loc + scale * rng.standard_t(df, size),
        scipy=lambda stats, df, loc, scale: stats.t(df, loc, scale),
        regression="loc",
    ),
)
