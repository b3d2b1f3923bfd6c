"""Targets of a joint model: expressions in its parameters and in functions such as `old_quantile(0.1)`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from wilks.errors import DataError
from wilks.families.family import Bounds
from wilks.families.ranges import REAL
from wilks.inference.distribution_targets import DistributionFunctions
from wilks.models.capabilities import SupportsComponents, SupportsRows
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.graph import Expr
from wilks.symbolic.parse import parse_expression


def parse_component_target(model: SupportsComponents, text: str) -> tuple[Expr, Bounds]:
    """Return the expression of `text` and its range. A component has functions if its rows share a distribution."""
    builders = {
        label: DistributionFunctions(component.family, partial(_get_joint_name, label, joint_names))
        for label, (component, joint_names) in model.components.items()
        if isinstance(component, SupportsRows) and component.has_scalar_rows and not component.covariate_parameters
    }
    functions = {
        f"{label}_{name}": build for label in builders for name, build in builders[label].build_function_table().items()
    }
    expr = parse_expression(text, (*model.names, *model.fixed_parameters), functions)
    if any(builder.discrete_quantiles for builder in builders.values()):
        raise DataError(f"{text} involves a discrete quantile, which is a step function. Use a probability.")
    if columns := expr.free_names.difference(model.names, model.fixed_parameters):
        raise DataError(f"{text} depends on {min(columns)}, which is not a parameter. Use a parameter as the target.")
    bounds = next((builder.bounds[expr] for builder in builders.values() if expr in builder.bounds), REAL)
    return substitute_symbols(expr, model.fixed_parameters), bounds


def _get_joint_name(label: str, joint_names: Mapping[str, str], name: str) -> str:
    """Return the name in the joint model of a component's parameter, which is free if it is in `joint_names`."""
    return joint_names.get(name, f"{label}_{name}")
