"""Primitives for distribution functions and quantiles that have no closed form.

Each distribution is represented by its log odds, a function of its shapes and a value. Both tails follow from it, and
so do the derivatives of the quantile, by implicit differentiation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import chain

import numpy as np

from wilks.numerics import incomplete, special
from wilks.numerics.arrays import Numeric
from wilks.numerics.beta_derivatives import compute_beta_shape_derivatives
from wilks.numerics.special import LOG_SQRT_2PI
from wilks.symbolic.finite_differences import RELATIVE_STEP, build_stencil, differentiate_rule
from wilks.symbolic.functions import FUNCTIONS, Primitive, Rule, exp, log, log1p, logmxp1, softplus
from wilks.symbolic.graph import Expr, Function, Operand, as_expr

_DISTRIBUTIONS: dict[str, DistributionPrimitives] = {}

Orders = tuple[int, ...]
_LINE_POINT_COUNT = 4
"""The points that a first or a mixed second derivative adds to those already evaluated."""
_MIN_SCANNED_SIZE, _MAX_DISTINCT_FRACTION = 200, 0.8
"""Finding the runs of equal arguments pays for more values than the first, if at most the second are distinct."""


def _evaluate_once_per_run(function: Rule, *arguments: Numeric) -> Numeric:
    """Return an elementwise `function`, evaluated once for each run of equal arguments. It may add leading axes.

    The quadrature nodes of a truncated row, and the copies of a counted one, all repeat its parameters and limits.
    """
    if all(isinstance(argument, float) for argument in arguments):
        return function(*arguments)
    if (broadcast := np.broadcast(*arguments)).size < _MIN_SCANNED_SIZE:
        return function(*arguments)
    flat = np.reshape(np.broadcast_arrays(*arguments), (len(arguments), -1))
    is_first = np.append(True, (flat[:, 1:] != flat[:, :-1]).any(0))
    if np.count_nonzero(is_first) > _MAX_DISTINCT_FRACTION * broadcast.size:
        return function(*arguments)
    results = function(*flat[:, is_first])
    return results[..., is_first.cumsum() - 1].reshape(*results.shape[:-1], *broadcast.shape)


class DistributionPrimitives:
    """The primitives of one distribution. `log_odds` and `quantile` are numerical; `log_density` is symbolic.

    A shape derivative of the log odds is a finite difference, unless `integrals` lists its orders.
    """

    def __init__(
        self,
        name: str,
        shape_count: int,
        log_odds: Rule,
        quantile: Rule | str,
        log_density: Rule,
        cost: float = 500,
        integrals: ShapeIntegrals | None = None,
    ) -> None:
        self.name, self.shape_count, self.log_density, self.integrals = name, shape_count, log_density, integrals
        self.get_derivative_function: Callable[[Orders], Function] = cache(self._build_derivative_function)
        shape_partials = [partial(self.build_shape_derivative, (0,) * shape_count, i) for i in range(shape_count)]
        self.log_odds = Primitive(
            f"_{name}_log_odds",
            partial(_evaluate_once_per_run, log_odds),
            (*shape_partials, self.build_value_derivative),
        )
        self.log_odds.cost, self.get_stencil_line = cost, cache(partial(_StencilLine, log_odds))
        quantile_partials = tuple(partial(self._build_quantile_derivative, i) for i in range(shape_count + 1))
        self.quantile = Primitive(f"_{name}_quantile", quantile, quantile_partials)
        self.quantile.cost = 3 * cost
        _DISTRIBUTIONS[name] = self

    def _build_derivative_function(self, orders: Orders) -> Function:
        is_integrated = self.integrals is not None and orders in self.integrals.orders
        return (_IntegratedDerivative if is_integrated else _DifferencedDerivative)(self, orders)

    def build_log_cdf(self, *arguments: Operand) -> Expr:
        return -softplus(-self.log_odds(*arguments))

    def build_log_survival(self, *arguments: Operand) -> Expr:
        return -softplus(self.log_odds(*arguments))

    def build_value_derivative(self, *arguments: Expr) -> Expr:
        """Return the derivative of the log odds with respect to the value, f / (F (1 - F))."""
        return exp(self.log_density(*arguments) - self.build_log_cdf(*arguments) - self.build_log_survival(*arguments))

    def build_shape_derivative(self, orders: Orders, index: int, *arguments: Expr) -> Expr:
        """Differentiate once more in shape `index`."""
        orders = (*orders[:index], orders[index] + 1, *orders[index + 1 :])
        return self.get_derivative_function(orders)(*arguments, self.log_odds(*arguments))

    def _build_quantile_derivative(self, index: int, *arguments: Expr) -> Expr:
        """Return the quantile's partial derivative in argument `index`, by implicit differentiation."""
        *shapes, q = arguments
        point = (*shapes, self.quantile(*arguments))
        reciprocal_density = exp(-self.log_density(*point))
        if index == self.shape_count:
            return reciprocal_density
        return -q * (1 - q) * reciprocal_density * self.log_odds.build_partial(index, *point)


