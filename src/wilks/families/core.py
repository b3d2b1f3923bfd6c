"""`CoreFamily`: a density with its distribution functions, from shortcuts, a base family or quadrature."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from wilks.families.definition import Endpoint, parse_log_density, parse_ranges, parse_support, read_expression
from wilks.families.density import LEVEL, Bounds, Density, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.kinks import find_parameter_dependent_kinks
from wilks.families.ranges import REAL
from wilks.families.recipe import Recipe, attach_recipe
from wilks.families.shortcuts import Shortcuts
from wilks.families.traits import Traits
from wilks.numerics.arrays import Numeric, lazy_property
from wilks.numerics.frozen_dict import FrozenDict
from wilks.numerics.lazy_import import LazyModule
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.emit import compile_expressions, evaluate_expression
from wilks.symbolic.functions import floor, less, log1mexp, where
from wilks.symbolic.graph import Expr, make_symbol

if TYPE_CHECKING:
    from wilks.families.integrals import implicit_quantile, primitives
else:
    implicit_quantile = LazyModule("wilks.families.integrals.implicit_quantile")
    primitives = LazyModule("wilks.families.integrals.primitives")


class CoreFamily(Density):
    """The part of `Family` that its algorithms use. `Family` documents the constructor's arguments."""

    is_vector = False
    """Whether an observation is a vector."""
    shortcuts: Shortcuts
    traits: Traits
    notes: tuple[str, ...]
    """Notes that every fit of this family reports."""
    base: Self | None = None
    """The family of which this is a reparametrization."""
    to_base: Mapping[str, Expr] = FrozenDict()
    """The parameters of `base` in terms of this family's."""
    from_base: Mapping[str, Expr] = FrozenDict()
    """The inverse of `to_base`. If it is not empty, the solver works in the parameters of `base`."""
    exponential_components: tuple[Expr, tuple[Expr, ...], tuple[Expr, ...], Expr] | None = None
    """log h, T, η and A, if the family was declared in exponential form."""
    recipe: Recipe | None = None
    """The public call that creates this family, apart from its fixed parameters."""

    def __init__(
        self,
        log_density: str | Callable[..., Any] | Expr,
        parameters: Mapping[str, Bounds],
        support: tuple[Endpoint, Endpoint] = REAL,
        discrete: bool = False,
        *,
        name: str = "custom",
        columns: tuple[str, ...] = ("x",),
        shortcuts: Shortcuts | None = None,
        traits: Traits | None = None,
    ) -> None:
        ranges, shortcuts = parse_ranges(parameters, columns), shortcuts or Shortcuts()
        super().__init__(
            name=name,
            ranges=ranges,
            support=parse_support(support, [*columns[1:], *ranges]),
            discrete=discrete,
            columns=tuple(columns),
            is_circular=shortcuts.circular,
            shortcuts=shortcuts,
            traits=traits or Traits(),
        )
        expr, notes = parse_log_density(log_density, self)
        vars(self).update(log_density=expr, notes=notes)
        if isinstance(log_density, str) and traits is None and type(self).__base__ is CoreFamily:
            definition = {"log_density": log_density, "parameters": parameters, "support": support}
            options = {"discrete": discrete, "name": name, "columns": columns, "shortcuts": shortcuts}
            attach_recipe(self, "Family", **definition, **options)

    @lazy_property
    def kinks(self) -> tuple[Expr, ...]:
        """Expressions in x and the free parameters, such as x - loc, at whose zeros the log-density has a kink."""
        return () if self.predictor else find_parameter_dependent_kinks(self)  # A formula with kinks is rejected.

    @property
    def has_kinks(self) -> bool:
        """Whether the log-density has a kink whose position depends on a free parameter."""
        return bool(self.kinks)

    @property
    def angle_names(self) -> frozenset[str]:
        """The parameters that matter only modulo 2π."""
        terms: list[CoreFamily] = [component for _, component in self.mixture_terms] or [self]
        return frozenset().union(*(term.get_formula("mean").free_names for term in terms if self.is_circular))

    @property
    def regression_family(self) -> Self:
        """This family in the parameters that a regression models."""
        return self.base.fix(**self.fixed_parameters) if self.base and self.traits.uses_base_in_regression else self

    @property
    def without_formula(self) -> Self:
        """The family of one row in which a nonlinear formula's value is a parameter, with the same others fixed."""
        if self.predictor is None or self.base is None:
            return self
        return self.base.fix(**{k: v for k, v in self.fixed_parameters.items() if k not in self.predictor.start})

    def get_formula(self, kind: str) -> Expr:
        """Return `log_cdf`, `log_survival`, `quantile` (in `LEVEL`), `mean` or `sd` as an expression."""
        return self.get_cached(kind, lambda: self._build_formula(kind))

    def _build_formula(self, kind: str) -> Expr:
        """Use the first that exists: the shortcut, the base family's formula, the other tail's shortcut, quadrature."""
        if text := getattr(self.shortcuts, kind):
            level = "level" if "q" in self.ranges else "q"
            expr = read_expression(text, [*self.columns, *self.ranges, *[level] * (kind == "quantile")])
            return substitute_symbols(expr, {level: make_symbol(LEVEL)}) if kind == "quantile" else expr
        if self.base is not None:
            return substitute_symbols(self.base.get_formula(kind), self.to_base)
        complement = {"log_cdf": "log_survival", "log_survival": "log_cdf"}.get(kind)
        if complement and getattr(self.shortcuts, complement):
            return log1mexp(self.get_formula(complement))
        if kind == "quantile" and self.discrete:
            moments = ("mean", "sd") if self.shortcuts.mean and self.shortcuts.sd else ()
            formulas = {name: self.get_formula(name) for name in ("log_cdf", "log_survival", *moments)}
            return primitives.build_discrete_quantile(self, formulas)
        is_positive = [getattr(endpoint, "value", None) for endpoint in self.support] == [0, math.inf]
        if kind == "quantile" and is_positive and self.shortcuts.log_cdf and self.shortcuts.log_survival:
            tails = map(self.get_formula, ("log_cdf", "log_survival"))
            return implicit_quantile.build_implicit_quantile(self.log_density, *tails)
        return primitives.build_numerical_formula(self, kind)

    def evaluate_formula(self, kind: str, values: Values, at: Numeric = math.nan) -> Numeric:
        """Evaluate a formula, `log_density` or `cdf`. `at` is the value of x, or the level of a quantile."""
        if kind == "cdf":
            return np.exp(self.evaluate_formula("log_cdf", values, at))
        inputs = {"x": at, LEVEL: at, **self.fixed_parameters, **values}
        if kind == "log_density":
            return evaluate_expression(self.log_density, inputs)
        return self._evaluate_extended_formulas((kind,), inputs)[0]

    def evaluate_log_tails(self, values: Values, x: Numeric) -> tuple[Numeric, Numeric]:
        """Return `log_cdf` and `log_survival` at `x`, which share any special function or integral."""
        inputs = {"x": x, **self.fixed_parameters, **values}
        below, above = self._evaluate_extended_formulas(("log_cdf", "log_survival"), inputs)
        return below, above

    def _evaluate_extended_formulas(self, kinds: tuple[str, ...], inputs: Values) -> list[Numeric]:
        exprs = tuple(map(self.get_extended_formula, kinds))
        names = tuple(sorted(frozenset().union(*(expr.free_names for expr in exprs))))
        results = compile_expressions(exprs, names)([np.asarray(inputs[name], dtype=float)[()] for name in names])
        # A comparison with NaN is false, which would select a branch in place of propagating the NaN.
        zero_or_nan = 0 * sum(np.sign(inputs[name] * 1.0) for name in names)
        return [result + zero_or_nan for result in results]

    def get_extended_formula(self, kind: str) -> Expr:
        """Return a formula that also holds at and beyond the endpoints of the support, where shortcuts need not."""
        return self.get_cached(("extended", kind), lambda: self._extend_formula_outside_support(kind))

    def _extend_formula_outside_support(self, kind: str) -> Expr:
        formula, x, (lower, upper) = self.get_formula(kind), make_symbol("x"), self.support
        if kind in ("mean", "sd") or self.is_circular or self.has_outer_atom:
            return formula
        if kind == "quantile":
            return where(make_symbol(LEVEL), where(1 - make_symbol(LEVEL), formula, upper), lower)
        below, above = (-math.inf, 0.0) if kind == "log_cdf" else (0.0, -math.inf)
        is_below = less(x, lower) if self.discrete or self.has_lower_atom else 1 - less(lower, x)
        inside = substitute_symbols(formula, {"x": floor(x)}) if self.discrete else formula
        return where(is_below, below, where(1 - less(x, upper), above, inside))

    def compute_base_values(self, values: Values) -> dict[str, Numeric]:
        """Return `values` together with the corresponding parameters of the base family."""
        return {**values, **evaluate_mapping(self.to_base, values)}

    def draw_variates(self, values: Values, size: int | tuple[int, ...], rng: np.random.Generator) -> Numeric:
        """Return random draws at parameter `values` that broadcast to `size`, without validation."""
        values = {**self.fixed_parameters, **values}
        if self.shortcuts.draw:
            return self.shortcuts.draw(rng, size, **{name: values[name] for name in self.argument_names})
        if self.base is not None:
            return self.base.draw_variates(self.compute_base_values(values), size, rng)
        return self.evaluate_formula("quantile", values, rng.random(size))

    def compute_start(self, initial_data: InitializationData) -> Values | None:
        """Return starting values from `initial_data`, or None if neither this family nor its base has a rule."""
        if self.shortcuts.start:
            return self.shortcuts.start(initial_data)
        if self.base is None or not self.from_base:
            return None
        if fixed := initial_data.fixed_parameters:
            shared = {name: value for name, value in fixed.items() if self.from_base[name] is make_symbol(name)}
            initial_data = replace(initial_data, fixed_parameters=shared)
        values = self.base.compute_start(initial_data)
        return evaluate_mapping(self.from_base, values) if values else None


def evaluate_mapping(formulas: Mapping[str, Expr], values: Values) -> dict[str, Numeric]:
    """Evaluate each of `formulas` at `values`."""
    return {name: evaluate_expression(expr, values) for name, expr in formulas.items()}
