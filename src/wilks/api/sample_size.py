"""`wilks.sample_size`: the number of observations that an interval, a test or a demonstration needs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from wilks.api.power import build_test
from wilks.errors import DataError
from wilks.families.resolve import resolve_family
from wilks.models.simulation.replicates import MAX_REPLICATES, derive_seed, validate_integer
from wilks.numerics.arrays import ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.output.serialization import to_json_numbers
from wilks.study.coverage import IntervalProcedure
from wilks.study.demonstration import plan_demonstration
from wilks.study.design import StudyDesign
from wilks.study.power import find_size_for_power
from wilks.study.sample_size import find_min_sample_size
from wilks.study.scenario import MAX_SAMPLE_SIZE

_INAPPLICABLE_OPTIONS = {
    "half_width": ("value", "alternative"),
    "power": ("prior",),
    "failures": ("formula", "data", "at", "offset", "predictors", "prior", "link", "method", "alternative"),
}
_DEFAULTS = {"method": "auto", "alternative": "two-sided"}


class SampleSize(int):
    """A sample size, with the expected `half_width` or the `power` that it gives, and its own Monte Carlo error."""

    half_width: float
    mc_se: float
    power: float

    def __new__(cls, n: int, half_width: float = math.nan, mc_se: float = 0.0, power: float = math.nan) -> SampleSize:
        size = super().__new__(cls, n)
        size.half_width, size.mc_se, size.power = half_width, mc_se, power
        return size

    def to_dict(self) -> dict[str, Any]:
        """Return `n`, `half_width` or `power`, and `mc_se` in the types of strict JSON."""
        names = ("power" if math.isnan(self.half_width) else "half_width", "mc_se")
        return {"n": int(self), **{name: to_json_numbers(getattr(self, name)) for name in names}}


@show_progress("Searching for the sample size")
@ignore_float_errors
def sample_size(
    family: Any,
    values: Mapping[str, float],
    target: Any,
    half_width: float | None = None,
    level: float = 0.95,
    method: str = "auto",
    *,
    power: float | None = None,
    failures: int | None = None,
    value: float | None = None,
    alternative: str = "two-sided",
    formula: str | None = None,
    data: Any = None,
    censor_at: Any = None,
    at: Mapping[str, Any] | None = None,
    fixed: Mapping[str, float] | None = None,
    trials: Any = None,
    offset: Any = None,
    predictors: Mapping[str, str] | None = None,
    prior: Any = None,
    link: str | None = None,
    replicates: int = 10_000,
    rng: Any = None,
) -> SampleSize:
    """Find the smallest sample size for an interval's half-width, a test's power, or a demonstration test.

    Give one of `half_width`, `power` and `failures`. With `data`, the size is a multiple of its number of rows.

    Parameters
    ----------
    family, values, target, formula, data, censor_at, at, fixed, trials, offset, predictors
        As for `wilks.power`. With `failures`, `values` may be empty.
    half_width : float, optional
        The required expected half-width, in the units of the target.
    power : float, optional
        The required probability that the test of `value` rejects.
    failures : int, optional
        The failures that a demonstration test allows, usually 0. Passing it shows, with confidence `level`, that the
        target is better than `value`. A unit fails if its value is at most `censor_at`; without that, if its count is
        positive. The family must have one free parameter.
    value : float, optional
        The target's value under the null hypothesis. With `power`, the default is 0.
    level, method, alternative, prior
        The interval, as for `coverage`, or the test, as for `wilks.power`.
    link : str, optional
        With `formula`, the link of the regression; otherwise the scale of a Wald interval or test.
    replicates : int
        The maximum number of simulated samples at each size.
    rng : int or numpy.random.Generator, optional
        The seed. The default is fixed, so results are reproducible.

    Returns
    -------
    int
        The sample size. It also has the expected `half_width`, the `power` (for a demonstration test, the probability
        of passing at `values`), its own Monte Carlo error `mc_se`, and `to_dict()`.

    Raises
    ------
    DataError
        An argument is invalid, or the search would simulate samples of more than 100,000 rows.
    NonRegularError
        `method` does not apply to the model.

    Examples
    --------
    >>> import wilks
    >>> wilks.sample_size("bernoulli", {"p": 0.5}, "p", 0.03, method="wald")
    1068
    >>> wilks.sample_size("bernoulli", {}, "p", value=0.05, failures=0)
    59
    """
    arguments = {name: value for name, value in locals().items() if value is not None}
    _validate_objective(arguments)
    replicates, seed = validate_integer("replicates", replicates, 2, MAX_REPLICATES), derive_seed(rng)
    model_link, wald_link = (None, link) if formula is None else (link, None)
    test = build_test(0 if value is None else value, method, level, alternative, wald_link)
    if failures is not None:
        failures, family = validate_integer("failures", failures, 0, MAX_SAMPLE_SIZE), resolve_family(family, fixed)
        n, pass_probability = plan_demonstration(family, values, target, test.value, failures, censor_at, level, trials)
        return SampleSize(n, power=pass_probability)
    design = StudyDesign(
        family, values, target, formula, data, censor_at, fixed, trials, offset, predictors, model_link, at
    )
    scenario = design.build_scenario()
    if not scenario.quantity.expr.free_names:
        raise DataError(f"The target {scenario.quantity.label} does not depend on the parameters, so it needs no data.")
    if power is not None:
        if not isinstance(power, Real) or not 1 - level < power < 1:
            raise DataError(f"power must be between the significance level, {1 - level:g}, and 1, not {power!r}.")
        n, attained_power, mc_se = find_size_for_power(scenario, test, float(power), replicates, seed)
        return SampleSize(n, mc_se=mc_se, power=attained_power)
    if not isinstance(half_width, Real) or not 0 < half_width < math.inf:
        raise DataError(f"half_width must be a positive number, not {half_width!r}.")
    procedure = IntervalProcedure(method, test.options, prior)
    return SampleSize(*find_min_sample_size(scenario, procedure, float(half_width), replicates, seed))


def _validate_objective(arguments: Mapping[str, Any]) -> None:
    """Raise DataError unless `arguments` have one objective, and only options that apply to it."""
    if len(objectives := [name for name in _INAPPLICABLE_OPTIONS if name in arguments]) != 1:
        raise DataError("sample_size needs exactly one of half_width=, power= and failures=.")
    for name in _INAPPLICABLE_OPTIONS[objectives[0]]:
        if name in arguments and (name not in _DEFAULTS or arguments[name] != _DEFAULTS[name]):
            raise DataError(f"{name}= does not apply with {objectives[0]}=.")
    if "failures" in arguments and ("value" not in arguments or not isinstance(arguments.get("censor_at", 0), Real)):
        raise DataError("failures= needs value=, the target's value to demonstrate, and one number as any censor_at=.")
