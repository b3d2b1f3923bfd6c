"""Computation of the estimates, intervals and p-values of an `EstimateTable`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from wilks.errors import DataError, WilksError, format_list, make_unknown_name_error
from wilks.inference.method_results import validate_method_name
from wilks.inference.methods import compute_tests
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import build_quantity
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.output.estimate_table import FIELDS, EstimateTable
from wilks.output.long_factors import compute_level_rows, describe_omitted_factors, find_long_factors
from wilks.output.protocols import Covariates, FitLike, Targets
from wilks.output.records import Interval
from wilks.output.selection import list_coefficient_names, list_table_rows

_TABLE_OPTIONS = ("targets", "method", "at", "exponentiate", "max_levels")
_MIN_EXCLUSION_DISTANCE = 1e-3
"""In standard errors. A limit that is nearer to the estimate equals it, but for rounding."""


@show_progress("Computing intervals")
@ignore_float_errors
def build_estimate_table(
    fit: FitLike,
    targets: Targets = None,
    level: float = 0.95,
    method: str = "auto",
    side: str = "both",
    at: Covariates = None,
    *,
    exponentiate: bool = False,
    include_parameters: bool = True,
    max_levels: int | None = None,
    **options: Any,
) -> EstimateTable:
    """Compute estimates and intervals. An invalid request raises; an interval that does not exist becomes a note."""
    validate_interval_options(method, level=level, side=side, **options)
    solution, coefficients = fit.solution, set(list_coefficient_names(fit))
    if exponentiate and not coefficients:
        raise DataError('exponentiate=True applies to regression coefficients. For a parameter, use "exp(name)".')
    long_factors = find_long_factors(solution, max_levels) if include_parameters else {}
    omitted_names = set().union(*long_factors.values())
    names = [name for name in fit.names if name not in omitted_names] if include_parameters else []
    rows = _Rows(fit, names, targets, at, level)

    level_rows = compute_level_rows(solution, names, method, InferenceOptions(level, side, **options))
    rows.values[:, level_rows.indices, 2:] = level_rows.limits.T
    rows.methods[:, level_rows.indices] = level_rows.method
    is_pending = np.array([not isinstance(target, Interval) for target in rows.targets], dtype=bool)
    is_pending[level_rows.indices] = False
    rows.fill_intervals(
        np.flatnonzero(is_pending).tolist(), partial(fit.intervals, level, method, side, at=at, **options)
    )
    rows.methods[np.isnan(rows.values[..., 2:]).any(-1)] = None

    is_coefficient = np.array([isinstance(target, str) and target in coefficients for target in rows.targets])
    pvalues = None
    if names and coefficients:
        pvalues = np.full(rows.methods.shape, np.nan)
        pvalues[:, level_rows.indices], is_tested = level_rows.pvalues.T, is_coefficient & is_pending
        if tested := [rows.targets[index] for index in np.flatnonzero(is_tested)]:
            pvalues[:, is_tested] = _compute_pvalues(solution, tested, method, InferenceOptions(**options)).T
    if exponentiate:
        ratios = np.exp(rows.values[:, is_coefficient])
        ratios[..., 1] = ratios[..., 0] * rows.values[:, is_coefficient, 1]
        rows.values[:, is_coefficient] = ratios

    notes = [f"No interval for {', '.join(labels)}. {error}" for error, labels in rows.labels_by_error.items()]
    notes += level_rows.notes
    if side == "both":
        notes += rows.describe_excluded_estimates()
    notes += dict.fromkeys(note for row in rows.targets if isinstance(row, Interval) for note in row.notes)
    return EstimateTable(
        labels=tuple(rows.labels),
        parameter_count=len(names),
        values=rows.values,
        methods=rows.methods,
        groups=fit.groups,
        n=np.atleast_1d(fit.n),
        status=np.atleast_1d(fit.status),
        level=level,
        side=side,
        notes=tuple(notes),
        pvalues=pvalues,
        is_exponentiated=is_coefficient if exponentiate else None,
        omission_lines=describe_omitted_factors(solution, long_factors, exponentiate),
    )


class _Rows:
    """The rows of a table under construction: the parameters `names`, and then `targets`."""

    def __init__(self, fit: FitLike, names: Sequence[str], targets: Targets, at: Covariates, level: float) -> None:
        target_rows, estimates, errors = list_table_rows(targets), fit.estimates, fit.se
        self.targets: list[Any] = [*names, *(target for _, target in target_rows)]
        self.labels, self._own_labels = list(names), list(names)
        """The labels to show, and those by which `Fit.intervals` returns the targets."""
        self.values = np.full((len(fit.solution.status), len(self.targets), len(FIELDS)), np.nan)
        self.methods = np.full(self.values.shape[:2], None, dtype=object)
        self.labels_by_error: dict[str, list[str]] = {}
        for index, name in enumerate(names):
            self.values[:, index, 0], self.values[:, index, 1] = estimates[name], errors[name]
        for index, (label, target) in enumerate(target_rows, len(names)):
            if not isinstance(target, Interval):
                estimate = fit.estimate(target, at)
                self.values[:, index, 0], self.values[:, index, 1] = estimate.value, estimate.se
                self._own_labels.append(estimate.target)
            elif target.level == level:
                self.values[:, index, 0] = np.ravel(target.estimate)[: len(self.values)]
                self._store_interval(index, target)
                self._own_labels.append(target.target)
            else:
                raise DataError(
                    f"The interval for {target.target} has level={target.level}, but the table has {level}."
                )
            self.labels.append(label or self._own_labels[-1])

    def fill_intervals(self, indices: Sequence[int], compute_intervals: Callable[..., Mapping[str, Interval]]) -> None:
        """Solve the intervals of the rows `indices` together; or each alone, if one fails or two share a label."""
        own_labels = [self._own_labels[index] for index in indices]
        if indices and len(set(own_labels)) == len(indices):
            try:
                intervals = compute_intervals(targets=[self.targets[index] for index in indices])
            except WilksError as error:
                if len(indices) == 1:
                    self.labels_by_error.setdefault(str(error), []).append(self.labels[indices[0]])
                    return
            else:
                for index, label in zip(indices, own_labels, strict=True):
                    self._store_interval(index, intervals[label])
                return
        for index in indices:
            self.fill_intervals([index], compute_intervals)

    def describe_excluded_estimates(self) -> list[str]:
        """Return a note if an interval corrects for so much bias that it does not contain its estimate."""
        estimate, error, lower, upper = np.moveaxis(self.values, -1, 0)
        is_excluded = (np.maximum(lower - estimate, estimate - upper) > _MIN_EXCLUSION_DISTANCE * error).any(0)
        if not (labels := list(compress(self.labels, is_excluded))):
            return []
        return [
            f"The estimate of {format_list(labels)} is outside its interval, which corrects for the estimate's bias."
        ]

    def _store_interval(self, index: int, interval: Interval) -> None:
        """Store the limits and methods. A contrast's has all groups, even if the table shows only the first."""
        self.values[:, index, 2], self.values[:, index, 3], self.methods[:, index] = (
            np.ravel(field)[: len(self.values)] for field in (*interval, interval.method)
        )


def validate_interval_options(method: str = "auto", **options: Any) -> None:
    """Raise DataError for an unknown or invalid option of `Fit.intervals`."""
    option_names = [field.name for field in fields(InferenceOptions)]
    if unknown_options := options.keys() - option_names:
        raise make_unknown_name_error("option", min(unknown_options), (*_TABLE_OPTIONS, *option_names))
    InferenceOptions(**options)
    validate_method_name(method)


def _compute_pvalues(solution: Solution, names: Sequence[str], method: str, request: InferenceOptions) -> Array:
    """Return the two-sided p-value for a value of 0, (names, groups), with NaN for a name that has no test."""
    try:
        quantities = [build_quantity(solution.model, name) for name in names]
        return compute_tests(solution, quantities, 0.0, method, request).values[:, 1]
    except WilksError:
        if len(names) == 1:
            return np.full((1, len(solution.status)), np.nan)
        return np.concatenate([_compute_pvalues(solution, [name], method, request) for name in names])
