"""What `fit_likelihood` was given, in the form that a refit on simulated data needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wilks.errors import DataError, format_list
from wilks.families.ranges import Range, parse_parameter_values
from wilks.models.parametrization import ParameterSpace


@dataclass(eq=False)
class FunctionSpecification:
    """The `Specification` of a function. Each callable takes all parameters of `space`, in order, last."""

    space: ParameterSpace
    fixed_parameters: Mapping[str, float]
    start: Mapping[str, float] | None
    observation_count: int
    """0 if it is unknown."""
    loglik: Callable[..., Any]
    """With `simulate`, its first argument is the data."""
    simulate: Callable[..., Any] | None = None
    """Its first argument is a random generator."""
    estimator: str = "mle"
    use_sandwich: bool = False


@dataclass
class FunctionBatch:
    """The data of a function model: for each group, the log-likelihood as a function of the parameters alone."""

    functions: Sequence[Callable[..., Any]]
    start: Mapping[str, float]
    """A value of every parameter, free or fixed."""

    @property
    def group_count(self) -> int:
        """The size of the batch."""
        return len(self.functions)


def validate_values(
    ranges: Mapping[str, Range], values: Mapping[str, Any], fixed_parameters: Mapping[str, Any]
) -> dict[str, float]:
    """Return a float within its range for each parameter, in order. `fixed_parameters` overrides `values`."""
    parsed = parse_parameter_values(ranges, {**values, **fixed_parameters}, "parameter")
    if missing_names := [name for name in ranges if name not in parsed]:
        raise DataError(f"A value is needed for {format_list(missing_names)}.")
    return {name: parsed[name] for name in ranges}
