"""Convert a Python function of the parameters to a target expression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wilks.errors import DataError, make_unknown_name_error
from wilks.families.ranges import REAL
from wilks.models.base import Model
from wilks.numerics.arrays import Array
from wilks.symbolic.callables import PositionalAdapter, adapt_signature, convert_to_expression, get_signature_parameters
from wilks.symbolic.graph import Expr

_TRIAL_STEPS, _MAX_TRIAL_GROUPS = (0.0, 0.01, -0.02), 3
"""A traced function is checked at these steps from the reference values, in the first few groups."""


@dataclass
class _DictArgumentAdapter:
    function: Callable[..., Any]
    names: Sequence[str]

    def __call__(self, *values: Any) -> Any:
        return self.function(dict(zip(self.names, values, strict=True)))


def trace_function_target(model: Model, function: Callable[..., Any]) -> tuple[str, Expr]:
    """Return a label and an expression. `function` takes parameters by name, by position, or as one dict."""
    trial_values, model_ranges = _generate_trial_values(model), model.ranges
    names, adapter = _resolve_arguments(function, model.names, trial_values)
    ranges = {
        name: (model_ranges[name].lower, model_ranges[name].upper) if name in model_ranges else REAL for name in names
    }
    points = np.array([trial_values[name] for name in names])
    expr = convert_to_expression(adapter, ranges, points, is_logarithmic=False)[0]
    label = getattr(function, "__name__", "<unnamed>")
    return f"f({', '.join(names)})" if label.startswith("<") else label, expr


def _generate_trial_values(model: Model) -> dict[str, Array]:
    """Return a few values of each parameter, near its estimates."""
    points = (np.full((len(model.max_step), model.group_count), step) for step in _TRIAL_STEPS)
    values = np.hstack([model.compute_parameters(point)[0][:, :_MAX_TRIAL_GROUPS] for point in points])
    fixed = {name: np.full(values.shape[1], value) for name, value in model.fixed_parameters.items()}
    return fixed | dict(zip(model.names, values, strict=True))


def _resolve_arguments(
    function: Callable[..., Any], names: Sequence[str], trial_values: dict[str, Array]
) -> tuple[Sequence[str], Callable[..., Any]]:
    """Return the parameters that `function` uses, and an adapter that takes them by position."""
    arguments = get_signature_parameters(function)
    named = {name: arg for name, arg in arguments.items() if arg.kind not in (arg.VAR_POSITIONAL, arg.VAR_KEYWORD)}
    required = [name for name, argument in named.items() if argument.default is argument.empty]
    if len(required) == 1 and _accepts_dict(function, {name: values[0] for name, values in trial_values.items()}):
        return list(trial_values), _DictArgumentAdapter(function, list(trial_values))
    if arguments and len(named) == len(arguments):
        unknown = [name for name in required if name not in trial_values]
        if not unknown and (used := [name for name in named if name in trial_values]):
            return used, adapt_signature(function, used)
        if not required:
            raise DataError(f"A target's function must take the parameters, which are {', '.join(names)}.")
        if len(required) != len(names):
            raise make_unknown_name_error("parameter", unknown[0], trial_values)
    return names, adapt_signature(function, names) if arguments else PositionalAdapter(function, ())


class _AccessTrackingDict(dict[str, Any]):
    """Records whether it was indexed by a string."""

    was_accessed = False

    def __getitem__(self, name: str) -> Any:
        self.was_accessed = isinstance(name, str)
        if self.was_accessed and name not in self:
            raise make_unknown_name_error("parameter", name, self)
        return super().__getitem__(name)


def _accepts_dict(function: Callable[..., Any], values: dict[str, Any]) -> bool:
    """Return whether `function` indexes its argument by name."""
    tracking_dict = _AccessTrackingDict(values)
    try:
        function(tracking_dict)
    except Exception:
        if tracking_dict.was_accessed:
            raise
    return tracking_dict.was_accessed
