"""The beta distribution. The solver and regressions use its mean and its precision, a + b."""

from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE, UNIT
from wilks.families.traits import Traits

_A, _B = "(mean * precision)", "((1 - mean) * precision)"


def _compute_start(data: InitializationData) -> Values:
    mean, sd = data.compute_mean_and_sd()
    return {"mean": mean, "precision": mean * (1 - mean) / sd**2 - 1}


_MEAN_PARAMETRIZED = Family(
    f"{_A} * logmxp1(x / mean) + {_B} * logmxp1((1 - x) / (1 - mean))"
    " - log(x / mean) - log((1 - x) / (1 - mean)) + (log(precision / (2 * pi)) - log(mean) - log(1 - mean)) / 2"
    f" + stirling(precision) - stirling({_A}) - stirling({_B})",
    parameters={"mean": UNIT, "precision": POSITIVE},
    support=UNIT,
    name="beta",
    shortcuts=Shortcuts(
        log_cdf=f"log_betainc({_A}, {_B}, x)",
        log_survival=f"log_betaincc({_A}, {_B}, x)",
        quantile=f"betaincinv({_A}, {_B}, q)",
        mean="mean",
        sd="sqrt(mean * (1 - mean) / (precision + 1))",
        start=_compute_start,
        draw=lambda rng, size, mean, precision: rng.beta(mean * precision, (1 - mean) * precision, size),
        scipy=lambda stats, mean, precision: stats.beta(mean * precision, (1 - mean) * precision),
    ),
)

FAMILY = _MEAN_PARAMETRIZED.reparametrize(
    {"mean": "a / (a + b)", "precision": "a + b"},
    {"a": POSITIVE, "b": POSITIVE},
    inverse={"a": _A, "b": _B},
    traits=Traits(uses_base_in_regression=True),
)
