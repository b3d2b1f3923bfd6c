"""`Density`: the immutable declaration of a family, which every algorithm in this package reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias, TypeVar

from wilks.errors import DataError, format_list
from wilks.families.ranges import Range, parse_parameter_values
from wilks.numerics.arrays import Numeric, lazy_property
from wilks.numerics.frozen_dict import FrozenDict
from wilks.symbolic.graph import Expr, Number, traverse_graph

Values: TypeAlias = Mapping[str, Numeric]
Bounds: TypeAlias = tuple[float, float]
CensoringLimits: TypeAlias = tuple[str | None, str | None]
"""The columns that hold a censored row's lower and upper limit. None is an infinite limit."""
_Result = TypeVar("_Result")

LEVEL = "@level"
"""The symbol for the probability in a quantile formula, whose text calls it `q`, or `level` if q is a parameter."""

CAUSE = "cause"
"""The data column of each failure's cause among competing risks, counted from 1. It is 0 where unknown or censored."""

_DERIVED_ATTRIBUTES = frozenset({"parameters", "support_parameters", "kinks"})
"""Cached attributes that a copy with other fields must recompute."""
_GOLDEN_RATIO_FRACTION = 0.6180339887
"""Its multiples modulo 1 are evenly spread, and none is a round number."""


class KnownColumn(NamedTuple):
    """A real quantity that is known in each row: a covariate, or a parameter that is fixed by row."""

    name: str
    column_name: str
    """Its name in the user's table."""
    bounds: Range


class NonlinearPredictor(NamedTuple):
    """The formula that replaces `parameter` of a base family."""

    parameter: str
    formula: Expr
    inverse_link: Expr
    """`parameter` in terms of the value of `formula`."""
    start: Mapping[str, float]
    """The starting value of each coefficient."""
    covariates: tuple[str, ...]
    """The symbols of the known columns in `formula`."""
    response_expression: str | None
    """The response, if it is an expression and not a column."""


