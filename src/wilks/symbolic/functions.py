"""The primitive functions of expressions, each with its derivative rules. `FUNCTIONS` is the parser's allow-list."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from wilks.numerics import special
from wilks.numerics.special import LOG_SQRT_2PI
from wilks.symbolic.graph import (
    ONE,
    ZERO,
    Call,
    Expr,
    Function,
    Number,
    Operand,
    Sum,
    as_expr,
    build_product,
    get_factors,
    sum_expressions,
)

Rule = Callable[..., Any]
FUNCTIONS: dict[str, Callable[..., Expr]] = {}
_PRIMITIVES: dict[str, Primitive] = {}


@dataclass(eq=False)
class Primitive(Function):
    """A function defined by rules. `implementation` is a callable, or a name in `scipy.special` (imported lazily).

    A primitive whose name starts with an underscore is internal, and the parser does not accept it.
    """

    name: str
    implementation: Rule | str
    partials: tuple[Rule, ...]
    rewrite_rule: Rule | None = None
    complement_rule: Rule | None = None
    log_rule: Rule | None = None
    definition: Rule | None = None
    """The same function in terms of standard ones, for conversion to SymPy."""
    cost: float = 10

    def __post_init__(self) -> None:
        self.arity = len(self.partials)
        _PRIMITIVES[self.name] = self
        if not self.name.startswith("_"):
            FUNCTIONS[self.name] = self

    def get_implementation(self) -> Rule:
        if isinstance(self.implementation, str):
            return cast(Rule, getattr(special.get_scipy_special(), self.implementation))
        return self.implementation

    def compute_value(self, *values: Any) -> Any:
        return self.get_implementation()(*values)

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        derivative: Operand = self.partials[index](*arguments)
        return derivative

    def simplify_call(self, *arguments: Expr) -> Expr | None:
        return self.rewrite_rule(*arguments) if self.rewrite_rule else None

    def build_complement(self, *arguments: Expr) -> Expr | None:
        return self.complement_rule(*arguments) if self.complement_rule else None

    def build_logarithm(self, *arguments: Expr) -> Expr | None:
        return self.log_rule(*arguments) if self.log_rule else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_primitive, (self.name,)


def _get_primitive(name: str) -> Primitive:
    return _PRIMITIVES[name]


class _Where(Primitive):
    def apply_chain_rule(self, arguments: tuple[Expr, ...], derivatives: list[Expr]) -> Expr:
        # Selecting among the derivatives keeps a NaN in the unused branch out of the result.
        return self(arguments[0], derivatives[1], derivatives[2])


def zero_derivative(*_: Expr) -> Expr:
    """Return 0: the derivative of a step function, or with respect to an argument that is a precomputed value."""
    return ZERO


def _split_log(argument: Expr) -> Expr | None:
    """Extract the factors that have a logarithm rule, as in log(x * exp(t)) = log(x) + t."""
    log_terms, other_factors = [], []
    for base, exponent in get_factors(argument):
        if isinstance(base, Call) and (logarithm := base.function.build_logarithm(*base.children)):
            log_terms.append(exponent * logarithm)
        else:
            other_factors.append((base, exponent))
    return sum_expressions(log_terms) + log(build_product(other_factors)) if log_terms else None


def _rewrite_log1p(argument: Expr) -> Expr | None:
    return None if isinstance(1 + argument, Sum) else log(1 + argument)


def _simplify_where(condition: Expr, if_true: Expr, if_false: Expr) -> Expr | None:
    if isinstance(condition, Number):
        return if_true if condition.value else if_false
    return if_true if if_true is if_false else None


def _rewrite_log1mexp(argument: Expr) -> Expr | None:
    """Rewrite log1mexp(-exp(x)), a Gumbel or Weibull tail, so that it stays finite where exp(x) underflows."""
    inner = -argument
    if isinstance(inner, Call) and inner.function is exp:
        return _log1mexp_exp(*inner.children, _clipped_exp(*inner.children))
    return None


exp: Primitive = Primitive("exp", np.exp, (lambda x: exp(x),), log_rule=lambda x: x)
log: Primitive = Primitive("log", np.log, (lambda x: 1 / x,), rewrite_rule=_split_log)
log1p = Primitive("log1p", np.log1p, (lambda x: 1 / (1 + x),), rewrite_rule=_rewrite_log1p)
expm1 = Primitive("expm1", np.expm1, (exp,), definition=lambda x: exp(x) - 1)
sin: Primitive = Primitive("sin", np.sin, (lambda x: cos(x),))
cos: Primitive = Primitive("cos", np.cos, (lambda x: -sin(x),))
tan: Primitive = Primitive("tan", np.tan, (lambda x: 1 + tan(x) ** 2,))
arctan = Primitive("arctan", np.arctan, (lambda x: 1 / (1 + x**2),))
arctan2 = Primitive("arctan2", np.arctan2, (lambda y, x: x / (x**2 + y**2), lambda y, x: -y / (x**2 + y**2)))
arcsin = Primitive("arcsin", np.arcsin, (lambda x: (1 - x**2) ** -0.5,))
sinh: Primitive = Primitive("sinh", np.sinh, (lambda x: cosh(x),))
cosh: Primitive = Primitive("cosh", np.cosh, (sinh,))
tanh: Primitive = Primitive("tanh", np.tanh, (lambda x: 1 - tanh(x) ** 2,))
arcsinh = Primitive("arcsinh", np.arcsinh, (lambda x: (1 + x**2) ** -0.5,))
arctanh = Primitive("arctanh", np.arctanh, (lambda x: 1 / (1 - x**2),))

sign = Primitive("sign", np.sign, (zero_derivative,))
floor = Primitive("floor", np.floor, (zero_derivative,))
absolute = Primitive("abs", np.abs, (sign,))
less = Primitive("less", special.less, (zero_derivative, zero_derivative))
equal = Primitive("_equal", lambda a, b: np.equal(a, b) * 1.0, (zero_derivative, zero_derivative))
where = _Where(
    "where", special.where, (zero_derivative, zero_derivative, zero_derivative), rewrite_rule=_simplify_where
)

expit: Primitive = Primitive(
    "expit",
    special.expit,
    (lambda x: expit(x) * expit(-x),),
    complement_rule=lambda x: expit(-x),
    log_rule=lambda x: -softplus(-x),
    definition=lambda x: 1 / (1 + exp(-x)),
)
softplus: Primitive = Primitive(
    "softplus",
    special.softplus,
    # This equals expit(x), at a third of the cost when softplus(x) is already computed.
    (lambda x: -expm1(-softplus(x)),),
    definition=lambda x: log(1 + exp(x)),
)
logaddexp = Primitive(
    "logaddexp",
    special.logaddexp,
    (lambda a, b: expit(a - b), lambda a, b: expit(b - a)),
    definition=lambda a, b: log(exp(a) + exp(b)),
)
"""A primitive, because a + softplus(b - a) loses b to rounding where a is very negative."""
log1mexp = Primitive(
    "log1mexp",
    special.log1mexp,
    (lambda x: -_odds(x),),
    rewrite_rule=_rewrite_log1mexp,
    definition=lambda x: log(1 - exp(x)),
)
_odds: Primitive = Primitive(
    "_odds", lambda x: 1 / np.expm1(-x), (lambda x: _odds(x) * (1 + _odds(x)),), definition=lambda x: 1 / expm1(-x)
)
_log1mexp_exp = Primitive(
    "_log1mexp_exp",
    special.log1mexp_exp,
    (lambda x, inner: _log1mexp_exp_derivative(x, inner), zero_derivative),
    definition=lambda _, inner: log(1 - exp(-inner)),
)
_log1mexp_exp_derivative: Primitive = Primitive(
    "_log1mexp_exp_derivative",
    lambda _, inner: inner / np.expm1(inner),
    (
        lambda x, inner: _log1mexp_exp_derivative(x, inner) * (1 - _log1mexp_exp_derivative(x, inner) - inner),
        zero_derivative,
    ),
    definition=lambda _, inner: inner / expm1(inner),
)
_clipped_exp: Primitive = Primitive("_clipped_exp", special.clipped_exp, (lambda x: _clipped_exp(x),), definition=exp)

undefined: Primitive = Primitive("undefined", lambda x: x * math.nan, (lambda x: undefined(x),))
"""NaN, for a moment that does not exist."""

erf = Primitive("erf", "erf", (lambda x: 2 / math.sqrt(math.pi) * exp(-(x**2)),))
ndtr: Primitive = Primitive(
    "ndtr",
    "ndtr",
    (lambda x: exp(-(x**2) / 2 - LOG_SQRT_2PI),),
    complement_rule=lambda x: ndtr(-x),
    log_rule=lambda x: log_ndtr(x),
    definition=lambda x: (1 + erf(x / math.sqrt(2))) / 2,
)
log_ndtr: Primitive = Primitive(
    "log_ndtr", "log_ndtr", (lambda x: mills(x),), definition=lambda x: log(1 + erf(x / 2**0.5)) - log(2)
)
mills: Primitive = Primitive(
    "mills",
    special.inverse_mills_ratio,
    (lambda x: -mills(x) * _mills_remainder(x, mills(x)),),
    definition=lambda x: exp(-(x**2) / 2) / math.sqrt(2 * math.pi) / ndtr(x),
)
"""The inverse Mills ratio φ(x) / Φ(x)."""
_mills_remainder: Primitive = Primitive(
    "_mills_remainder",
    special.inverse_mills_remainder,
    (lambda x, ratio: 1 - ratio * _mills_remainder(x, ratio), zero_derivative),
    definition=lambda x, ratio: x + ratio,
)
ndtri: Primitive = Primitive("ndtri", "ndtri", (lambda q: exp(ndtri(q) ** 2 / 2 + LOG_SQRT_2PI),))

polygamma: Primitive = Primitive("polygamma", special.polygamma, (zero_derivative, lambda k, x: polygamma(k + 1, x)))
lgamma = Primitive("lgamma", "gammaln", (lambda x: polygamma(0, x),))
stirling_derivative: Primitive = Primitive(
    "_stirling_derivative",
    special.stirling_derivative,
    (zero_derivative, lambda k, x: stirling_derivative(k + 1, x)),
)
"""The k-th derivative of log Γ(x) minus Stirling's approximation, (x - 1/2) log x - x + log(2π)/2."""

