"""The Wald method: the estimate is treated as normal, on the target's own scale or on a link scale."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wilks.data.dataset import EXACT
from wilks.errors import DataError, NonRegularError, WilksError
from wilks.families.ranges import POSITIVE, REAL, UNIT, Range
from wilks.inference.method_base import InferenceMethod
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.models.capabilities import SupportsRows, SupportsScores, require_capability
from wilks.models.solution import Solution, has_rows
from wilks.models.target import Target
from wilks.numerics.arrays import Array, Numeric, any_true
from wilks.numerics.linalg import invert_positive_definite
from wilks.numerics.roots import find_threshold
from wilks.numerics.special import expit, get_scipy_special
from wilks.optimize.diagnosis import Status
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.graph import sum_expressions
from wilks.symbolic.separate import separate_variables

LIMIT_SIGNS = np.array([[-1.0], [1.0]])
"""The direction from the estimate to the lower and to the upper limit, as a column."""
_LINK_RANGES = {"identity": REAL, "log": POSITIVE, "logit": UNIT}
"""Any other link maps the target's own range to the real line."""
_MAX_LINK_STEP = 548.0
"""A longer step on a log or logit link could overflow."""


class LinkTransform(NamedTuple):
    """An increasing transform of the target, its derivative and its inverse."""

    forward: Callable[[Numeric], Numeric]
    derivative: Callable[[Numeric], Numeric]
    inverse: Callable[[Numeric], Numeric]


@lru_cache(maxsize=64)
def build_link_transform(bounds: Range) -> LinkTransform:
    """Return the identity, log or logit transform that maps `bounds` to the real line."""
    low, high = bounds.lower, bounds.upper
    if bounds.link == "identity":
        return LinkTransform(lambda v: v, lambda v: 1.0, lambda t: t)
    if bounds.link == "logit":
        return LinkTransform(
            bounds.compute_reference_value,
            lambda v: 1 / (v - low) + 1 / (high - v),
            lambda t: low + (high - low) * expit(t),
        )
    if np.isfinite(low):
        return LinkTransform(lambda v: np.log(v - low), lambda v: 1 / (v - low), lambda t: low + np.exp(t))
    return LinkTransform(lambda v: -np.log(high - v), lambda v: 1 / (high - v), lambda t: high - np.exp(-t))


def _build_natural_parameter(model: SupportsRows) -> Target | None:
    """Return the natural parameter, up to a factor, of a one-parameter exponential family without covariates."""
    parametrization, steps = model.parametrization, model.parametrization.step_symbols
    term, columns = parametrization.get_loglik_term(EXACT)
    if len(steps) != 1 or model.covariate_parameters or not (pairs := separate_variables(term, columns, steps)):
        return None
    # The sufficient statistic can span several terms, such as x and 1 - x. A difference of two rows collects them.
    first, second = (dict.fromkeys(columns, 1.0) | {"x": x} for x in (0.75, 0.25))
    natural = sum_expressions(
        (substitute_symbols(factor, first) - substitute_symbols(factor, second)) * k for factor, k in pairs.items()
    )
    return Target(natural, parametrization.reference_symbols, model.reference_values, steps)


def _build_natural_transform(solution: Solution, quantity: Quantity) -> LinkTransform | None:
    """Return the transform from a parameter to the natural parameter. Both are monotone in the single coordinate."""
    if not has_rows(solution) or quantity.parameter_name not in solution.model.names:
        return None
    if (natural := _build_natural_parameter(solution.model)) is None:
        return None
    parameter, groups = quantity.compile_target(solution.model), solution.group_indices
    bound = np.full(len(groups), _MAX_LINK_STEP if solution.model.max_step[0, 0] < np.inf else np.inf)

    def compute_derivative(target: Target, point: Array) -> Numeric:
        return target.compute_value_and_gradient(point, groups)[1][0]

    def invert_target(target: Target, value: Numeric) -> Array:
        signs, values = np.sign(compute_derivative(target, solution.point)), np.broadcast_to(value, len(groups))

        def has_reached(step: Array, indices: Array) -> Numeric:
            return ~(signs[indices] * (values[indices] - target.compute_value(step[None], indices)) > 0)

        return find_threshold(has_reached, -bound, bound, solution.point[0])[None]

    def compute_link_derivative(value: Numeric) -> Numeric:
        point = invert_target(parameter, value)
        return np.abs(compute_derivative(natural, point) / compute_derivative(parameter, point))

    sign = np.sign(compute_derivative(natural, solution.point) * compute_derivative(parameter, solution.point))
    return LinkTransform(
        lambda value: sign * natural.compute_value(invert_target(parameter, value), groups),
        compute_link_derivative,
        lambda link_value: parameter.compute_value(invert_target(natural, sign * link_value), groups),
    )


