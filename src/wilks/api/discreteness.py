"""Whether `compare` treats integer data as counts or as rounded measurements."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from wilks.api.fitting import fit
from wilks.errors import DataError, WilksError
from wilks.families.family import Family
from wilks.models.solution import Solution, require_rows
from wilks.optimize.diagnosis import Status

_FAMILY_SPECIFIC_OPTIONS = ("fixed", "start", "predictors", "link", "trials")
_DURATION_NAME_PATTERN = re.compile(r"(?<![a-z])(life(time)?|time|duration|hours?|hrs|minutes|seconds|days)(?![a-z])")
_MIN_MEASUREMENT_MEAN = 20
"""From this mean on, rounding to integers hardly changes a continuous likelihood."""
_MIN_MEASUREMENT_DISPERSION = 5
"""The Poisson deviance per row from which positive integers look like rounded measurements. Counts give about 1."""


def detect_discrete_data(
    response: Any, families: Iterable[Family], options: Mapping[str, Any]
) -> tuple[bool, list[str]]:
    """Return whether the data are counts, and a note that says so unless `families` leaves no choice."""
    if len(kinds := {family.discrete for family in families}) == 1:
        return kinds.pop(), []
    try:
        reason = None if "trials" in options else _describe_rounded_measurements(response, options)
    except DataError:
        return False, ["The data are treated as continuous measurements, since they are not all counts."]
    if reason:
        note = f"The values are integers, but {reason} they are treated as continuous measurements."
        return False, [f"{note} If they are counts, pass discrete=True (--discrete)."]
    note = "The data are treated as discrete counts, since all are non-negative integers."
    return True, [f"{note} If they are rounded measurements, pass discrete=False (--continuous)."]


def _fit_poisson(response: Any, options: Mapping[str, Any]) -> Solution | None:
    """Return the Poisson fit, or None if it has no maximum. Raise DataError if the data are not all counts."""
    shared_options = {name: value for name, value in options.items() if name not in _FAMILY_SPECIFIC_OPTIONS}
    try:
        solution = fit(response, "poisson", **shared_options).solution
    except DataError:
        raise
    except WilksError:
        return None
    if (solution.status == Status.INVALID_DATA).any():
        raise DataError("A group has values that are not counts.")
    return solution


def _describe_rounded_measurements(response: Any, options: Mapping[str, Any]) -> str | None:
    """Return why integer data look like rounded measurements, such as lifetimes in whole hours, or None."""
    solution = _fit_poisson(response, options)
    if "event" in options:
        return "as censored times"
    if solution is None or "offset" in options:
        return None
    dataset = require_rows(solution.remove_effects(), "A comparison").model.dataset
    x, is_usable = dataset.columns["x"], solution.is_usable
    if x.min() == 0 or not is_usable.any():
        return None
    if isinstance(response, str) and _DURATION_NAME_PATTERN.search(response.partition("~")[0].lower()):
        return "as durations"
    saturated_loglik = -np.average(np.log(2 * np.pi * x), weights=dataset.weights) / 2  # By Stirling's formula.
    dispersion = 2 * (saturated_loglik - solution.loglik[is_usable].sum() / dataset.n[is_usable].sum())
    is_large_valued = np.average(x, weights=dataset.weights) >= _MIN_MEASUREMENT_MEAN
    return "being large and widely spread," if is_large_valued and dispersion > _MIN_MEASUREMENT_DISPERSION else None
