"""The inverse Gaussian, or Wald, distribution. Its variance is mean³ / shape."""

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.pivots import ChiSquarePivot, Pivot, PivotContext
from wilks.families.ranges import POSITIVE
from wilks.families.traits import Traits

_Z_MINUS, _Z_PLUS = "(sqrt(shape / x) * (x / mean - 1))", "(sqrt(shape / x) * (x / mean + 1))"


def _compute_start(data: InitializationData) -> Values:
    mean = data.compute_mean()
    return {"mean": mean, "shape": 1 / data.compute_mean((data.x / mean - 1) ** 2 / data.x)}


def _build_shape_pivot(context: PivotContext) -> Pivot:
    return ChiSquarePivot(context.values["shape"], context.n, context.n - ("mean" not in context.fixed_parameters), -1)


FAMILY = Family(
    "-shape * (x / mean - 1)**2 / (2 * x) + (log(shape) - 3 * log(x) - log(2 * pi)) / 2",
    parameters={"mean": POSITIVE, "shape": POSITIVE},
    support=POSITIVE,
    name="inverse_gaussian",
    shortcuts=Shortcuts(
        # Mills ratios cancel the usual factor exp(2 shape / mean), which can overflow.
        log_cdf=f"log_ndtr({_Z_MINUS}) + log1p(mills({_Z_MINUS}) / mills(-{_Z_PLUS}))",
        log_survival=f"log_ndtr(-{_Z_MINUS}) + log1p(-mills(-{_Z_MINUS}) / mills(-{_Z_PLUS}))",
        mean="mean",
        sd="mean * sqrt(mean / shape)",
        start=_compute_start,
        draw=lambda rng, size, mean, shape: mean * rng.wald(1.0, shape / mean, size),
        scipy=lambda stats, mean, shape: stats.invgauss(mean / shape, scale=shape),
        pivots={"shape": _build_shape_pivot},
    ),
    traits=Traits(title="Inverse Gaussian"),
)
