"""`wilks.coverage` and `Fit.coverage`: how often an interval contains the true value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.api.study_results import (
    StudyResult,
    format_percentage,
    format_replicate_note,
    format_scenario,
    format_with_error,
)
from wilks.errors import DataError, format_list
from wilks.families.resolve import resolve_family
from wilks.inference.request import InferenceOptions
from wilks.models.simulation.replicates import derive_seed
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric, ignore_float_errors
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.progress import show_progress
from wilks.output.formatting import format_percent
from wilks.output.summary import Summary
from wilks.study.coverage import IntervalProcedure, tabulate_coverage
from wilks.study.scenario import Scenario, build_fitted_scenarios, build_scenario

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from wilks.output import plots
else:
    plots = LazyModule("wilks.output.plots")


@dataclass(frozen=True, repr=False, eq=False)
class Coverage(StudyResult):
    """The result of `coverage`. Over a range of n, of a parameter or of groups, numbers are arrays along `grid`.

    Attributes
    ----------
    family, values, n, target, truth
        The family's name, the true parameters, the sample size, the target's label and its true value.
    method, level, side
        The interval studied.
    coverage : float
        The fraction of samples whose interval contains the true value.
    below, above : float
        The fractions of samples whose interval is entirely below, or above, the true value.
    failed : float
        The fraction of samples with no interval. They count as misses.
    width : float
        The mean width of the intervals found; inf if any is unbounded.
    mc_se, below_se, above_se, width_se : float
        The Monte Carlo standard errors of `coverage`, `below`, `above` and `width`.
    exact : bool
        Whether the outcomes were enumerated, not simulated.
    replicates : int
        The number of simulated samples; 0 if `exact`.
    over, grid
        The name and the values of what was varied, or None.

    Examples
    --------
    >>> import wilks
    >>> study = wilks.coverage("bernoulli", {"p": 0.1}, [20, 100], "p", method="wald")
    >>> study.over, study.coverage.round(3)
    ('n', array([0.876, 0.932]))
    """

    family: str
    values: dict[str, float]
    target: str
    method: str
    level: float
    side: str
    n: Numeric
    truth: Numeric
    coverage: Numeric
    below: Numeric
    above: Numeric
    failed: Numeric
    width: Numeric
    mc_se: Numeric
    below_se: Numeric
    above_se: Numeric
    width_se: Numeric
    exact: Any
    replicates: Numeric
    over: str | None = None
    grid: Array | None = None

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Plot the coverage against what was varied.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.
        **options
            Those of `wilks.plotting.plot_coverage`.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import wilks
        >>> wilks.coverage("bernoulli", {"p": [0.1, 0.2, 0.3]}, 20, "p").plot().get_xlabel()
        'p'
        """
        return plots.plot_coverage(self, ax=ax, **options)

    def _build_summary(self) -> Summary:
        fractions = ((self.coverage, self.mc_se), (self.below, self.below_se), (self.above, self.above_se))
        columns = [map(format_percentage, np.ravel(fraction), np.ravel(error)) for fraction, error in fractions]
        columns.append(map(format_percentage, np.ravel(self.failed)))
        columns.append(map(format_with_error, np.ravel(self.width), np.ravel(self.width_se)))
        header = ["coverage", "below", "above", "failed", "mean width"]
        if self.grid is not None:
            header.insert(0, str(self.over))
            columns.insert(0, map("{:g}".format if self.grid.dtype.kind == "f" else str, self.grid))
        kind = "interval" if self.side == "both" else f"{self.side} bound"
        return Summary(
            f"Coverage of the {format_percent(self.level)} {kind} for {self.target} ({self.method})",
            [format_scenario(self.family, self.values, self.n if self.grid is None else None)],
            header,
            list(zip(*columns, strict=True)),
            left_aligned=(0,) if self.over == "group" else (),
            footer=[format_replicate_note(np.max(self.replicates))],
        )