class _StencilLine:
    """The log odds at several `offsets` of the shapes, on the first axis. One call has a quarter of the overhead."""

    returns_array = True

    def __init__(self, log_odds: Rule, offsets: tuple[Orders, ...]) -> None:
        self.log_odds, self.factors = log_odds, 1 + RELATIVE_STEP * np.array(offsets).T

    def __call__(self, *values: Numeric) -> Numeric:
        return _evaluate_once_per_run(self._evaluate_offsets, *values)

    def _evaluate_offsets(self, *values: Numeric) -> Numeric:
        *shapes, value, center = values
        factors = self.factors.reshape(self.factors.shape + (1,) * np.ndim(center))
        return self.log_odds(*(shape * factor for shape, factor in zip(shapes, factors, strict=True)), value)


class ShapeIntegrals:
    """The derivatives of these `orders`, on the first axis, from one call of `function` that takes `cost`."""

    returns_array = True

    def __init__(self, function: Rule, orders: tuple[Orders, ...], cost: float) -> None:
        self.function, self.orders, self.cost = function, orders, cost

    def __call__(self, *values: Numeric) -> Numeric:
        return _evaluate_once_per_run(self.function, *values)


class _ShapeDerivative(Function):
    """A shape derivative of the log odds. Its arguments are the shapes, the value, and the log odds there."""

    def __init__(self, distribution: DistributionPrimitives, orders: Orders) -> None:
        self.distribution, self.orders, self.arity = distribution, orders, distribution.shape_count + 2
        self.name = f"{distribution.log_odds.name}_d{'_'.join(map(str, orders))}"

    def compute_value(self, *values: Numeric) -> Numeric:
        return self.get_implementation()(*values, *(subroutine(*values) for subroutine in self.subroutines))

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        distribution = self.distribution
        distribution_arguments = arguments[: distribution.shape_count + 1]
        if index < distribution.shape_count:
            return distribution.build_shape_derivative(self.orders, index, *distribution_arguments)
        if index > distribution.shape_count:
            return 0.0
        indices = [shape for shape, order in enumerate(self.orders) for _ in range(order)]
        return differentiate_rule(distribution.build_value_derivative, indices, distribution_arguments)

    def __reduce__(self) -> tuple[Rule, tuple[str, Orders]]:
        return _restore_shape_derivative, (self.distribution.name, self.orders)


class _IntegratedDerivative(_ShapeDerivative):
    """One of the distribution's `integrals`."""

    def __init__(self, distribution: DistributionPrimitives, orders: Orders) -> None:
        super().__init__(distribution, orders)
        integrals = distribution.integrals
        assert integrals is not None
        self.subroutines, self.index = (integrals,), integrals.orders.index(orders)
        self.cost = integrals.cost if self.index == 0 else 1

    def get_implementation(self) -> Rule:
        return self._select_integral

    def _select_integral(self, *values: Numeric) -> Numeric:
        return values[-1][self.index]


class _DifferencedDerivative(_ShapeDerivative):
    """A finite difference of the log odds."""

    def __init__(self, distribution: DistributionPrimitives, orders: Orders) -> None:
        super().__init__(distribution, orders)
        stencil = build_stencil(orders)
        self.center_weight = stencil.get((0,) * len(orders), 0.0)
        # The points are grouped by the shapes that they perturb, so that derivatives of orders 1 and 2 share them.
        lines: dict[tuple[bool, ...], list[Orders]] = {}
        for offsets in sorted(filter(any, stencil)):
            lines.setdefault(tuple(map(bool, offsets)), []).append(offsets)
        self.subroutines = tuple(distribution.get_stencil_line(tuple(line)) for line in lines.values())
        self.weights = [stencil[offsets] for line in lines.values() for offsets in line]
        is_shared = max(orders) == sum(orders) == 2
        self.cost = len(self.weights) + (0 if is_shared else _LINE_POINT_COUNT * distribution.log_odds.cost)

    def get_implementation(self) -> Rule:
        return self._combine_samples

    def _combine_samples(self, *values: Numeric) -> Numeric:
        """Return the finite difference, given the arguments and then the result of each subroutine."""
        samples = chain.from_iterable(values[self.arity :])
        total = sum(weight * sample for weight, sample in zip(self.weights, samples, strict=True))
        steps = math.prod((RELATIVE_STEP * shape) ** k for shape, k in zip(values, self.orders, strict=False) if k)
        return (total + self.center_weight * values[self.arity - 1] if self.center_weight else total) / steps