logmxp1 = Primitive("logmxp1", special.logmxp1, (lambda x: (1 - x) / x,), definition=lambda x: log(x) - x + 1)
"""log x - (x - 1), which is small near 1."""

deviance = Primitive(
    "deviance",
    special.deviance,
    (lambda x, mean: log(x / mean), lambda x, mean: (mean - x) / mean),
    definition=lambda x, mean: x * log(x) - x * log(mean) + mean - x,
)
"""x log(x / mean) + mean - x: half the Poisson deviance, which stays small for large counts."""

log_factorial_remainder = Primitive(
    "log_factorial_remainder",
    special.log_factorial_remainder,
    (lambda x: polygamma(0, x + 1) - log(x),),
    definition=lambda x: lgamma(x + 1) - x * log(x) + x,
)
"""log x! - (x log x - x)."""


def power(base: Operand, exponent: Operand) -> Expr:
    """Return base ** exponent, as exp(exponent * log(base)) unless the exponent is constant."""
    exponent = as_expr(exponent)
    return as_expr(base) ** exponent.value if isinstance(exponent, Number) else exp(exponent * log(base))


FUNCTIONS.update(
    sqrt=lambda x: x**0.5,
    pow=power,
    log2=lambda x: log(x) / math.log(2),
    log10=lambda x: log(x) / math.log(10),
    logit=lambda p: log(p) - log(1 - p),
    xlogy=lambda x, y: where(x, x * log(y), 0),
    arccos=lambda x: math.pi / 2 - arcsin(x),
    erfc=lambda x: 2 * ndtr(-math.sqrt(2) * x),
    gamma=lambda x: exp(lgamma(x)),
    gammaln=lgamma,
    loggamma=lgamma,
    digamma=lambda x: polygamma(ZERO, x),
    trigamma=lambda x: polygamma(ONE, x),
    betaln=lambda a, b: lgamma(a) + lgamma(b) - lgamma(a + b),
    stirling=lambda x: stirling_derivative(ZERO, x),
    minimum=lambda a, b: where(less(a, b), a, b),
    maximum=lambda a, b: where(less(a, b), b, a),
)
