"""The uniform distribution."""

import math
from typing import Any

from wilks.families.extremum_pivots import ExtremumPivot, UniformRangePivot
from wilks.families.family import Family, Shortcuts
from wilks.families.pivots import LINEAR_COMBINATION, Pivot, PivotContext
from wilks.families.ranges import REAL


def _build_linear_pivot(context: PivotContext, a: float, b: float) -> Pivot | None:
    """Return the pivot of a * lower + b * upper."""
    lower, upper = context.values["lower"], context.values["upper"]
    if a < 0:
        return UniformRangePivot(b * (upper - lower), context.n) if math.isclose(-a, b, rel_tol=1e-14) else None

    def build_distribution(stats: Any) -> Any:
        return None if a and b else stats.beta(*((1, context.n) if a else (context.n, 1)), lower, upper - lower)

    return ExtremumPivot(
        a * lower + b * upper, upper - lower, context.n - (not context.fixed_parameters), a, b, build_distribution
    )


FAMILY = Family(
    "-log(upper - lower)",
    parameters={"lower": REAL, "upper": REAL},
    support=("lower", "upper"),
    name="uniform",
    shortcuts=Shortcuts(
        log_cdf="where(x <= lower, -inf, where(x < upper, log((x - lower) / (upper - lower)), 0))",
        log_survival="where(x >= upper, -inf, where(x > lower, log((upper - x) / (upper - lower)), 0))",
        quantile="lower + q * (upper - lower)",
        mean="(lower + upper) / 2",
        sd="(upper - lower) / sqrt(12)",
        start=lambda data: dict(zip(("lower", "upper"), data.compute_min_max(), strict=True)),
        draw=lambda rng, size, lower, upper: lower + (upper - lower) * rng.random(size),
        scipy=lambda stats, lower, upper: stats.uniform(lower, upper - lower),
        pivots={
            "lower": lambda context: _build_linear_pivot(context, 1, 0),
            "upper": lambda context: _build_linear_pivot(context, 0, 1),
            LINEAR_COMBINATION: _build_linear_pivot,
        },
    ),
)
