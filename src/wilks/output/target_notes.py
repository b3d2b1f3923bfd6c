"""Notes on what targets refer to: an untruncated distribution, or covariates outside the data."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from wilks.models.base import Model
from wilks.models.capabilities import SupportsComponents, SupportsCovariates, SupportsRows, get_conditional_model
from wilks.models.solution import Solution
from wilks.numerics.arrays import BLOCK_SIZE, compute_min_max
from wilks.output.formatting import format_exact, format_number

_RANGE_TOLERANCE = 1e-9
"""The rounding error of a column that is recovered from a whitened design, relative to its largest magnitude."""


def build_target_notes(solution: Solution, at: Mapping[str, Any] | None = None) -> list[str]:
    """Return the notes for targets at the covariates `at`, each of which has one value or several."""
    notes = describe_extrapolation(solution, at) if at is not None else []
    if any(model.dataset.is_truncated for model in _list_row_models(solution.model)):
        notes.insert(0, "The data are truncated, but parameters and targets describe the untruncated distribution.")
    return notes


def describe_extrapolation(solution: Solution, at: Mapping[str, Any]) -> list[str]:
    """Return a note for each covariate with a value in `at` that is outside its range in the data."""
    notes, ranges = [], dict[str, tuple[float, float]]()
    for model in _list_row_models(solution.model) if len(at) else ():
        for name, limits in _compute_covariate_ranges(model).items():
            ranges[name] = compute_min_max(np.array([*limits, *ranges.get(name, ())], dtype=float))
    for name, (low, high) in ranges.items():
        with suppress(KeyError, TypeError, ValueError):  # The covariate is not given, or is not numeric.
            values = np.asarray(at[name], dtype=float).ravel()
            distances = np.maximum(low - values, values - high)
            if (distance := distances.max()) > _RANGE_TOLERANCE * max(-low, high):
                notes.append(
                    f"{name} = {format_exact(values[distances.argmax()].item())} is outside the range of the data "
                    f"({format_number(low, distance)} to {format_number(high, distance)}), so targets there are "
                    "extrapolations."
                )
    return notes


def _list_row_models(model: Model) -> list[SupportsRows]:
    """Return the model of the rows, or those of the components of a joint fit."""
    if isinstance(model, SupportsComponents):
        return [rows for component, _ in model.components.values() for rows in _list_row_models(component)]
    return [rows] if isinstance(rows := get_conditional_model(model), SupportsRows) else []


def _compute_covariate_ranges(model: SupportsRows) -> dict[str, tuple[float, float]]:
    """Return the range of each numeric column of a formula, a nonlinear formula or a design matrix."""
    family, dataset = model.family, model.dataset
    symbols = family.predictor.covariates if family.predictor else ()
    ranges = {family.known_columns[symbol].column_name: compute_min_max(dataset.columns[symbol]) for symbol in symbols}
    if not isinstance(model, SupportsCovariates):
        return ranges
    for parameter, encoder in model.design.encoders.items():
        if encoder.layout is None:
            design = dataset.designs[parameter]
            blocks = (design[:, start : start + BLOCK_SIZE] for start in range(0, design.shape[1], BLOCK_SIZE))
            extremes = np.array([(raw.min(1), raw.max(1)) for raw in map(encoder.recover_raw_design, blocks)])
            ranges |= {name: compute_min_max(extremes[..., i].ravel()) for i, name in enumerate(encoder.names)}
    return ranges | model.design.covariate_ranges
