"""How a table treats the coefficients of a factor with many levels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wilks.errors import DataError, format_list
from wilks.families.ranges import REAL, Range
from wilks.inference.exact.method import EXACT
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import build_quantity
from wilks.inference.wald import StudentizedEstimate, build_link_transform
from wilks.models.capabilities import SupportsCovariates
from wilks.models.solution import Solution, require_rows
from wilks.numerics.arrays import Array

MAX_DISPLAYED_LEVELS = 20
MAX_SEARCHED_LEVELS = 200
"""Each default interval takes several passes over the rows, so a sparse fit's table has Wald ones for more levels."""


def find_long_factors(solution: Solution, max_levels: int | None) -> Mapping[str, Sequence[str]]:
    """Return the coefficients of each categorical term that has more than `max_levels`, by the term's label."""
    if max_levels is not None and (not isinstance(max_levels, int | np.integer) or max_levels < 1):
        raise DataError(f"max_levels must be a positive integer, or None for all levels, got {max_levels!r}.")
    model, factors = solution.model, {}
    if max_levels is None or len(model.names) <= max_levels or not isinstance(model, SupportsCovariates):
        return {}
    for parameter, encoder in model.design.encoders.items():
        if (layout := encoder.layout) is None:
            continue
        prefix = f"{parameter}~" * any(f"{parameter}~{name}" in model.names for name in encoder.names[:2])
        stops = np.cumsum(layout.widths).tolist()
        for (block, _), width, stop in zip(layout.blocks, layout.widths, stops, strict=True):
            if width > max_levels and any(factor in layout.codings for factor, _ in block):
                names = (prefix + name for name in encoder.names[stop - width : stop])
                label = prefix + ":".join(factor.text for factor, _ in block)
                factors[label] = [name for name in names if name in model.names]
    return factors


def describe_omitted_factors(solution: Solution, factors: Mapping[str, Sequence[str]], exponentiate: bool) -> list[str]:
    """Return a line on the number and the range of the coefficients of each of `factors`."""
    lines = []
    for label, names in factors.items():
        estimates = solution.estimates[list(map(solution.model.names.index, names))]
        finite, line = estimates[np.isfinite(estimates)], f"Not shown: {len(names):,} coefficients of {label}"
        if len(finite):
            ends = np.array([finite.min(), finite.max()])
            low, high = (f"{end:.3g}" for end in (np.exp(ends) if exponentiate else ends))
            line += f"{',' if len(finite) == estimates.size else ', the finite ones'} from {low} to {high}"
        lines.append(line + ".")
    return lines + ["summary(max_levels=None), to_frame() and CSV have all."] * bool(lines)


class LevelRows(NamedTuple):
    """The limits, (2, rows, groups), and the two-sided p-values for a value of 0, in the rows `indices` of a table."""

    indices: list[int]
    limits: Array
    pvalues: Array
    method: str = "wald"
    notes: tuple[str, ...] = ()


def compute_level_rows(solution: Solution, names: Sequence[str], method: str, request: InferenceOptions) -> LevelRows:
    """Return at once the rows of those `names` that are incidental, in a factor of over `MAX_SEARCHED_LEVELS`."""
    has_default_options = method in ("auto", "wald") and request.information == "observed" and not request.link
    is_wide = min(solution.incidental_count, len(names)) > MAX_SEARCHED_LEVELS
    factors = find_long_factors(solution, MAX_SEARCHED_LEVELS) if is_wide and has_default_options else {}
    level_names = set().union(*factors.values())
    if not (indices := [index for index, name in enumerate(names) if name in level_names]):
        return LevelRows([], np.zeros((2, 0, 1)), np.zeros((0, 1)))
    model = require_rows(solution, "A factor").model
    rows, df = [model.names.index(names[index]) for index in indices], solution.df
    estimates, errors = solution.estimates[rows], solution.standard_errors[rows]
    is_exact = method == "auto" and EXACT.find_obstacle(solution, build_quantity(model, names[indices[0]])) is None
    if is_exact and model.parametrization.names:
        df = model.observation_counts - (len(model.names) - 1)
        errors = errors * np.sqrt(model.observation_counts / df)
    link, df = build_link_transform(Range(*REAL)), None if df is None else np.tile(df, len(rows))
    studentized = StudentizedEstimate(link, estimates.ravel(), errors.ravel(), df)
    limits = studentized.compute_limits(request).reshape(2, *errors.shape)
    pvalues = studentized.compute_test(0.0, InferenceOptions())[1].reshape(errors.shape)
    if method == "auto" and solution.df is not None:
        # A level's sandwich variance rests on its few units, and is 0 within one cluster.
        note = f"For an interval and a test of a level of {format_list(factors)}, pass its name as a target."
        return LevelRows(indices, limits * np.nan, pvalues * np.nan, notes=(note,))
    if request.side != "both":
        limits[int(request.side == "lower")] = np.where(np.isnan(errors), np.nan, REAL[request.side == "lower"])
    if is_exact or method == "wald":
        return LevelRows(indices, limits, pvalues, "exact" if is_exact else "wald")
    note = (
        f"The levels of {format_list(factors)} have Wald intervals and tests, or none if they are infinite. "
        "For the more accurate default, pass a level's name as a target."
    )
    return LevelRows(indices, limits, pvalues, notes=(note,))
