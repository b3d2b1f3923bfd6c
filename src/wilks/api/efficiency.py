"""`wilks.crlb` and `wilks.efficiency`: the Cramér-Rao bound, and how close an estimator comes to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from wilks.api.study_results import StudyResult, format_replicate_note, format_scenario, format_with_error
from wilks.families.resolve import resolve_family
from wilks.models.simulation.replicates import derive_seed
from wilks.numerics.arrays import Array, ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.output.formatting import format_number
from wilks.output.summary import Summary
from wilks.study.cramer_rao import compute_cramer_rao_bound
from wilks.study.estimates import compute_efficiency_metrics, simulate_estimates
from wilks.study.scenario import build_scenario


@dataclass(frozen=True, repr=False)
class Efficiency(StudyResult):
    """The result of `efficiency`.

    Attributes
    ----------
    family, values, n, target, truth
        The family's name, the true parameters, the sample size, the target's label and its true value.
    estimator : str
        The estimator's name.
    bias, variance, mse : float
        The bias, variance and mean squared error of the finite estimates.
    bound : float
        The Cramér-Rao bound, or NaN if there is none.
    efficiency : float
        `bound` divided by `variance`. It can exceed 1 for a biased estimator.
    bias_se, variance_se, mse_se, efficiency_se : float
        Monte Carlo standard errors.
    failed : float
        The fraction of samples with no finite estimate, which are excluded.
    replicates : int
        The number of simulated samples.
    notes : tuple of str
        Why samples were excluded, or why the bound does not apply.

    Examples
    --------
    >>> import wilks
    >>> study = wilks.efficiency("mle", "normal", {"mu": 0, "sigma": 2}, 10, "mu")
    >>> round(study.bound, 3), round(study.variance, 1)
    (0.4, 0.4)
    """

    family: str
    values: dict[str, float]
    target: str
    estimator: str
    n: int
    truth: float
    bias: float
    variance: float
    mse: float
    bias_se: float
    variance_se: float
    mse_se: float
    failed: float
    bound: float
    efficiency: float
    efficiency_se: float
    replicates: int
    notes: tuple[str, ...] = ()

    def _build_summary(self) -> Summary:
        rows = [
            ["bias", format_with_error(self.bias, self.bias_se)],
            ["variance", format_with_error(self.variance, self.variance_se)],
            ["mean squared error", format_with_error(self.mse, self.mse_se)],
            ["Cramér-Rao bound", format_number(self.bound)],
            ["efficiency", format_with_error(self.efficiency, self.efficiency_se)],
        ]
        title, footer = f"Efficiency of {self.estimator} for {self.target}", [format_replicate_note(self.replicates)]
        scenario = format_scenario(self.family, self.values, self.n)
        return Summary(title, [scenario], ["", "value"], rows, footer=footer, notes=self.notes)


@show_progress("Computing the bound")
@ignore_float_errors
def crlb(
    family: Any,
    values: Mapping[str, float],
    n: int,
    target: Any,
    *,
    fixed: Mapping[str, float] | None = None,
    trials: Any = None,
) -> float:
    """Compute the Cramér-Rao lower bound on the variance of an unbiased estimator.

    Parameters
    ----------
    family : str, Family or SciPy distribution
        The family that generates the data.
    values : dict
        The true parameter values.
    n : int
        The sample size.
    target : str or callable
        What is estimated, as for `Fit.interval`.
    fixed, trials
        As for `fit`.

    Returns
    -------
    float
        The bound.

    Raises
    ------
    DataError
        An argument is invalid.
    NonRegularError
        The model is non-regular in the target, as a Pareto is in its scale.
    NotIdentifiableError
        The Fisher information is singular at `values`.

    Examples
    --------
    >>> import wilks
    >>> round(wilks.crlb("poisson", {"rate": 3}, 20, "rate"), 3)
    0.15
    """
    return compute_cramer_rao_bound(build_scenario(resolve_family(family, fixed), values, n, target, trials))


@show_progress("Simulating")
@ignore_float_errors
def efficiency(
    estimator: str | Callable[[Array], float],
    family: Any,
    values: Mapping[str, float],
    n: int,
    target: Any,
    replicates: int = 10_000,
    rng: Any = None,
    *,
    fixed: Mapping[str, float] | None = None,
    trials: Any = None,
) -> Efficiency:
    """Simulate an estimator's bias and variance, and compare the variance with the Cramér-Rao bound.

    Parameters
    ----------
    estimator : str or callable
        An `estimator` of `fit`, or a function that takes one sample and returns an estimate of the target.
    family, values, n, target, fixed, trials
        As for `crlb`.
    replicates : int
        The number of simulated samples.
    rng : int or numpy.random.Generator, optional
        The seed. The default is fixed, so results are reproducible.

    Returns
    -------
    Efficiency
        The bias, variance, mean squared error and efficiency, with Monte Carlo errors.

    Raises
    ------
    DataError
        An argument is invalid, or fewer than two samples have a finite estimate.

    Examples
    --------
    >>> import numpy as np
    >>> import wilks
    >>> study = wilks.efficiency(np.median, "normal", {"mu": 0, "sigma": 1}, 5, "mu", replicates=4000)
    >>> round(study.efficiency, 1)
    0.7
    """
    function = estimator if callable(estimator) else None
    name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "the function") if function else str(estimator)
    scenario = build_scenario(resolve_family(family, fixed), values, n, target, trials, "mle" if function else name)
    metrics = compute_efficiency_metrics(scenario, simulate_estimates(scenario, replicates, derive_seed(rng), function))
    labels = scenario.truth.model.name, scenario.all_parameters, scenario.quantity.label, name
    return Efficiency(*labels, scenario.n, scenario.true_value, **metrics._asdict())