class Density:
    """A log-density with its parameter ranges and support."""

    name: str
    log_density: Expr
    ranges: Mapping[str, Range]
    """The range of every parameter, including the fixed ones."""
    support: tuple[Expr, Expr]
    discrete: bool
    columns: tuple[str, ...]
    """The names of the data in one observation: x, then any known quantity such as the number of trials."""
    is_circular: bool
    """Whether x is an angle."""
    fixed_parameters: Mapping[str, float] = FrozenDict()
    known_columns: Mapping[str, KnownColumn] = FrozenDict()
    """Those of `columns` that replace parameters of a base family, directly or through `predictor`."""
    predictor: NonlinearPredictor | None = None
    atom: tuple[float, Expr] | None = None
    """The location and the probability of a point mass that sums or integrals over the support would miss."""
    mixture_terms: tuple[tuple[Expr, Self], ...] = ()
    """The log-weight and the family of each term, if the distribution apart from `atom` is a weighted sum."""
    has_components: bool = False
    """Whether this is a `ComponentFamily`: a mixture, or competing risks."""
    level_codes: Mapping[Any, int] = FrozenDict()
    """The value of x for each level, in order, if the observations are labels."""
    _cache: dict[Hashable, Any]
    """Results that depend only on the density, shared with the copies that `fix` returns."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields, _cache={})

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise AttributeError(f"A family is immutable, so {name} cannot be changed. Use fix() or reparametrize().")

    __delattr__ = __setattr__

    def _replace(self, **fields: Any) -> Self:
        """Return a copy with `fields` replaced. It shares the cache, so its density must be the same."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update({k: v for k, v in vars(self).items() if k not in _DERIVED_ATTRIBUTES}, **fields)
        return duplicate

    def get_cached(self, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        """Return the result of `compute`, computed once for each `key` and shared by families of the same density."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def infer_levels(self, names: Iterable[str], link: str | None, has_covariates: bool) -> Self:
        """Return the family with the levels that these parameter `names` imply, if it has unknown levels."""
        return self

    def has_same_density(self, other: Density) -> bool:
        """Return whether `other` is this family, apart from which parameters are fixed."""
        return self._cache is other._cache

    @lazy_property
    def parameters(self) -> dict[str, Bounds]:
        """The open range of each free parameter, by name."""
        return FrozenDict({k: (r.lower, r.upper) for k, r in self.ranges.items() if k not in self.fixed_parameters})

    @lazy_property
    def support_parameters(self) -> frozenset[str]:
        """The free parameters on which an endpoint of the support depends."""
        return (self.support[0].free_names | self.support[1].free_names).intersection(self.parameters)

    @property
    def typical_values(self) -> dict[str, float]:
        """A value inside the range of each parameter, whether it is fixed or not."""
        return {name: bounds.typical_value for name, bounds in self.ranges.items()}

    @property
    def constant_support(self) -> Bounds:
        """The endpoints of the support, with an infinity for one that is not a constant."""
        lower, upper = self.support
        return (
            lower.value if isinstance(lower, Number) else -math.inf,
            upper.value if isinstance(upper, Number) else math.inf,
        )

    @property
    def argument_names(self) -> tuple[str, ...]:
        """The names that determine one distribution: all parameters, then the columns other than x."""
        return (*self.ranges, *self.columns[1:])

    @property
    def is_binary(self) -> bool:
        """Whether the support is {0, 1}."""
        return self.discrete and self.constant_support == (0, 1)

    @property
    def has_lower_atom(self) -> bool:
        """Whether `atom` is at the lower endpoint of the support."""
        return self.atom is not None and self.atom[0] == self.constant_support[0]

    @property
    def has_outer_atom(self) -> bool:
        """Whether `atom` may be outside `support`, whose endpoints vary. The distribution functions then hold there."""
        return self.atom is not None and any(endpoint.free_names for endpoint in self.support)

    @property
    def support_margin(self) -> float:
        """How far below the lower endpoint of the support the distribution function is 0."""
        return 1 if self.discrete else math.ulp(0.0) if self.has_lower_atom else 0

    def combine_loglik_terms(self, observed: Expr, log_window: Expr, limits: CensoringLimits | None) -> Expr:
        """Return a row's log-likelihood, given those of its value and of its truncation window."""
        return observed - log_window

    @property
    def has_conditional_endpoint(self) -> bool:
        """Whether an endpoint is finite for some parameter values only, as the GEV's is."""
        return any(endpoint.free_names and contains_infinity(endpoint) for endpoint in self.support)

    @property
    def endpoint_names(self) -> frozenset[str]:
        """The parameters, fixed or not, of the endpoints that are finite for all parameter values."""
        names = (endpoint.free_names for endpoint in self.support if not contains_infinity(endpoint))
        return frozenset().union(*names).intersection(self.ranges)

    def get_typical_columns(self, count: float) -> dict[str, float]:
        """Return a valid value of each column other than x: `count`, unless that is outside a known column's range."""
        ranges = {symbol: column.bounds for symbol, column in self.known_columns.items()}
        typical = {symbol: bounds.typical_value for symbol, bounds in ranges.items() if not bounds.contains(count)}
        return dict.fromkeys(self.columns[1:], count) | typical

    def fix(self, /, **values: float) -> Self:
        """Return this family with some parameters set to known values.

        Parameters
        ----------
        **values : float
            The value of each parameter to fix, by name.

        Returns
        -------
        Family
            A family whose `parameters` are the remaining ones.

        Raises
        ------
        DataError
            If a name is not a parameter, or a value is outside its range.

        Examples
        --------
        >>> import wilks
        >>> wilks.family("weibull").fix(shape=2)
        weibull(shape=2, scale)
        """
        values = parse_parameter_values(self.ranges, values, f"{self.name} parameter")
        return self._replace(fixed_parameters=FrozenDict(self.fixed_parameters, **values))

    def release_fixed_parameters(self) -> Self:
        """Return this family with every parameter free."""
        return self._replace(fixed_parameters=FrozenDict())

    @property
    def location_names(self) -> Sequence[str]:
        """The parameters that shift the components of a vector row."""
        return ()

    def specialize_for_values(self, values: Mapping[str, float]) -> Self:
        """Return the family whose parameters are those of `values`. Only a vector family's depend on them."""
        return self

    def complete_values(self, values: Mapping[str, float]) -> dict[str, float]:
        """Validate a user's `values` of the free parameters, and add the fixed ones."""
        merged = {**parse_parameter_values(self.ranges, values, f"{self.name} parameter"), **self.fixed_parameters}
        if missing_names := [name for name in self.ranges if name not in merged]:
            raise DataError(f"The {self.name} family needs a value for {format_list(missing_names)}.")
        return merged

    def complete_values_with_columns(self, values: Mapping[str, float]) -> dict[str, float]:
        """Like `complete_values`, for `values` that also give each further column, such as the number of trials."""
        if not isinstance(values, Mapping):
            raise DataError(f"values must be a dict with the keys {format_list(self.parameters)}.")
        columns = {name: values.get(name) for name in self.columns[1:]}
        for name, value in columns.items():
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf or value % 1:
                raise DataError(f"The {self.name} family needs a non-negative integer for {name} in values.")
        parameters = self.complete_values({name: value for name, value in values.items() if name not in columns})
        return parameters | {name: float(values[name]) for name in columns}

    def __repr__(self) -> str:
        fixed = self.fixed_parameters
        return f"{self.name}({', '.join(f'{k}={fixed[k]:g}' if k in fixed else k for k in self.ranges)})"


def contains_infinity(expr: Expr) -> bool:
    """Return whether any constant in `expr` is infinite."""
    return any(isinstance(node, Number) and math.isinf(node.value) for node in traverse_graph(expr))


def generate_test_values(family: Density, count: int = 3) -> Iterator[dict[str, float]]:
    """Yield generic values of the parameters and further columns, at which no special case should hold."""
    for trial in range(count):
        values = family.get_typical_columns(7.0)
        for index, (name, bounds) in enumerate(family.ranges.items()):
            step = (_GOLDEN_RATIO_FRACTION * (index + 1) * (trial + 1) + 0.29 * trial) % 1 - 0.5
            values[name] = float(bounds.apply_step(bounds.typical_value, step * (1 + trial % 6)))
            if family.discrete and name in family.support[0].free_names | family.support[1].free_names:
                integer_value = math.ceil(values[name]) + index + 1.0
                values[name] = integer_value if bounds.contains(integer_value) else values[name]
        yield {**values, **family.fixed_parameters}
