"""What the results of simulation studies share: conversion to JSON, and the display of Monte Carlo errors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from wilks.output.formatting import MISSING_TEXT, format_count, format_number
from wilks.output.serialization import to_json
from wilks.output.summary import SummaryMixin


class StudyResult(SummaryMixin):
    """The base of the frozen dataclasses that studies return."""

    def to_dict(self: Any) -> Any:
        """Convert the result to the types of strict JSON.

        Returns
        -------
        dict
            The attributes by name. NaN becomes None, and infinities "inf" and "-inf".

        Examples
        --------
        >>> import wilks
        >>> wilks.coverage("bernoulli", {"p": 0.1}, 100, "p").to_dict()["exact"]
        True
        """
        return to_json({field.name: getattr(self, field.name) for field in fields(self)})


def format_percentage(fraction: float, error: float = 0.0) -> str:
    """Return `fraction` ± its Monte Carlo `error` as percentages."""
    if np.isnan(fraction):
        return MISSING_TEXT
    return f"{100 * fraction:.2f}%" + (f" ± {100 * error:.2f}" if error else "")


def format_with_error(value: float, error: float) -> str:
    """Return `value` ± its Monte Carlo `error`, rounded to the error's precision."""
    if not error > 0:
        return format_number(value)
    return f"{format_number(value, error, digits=1)} ± {format_number(error, digits=2)}"


def format_scenario(family: str, values: Mapping[str, float], n: int | None) -> str:
    """Return a description such as "poisson with rate = 2, n = 10"."""
    assignments = ", ".join(f"{name} = {value:g}" for name, value in values.items())
    return family + (f" with {assignments}" if values else "") + (f", n = {n:,}" if n else "")


def format_replicate_note(replicates: int) -> str:
    """Return the footer of a table of numbers that were simulated, or enumerated if `replicates` is 0."""
    if not replicates:
        return "Exact: every outcome was enumerated."
    return f"From {format_count(replicates, 'simulated sample')}; ± is the Monte Carlo standard error."
