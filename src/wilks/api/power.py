"""`wilks.power`: the probability that a test rejects its null hypothesis in a planned study."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from wilks.api.study_results import StudyResult, format_percentage, format_replicate_note, format_scenario
from wilks.errors import DataError
from wilks.inference.request import InferenceOptions, convert_alternative_to_side
from wilks.models.simulation.replicates import MAX_REPLICATES, derive_seed, validate_integer
from wilks.numerics.arrays import ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.output.formatting import format_percent
from wilks.output.summary import Summary
from wilks.study.design import StudyDesign
from wilks.study.power import NullHypothesisTest, compute_power


@dataclass(frozen=True, repr=False, eq=False)
class Power(StudyResult):
    """The result of `power`.

    Attributes
    ----------
    family, values, n, target, truth
        The family's name, the true parameters, the sample size, the target's label and its true value.
    value, alternative, method, level
        The test studied.
    power : float
        The fraction of samples in which the test rejects.
    mc_se : float
        The Monte Carlo standard error of `power`.
    failed : float
        The fraction of samples with no p-value. They do not count as rejections.
    exact : bool
        Whether the outcomes were enumerated, not simulated.
    replicates : int
        The number of simulated samples; 0 if `exact`.

    Examples
    --------
    >>> import wilks
    >>> wilks.power("bernoulli", {"p": 0.8}, 20, "p", 0.5).exact
    True
    """

    family: str
    values: dict[str, float]
    n: int
    target: str
    truth: float
    value: float
    alternative: str
    method: str
    level: float
    power: float
    mc_se: float
    failed: float
    exact: bool
    replicates: int

    def _build_summary(self) -> Summary:
        significance = format_percent(round(1 - self.level, 12))
        return Summary(
            f"Power of the {significance} test of {self.target} = {self.value:g} ({self.alternative}, {self.method})",
            [format_scenario(self.family, self.values, self.n)],
            ["power", "failed"],
            [[format_percentage(self.power, self.mc_se), format_percentage(self.failed)]],
            left_aligned=(),
            footer=[format_replicate_note(self.replicates)],
        )


def build_test(value: Any, method: str, level: float, alternative: str, link: str | None = None) -> NullHypothesisTest:
    """Validate a user's description of a test."""
    if not isinstance(value, Real) or not math.isfinite(value):
        raise DataError(f"value must be the target's value under the null hypothesis, not {value!r}.")
    options = InferenceOptions(level, convert_alternative_to_side(alternative), link)
    return NullHypothesisTest(float(value), method, options)


@show_progress("Computing the power")
@ignore_float_errors
def power(
    family: Any,
    values: Mapping[str, float],
    n: int,
    target: Any,
    value: float = 0,
    formula: str | None = None,
    data: Any = None,
    censor_at: Any = None,
    *,
    level: float = 0.95,
    alternative: str = "two-sided",
    method: str = "auto",
    at: Mapping[str, Any] | None = None,
    fixed: Mapping[str, float] | None = None,
    trials: Any = None,
    offset: Any = None,
    predictors: Mapping[str, str] | None = None,
    link: str | None = None,
    replicates: int = 10_000,
    rng: Any = None,
) -> Power:
    """Compute the probability that `Fit.test` rejects the hypothesis that a target equals `value`.

    Outcomes are enumerated if the total of discrete observations is sufficient, and are otherwise simulated.

    Parameters
    ----------
    family : str, Family or SciPy distribution
        The family that generates the data and is fitted to them.
    values : dict
        The true parameters and coefficients, by the names that a fit gives them.
    n : int
        The total number of rows.
    target, value, alternative, method, at
        The test, as for `Fit.test`.
    formula : str, optional
        The covariates, such as `"~ arm + dose"`.
    data : data frame, dict or path, optional
        The rows of covariates, which are recycled to `n`.
    censor_at : float, array_like or str, optional
        The time at which a row is right-censored: one number, values that are recycled, or a column of `data`.
    level : float
        The test rejects if its p-value is at most 1 - `level`.
    fixed, trials, offset, predictors, link
        As for `fit`.
    replicates : int
        The number of simulated samples.
    rng : int or numpy.random.Generator, optional
        The seed. The default is fixed, so results are reproducible.

    Returns
    -------
    Power
        The `power` and its Monte Carlo error, `mc_se`.

    Raises
    ------
    DataError
        An argument is invalid.
    WilksError
        No sample has a p-value. The error is the one that such a sample raises.

    Examples
    --------
    >>> import wilks
    >>> round(wilks.power("bernoulli", {"p": 0.8}, 20, "p", 0.5).power, 3)
    0.804
    """
    test, seed = build_test(value, method, level, alternative), derive_seed(rng)
    design = StudyDesign(family, values, target, formula, data, censor_at, fixed, trials, offset, predictors, link, at)
    scenario = design.build_scenario(n)
    metrics = compute_power(scenario, test, validate_integer("replicates", replicates, 2, MAX_REPLICATES), seed)
    if metrics.failed == 1:
        scenario.fit_first_replicate(seed, "Power")
        raise DataError(f"No sample of n = {scenario.n:,} rows has a p-value for {scenario.quantity.label}.")
    model = scenario.truth.model
    true_values = {**{name: float(number) for name, number in values.items()}, **model.fixed_parameters}
    labels = model.name, true_values, scenario.n, scenario.quantity.label, scenario.true_value
    return Power(*labels, test.value, alternative, method, level, *metrics)
