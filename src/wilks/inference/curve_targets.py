"""A distribution function at many arguments, as the points of a curve, which share one compiled kernel."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wilks.inference.distribution_targets import DistributionFunctions
from wilks.inference.targets import Quantity, build_quantity
from wilks.models.base import Model
from wilks.models.capabilities import SupportsRows
from wilks.models.parametrization import format_row_parameter
from wilks.models.target import Target
from wilks.symbolic.graph import Expr, make_symbol

_ARGUMENT = make_symbol("@argument")


@dataclass(frozen=True, kw_only=True)
class _CurvePoint(Quantity):
    """A quantity whose `expr` is `template` at `argument`. Only the template is differentiated and compiled."""

    template: Expr
    argument: float

    def compile_target(self, model: Model) -> Target:
        target = model.compile_target(self.template, self.at)
        values = np.vstack([target.values, np.full(target.values.shape[1], self.argument)])
        return replace(target, constants=(*target.constants, _ARGUMENT.name), values=values)


def build_template(model: SupportsRows, function: str) -> Expr:
    """Return the distribution function named `function` at a symbolic argument."""
    return DistributionFunctions(model.parametrization.family).build_function_table()[function](_ARGUMENT)


def attach_template(model: SupportsRows, quantity: Quantity, template: Expr, argument: float) -> Quantity:
    """Return `quantity`, which equals `template` at `argument`, so that it compiles to the template's kernel.

    It is unchanged if it has a simpler form, or if it is a function of one parameter, whose limits give its own.
    """
    names = quantity.expr.free_names
    fixed_names = {*model.fixed_parameters, *map(format_row_parameter, model.fixed_parameters)}
    if template.free_names != names | {_ARGUMENT.name} or len(names - fixed_names) < 2 or quantity.is_integer:
        return quantity
    return _CurvePoint(
        quantity.label,
        quantity.expr,
        quantity.bounds,
        quantity.at,
        user_at=quantity.user_at,
        template=template,
        argument=math.floor(argument) if model.family.discrete else argument,
    )


def build_curve_point(model: Model, function: str, argument: float, at: Mapping[str, Any] | None) -> Quantity:
    """Return the quantity `function(argument)` at the covariates `at`."""
    quantity = build_quantity(model, f"{function}({float(argument)!r})", at)
    if not isinstance(model, SupportsRows):
        return quantity
    return attach_template(model, quantity, build_template(model, function), float(argument))
