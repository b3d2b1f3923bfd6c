"""`LevelPrediction`: the probability of each level, or of each component, at each row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wilks.api.prediction import Prediction
from wilks.errors import DataError
from wilks.numerics.arrays import Array
from wilks.output.records import Interval
from wilks.output.summary import Summary, SummaryMixin


@dataclass(frozen=True, eq=False, repr=False)
class LevelPrediction(SummaryMixin):
    """The probability of each level, on the last axis of every array. `prediction[level]` is one `Prediction`.

    Examples
    --------
    >>> import wilks
    >>> prediction = wilks.fit(["a", "b", "b", "c"], "categorical").predict()
    >>> prediction.levels, prediction.value.round(2)
    (('a', 'b', 'c'), array([0.25, 0.5 , 0.25]))
    """

    _predictions: Mapping[Any, Prediction]
    _has_numeric_response: bool = False

    def __getitem__(self, level: Any) -> Prediction:
        return self._predictions[level]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.value, dtype)

    @property
    def levels(self) -> tuple[Any, ...]:
        """The levels, in the order of the last axis."""
        return tuple(self._predictions)

    @property
    def rows(self) -> Array | None:
        """If the fitted rows are used, the index of each in the input."""
        return self[self.levels[0]].rows

    @property
    def value(self) -> Array:
        """The estimated probabilities. `numpy.asarray(prediction)` gives the same."""
        return np.stack([prediction.value for prediction in self._predictions.values()], axis=-1)

    @property
    def se(self) -> Array:
        """The standard error of `value`, by the delta method."""
        return np.stack([prediction.se for prediction in self._predictions.values()], axis=-1)

    def interval(self, level: float = 0.95, method: str = "auto", side: str = "both") -> Interval:
        """Compute a confidence interval for each probability.

        Parameters
        ----------
        level, method, side
            As for `Prediction.interval`.

        Returns
        -------
        Interval
            Its limits and methods have the shape of `value`.

        Examples
        --------
        >>> import wilks
        >>> wilks.fit(["a", "b", "b", "c"], "categorical").predict().interval().lower.shape
        (3,)
        """
        intervals = [prediction.interval(level, method, side) for prediction in self._predictions.values()]
        columns = zip(*(np.broadcast_arrays(each.lower, each.upper, each.method) for each in intervals), strict=True)
        lower, upper, methods = (np.stack(column, axis=-1) for column in columns)
        return Interval("probability", self.value, lower, upper, level, methods)

    def prediction_interval(
        self, level: float = 0.95, side: str = "both", rng: Any = None, replicates: int | None = None
    ) -> Interval:
        """Compute limits for one new observation from a mixture or competing risks, whatever its component.

        Parameters
        ----------
        level, side, rng, replicates
            As for `Prediction.prediction_interval`.

        Returns
        -------
        Interval
            Its limits have one entry for each row, and its `estimate` is NaN.

        Raises
        ------
        DataError
            The response is a label, or an argument is invalid.

        Examples
        --------
        >>> import wilks
        >>> result = wilks.fit([0, 1, 2, 3, 20, 22, 24, 26] * 5, wilks.mixture(["poisson", "poisson"]))
        >>> result.predict([10]).prediction_interval(0.5).upper.tolist()
        [23.0]
        """
        if not self._has_numeric_response:
            raise DataError(
                "A prediction interval needs a numeric response. For labels, use the probabilities in value."
            )
        interval = self[self.levels[0]].prediction_interval(level, side, rng, replicates)
        return replace(interval, estimate=interval.estimate * np.nan)

    def to_frame(self, level: float = 0.95, method: str = "auto") -> Any:
        """Convert the probabilities and their confidence intervals to a table.

        Parameters
        ----------
        level, method
            As for `interval`.

        Returns
        -------
        pandas.DataFrame
            The rows of `Prediction.to_frame` for each level in turn, with a `level` column.

        Examples
        --------
        >>> import wilks
        >>> wilks.fit(["a", "b", "b", "c"], "categorical").predict().to_frame()["level"].tolist()
        ['a', 'b', 'c']
        """
        import pandas as pd

        frames = {label: prediction.to_frame(level, method) for label, prediction in self._predictions.items()}
        return pd.concat(frames, names=["level"]).reset_index("level")

    def _build_summary(self) -> Summary:
        summaries = [prediction._build_summary() for prediction in self._predictions.values()]
        first, index = summaries[0], list(summaries[0].header).index("row") + 1
        rows = [
            [*row[:index], str(label), *row[index:]]
            for level_rows in zip(*(summary.rows for summary in summaries), strict=True)
            for label, row in zip(self.levels, level_rows, strict=True)
        ]
        header = [*first.header[:index], "level", "probability", *first.header[index + 1 :]]
        return replace(first, header=header, rows=rows, left_aligned=(*range(index + 1), len(header) - 1))
