"""`wilks.sampling_distribution`: the distribution of a maximum-likelihood estimate over repeated samples."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.api.study_results import format_scenario
from wilks.families.resolve import resolve_family
from wilks.models.simulation.replicates import derive_seed, validate_integer
from wilks.numerics.arrays import Array, ignore_float_errors
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.progress import show_progress
from wilks.output.formatting import format_number
from wilks.output.serialization import to_json_numbers
from wilks.output.summary import Summary, SummaryMixin
from wilks.study.estimates import derive_asymptotic_distribution, derive_exact_distribution, simulate_estimates
from wilks.study.likelihood_curves import simulate_likelihood_curves
from wilks.study.scenario import Scenario, build_scenario

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from wilks.output import plots
else:
    plots = LazyModule("wilks.output.plots")

_MAX_CURVES = 1000
"""Each curve is a constrained fit at every point of a grid."""


@dataclass(frozen=True, repr=False, eq=False)
class SamplingDistribution(SummaryMixin):
    """The distribution of the maximum-likelihood estimate of a target, as returned by `sampling_distribution`.

    Attributes
    ----------
    family, n, target, truth
        The family's name, the sample size, the target's label and its true value.

    Examples
    --------
    >>> import wilks
    >>> sampling = wilks.sampling_distribution("exponential", {"rate": 2}, 10, "rate")
    >>> print(f"{sampling.asymptotic.mean():.3f} {sampling.exact.mean():.3f}")
    2.000 2.222
    """

    _scenario: Scenario
    family: str
    target: str
    n: int
    truth: float

    @cached_property
    @ignore_float_errors
    def asymptotic(self) -> Any:
        """The normal limit, as a frozen `scipy.stats` distribution. None if the model is non-regular."""
        return derive_asymptotic_distribution(self._scenario)

    @cached_property
    @ignore_float_errors
    def exact(self) -> Any:
        """The exact distribution at this `n`, with `cdf`, `ppf`, `mean` and `var`. None if it is not known."""
        return derive_exact_distribution(self._scenario)

    @show_progress("Simulating")
    @ignore_float_errors
    def simulate(self, replicates: int = 10_000, rng: Any = None) -> Array:
        """Simulate samples and estimate the target from each.

        Parameters
        ----------
        replicates : int
            The number of samples.
        rng : int or numpy.random.Generator, optional
            The seed. The default is fixed, so results are reproducible.

        Returns
        -------
        ndarray
            The estimates; NaN for a sample that has no fit.

        Examples
        --------
        >>> import wilks
        >>> estimates = wilks.sampling_distribution("exponential", {"rate": 2}, 10, "rate").simulate()
        >>> print(estimates.shape, estimates.mean().round(1))
        (10000,) 2.2
        """
        return simulate_estimates(self._scenario, replicates, derive_seed(rng))

    @ignore_float_errors
    def likelihood_curves(self, samples: int = 10, rng: Any = None) -> tuple[Array, Array, Array]:
        """Simulate samples and compute the profile log-likelihood of the target in each.

        Parameters
        ----------
        samples : int
            The number of samples, at most 1,000.
        rng : int or numpy.random.Generator, optional
            The seed. The default is fixed, so results are reproducible.

        Returns
        -------
        grid : ndarray
            Values of the target.
        curves : ndarray
            Each sample's profile log-likelihood on `grid`, minus its maximum.
        estimates : ndarray
            Each sample's estimate.

        Raises
        ------
        NonRegularError
            The likelihood is discontinuous in a target that is not a parameter.

        Examples
        --------
        >>> import wilks
        >>> sampling = wilks.sampling_distribution("exponential", {"rate": 2}, 10, "rate")
        >>> grid, curves, estimates = sampling.likelihood_curves(4)
        >>> curves.shape == (4, len(grid))
        True
        """
        samples = validate_integer("samples", samples, 1, _MAX_CURVES)
        return simulate_likelihood_curves(self._scenario, samples, derive_seed(rng))

    def plot(self, kind: str = "distribution", ax: Axes | None = None, **options: Any) -> Axes:
        """Plot simulated estimates beside their exact and asymptotic distributions, or simulated likelihood curves.

        Parameters
        ----------
        kind : {"distribution", "likelihoods"}
            Which of the two to draw.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.
        **options
            `samples` (by default 4,000 for "distribution" and 10 for "likelihoods"), `rng`, `color`, `bins`,
            `xscale` and `yscale`.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import wilks
        >>> ax = wilks.sampling_distribution("exponential", {"rate": 2}, 10, "rate").plot("likelihoods", samples=3)
        """
        return plots.plot_sampling(self, kind=kind, ax=ax, **options)

    def to_dict(self) -> dict[str, Any]:
        """Convert the summary to the types of strict JSON.

        Returns
        -------
        dict
            The attributes. `asymptotic` and `exact` are None, or have the `mean`, the `sd`, and the 2.5% and 97.5%
            quantiles as `lower` and `upper`.

        Examples
        --------
        >>> import wilks
        >>> round(wilks.sampling_distribution("poisson", {"rate": 4}, 100, "rate").to_dict()["asymptotic"]["sd"], 3)
        0.2
        """
        distributions = {
            name: row and dict(zip(("mean", "sd", "lower", "upper"), to_json_numbers(row), strict=True))
            for name, row in self._compute_statistics().items()
        }
        return {"family": self.family, "target": self.target, "n": self.n, "truth": self.truth, **distributions}

    @ignore_float_errors
    def _compute_statistics(self) -> dict[str, list[float] | None]:
        distributions = {"asymptotic": self.asymptotic, "exact": self.exact}
        return {
            name: None if dist is None else [dist.mean(), np.sqrt(dist.var()), dist.ppf(0.025), dist.ppf(0.975)]
            for name, dist in distributions.items()
        }

    def _build_summary(self) -> Summary:
        statistics = self._compute_statistics().items()
        return Summary(
            f"Sampling distribution of the maximum-likelihood estimate of {self.target}",
            [format_scenario(self.family, self._scenario.all_parameters, self.n)],
            ["distribution", "mean", "sd", "2.5%", "97.5%"],
            [[name, *(format_number(float(value)) for value in row or [math.nan] * 4)] for name, row in statistics],
            footer=["simulate() draws from it, and plot() shows it."],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the cached distributions, which may hold closures."""
        return SamplingDistribution, (self._scenario, self.family, self.target, self.n, self.truth)


@ignore_float_errors
def sampling_distribution(
    family: Any,
    values: Mapping[str, float],
    n: int,
    target: Any,
    *,
    fixed: Mapping[str, float] | None = None,
    trials: Any = None,
) -> SamplingDistribution:
    """Describe the distribution of the maximum-likelihood estimate of a target.

    Parameters
    ----------
    family, values, n, target, fixed, trials
        As for `crlb`.

    Returns
    -------
    SamplingDistribution
        The asymptotic distribution, the exact one where it is known, and simulation.

    Raises
    ------
    DataError
        An argument is invalid.

    Examples
    --------
    >>> import wilks
    >>> sampling = wilks.sampling_distribution("uniform", {"upper": 1}, 9, "upper", fixed={"lower": 0})
    >>> print(sampling.asymptotic, f"{sampling.exact.mean():.3f}")
    None 0.900
    """
    scenario = build_scenario(resolve_family(family, fixed), values, n, target, trials)
    labels = scenario.truth.model.name, scenario.quantity.label
    return SamplingDistribution(scenario, *labels, scenario.n, scenario.true_value)
