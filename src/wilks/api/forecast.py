"""`Forecast`: the failures to come among the units that are still running."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from wilks.api.export import export_array, export_interval
from wilks.errors import ConvergenceError, DataError
from wilks.inference import methods
from wilks.inference.forecast import ForecastQuantity, build_forecast_quantity, compute_count_limits
from wilks.inference.method_results import METHOD_NAMES, METHODS
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import compute_estimate_and_error
from wilks.models.solution import Solution, require_rows
from wilks.numerics.arrays import Array, Numeric, ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.output.formatting import format_exact
from wilks.output.records import Interval


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The number of failures among the right-censored rows within a further time, as returned by `Fit.forecast`.

    With `by`, each number is an array over the groups.

    Attributes
    ----------
    horizon : float
        The further time that each unit runs.
    value : float
        The expected number of failures.
    at_risk : int
        The number of right-censored units.

    Examples
    --------
    >>> import wilks
    >>> fit = wilks.fit([200, 500, 1000], "exponential", event=[1, 1, 0], counts=[1, 1, 100])
    >>> forecast = fit.forecast(1000)
    >>> forecast.at_risk, round(forecast.value, 2)
    (100, 1.97)
    """

    horizon: float
    value: Numeric
    at_risk: Numeric
    _problems: dict[int, tuple[Solution, ForecastQuantity]]
    _groups: Array | None

    @show_progress("Computing intervals")
    @ignore_float_errors
    def interval(self, level: float = 0.95, method: str = "auto", side: str = "both") -> Interval:
        """Compute a confidence interval for the expected number of failures.

        Parameters
        ----------
        level, method, side
            As for `Fit.interval`.

        Returns
        -------
        Interval
            The limits of the mean. For those of the count itself, use `prediction_interval`.

        Raises
        ------
        DataError, NonRegularError
            An option is invalid, or `method` does not apply.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit([200, 500, 1000], "exponential", event=[1, 1, 0], counts=[1, 1, 100])
        >>> [round(limit, 1) for limit in fit.forecast(1000).interval(method="profile")]
        [0.3, 5.9]
        """
        request, limits = InferenceOptions(level, side), self._create_limits()
        used = np.full(limits.shape[1], METHODS.index("exact"))
        for group, (solution, quantity) in self._problems.items():
            results = methods.compute_limits(solution, [quantity], method, request)
            limits[:, group], used[group] = results.values[0, :, 0], results.method_indices[0, 0]
        return self._export_interval("expected failures", limits, level, METHOD_NAMES[used])

    @show_progress("Computing intervals")
    @ignore_float_errors
    def prediction_interval(self, level: float = 0.95, side: str = "both") -> Interval:
        """Compute limits for the count of failures, which allow for chance and for the error of the estimates.

        Parameters
        ----------
        level, side
            As for `Fit.interval`.

        Returns
        -------
        Interval
            Integer limits, which are inclusive.

        Raises
        ------
        DataError
            `level` or `side` is invalid.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit([200, 500, 1000], "exponential", event=[1, 1, 0], counts=[1, 1, 100])
        >>> fit.forecast(1000).prediction_interval(0.9).lower
        0.0
        """
        request, limits = InferenceOptions(level, side), self._create_limits()
        for group, (solution, quantity) in self._problems.items():
            limits[:, group] = compute_count_limits(solution, quantity, request)
        return self._export_interval("failures", limits, level, np.full(limits.shape[1], "prediction"))

    def _create_limits(self) -> Array:
        """Return (2, groups) limits of 0, which hold for a group without survivors, or NaN for one without a fit."""
        return np.zeros((2, 1)) * np.atleast_1d(self.value)

    def _export_interval(self, subject: str, limits: Array, level: float, used: Array) -> Interval:
        label = f"{subject} within {format_exact(self.horizon)}"
        if self._groups is None and np.isnan(limits).any():
            raise ConvergenceError(f"No limits were found for the {label}. Set a parameter with fixed=.")
        return export_interval(label, np.atleast_1d(self.value), limits, level, used, self._groups)

    def __repr__(self) -> str:
        return f"{self.interval()!r}\n{self.prediction_interval()!r}"


@ignore_float_errors
def forecast_failures(solution: Solution, groups: Array | None, horizon: float) -> Forecast:
    """Return the forecast of each group for a further `horizon`."""
    require_rows(solution.remove_effects(), "A forecast", scalar=True)
    if not isinstance(horizon, Real) or not 0 < horizon < math.inf:
        raise DataError(f"horizon must be a positive, finite number, not {horizon!r}.")
    values, at_risk, problems = np.where(solution.is_usable, 0.0, np.nan), np.zeros(len(solution.status), int), {}
    for group in np.flatnonzero(solution.is_usable).tolist():
        group_solution = solution.select_groups(np.array([group]))
        quantity = build_forecast_quantity(group_solution, "expected failures", horizon)
        if len(quantity.counts):
            values[group] = compute_estimate_and_error(group_solution, quantity)[0][0]
            at_risk[group], problems[group] = quantity.counts.sum(), (group_solution, quantity)
    if not problems:
        raise DataError("A forecast is for units that are still running, but no row is right-censored. Give event=.")
    return Forecast(horizon, export_array(values, groups), export_array(at_risk, groups), problems, groups)
