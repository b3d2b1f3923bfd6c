"""`Fit.contrast`: the difference or ratio of a target between two settings of the covariates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wilks.api.export import export_interval
from wilks.errors import DataError, NonRegularError
from wilks.inference import methods
from wilks.inference.contrasts import build_row_quantity, iterate_group_contrasts
from wilks.inference.method_results import METHOD_NAMES
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import compute_estimate_and_error
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.output.formatting import format_assignments
from wilks.output.records import Interval
from wilks.output.target_notes import describe_extrapolation


@show_progress("Computing the contrast")
@ignore_float_errors
def compute_contrast(
    solution: Solution,
    groups: Array | None,
    target: Any,
    settings: tuple[Mapping[str, Any], Mapping[str, Any]],
    scale: str,
    data: Any,
    method: str,
    options: InferenceOptions,
) -> Interval:
    """Return the interval of the contrast in each group, between the `settings` that are `at` and `versus`."""
    if not all(isinstance(setting, Mapping) for setting in settings):
        raise DataError("at and versus must be dicts from covariate names to values.")
    first, second = (format_assignments(setting) or "as observed" for setting in settings)
    label = f"{build_row_quantity(solution.model, target, settings[0]).label} {scale}, {first} versus {second}"
    values, method_indices = np.full((3, len(solution.status)), np.nan), np.zeros(len(solution.status), dtype=np.intp)
    for indices, group_solution, quantity in iterate_group_contrasts(solution, label, target, settings, scale, data):
        values[0, indices] = compute_estimate_and_error(group_solution, quantity)[0]
        try:
            results = methods.compute_limits(group_solution, [quantity], method, options)
        except NonRegularError:
            if groups is None:
                raise
            continue
        if groups is None:
            methods.complete_limits(group_solution, results, [quantity])
        values[1:, indices], method_indices[indices] = results.values[0], results.method_indices[0]
    interval = export_interval(label, values[0], values[1:], options.level, METHOD_NAMES[method_indices], groups)
    notes = tuple(note for setting in settings for note in describe_extrapolation(solution, setting))
    return replace(interval, notes=notes)
