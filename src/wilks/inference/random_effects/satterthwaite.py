"""Satterthwaite's t interval for the coefficients of a normal model with random effects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wilks.errors import DataError, WilksError
from wilks.estimation.dispatch import estimate_parameters, get_estimator
from wilks.inference.method_base import InferenceMethod
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity
from wilks.inference.wald import LIMIT_SIGNS
from wilks.models.capabilities import SupportsRandomEffects
from wilks.models.solution import Solution
from wilks.models.solution_cache import cache_by_solution
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.linalg import dot, matvec
from wilks.numerics.special import get_scipy_special
from wilks.symbolic.calculus import differentiate

_DIFFERENCE_STEP = 1e-5
"""For a forward difference in a log sd, whose truncation and rounding errors are then both near 1e-5."""
_MIN_DF = 1.0
"""A smaller estimate is an artifact of matching two moments to a variance that the data hardly determine."""


def fit_restricted(solution: Solution[Any, Any]) -> Solution[Any, Any]:
    """Return the REML fit of the same model and data."""
    if get_estimator(solution).is_restricted:
        return solution
    specification = replace(solution.specification, estimator="reml", start=None)
    return estimate_parameters(specification, solution.model.conditional_model.dataset)


@cache_by_solution
def compute_restricted_covariances(solution: Solution[Any, Any]) -> tuple[Array, Array, Array]:
    """Return, by REML, the coefficients' covariance, its derivatives in the other coordinates, and their covariance."""
    fit = fit_restricted(solution)
    model, groups, point = fit.model, fit.group_indices, np.where(fit.is_usable, fit.point, np.nan)
    others = np.delete(np.arange(len(point)), model.coefficient_span)
    covariance, *shifted = (
        model.compute_coefficient_covariance(point + _DIFFERENCE_STEP * offset[:, None], groups)
        for offset in (np.zeros(len(point)), *np.eye(len(point))[others])
    )
    return covariance, (np.array(shifted) - covariance) / _DIFFERENCE_STEP, fit.covariance[np.ix_(others, others)]


class _SatterthwaiteMethod(InferenceMethod):
    """Student's t with the REML standard error. It is exact in a balanced design, unless an sd is estimated as 0."""

    name = "satterthwaite"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        model = solution.model
        if isinstance(model, SupportsRandomEffects) and model.supports_reml and not quantity.is_prediction:
            target = quantity.compile_target(model)
            is_linear = all(
                differentiate(target.expr, form).free_names.isdisjoint(target.forms) for form in target.forms
            )
            gradient = target.compute_value_and_gradient(np.zeros_like(solution.point), solution.group_indices)[1]
            if is_linear and not np.nan_to_num(np.delete(gradient, model.coefficient_span, 0)).any():
                return None
        return DataError(
            f'method="{self.name}" needs a normal response with random effects, rows in memory, and a target that is '
            'linear in the coefficients. Use method="auto".'
        )

    def _compute_moments(self, solution: Solution[Any], quantity: Quantity) -> tuple[Array, Array, Array]:
        """Return the estimate, its standard error and the degrees of freedom in each group."""
        target = quantity.compile_target(solution.model)
        value, gradient = target.compute_value_and_gradient(solution.point, solution.group_indices)
        form = gradient[solution.model.coefficient_span]
        covariance, derivatives, parameter_covariance = compute_restricted_covariances(solution)
        variance, changes = dot(form, matvec(covariance, form)), np.einsum("ig,aijg,jg->ag", form, derivatives, form)
        df = 2 * variance**2 / dot(changes, matvec(parameter_covariance, changes))
        return value, np.sqrt(variance), np.maximum(df, _MIN_DF)

    def compute_limits(self, solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
        stdtrit, moments = get_scipy_special().stdtrit, (self._compute_moments(solution, each) for each in quantities)
        return np.array(
            [value - LIMIT_SIGNS * error * stdtrit(df, request.tail_probability) for value, error, df in moments]
        )

    def compute_test(self, solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
        estimate, error, df = self._compute_moments(solution, quantity)
        statistic = (estimate - value) / error
        return np.array(
            [statistic, request.select_pvalue(*(get_scipy_special().stdtr(df, s * statistic) for s in (-1, 1)))]
        )


SATTERTHWAITE = _SatterthwaiteMethod()
