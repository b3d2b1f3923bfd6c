"""The family of a SciPy distribution that has no built-in equivalent, traced from its methods."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import stats

from wilks.errors import DataError, format_list
from wilks.families.definition import parse_support, trace_log_density
from wilks.families.density import LEVEL, Density, contains_infinity, generate_test_values
from wilks.families.distribution import generate_test_distributions
from wilks.families.family import Bounds, Family, Shortcuts
from wilks.families.integrals.primitives import build_numerical_formula
from wilks.families.ranges import POSITIVE, REAL
from wilks.families.scipy_formulas import LOG_DENSITIES, SHORTCUTS, SUPPORTS
from wilks.numerics.arrays import Numeric, ignore_float_errors
from wilks.numerics.tracer import UntraceableError
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.callables import convert_to_expression
from wilks.symbolic.functions import log, where
from wilks.symbolic.graph import ZERO, Call, Expr, Number, make_number, make_symbol
from wilks.symbolic.parse import parse_expression
from wilks.symbolic.special_functions import SPECIAL_FUNCTIONS
from wilks.symbolic.trace import trace_function

_X, _LOC, _SCALE = map(make_symbol, ("x", "loc", "scale"))
_STANDARD_VALUES = {"loc": 0.0, "scale": 1.0}
_FREE_LOC_NOTE = (
    "As in SciPy's own fit, loc is estimated, and with it an endpoint of the support. "
    'For the usual form of the distribution, pass fixed={"loc": 0}.'
)
_REDUNDANT_SCALE_NOTE = "scale is fixed at 1, because the shape parameters already determine the scale."


def get_public_name(distribution: Any) -> str:
    """Return the distribution's name in `scipy.stats`, or "" for a user's subclass."""
    name = str(distribution.name)
    return name if type(distribution) is type(getattr(stats, name, None)) else ""


def get_parameter_ranges(distribution: Any) -> tuple[dict[str, Bounds], list[str]]:
    """Return the range of each parameter, and the names of the integer parameters."""
    # A subclass that declares no shape ranges has SciPy's default of positive shapes.
    ranges = dict.fromkeys((distribution.shapes or "").replace(",", " ").split(), POSITIVE)
    integer_parameters = []
    for shape in distribution._shape_info() if hasattr(distribution, "_shape_info") else ():
        lower, upper = map(float, shape.endpoints)
        if shape.integrality and distribution.name != "nbinom":
            lower, upper = lower - 0.5, upper + 0.5
            integer_parameters.append(shape.name)
        ranges[shape.name] = lower, upper
    if not isinstance(distribution, stats.rv_discrete):
        ranges |= {"loc": REAL, "scale": POSITIVE}
    return ranges, integer_parameters


@dataclass
class _ScipyAdapter:
    """A distribution's methods, for values in the order of its parameters. Unlike closures, these can be pickled."""

    distribution: Any
    integer_parameters: list[str]

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.distribution, stats.rv_discrete)

    def compute_log_density(self, x: Numeric, *values: Numeric) -> Numeric:
        """Return the standardized log-density, which ignores loc and scale."""
        shapes = values[: self.distribution.numargs]
        return (self.distribution.logpmf if self.is_discrete else self.distribution.logpdf)(x, *shapes)

    def compute_unchecked_log_density(self, x: Any, *values: Any) -> Any:
        """Like `compute_log_density`, without the public method's argument checks, which cannot be traced."""
        shapes = values[: self.distribution.numargs]
        return (self.distribution._logpmf if self.is_discrete else self.distribution._logpdf)(x, *shapes)

    def get_lower_endpoint(self, *shapes: Any) -> Any:
        return self.distribution._get_support(*shapes)[0]

    def get_upper_endpoint(self, *shapes: Any) -> Any:
        return self.distribution._get_support(*shapes)[1]

    def draw_variates(self, rng: np.random.Generator, size: Any, /, **values: Numeric) -> Numeric:
        try:
            return self.distribution.rvs(*self._cast_parameters(values), size=size, random_state=rng)
        except ValueError:
            # Each value is in its range, but jointly they do not define a distribution.
            return np.full(size, np.nan)

    def _cast_parameters(self, values: Mapping[str, Numeric]) -> list[Numeric]:
        return [np.asarray(v).astype(int) if k in self.integer_parameters else v for k, v in values.items()]

    def freeze_distribution(self, _: Any, /, **values: Numeric) -> Any:
        return self.distribution(*self._cast_parameters(values))


def _transform_endpoint(endpoint: Expr) -> Expr:
    """Return loc + scale * `endpoint`, leaving each infinite branch constant so that its derivatives are 0."""
    if isinstance(endpoint, Call) and endpoint.function is where:
        return where(endpoint.children[0], *map(_transform_endpoint, endpoint.children[1:]))
    is_infinite = isinstance(endpoint, Number) and np.isinf(endpoint.value)
    return endpoint if is_infinite else _LOC + _SCALE * endpoint


