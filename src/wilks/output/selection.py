"""Selection of the groups and targets of a fit that an output shows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wilks.errors import DataError, make_unknown_name_error
from wilks.models.capabilities import SupportsCovariates, get_conditional_model
from wilks.numerics.arrays import Array
from wilks.output.protocols import FitLike, TableRow, TargetLike, Targets
from wilks.output.records import Interval

_MAX_SUGGESTION_CANDIDATES = 1000
"""Bounds the time spent on the "did you mean" of an unknown group."""


def list_table_rows(targets: Targets) -> list[tuple[str | None, TableRow]]:
    """Return each entry of None, one target, an iterable or a dict of targets, with its label if it has one."""
    if isinstance(targets, Mapping):
        return [(str(label), target) for label, target in targets.items()]
    if isinstance(targets, Iterable) and not isinstance(targets, str | Interval):
        return [(None, target) for target in targets]
    return [] if targets is None else [(None, targets)]


def normalize_targets(targets: Targets) -> list[TargetLike]:
    """Return the entries of `targets` as a list, without labels and without intervals that are already computed."""
    return [target for _, target in list_table_rows(targets) if not isinstance(target, Interval)]


def select_groups(fit: FitLike, indices: Array) -> FitLike:
    """Return the fit of the groups at the increasing `indices`."""
    assert fit.groups is not None
    dropped = np.broadcast_to(fit.dropped, fit.groups.shape)[indices]
    return replace(fit, solution=fit.solution.select_groups(indices), groups=fit.groups[indices], dropped=dropped)


def select_first_groups(fit: FitLike, max_groups: int | None) -> FitLike:
    """Return the fit of the first `max_groups` groups, or of all if it is None."""
    if max_groups is not None and (not isinstance(max_groups, int | np.integer) or max_groups < 1):
        raise DataError(f"max_groups must be a positive integer, or None for all groups, got {max_groups!r}.")
    if fit.groups is None or max_groups is None or len(fit.groups) <= max_groups:
        return fit
    return select_groups(fit, np.arange(max_groups))


def find_group_indices(fit: FitLike, group: Any) -> Array:
    """Return the indices in `fit.groups` of one label or a list of labels."""
    if fit.groups is None:
        raise DataError(f"group={group!r} needs a fit with by= or axis=, but this fit has no groups.")
    indices = []
    for label in group if isinstance(group, list | tuple | range | np.ndarray) else [group]:
        matches = (index for index, other in enumerate(fit.groups) if str(other) == str(label) or other == label)
        if (index := next(matches, None)) is None:
            raise make_unknown_name_error("group", label, map(str, fit.groups[:_MAX_SUGGESTION_CANDIDATES]))
        indices.append(index)
    if not indices:
        raise DataError("group= is empty. Give a label or a list of labels.")
    return np.array(indices)


def list_coefficient_names(fit: FitLike) -> list[str]:
    """Return the names of a regression's coefficients, without the parameters that have no covariates."""
    if not isinstance(model := get_conditional_model(fit.solution.model), SupportsCovariates):
        return []
    spans = model.get_coordinate_spans()
    coefficients = {name for parameter in model.covariate_parameters for name in model.names[spans[parameter]]}
    return [name for name in model.names if name in coefficients]


def list_slope_names(fit: FitLike) -> list[str]:
    """Return the names of the regression coefficients other than intercepts."""
    return [name for name in list_coefficient_names(fit) if not name.endswith("Intercept")]


def list_default_targets(fit: FitLike) -> list[str]:
    """Return the targets to plot if none is named: the slopes of a regression, otherwise the parameters."""
    return list_slope_names(fit) or list(fit.names)
