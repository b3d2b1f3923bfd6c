"""The Gompertz distribution, whose hazard is rate * exp(shape * x).

A shape of 0 is the exponential. With a negative shape, a fraction exp(rate / shape) never fails.
"""

import math

import numpy as np

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.integrals.survival_integrals import build_survival_integral
from wilks.families.ranges import POSITIVE, REAL
from wilks.families.traits import Traits
from wilks.numerics.tolerances import NEGLIGIBLE_SHAPE
from wilks.symbolic.functions import less, log, where
from wilks.symbolic.graph import make_symbol
from wilks.symbolic.parse import parse_expression

_LOG_SURVIVAL = parse_expression("-rate * x * exprel(shape * x)", ("x", "shape", "rate"))
_EXPONENTIAL_QUANTILE = "(-log1p(-q) / rate)"
_IS_DEFECTIVE = less(make_symbol("shape"), 0)
_LOWER_LIMIT = where(_IS_DEFECTIVE, math.nan, 0)  # NaN skips the quadrature of a divergent integral.
_MEAN = build_survival_integral(_LOG_SURVIVAL, _LOWER_LIMIT)
_SECOND_MOMENT = 2 * build_survival_integral(_LOG_SURVIVAL + log(make_symbol("x")), _LOWER_LIMIT)


def _compute_start(data: InitializationData) -> Values:
    """Interpolate the shape between the exponential and the Gumbel limit, and maximize over the rate."""
    mean, sd = data.compute_mean_and_sd()
    shape = np.pi / 6**0.5 / sd * np.maximum(1 - sd / mean, 1e-3)
    shape = data.fixed_parameters.get("shape", np.minimum(shape, 100 / data.compute_min_max()[1])) + NEGLIGIBLE_SHAPE
    return {"shape": shape, "rate": shape / data.compute_mean(np.expm1(shape * data.x))}


FAMILY = Family(
    parse_expression("log(rate) + shape * x", ("x", "shape", "rate")) + _LOG_SURVIVAL,
    parameters={"shape": REAL, "rate": POSITIVE},
    support=POSITIVE,
    name="gompertz",
    shortcuts=Shortcuts(
        log_survival=_LOG_SURVIVAL,
        quantile=f"where(shape * {_EXPONENTIAL_QUANTILE} <= -1, inf, shaped_log(shape, {_EXPONENTIAL_QUANTILE}))",
        mean=where(_IS_DEFECTIVE, math.inf, _MEAN),
        sd=where(_IS_DEFECTIVE, math.inf, (_SECOND_MOMENT - _MEAN**2) ** 0.5),
        start=_compute_start,
        regression="rate",
    ),
    traits=Traits(is_concave=True, defect_parameter="shape"),
)