def _transform_estimate(
    solution: Solution, quantity: Quantity, request: InferenceOptions, link: str
) -> tuple[LinkTransform, Array, Array]:
    """Return the transform for `link`, and the estimate and its standard error on that scale."""
    covariance = None
    if request.information == "expected" and solution.df is None:
        model = require_capability(solution.model, SupportsScores, 'information="expected"')
        covariance = invert_positive_definite(model.compute_expected_information(solution.point))[0]
    value, error = compute_estimate_and_error(solution, quantity, covariance)
    if len(value) == 1 and math.isnan(error.item()):
        advice = 'Use method="auto".'
        if solution.df is not None and solution.status[0] == Status.NON_REGULAR:
            advice = 'Its interval needs a fit without weights=, cluster= and covariance="sandwich".'
        raise NonRegularError(
            f"{quantity.label} has no standard error in this fit, so the Wald method does not apply: its estimate is "
            f"on the boundary of its range, or the model is not regular in it. {advice}"
        )
    transform = select_transform(solution, quantity, link, value, error)
    return transform, transform.forward(value), error * transform.derivative(value)


def select_transform(solution: Solution, quantity: Quantity, link: str, value: Array, error: Array) -> LinkTransform:
    """Return the transform for `link`, or raise DataError if the estimate `value` is outside its domain."""
    if link == "natural" and (transform := _build_natural_transform(solution, quantity)):
        return transform
    bounds = Range(*(_LINK_RANGES.get(link, quantity.bounds)))
    if len(value) == 1 and math.isfinite(error.item()) and not bounds.contains(value.item()):
        raise DataError(f"The {link} link needs an estimate in {bounds}, but {quantity.label} is {value[0]:g}.")
    return build_link_transform(bounds)


def apply_asymmetry(distances: Array, asymmetry: Numeric) -> Array:
    """Return signed `distances` from an estimate, longer by abs(`asymmetry`) times their square on its sign's side."""
    result: Array = distances * (1 + np.maximum(asymmetry * distances, 0.0))
    return result


def remove_asymmetry(distances: Array, asymmetry: Numeric) -> Array:
    """Invert `apply_asymmetry`."""
    result: Array = distances / (0.5 + np.sqrt(0.25 + np.clip(np.nan_to_num(asymmetry * distances), 0.0, None)))
    return result


class StudentizedEstimate(NamedTuple):
    """An estimate and its standard error on the scale of `transform`. Without `df`, their ratio is normal."""

    transform: LinkTransform
    center: Array
    error: Array
    """(groups,), or (2, groups) if it differs below and above the estimate."""
    df: Array | None
    asymmetry: Numeric = 0.0
    """On the side of its sign, a limit at t standard errors moves outward by abs(asymmetry) * t² more."""

    def compute_limits(self, request: InferenceOptions) -> Array:
        """Return the lower and upper limits on the target's own scale: (2, groups)."""
        if self.df is None:
            multipliers = LIMIT_SIGNS * request.normal_critical_value
        else:
            multipliers = -LIMIT_SIGNS * get_scipy_special().stdtrit(self.df, request.tail_probability)
            multipliers = apply_asymmetry(multipliers, self.asymmetry)
        return np.array([*map(self.transform.inverse, self.center + multipliers * self.error)])

    def compute_test(self, value: Numeric, request: InferenceOptions) -> Array:
        """Return the statistic and the p-value for the null hypothesis that the target is `value`: (2, groups)."""
        difference = self.center - self.transform.forward(np.float64(value))
        error = np.where(difference > 0, *self.error) if self.error.ndim > 1 else self.error
        statistic = difference / error
        if self.df is None:
            return request.compute_normal_test(statistic)
        if any_true(is_unbounded := np.isinf(error)):
            statistic = np.where(is_unbounded, 0.0, statistic)
        statistic = -remove_asymmetry(-statistic, self.asymmetry)
        tails = (get_scipy_special().stdtr(self.df, side * statistic) for side in (-1, 1))
        return np.array([statistic, request.select_pvalue(*tails)])


class WaldMethod(InferenceMethod):
    """The limits and the test of `studentize_estimate`, on `default_link` unless the request has a link."""

    name = "wald"

    def __init__(self, default_link: str) -> None:
        self.default_link = default_link

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        return self.find_regularity_obstacle(solution, quantity) if solution.df is None else None

    def find_valid_groups(self, solution: Solution, quantities: Sequence[Quantity]) -> Numeric:
        return solution.df is not None or super().find_valid_groups(solution, quantities)

    def studentize_estimate(
        self, solution: Solution, quantity: Quantity, request: InferenceOptions
    ) -> StudentizedEstimate:
        """Return the estimate with the standard error and the degrees of freedom of the fit's covariance."""
        link = request.link or self.default_link
        return StudentizedEstimate(*_transform_estimate(solution, quantity, request, link), solution.df)

    def compute_limits(self, solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
        estimates = (self.studentize_estimate(solution, quantity, request) for quantity in quantities)
        return np.array([estimate.compute_limits(request) for estimate in estimates])

    def compute_test(self, solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
        return self.studentize_estimate(solution, quantity, request).compute_test(value, request)


WALD = WaldMethod("identity")
WALD_ON_LINK = WaldMethod("range")
"""Keeps the limits inside the target's range."""


def has_sandwich_covariance(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> bool:
    """Return whether the fit has a sandwich covariance, with which no likelihood-based method is valid."""
    return solution.df is not None
