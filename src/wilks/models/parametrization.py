"""The solver's coordinates: each free parameter is a reference value, near its estimate, moved by a step on its link.

The solver therefore starts at 0 whatever the data's units, and x - mu or x / scale is formed once, at full precision.
A fixed parameter is a reference value without a step.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from wilks.families.family import Family, Values
from wilks.families.ranges import Range
from wilks.models.loglik_terms import build_loglik_term
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.calculus import build_derivatives, substitute_symbols
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.graph import Expr, make_symbol
from wilks.symbolic.kernels import (
    WEIGHT,
    Kernel,
    Names,
    RowsKernel,
    TotalsKernel,
    build_rows_kernel,
    build_totals_kernel,
)

_MAX_LINK_STEP = 3.0
"""On a log or logit link: a factor of 20, beyond which a quadratic model is rarely useful."""
_MAX_CACHED_PARAMETRIZATIONS = 64
"""For one family. Each set of fixed values has its own, so a loop over values must not accumulate them."""
_ParametrizationT = TypeVar("_ParametrizationT", bound="Parametrization")


def format_row_parameter(name: str) -> str:
    """Return the symbol for a parameter of one row's distribution, which cannot equal a coefficient's name."""
    return f"@row {name}"


class ParameterSpace:
    """Named parameters with `ranges`, as expressions in reference values and steps.

    `links` replaces the default link of some parameters. `offsets` lists the columns that are added to their steps.
    """

    def __init__(
        self,
        ranges: Mapping[str, Range],
        fixed_parameters: Collection[str],
        links: Mapping[str, Range] | None = None,
        offsets: Mapping[str, Names] | None = None,
    ) -> None:
        self.ranges, self.fixed_parameters, self.offsets = ranges, frozenset(fixed_parameters), offsets or {}
        self.links = {name: link for name, link in {**ranges, **(links or {})}.items() if name not in fixed_parameters}
        self.names = tuple(self.links)
        """The reported parameters."""
        self.reference_symbols = tuple(f"@origin {name}" for name in ranges)
        self.step_symbols = tuple(f"@step {name}" for name in self.links)
        max_steps = [np.inf if link.link == "identity" else _MAX_LINK_STEP for link in self.links.values()]
        self.max_step = np.array(max_steps)[:, None]
        self.working_expressions: dict[str, Expr] = {name: make_symbol(f"@origin {name}") for name in ranges}
        for name, link in self.links.items():
            step = make_symbol(f"@step {name}") + sum(map(make_symbol, self.offsets.get(name, ())))
            self.working_expressions[name] = link.build_step_expression(self.working_expressions[name], step)
        self.parameter_expressions = dict(self.working_expressions)
        """The working parameters and the reported ones."""
        self.reparametrize = lru_cache(maxsize=512)(self._reparametrize)

    def _reparametrize(self, expr: Expr) -> Expr:
        """Rewrite an expression in the parameters as one in reference values and steps."""
        row_expressions = {format_row_parameter(name): value for name, value in self.working_expressions.items()}
        return substitute_symbols(expr, self.parameter_expressions | row_expressions)

    @cached_property
    def reported_expressions(self) -> tuple[Expr, ...]:
        """Each reported parameter, followed by its gradient."""
        return tuple(
            component
            for name in self.names
            for component in build_derivatives(self.parameter_expressions[name], self.step_symbols, order=1)
        )

    @cached_property
    def reported_kernel(self) -> Kernel:
        """The compiled `reported_expressions`."""
        return compile_expressions(self.reported_expressions, self.reference_symbols, self.step_symbols)

    def compute_reference_values(self, values: Values) -> list[Numeric]:
        """Return the reference values at which steps of 0 give these values of the working parameters."""
        links = self.links
        return [
            links[name].compute_reference_value(values[name]) if name in links else values[name] for name in self.ranges
        ]

    def compute_steps(self, reference_values: Array, values: Values) -> Array:
        """Return the steps from `reference_values` that give these values of the working parameters."""
        by_name = dict(zip(self.ranges, reference_values, strict=True))
        return np.array([link.compute_step(by_name[name], values[name]) for name, link in self.links.items()])

    def compute_parameter_values(
        self, reference_values: Array, steps: Numeric, columns: Values | None = None
    ) -> dict[str, Numeric]:
        """Return every parameter, working or reported, after `steps`."""
        columns = columns or {}
        kernel = compile_expressions(
            tuple(self.parameter_expressions.values()), self.reference_symbols, self.step_symbols, tuple(columns)
        )
        return dict(zip(self.parameter_expressions, kernel(reference_values, steps, columns.values()), strict=True))

    def __reduce__(self) -> tuple[Callable[..., ParameterSpace], tuple[object, ...]]:
        return ParameterSpace, (self.ranges, self.fixed_parameters)


class Parametrization(ParameterSpace):
    """A family's parameter space and kernels. `family` has the working parameters, `public_family` the reported."""

    def __init__(
        self,
        public_family: Family,
        fixed_parameters: Collection[str],
        family: Family | None = None,
        links: Mapping[str, Range] | None = None,
        offsets: Mapping[str, Names] | None = None,
    ) -> None:
        self.public_family = public_family
        self.family = family or _select_working_family(public_family, fixed_parameters)
        super().__init__(self.family.ranges, fixed_parameters, links, offsets)
        self._constructor_args = (public_family, self.fixed_parameters, family, links, offsets)
        self.names = tuple(public_family.parameters)
        self._terms: dict[int, tuple[Expr, Names]] = {}
        self._derive_parameter_expressions()

    def _derive_parameter_expressions(self) -> None:
        """Set `parameter_expressions` from `working_expressions`."""
        from_base = self.public_family.from_base if self.family is not self.public_family else {}
        self.parameter_expressions = self.working_expressions | {
            name: substitute_symbols(expr, self.working_expressions) for name, expr in from_base.items()
        }

    def get_loglik_term(self, kind: int) -> tuple[Expr, Names]:
        """Return the log-likelihood of a row of this `kind` in reference values and steps, and its data columns."""
        if kind not in self._terms:
            term = substitute_symbols(build_loglik_term(self.family, kind), self.working_expressions)
            self._terms[kind] = term, self.find_columns(term)
        return self._terms[kind]

    def find_columns(self, term: Expr) -> Names:
        """Return the data columns that `term` reads."""
        return _find_other_names(term, self.reference_symbols, self.step_symbols)

    def build_totals_kernel(self, kind: int, weighted: bool) -> TotalsKernel:
        """Compile the log-likelihood and two derivatives, summed over rows of this `kind`."""
        term, columns = self.get_loglik_term(kind)
        columns = (*columns, WEIGHT) if weighted else columns
        return build_totals_kernel(term, columns, self.reference_symbols, self.step_symbols)

    def build_rows_kernel(self, kind: int, order: int) -> RowsKernel:
        """Compile the log-likelihood of each row of this `kind`, with its derivatives up to `order`."""
        return build_rows_kernel(*self.get_loglik_term(kind), self.reference_symbols, self.step_symbols, order)

    def to_working_values(self, values: Values) -> Values:
        """Convert values of the reported parameters to those of `family`."""
        return values if self.family is self.public_family else self.public_family.compute_base_values(values)

    def __reduce__(self) -> tuple[Callable[..., ParameterSpace], tuple[object, ...]]:
        return Parametrization, self._constructor_args


def _select_working_family(family: Family, fixed_parameters: Collection[str]) -> Family:
    """Return the family's base, if it is solved there and the fixed parameters are the same in both."""
    base, from_base = family.base, family.from_base
    return base if base and from_base and all(from_base[n] is make_symbol(n) for n in fixed_parameters) else family


@lru_cache(maxsize=512)
def _find_other_names(term: Expr, *excluded: Names) -> Names:
    return tuple(sorted(term.free_names.difference(*excluded)))


def get_default_parametrization(family: Family) -> Parametrization:
    """Return the parametrization in which each free parameter takes a step on its default link."""
    return get_cached_parametrization(family, None, lambda: Parametrization(family, family.fixed_parameters))


def get_cached_parametrization(
    family: Family, key: Hashable, build: Callable[[], _ParametrizationT]
) -> _ParametrizationT:
    """Return `build()`, cached by `key` and the family's fixed values."""
    cache: dict[Hashable, _ParametrizationT] = family.get_cached(Parametrization, dict)
    key = (key, *family.fixed_parameters.items())
    if (parametrization := cache.get(key)) is None:
        if len(cache) > _MAX_CACHED_PARAMETRIZATIONS:
            cache.clear()
        parametrization = cache[key] = build()
    return parametrization