def _restore_shape_derivative(name: str, orders: Orders) -> Function:
    return _DISTRIBUTIONS[name].get_derivative_function(orders)


stirling = FUNCTIONS["stirling"]


def _build_gamma_log_density(a: Expr, ratio: Expr) -> Expr:
    return a * logmxp1(ratio) - log(ratio) + log(a) / 2 - LOG_SQRT_2PI - stirling(a)


def _compute_beta_exponent(a: Numeric, b: Numeric, ratio: Numeric, log_term: Rule = special.logmxp1) -> Numeric:
    complement_ratio = (a + b) / (ratio * a + b)
    return a * log_term(ratio * complement_ratio) + b * log_term(complement_ratio)


_beta_exponent = Primitive(
    "_beta_exponent",
    _compute_beta_exponent,
    (
        lambda a, b, ratio: logmxp1(ratio * (a + b) / (ratio * a + b)),
        lambda a, b, ratio: logmxp1((a + b) / (ratio * a + b)),
        lambda a, b, ratio: (1 / ratio - 1) / (ratio / b + 1 / a),
    ),
    definition=partial(_compute_beta_exponent, log_term=logmxp1),
)
"""The chain rule would give derivatives whose rounding error grows with a shape, as toward the Poisson limit."""


def _build_beta_log_density(a: Expr, b: Expr, ratio: Expr) -> Expr:
    shape_sum = a + b
    constant = log(a * b / shape_sum) / 2 - LOG_SQRT_2PI + stirling(shape_sum) - stirling(a) - stirling(b)
    return _beta_exponent(a, b, ratio) - log(ratio) + constant


def t_log_density(df: Expr, z: Expr) -> Expr:
    """Return the t log-density, with its constant in Stirling remainders so that it is stable as df grows."""
    constant = (df * log1p(1 / df) - 1) / 2 + stirling((df + 1) / 2) - stirling(df / 2) - LOG_SQRT_2PI
    return constant - (df + 1) / 2 * log1p(z**2 / df)


GAMMA = DistributionPrimitives(
    "gamma", 1, incomplete.compute_gamma_log_odds, incomplete.compute_gamma_quantile, _build_gamma_log_density
)
BETA = DistributionPrimitives(
    "beta",
    2,
    incomplete.compute_beta_log_odds,
    incomplete.compute_beta_quantile,
    _build_beta_log_density,
    cost=1000,
    integrals=ShapeIntegrals(compute_beta_shape_derivatives, ((1, 0), (0, 1), (2, 0), (1, 1), (0, 2)), cost=2500),
)
STUDENT_T = DistributionPrimitives("t", 1, incomplete.compute_t_log_odds, "stdtrit", t_log_density)

FUNCTIONS.update(
    log_gammainc=lambda a, x: GAMMA.build_log_cdf(a, as_expr(x) / a),
    log_gammaincc=lambda a, x: GAMMA.build_log_survival(a, as_expr(x) / a),
    gammaincinv=lambda a, q: a * GAMMA.quantile(a, q),
    log_betainc=lambda a, b, x: BETA.build_log_cdf(a, b, as_expr(x) / (1 - x) * b / a),
    log_betaincc=lambda a, b, x: BETA.build_log_survival(a, b, as_expr(x) / (1 - x) * b / a),
    # The log odds of betainc(a, b, x) where x / (1 - x) is ratio * a / b.
    beta_log_odds=lambda a, b, ratio: BETA.log_odds(a, b, ratio),
    betaincinv=lambda a, b, q: 1 / (1 + b / (a * BETA.quantile(a, b, q))),
    t_log_density=t_log_density,
    log_stdtr=lambda df, z: STUDENT_T.build_log_cdf(df, z),
    log_stdtrc=lambda df, z: STUDENT_T.build_log_survival(df, z),
    stdtrit=lambda df, q: STUDENT_T.quantile(df, q),
)
