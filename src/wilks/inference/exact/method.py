"""Exact intervals and tests, from the pivots that families declare."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from wilks.data.dataset import OFFSET, Dataset
from wilks.errors import DataError, WilksError
from wilks.estimation.dispatch import is_model_based_mle
from wilks.families.pivots import STANDARDIZED, PivotContext, PoissonPivot
from wilks.inference.exact.pivot_mapping import PivotMapping, extract_linear_coefficients, find_pivot_mapping
from wilks.inference.method_base import InferenceMethod
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.models.parametrization import Parametrization, format_row_parameter
from wilks.models.solution import RowSolution, Solution, has_rows
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.calculus import replace_subexpression
from wilks.symbolic.graph import Expr, make_symbol, traverse_graph


class _ExactMethod(InferenceMethod):
    """Inverts a pivot of which the target is a monotone function."""

    name = "exact"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        if _find_solution_mapping(solution, quantity) is not None:
            return None
        message = f'There is no exact interval for {quantity.label} in this fit. Use method="auto".'
        return self.find_sandwich_obstacle(solution) or DataError(message)

    def find_valid_groups(self, solution: Solution, quantities: Sequence[Quantity]) -> Numeric:
        return True

    def compute_limits(self, solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
        result = np.full((len(quantities), 2, len(solution.status)), np.nan)
        for limits, quantity in zip(result, quantities, strict=True):
            if (mapping := _find_solution_mapping(solution, quantity)) is None:
                continue
            # If the truth cannot lie on one side of the estimate, the shortest interval puts no tail there.
            side = mapping.pivot.bounded_side if request.side == "both" else 0
            for is_upper in (False, True):
                tail = request.tail_probability * (1 + (side if is_upper else -side))
                limit = mapping.evaluate_target(mapping.pivot.compute_limit(tail, is_upper))
                limits[int(is_upper == mapping.is_increasing)] = limit
        return result

    def compute_test(self, solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
        result = np.full((2, len(solution.status)), np.nan)
        if (mapping := _find_solution_mapping(solution, quantity)) is None:
            return result
        pivot, side = mapping.pivot, mapping.pivot.bounded_side
        lowest, highest = mapping.invert_target(np.asarray(value, dtype=float), len(solution.status))
        result[0], greater, less = pivot.compute_tail_probabilities(highest)
        if lowest is not highest:
            less = pivot.compute_tail_probabilities(lowest)[2]
        if side and request.side == "both":
            near_tail, far_tail = (greater, less)[::side]
            is_at_bound = mapping.evaluate_target(pivot.compute_limit(0.0, side < 0)) == value
            result[1] = np.where((near_tail > 0) | (result[0] == 0) | is_at_bound, far_tail, 0.0)
        else:
            result[1] = request.select_pvalue(*((greater, less) if mapping.is_increasing else (less, greater)))
        return result


EXACT = _ExactMethod()


def _find_solution_mapping(solution: Solution, quantity: Quantity) -> PivotMapping | None:
    """Return the mapping from a pivot to `quantity`, if one is exact under the fit's estimator and design."""
    if not has_rows(solution) or not solution.model.parametrization.family.shortcuts.pivots:
        return None
    model, dataset = solution.model, solution.model.dataset
    if not is_model_based_mle(solution.specification) or dataset.kinds is not None or dataset.has_sampling_weights:
        return None
    if model.covariate_parameters:
        return _find_linear_model_mapping(solution, quantity)
    parametrization, build_context = model.parametrization, partial(_build_pivot_context, solution)
    mapping = find_pivot_mapping(parametrization, quantity.expr, model.fixed_parameters, build_context)
    if mapping is None or OFFSET not in dataset.columns:
        return mapping
    # An offset preserves the pivot if it is an exposure or a shift, but only for the fit's own parameters.
    is_exposure = isinstance(mapping.pivot, PoissonPivot) and parametrization.links["rate"].link == "log"
    is_preserved = is_exposure or is_normal_linear_model(parametrization)
    return mapping if is_preserved and quantity.expr.free_names <= set(model.names) else None


def _build_pivot_context(solution: RowSolution) -> PivotContext:
    """Return the estimates, sample sizes and total exposures of a fit without covariates."""
    model, dataset, fixed = solution.model, solution.model.dataset, solution.model.fixed_parameters
    values = model.parametrization.compute_parameter_values(model.reference_values, solution.point, {OFFSET: 0.0})
    has_exposure = "trials" in dataset.columns or OFFSET in dataset.columns
    exposure = dataset.sum_over_chunks(_sum_exposure) if has_exposure else dataset.n
    return PivotContext({**values, **fixed}, fixed, dataset.n, exposure)


def _sum_exposure(dataset: Dataset) -> Array:
    by_row = dataset.columns["trials"] if "trials" in dataset.columns else np.exp(dataset.columns[OFFSET])
    return dataset.sum_by_group(by_row)


def is_normal_linear_model(parametrization: Parametrization) -> bool:
    """Return whether the family has the normal-theory pivots, with mu free and on the identity link."""
    link = parametrization.links.get("mu")
    return STANDARDIZED in parametrization.family.shortcuts.pivots and link is not None and link.link == "identity"


def _find_linear_model_mapping(solution: RowSolution, quantity: Quantity) -> PivotMapping | None:
    """Return the mapping in a normal linear model, where one linear function of the coefficients acts as the mean."""
    model, fixed, n = solution.model, solution.model.fixed_parameters, solution.model.observation_counts
    if model.covariate_parameters != ("mu",) or not is_normal_linear_model(model.parametrization):
        return None
    coefficient_count, mu = len(model.names) - len(model.parametrization.names), make_symbol(format_row_parameter("mu"))
    names = {name for name in quantity.expr.free_names if name == mu.name or (name in model.names and name != "sigma")}
    expr, location = quantity.expr, _find_linear_subexpression(quantity.expr, names)
    if location is not None:
        if replace_subexpression(expr, location, make_symbol("@location")).free_names & names:
            return None
        expr = replace_subexpression(expr, location, mu)

    def build_context() -> PivotContext:
        sigma = fixed["sigma"] if "sigma" in fixed else solution.estimates[coefficient_count]
        if location is None:
            return PivotContext({"sigma": sigma}, fixed, n, n, coefficient_count)
        estimate, error = compute_estimate_and_error(solution, Quantity(quantity.label, location, at=quantity.at))
        return PivotContext({"mu": estimate, "sigma": sigma}, fixed, n, n, coefficient_count, (error / sigma) ** 2)

    return find_pivot_mapping(model.parametrization, expr, fixed, build_context)


def _find_linear_subexpression(expr: Expr, names: set[str]) -> Expr | None:
    """Return the first subexpression that is affine in all of the `names` in `expr`, or else one of those names."""
    used = sorted(expr.free_names & names)
    nodes = (node for node in traverse_graph(expr) if node.free_names == set(used))
    linear_nodes = (node for node in nodes if extract_linear_coefficients(node, used))
    return next(linear_nodes, make_symbol(used[0])) if used else None
