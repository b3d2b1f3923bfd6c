"""`Prediction`: a target at given rows, with confidence intervals and prediction intervals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from wilks.errors import NonRegularError
from wilks.inference.method_results import validate_method_name
from wilks.inference.prediction.point_targets import PointTarget
from wilks.inference.request import InferenceOptions
from wilks.numerics.arrays import Array, Numeric, ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.output.formatting import format_count, format_estimate_with_limits
from wilks.output.records import Interval
from wilks.output.summary import Summary, SummaryMixin
from wilks.output.target_notes import build_target_notes

_MAX_DISPLAYED_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(SummaryMixin):
    """A target at some rows, as returned by `Fit.predict`. Intervals are computed on request.

    Attributes
    ----------
    rows : ndarray or None
        If the fitted rows are used, the index of each in the input.

    Examples
    --------
    >>> import wilks
    >>> prediction = wilks.fit("y ~ x", "normal", data={"x": [0, 1, 2, 3], "y": [1.0, 2.0, 5.0, 6.0]}).predict()
    >>> prediction.target, prediction.value.round(2)
    ('mean()', array([0.8, 2.6, 4.4, 6.2]))
    """

    _point_target: PointTarget
    _shape: tuple[int, ...]
    rows: Array | None = None
    _labels: Array | None = None

    def _export_array(self, values: Array) -> Numeric:
        return values.reshape(self._shape).copy() if self._shape else values.item()

    @property
    def target(self) -> str:
        """The target's label."""
        return self._point_target.quantity.label

    @property
    @ignore_float_errors
    def value(self) -> Numeric:
        """The target's estimate at each row. `numpy.asarray(prediction)` gives the same."""
        return self._export_array(self._point_target.quantity.convert_to_reported(self._point_target.estimates[0]))

    @property
    @ignore_float_errors
    def se(self) -> Numeric:
        """The standard error of `value`, by the delta method."""
        return self._export_array(self._point_target.estimates[1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.value, dtype)

    @show_progress("Computing intervals")
    @ignore_float_errors
    def interval(self, level: float = 0.95, method: str = "auto", side: str = "both") -> Interval:
        """Compute a confidence interval for the target at each row.

        Parameters
        ----------
        level, side
            As for `Fit.interval`.
        method : str
            As for `Fit.interval`. Wald intervals are built on the link scale.

        Returns
        -------
        Interval
            Its limits have the shape of `value`.

        Raises
        ------
        DataError, NonRegularError, ConvergenceError
            As for `Fit.interval`.

        Examples
        --------
        >>> import wilks
        >>> lower, upper = wilks.fit([1.0, 2.0, 6.0], "normal").predict().interval()
        >>> round(lower, 2), round(upper, 2)
        (-3.57, 9.57)
        """
        validate_method_name(method)
        limits, used = self._point_target.compute_confidence_limits(method, InferenceOptions(level, side))
        if method == "wald" and self._labels is None and np.isnan(limits[0]).all():
            raise NonRegularError(
                f'{self.target} has no standard error in this fit, so method="wald" does not apply. Use method="auto".'
            )
        lower, upper = map(self._export_array, limits)
        used = used if isinstance(used, str) else self._export_array(used)
        return Interval(self.target, self.value, lower, upper, level, used)

    @show_progress("Computing intervals")
    @ignore_float_errors
    def prediction_interval(
        self, level: float = 0.95, side: str = "both", rng: Any = None, replicates: int | None = None
    ) -> Interval:
        """Compute limits for one new uncensored, untruncated observation at each row, allowing for estimation error.

        Parameters
        ----------
        level : float
            The probability that the new observation is within the limits.
        side : {"both", "lower", "upper"}
            A two-sided interval, or a one-sided bound.
        rng, replicates
            The seed and the number of the simulated samples that calibrate the limits, where they are not exact.

        Returns
        -------
        Interval
            Its limits have the shape of `value`.

        Raises
        ------
        DataError
            An argument is invalid, or the number of trials is unknown.
        NonRegularError
            An estimate is on the boundary of its range.

        Examples
        --------
        >>> import wilks
        >>> lower, upper = wilks.fit([1.0, 2.0, 6.0], "normal").predict().prediction_interval()
        >>> round(lower, 2), round(upper, 2)
        (-10.14, 16.14)
        """
        options = InferenceOptions(level, side, rng=rng, replicates=replicates)
        limits, method = self._point_target.compute_observation_limits(options)
        lower, upper = map(self._export_array, limits)
        return Interval("a new observation", self.value, lower, upper, level, method)

    def to_frame(self, level: float = 0.95, method: str = "auto", new_observation: bool = False) -> Any:
        """Convert the predictions and their confidence intervals to a table.

        Parameters
        ----------
        level, method
            As for `interval`.
        new_observation : bool
            Whether to add the limits of `prediction_interval`, as `new_lower` and `new_upper`.

        Returns
        -------
        pandas.DataFrame
            A row for each prediction; with groups, it has a `group` column.

        Examples
        --------
        >>> import wilks
        >>> wilks.fit([1.0, 2.0, 6.0], "normal").predict().to_frame().round(2)
           value    se  lower  upper method
        0    3.0  1.25  -3.57   9.57  exact
        """
        import pandas as pd

        lower, upper = interval = self.interval(level, method)
        columns = {"value": self.value, "se": self.se, "lower": lower, "upper": upper, "method": interval.method}
        if new_observation:
            columns["new_lower"], columns["new_upper"] = self.prediction_interval(level)
        columns = {name: np.broadcast_to(values, self._shape).ravel() for name, values in columns.items()}
        labels = {} if self._labels is None else {"group": self._labels[self._point_target.points.groups]}
        return pd.DataFrame(labels | columns, index=self.rows)

    @show_progress("Computing intervals")
    @ignore_float_errors
    def _build_summary(self) -> Summary:
        groups, shown = self._point_target.points.groups, self._point_target.select_first(_MAX_DISPLAYED_ROWS)
        (value, error), (limits, used) = shown.estimates, shown.compute_confidence_limits("auto", InferenceOptions())
        indices = np.arange(len(value)) if self.rows is None else self.rows
        if len(self._shape) == 2:
            indices = indices % self._shape[1]
        columns = indices, np.broadcast_to(used, len(value)), shown.quantity.convert_to_reported(value), error, *limits
        header = ["row", self.target, "se", "95% lower", "upper", "method"]
        rows = [
            [str(index), *format_estimate_with_limits(*numbers), str(method)]
            for index, method, *numbers in zip(*columns, strict=False)
        ]
        if self._labels is not None:
            header.insert(0, "group")
            rows = [[str(self._labels[group]), *row] for group, row in zip(groups, rows, strict=False)]
        omitted_count = len(groups) - len(rows)
        footer = [f"and {omitted_count:,} more: see .value, .interval() and .to_frame()"] if omitted_count else []
        title = f"Prediction at {format_count(len(groups), 'row')}"
        return Summary(title, [], header, rows, (0, len(header) - 1), footer, self._collect_notes())

    def _collect_notes(self) -> list[str]:
        """Return the notes on random effects, truncation, and new rows outside the data."""
        points = self._point_target.points
        known_columns = points.solution.model.family.known_columns
        at = {column.column_name: points.columns[symbol] for symbol, column in known_columns.items()}
        notes = build_target_notes(points.solution, {**at, **points.rows.covariate_ranges})
        return [*self._point_target.describe_conditioning(), *notes]