class _ScipyFamily(Family):
    """A SciPy distribution with no built-in equivalent, traced from its methods."""

    _integer_parameters: tuple[str, ...]
    _definition_notes: tuple[str, ...]
    _needs_validation: bool
    """False for SciPy's own discrete or untraceable densities: they are valid, and some are slow to integrate."""

    def __init__(self, distribution: Any) -> None:
        ranges, integer_parameters = get_parameter_ranges(distribution)
        adapter, name = _ScipyAdapter(distribution, integer_parameters), get_public_name(distribution)
        # SciPy's generic sampler finds a root for each draw, which is far slower than a quadrature table.
        has_sampler = any(getattr(type(distribution), hook).__qualname__[:3] != "rv_" for hook in ("_rvs", "_ppf"))
        formulas: Mapping[str, Any] = SHORTCUTS.get(name, {})
        shortcuts = Shortcuts(
            draw=adapter.draw_variates if has_sampler else None, scipy=adapter.freeze_distribution, **formulas
        )
        super().__init__(ZERO, ranges, discrete=adapter.is_discrete, name=distribution.name, shortcuts=shortcuts)
        if name in SUPPORTS:
            support = parse_support(SUPPORTS[name], ranges)
        else:
            support = self._trace_endpoint(adapter.get_lower_endpoint), self._trace_endpoint(adapter.get_upper_endpoint)
        vars(self).update(support=support, _integer_parameters=tuple(integer_parameters))
        notes: tuple[str, ...] = ()
        if name in LOG_DENSITIES:
            expr = parse_expression(LOG_DENSITIES[name], ["x", *ranges], SPECIAL_FUNCTIONS)
        else:
            expr, notes = trace_log_density(adapter.compute_log_density, self, adapter.compute_unchecked_log_density)
        needs_validation = not (name and (notes or self.discrete))
        vars(self).update(log_density=expr, _definition_notes=notes, _needs_validation=needs_validation)
        if not self.discrete:
            self._add_location_and_scale()
            if not shortcuts.quantile and type(distribution)._ppf is not stats.rv_continuous._ppf:
                self._trace_quantile_function(distribution._ppf)

    def _build_formula(self, kind: str) -> Expr:
        """Integrate the standardized density, so that a quadrature depends only on the shapes."""
        equivalent_kinds = ("log_cdf", "log_survival") if kind.startswith("log_") else (kind,)
        if self.discrete or any(getattr(self.shortcuts, each) for each in equivalent_kinds):
            return super()._build_formula(kind)
        formula = build_numerical_formula(self.get_cached("standardized", self._build_standardized_density), kind)
        formula = substitute_symbols(formula, {"x": (_X - _LOC) / _SCALE, **_STANDARD_VALUES})
        if kind.startswith("log_"):
            return formula
        return _SCALE * formula if kind == "sd" else _LOC + _SCALE * formula

    def _build_standardized_density(self) -> Density:
        log_density, *support = (substitute_symbols(e, _STANDARD_VALUES) for e in (self.log_density, *self.support))
        fields = {name: getattr(self, name) for name in ("name", "ranges", "discrete", "columns", "is_circular")}
        return Density(log_density=log_density, support=tuple(support), **fields)

    def _trace_quantile_function(self, function: Any) -> None:
        """Use `function`, the standardized quantile in a level and the shapes, as a shortcut if it can be traced."""
        shapes = [name for name in self.ranges if name not in ("loc", "scale")]
        with suppress(UntraceableError):
            quantile: Any = _LOC + _SCALE * trace_function(function, [LEVEL, *shapes])
            vars(self).update(shortcuts=replace(self.shortcuts, quantile=quantile))

    def _trace_endpoint(self, function: Any) -> Expr:
        """Return an endpoint of the standardized support, given `function`, its value in terms of the shapes."""
        if shapes := {name: bounds for name, bounds in self.parameters.items() if name not in ("loc", "scale")}:
            test_points = np.array([[values[name] for values in generate_test_values(self, 6)] for name in shapes])
            return convert_to_expression(function, shapes, test_points, is_logarithmic=False)[0]
        return make_number(function())

    def _add_location_and_scale(self) -> None:
        """Replace the standardized density and support. Derivatives in loc and scale then follow by the chain rule."""
        standard = substitute_symbols(self.log_density, {"x": (_X - _LOC) / _SCALE, **_STANDARD_VALUES})
        support = tuple(map(_transform_endpoint, self.support))
        vars(self).update(log_density=standard - log(_SCALE), support=support)

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self._definition_notes, *[_FREE_LOC_NOTE] * self._has_threshold())

    def _has_threshold(self) -> bool:
        """Return whether loc is free and moves an endpoint that is finite for all shapes."""
        return "loc" in self.support_parameters and not all(map(contains_infinity, self.support))

    def fix_redundant_scale(self) -> _ScipyFamily:
        """Return the family with scale = 1 if its free shapes can replace scale, as the loguniform's endpoints do."""
        if "scale" not in self.parameters or not self._needs_validation or self._integer_parameters:
            return self
        if not self.get_cached(("redundant scale", *self.fixed_parameters), self._is_scale_unidentified):
            return self
        return self.fix(scale=1.0)._replace(_definition_notes=(*self._definition_notes, _REDUNDANT_SCALE_NOTE))

    @ignore_float_errors
    def _is_scale_unidentified(self) -> bool:
        normalized = (each for each in generate_test_distributions(self) if each.is_normalized)
        results = ("scale" in each.unidentified_parameters for each in normalized)
        return next(results, False) and all(results)

    def validate_definition(self) -> None:
        if names := [name for name in self._integer_parameters if name not in self.fixed_parameters]:
            advice = ' For trials that differ by row, use the family "binomial" with trials=.' * (self.name == "binom")
            raise DataError(f"In {self.name}, {format_list(names)} must be an integer set with fixed=.{advice}")
        if names := [name for name in self._integer_parameters if self.fixed_parameters[name] % 1]:
            raise DataError(f"In {self.name}, {format_list(names)} must be an integer.")
        if self._needs_validation:
            super().validate_definition()


@lru_cache(maxsize=256)
def wrap_distribution(distribution: Any) -> _ScipyFamily:
    return _ScipyFamily(distribution)
