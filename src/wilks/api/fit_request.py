"""`FitRequest`: the validated arguments of `fit`, with the table opened and any derived family built."""

from __future__ import annotations

import os
from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING, Any

from wilks.data.files import FILE_OPTIONS, open_table
from wilks.data.known_columns import is_per_row
from wilks.data.labels import is_dask
from wilks.data.rows import Between
from wilks.data.streams.sources import as_dask_table
from wilks.data.table import Table
from wilks.errors import DataError, format_list, make_unknown_name_error
from wilks.numerics.lazy_import import LazyModule

if TYPE_CHECKING:
    from wilks.api import composed_options, exceedances, row_parameters
    from wilks.models.mixed import plan as mixed
else:
    composed_options, exceedances = LazyModule("wilks.api.composed_options"), LazyModule("wilks.api.exceedances")
    row_parameters, mixed = LazyModule("wilks.api.row_parameters"), LazyModule("wilks.models.mixed.plan")

_PER_ROW_OPTIONS = ("trials", "event", "cause", "counts", "weights", "cluster", "by", "offset")
_REGRESSION_OPTIONS = frozenset(("offset", "predictors", "design", "link"))
_PER_PARAMETER_OPTIONS = ("fixed", "start", "predictors", "coefficients")
_TRUNCATION_ROLES = ("truncation_lower", "truncation_upper")
_ALWAYS_PRESENT_COUNT = 3
"""The arguments of every call: `response`, `family` and `estimator`."""


class FitRequest:
    """What `fit` was asked for. `arguments` are those of the call that are not None."""

    table: Table | None = None
    allows_streaming = True
    effects: mixed.MixedPlan | None = None
    """The random terms, which are removed from the formula in `arguments`."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        if "response" not in arguments or "family" not in arguments:
            raise DataError("fit needs a response and a family, such as fit(hours, 'weibull').")
        if has_options := len(arguments) > _ALWAYS_PRESENT_COUNT:
            _validate_options(arguments)
        response = arguments["response"]
        if is_dask(response.lower if type(response) is Between else response):
            arguments = as_dask_table(arguments, _PER_ROW_OPTIONS)
            response = arguments["response"]
        self.call_arguments = self.arguments = arguments
        """The user's arguments, and the same with those that derive a family replaced by that family."""
        if "data" in arguments:
            self.table = open_table(*map(arguments.get, ("data", *FILE_OPTIONS, "keep_totals")))
        self.row_sources = _get_row_sources(arguments) if has_options else {}
        """The source of each column other than the response and the covariates, by role."""
        self.has_formula = (
            isinstance(response, str) and "~" in response and (self.table is None or response not in self.table)
        )
        if (
            (self.has_formula and "|" in response)
            or arguments["estimator"] == "reml"
            or "quadrature_points" in arguments
        ):
            self.effects = mixed.plan_random_effects(arguments, self.has_formula, self.table)
            self.arguments = self.effects.user_options if self.effects else arguments
        if has_options or not isinstance(arguments["family"], str):
            self._derive_family()

    @property
    def is_regression(self) -> bool:
        """Whether a parameter has a linear predictor."""
        return self.has_formula or not _REGRESSION_OPTIONS.isdisjoint(self.arguments)

    def _derive_family(self) -> None:
        """Bind causes, a threshold, a nonlinear formula and parameters fixed by row into the family."""
        arguments = self.arguments
        if "cause" in arguments or getattr(arguments["family"], "has_components", False):
            arguments = arguments | {"family": composed_options.bind_family(arguments)}
        if "threshold" in arguments or "rows_per_period" in arguments:
            arguments = arguments | {"family": exceedances.resolve_exceedance_family(arguments)}
        is_nonlinear = "coefficients" in arguments
        if is_nonlinear or ("fixed" in arguments and any(map(is_per_row, arguments["fixed"].values()))):
            arguments, known_columns = row_parameters.bind_row_parameters(arguments, self.is_regression, self.table)
            self.row_sources |= known_columns
            self.has_formula &= not is_nonlinear
        self.arguments = arguments

    def locate_call(self) -> dict[str, Any]:
        """Return a copy of the user's arguments that does not depend on the working directory."""
        path = None if self.table is None else self.table.path
        arguments: dict[str, Any] = {
            name: copy(v) if isinstance(v, dict) else v for name, v in self.call_arguments.items()
        }
        return arguments if path is None else arguments | {"data": os.path.abspath(path)}

    def summarize_call(self) -> dict[str, Any]:
        """Return the arguments for a report, which must not contain the data: an array or a table becomes `...`."""
        call: dict[str, Any] = {}
        for name, value in self.call_arguments.items():
            if type(value) is str:
                if name != "estimator" or value != "mle":
                    call[name] = value
            elif name in _PER_PARAMETER_OPTIONS:
                call[name] = {key: _summarize_argument(item) for key, item in value.items()}
            else:
                call[name] = (
                    tuple(map(_summarize_argument, value)) if name == "truncate" else _summarize_argument(value)
                )
        if self.table is not None and self.table.path is not None:
            call["data"], call["source"] = self.table.path, os.path.abspath(self.table.path)
        return call


def _validate_options(arguments: Mapping[str, Any]) -> None:
    """Raise DataError for options that are malformed or in conflict."""
    if "truncate" in arguments and (
        not isinstance(arguments["truncate"], tuple | list) or len(arguments["truncate"]) != 2
    ):
        raise DataError("truncate must be a pair (lower, upper), with None for a side that is not truncated.")
    if arguments.get("covariance", "model") not in ("model", "sandwich"):
        raise make_unknown_name_error("covariance", arguments["covariance"], ("model", "sandwich"))
    if arguments.get("covariance") == "model" and (conflicting_options := arguments.keys() & {"weights", "cluster"}):
        raise DataError(
            f'{min(conflicting_options)}= implies the sandwich covariance, which conflicts with covariance="model".'
        )
    if "data" not in arguments and not arguments.keys().isdisjoint(FILE_OPTIONS):
        unused_options = [name for name in FILE_OPTIONS if name in arguments]
        raise DataError(f"{format_list(unused_options)} can only be used if data= is the path of a file.")
    for name in _PER_PARAMETER_OPTIONS:
        if name in arguments and not isinstance(arguments[name], Mapping):
            raise DataError(f"{name} must be a dict whose keys are parameter names.")


def _get_row_sources(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the per-row options by role, with `truncate` as two of them."""
    sources = {role: arguments[role] for role in _PER_ROW_OPTIONS if role in arguments}
    if "truncate" in arguments:
        bounds = zip(_TRUNCATION_ROLES, arguments["truncate"], strict=True)
        sources |= {role: bound for role, bound in bounds if bound is not None}
    return sources


def _summarize_argument(value: Any) -> Any:
    """Return a scalar or a name as it is, and `...` for data."""
    if hasattr(value, "shape"):
        return value.item() if value.shape == () else ...
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Between):
        return Between(_summarize_argument(value.lower), _summarize_argument(value.upper))
    return ...
