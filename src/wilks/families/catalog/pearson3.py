"""Pearson's type III distribution by its mean, sd and skewness: a shifted or reflected gamma, and normal at skew 0."""

import numpy as np

from wilks.families.catalog.order_statistics import clip_value
from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE, REAL
from wilks.families.traits import Traits

_Z = "((x - loc) / scale)"
_W = f"shaped_log(skew / 2, {_Z})"
_W_QUANTILE = "log_gamma_quantile(skew / 2, q)"


def _compute_start(data: InitializationData) -> Values:
    """Match moments, and reduce the skewness or increase the scale until the support contains the data."""
    (mean, sd), fixed = data.compute_mean_and_sd(), data.fixed_parameters
    z = (data.x - mean) / sd
    loc, scale = fixed.get("loc", mean), fixed.get("scale", sd)
    minimum, maximum = data.compute_min_max()
    below, above = np.maximum(loc - minimum, 0), np.maximum(maximum - loc, 0)
    skew = clip_value(data.compute_mean(z * z * z), -1.5, 1.5)
    skew = fixed.get("skew", np.clip(skew, -1.8 * scale / above, 1.8 * scale / below))
    return {"loc": loc, "scale": np.maximum(scale, np.maximum(skew * below, -skew * above) / 1.8), "skew": skew}


FAMILY = Family(
    f"log_gamma_log_density(skew / 2, {_W}) - skew / 2 * {_W} - log(scale)",
    parameters={"loc": REAL, "scale": POSITIVE, "skew": REAL},
    support=("where(skew > 0, loc - 2 * scale / skew, -inf)", "where(skew < 0, loc - 2 * scale / skew, inf)"),
    name="pearson3",
    shortcuts=Shortcuts(
        log_cdf=f"where(skew * {_Z} <= -2, where(x < loc, -inf, 0), log_gamma_log_cdf(skew / 2, {_W}))",
        log_survival=f"where(skew * {_Z} <= -2, where(x < loc, 0, -inf), log_gamma_log_survival(skew / 2, {_W}))",
        quantile=f"loc + scale * {_W_QUANTILE} * exprel(skew / 2 * {_W_QUANTILE})",
        mean="loc",
        sd="scale",
        start=_compute_start,
        scipy=lambda stats, loc, scale, skew: stats.pearson3(skew, loc, scale),
    ),
    traits=Traits(title="Pearson type III"),
)