@show_progress("Coverage")
@ignore_float_errors
def coverage(
    family: Any,
    values: Mapping[str, Any],
    n: int | Sequence[int],
    target: Any,
    method: str = "auto",
    level: float = 0.95,
    replicates: int = 10_000,
    rng: Any = None,
    *,
    fixed: Mapping[str, float] | None = None,
    trials: Any = None,
    estimator: str = "mle",
    prior: Any = None,
    side: str = "both",
    link: str | None = None,
    information: str = "observed",
    resamples: int | None = None,
) -> Coverage:
    """Compute how often an interval contains the true value.

    Outcomes are enumerated if the total of discrete observations is sufficient, and are otherwise simulated.

    Parameters
    ----------
    family : str, Family or SciPy distribution
        The family that generates the data and is fitted to them.
    values : dict
        The true parameter values. One of them may be a sequence.
    n : int or sequence of int
        The sample size. It may be a sequence if no entry of `values` is.
    target, method, level, side, link, information
        The interval, as for `Fit.interval`.
    replicates : int
        The number of simulated samples.
    rng : int or numpy.random.Generator, optional
        The seed. The default is fixed, so results are reproducible.
    fixed, trials, estimator
        As for `fit`.
    prior : str, frozen SciPy distribution, or dict, optional
        With a prior, the interval is a credible one, and `method` is that of `Fit.posterior`.
    resamples : int, optional
        The number of replicates inside each bootstrap interval.

    Returns
    -------
    Coverage
        The coverage, the miss rate on each side and the mean width, with Monte Carlo errors.

    Raises
    ------
    DataError
        An argument is invalid.
    WilksError
        No sample has an interval. The error is the one that such a sample raises.

    Examples
    --------
    >>> import wilks
    >>> round(wilks.coverage("bernoulli", {"p": 0.1}, 100, "p", method="wald").coverage, 3)
    0.932
    """
    family = resolve_family(family, fixed)
    procedure = IntervalProcedure(method, InferenceOptions(level, side, link, information, None, resamples), prior)
    varied = [name for name, value in values.items() if _is_sequence(value)] if isinstance(values, Mapping) else []
    if not varied and not _is_sequence(n):
        scenario = build_scenario(family, values, n, target, trials, estimator)
        return _run_study([scenario], procedure, replicates, rng, scenario.true_parameters)
    over, *others = [*varied, *["n"] * _is_sequence(n)]
    user_grid: Any = values[over] if varied else n
    if others or not (grid := list(user_grid)):
        raise DataError(f"One of n and the values may be a non-empty sequence; check {format_list([over, *others])}.")
    cases = [({**values, over: point}, n) if varied else (values, point) for point in grid]
    scenarios = [build_scenario(family, case_values, size, target, trials, estimator) for case_values, size in cases]
    constants = {name: value for name, value in scenarios[0].true_parameters.items() if name not in varied}
    return _run_study(scenarios, procedure, replicates, rng, constants, over, np.array(grid))


def _is_sequence(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str)


@show_progress("Coverage")
@ignore_float_errors
def compute_fit_coverage(
    solution: Solution,
    groups: Array | None,
    target: Any,
    method: str,
    level: float,
    replicates: int,
    rng: Any,
    *,
    at: Mapping[str, Any] | None = None,
    prior: Any = None,
    side: str = "both",
    link: str | None = None,
    information: str = "observed",
    resamples: int | None = None,
) -> Coverage:
    """Compute the coverage in each group, with its estimates as the true values."""
    procedure = IntervalProcedure(method, InferenceOptions(level, side, link, information, None, resamples), prior)
    scenarios = build_fitted_scenarios(solution, target, at)
    if groups is not None:
        return _run_study(scenarios, procedure, replicates, rng, {}, "group", groups)
    estimates = dict(zip(solution.model.names, solution.estimates[:, 0].tolist(), strict=True))
    return _run_study(scenarios, procedure, replicates, rng, estimates)


def _run_study(
    scenarios: Sequence[Scenario | None],
    procedure: IntervalProcedure,
    replicates: int,
    rng: Any,
    values: dict[str, float],
    over: str | None = None,
    grid: Array | None = None,
) -> Coverage:
    """Run the scenarios and label the result. Without a `grid`, its numbers are scalars."""
    columns = tabulate_coverage(scenarios, procedure, replicates, derive_seed(rng))
    numbers: dict[str, Any] = {
        name: column[0] if grid is None else np.array(column) for name, column in columns.items()
    }
    first, options = next(filter(None, scenarios)), procedure.options
    model = first.truth.model
    labels = model.name, {**values, **model.fixed_parameters}, first.quantity.label, procedure.label
    return Coverage(*labels, options.level, options.side, **numbers, over=over, grid=grid)
