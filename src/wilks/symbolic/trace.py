"""Convert a NumPy function to an expression by tracing it."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from wilks.numerics.tracer import Tape, Tracer, UntraceableError
from wilks.symbolic.functions import FUNCTIONS, exp, less, lgamma, log, log1p, power, where
from wilks.symbolic.graph import Expr, make_number, make_symbol
from wilks.symbolic.parse import COMPARISONS


def _convert_to_indicator(value: Expr) -> Expr:
    return where(value, 1, 0)


_SAME_NAME_FUNCTIONS = (
    "exp log log1p expm1 log2 log10 sqrt sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arctanh sign "
    "floor minimum maximum logaddexp expit logit erf erfc ndtr log_ndtr ndtri gamma gammaln loggamma betaln exprel "
    "gammaincinv betaincinv"
)
_RULES: dict[str, Callable[..., Expr]] = {
    **{name: FUNCTIONS[name] for name in _SAME_NAME_FUNCTIONS.split()},
    **dict(
        zip(("less", "greater", "less_equal", "greater_equal", "equal", "not_equal"), COMPARISONS.values(), strict=True)
    ),
    **dict.fromkeys(("power", "float_power"), power),
    **dict.fromkeys(("absolute", "fabs"), FUNCTIONS["abs"]),
    **dict.fromkeys(("logical_and", "bitwise_and"), lambda a, b: _convert_to_indicator(a) * _convert_to_indicator(b)),
    **dict.fromkeys(
        ("logical_or", "bitwise_or"),
        lambda a, b: _convert_to_indicator(_convert_to_indicator(a) + _convert_to_indicator(b)),
    ),
    **dict.fromkeys(("logical_not", "invert"), lambda a: where(a, 0, 1)),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    **dict.fromkeys(("positive", "any", "all"), lambda a: a),
    "square": lambda a: a**2,
    "reciprocal": lambda a: 1 / a,
    "hypot": lambda a, b: (a**2 + b**2) ** 0.5,
    "exp2": lambda a: exp(a * math.log(2)),
    "ceil": lambda a: -FUNCTIONS["floor"](-a),
    "psi": FUNCTIONS["digamma"],
    "beta": lambda a, b: exp(FUNCTIONS["betaln"](a, b)),
    "binom": lambda n, k: exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)),
    "log_expit": lambda a: log(FUNCTIONS["expit"](a)),
    # 0 * log(0) needs a guard only if a and b share a symbol; the unguarded product keeps the density separable.
    "xlogy": lambda a, b: where(a, a * log(b), 0) if a.free_names & b.free_names else a * log(b),
    "xlog1py": lambda a, b: where(a, a * log1p(b), 0) if a.free_names & b.free_names else a * log1p(b),
    "powm1": lambda a, b: FUNCTIONS["expm1"](b * log(a)),
    "gammainc": lambda a, x: exp(FUNCTIONS["log_gammainc"](a, x)),
    "gammaincc": lambda a, x: exp(FUNCTIONS["log_gammaincc"](a, x)),
    "betainc": lambda a, b, x: exp(FUNCTIONS["log_betainc"](a, b, x)),
    "i0": lambda a: exp(FUNCTIONS["log_i0e"](a) + a),
    "i0e": lambda a: exp(FUNCTIONS["log_i0e"](a)),
    "cosm1": lambda a: -2 * FUNCTIONS["sin"](a / 2) ** 2,
    "stdtr": lambda df, t: exp(FUNCTIONS["log_stdtr"](df, t)),
    "heaviside": lambda a, at_zero: less(0, a) + where(a, 0, at_zero),
    "where": where,
    "clip": lambda a, lower, upper: FUNCTIONS["minimum"](FUNCTIONS["maximum"](a, lower), upper),
    "ones_like": lambda a: make_number(1),
    "zeros_like": lambda a: make_number(0),
    "full_like": lambda a, fill: fill,
}


_MAX_BRANCHES = 24
"""Each execution path needs one call of the function, and a loop on a traced condition has infinitely many."""


class _BranchingTape(Tape):
    """The tape of one execution path, which follows `forced_branches` and then takes every true branch."""

    def __init__(self, forced_branches: tuple[bool, ...]) -> None:
        super().__init__(_RULES)
        self.forced_branches = forced_branches
        self.taken_branches: dict[str, bool] = {}

    def choose_branch(self, condition: Tracer) -> bool:
        depth = len(self.taken_branches)
        if depth > _MAX_BRANCHES:
            self.invalidate(f"it has more than {_MAX_BRANCHES} branches")
        branch = depth >= len(self.forced_branches) or self.forced_branches[depth]
        return self.taken_branches.setdefault(condition._name, branch)


def trace_function(function: Callable[..., Any], names: Sequence[str]) -> Expr:
    """Return the expression that `function` computes from the positional arguments `names`, over all branches."""
    path_counter = itertools.count()

    def trace_path(forced_branches: tuple[bool, ...]) -> Expr:
        tape = _BranchingTape(forced_branches)
        if next(path_counter) > _MAX_BRANCHES:
            tape.invalidate(f"it has more than {_MAX_BRANCHES} branches")
        try:
            output = tape.convert_operand(function(*(Tracer(tape, name) for name in names)))
        except Exception as error:
            # A branch may reject values outside the model. Any other error is raised again on floats.
            output = math.nan
            if not (tape.taken_branches and isinstance(error, ValueError | ArithmeticError | AssertionError)):
                tape.failure_reason = tape.failure_reason or f"it raised {type(error).__name__}"
        if tape.failure_reason:
            raise UntraceableError(tape.failure_reason)
        variables: dict[str, Expr] = {name: make_symbol(name) for name in names}
        try:
            tape.replay(variables, make_number, lambda function, *operands: _RULES[function.__name__](*operands))
        except TypeError as error:
            raise UntraceableError("it calls a NumPy function with unsupported arguments") from error
        result = variables[output] if isinstance(output, str) else make_number(output)
        branches = tuple(tape.taken_branches.values())
        for depth, condition in reversed(list(enumerate(tape.taken_branches))[len(forced_branches) :]):
            result = where(variables[condition], result, trace_path((*branches[:depth], False)))
        return result

    return trace_path(())
