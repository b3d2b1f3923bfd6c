"""`VectorFamily`: a family whose observations are vectors, with one data column for each component."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from wilks.errors import DataError, format_list
from wilks.families.definition import parse_sampling_arguments
from wilks.families.family import Bounds, Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import REAL
from wilks.numerics.arrays import Array, Numeric, ignore_float_errors
from wilks.numerics.frozen_dict import FrozenDict
from wilks.symbolic.calculus import build_derivatives, substitute_symbols
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, make_symbol

_SUM_TOLERANCE = 1e-8
"""Proportions that were rounded to nine digits still add up to 1 within this."""


class VectorDeclaration(NamedTuple):
    """A vector family of one dimension. `log_density` is in the solver's parameters, which may not be reported."""

    log_density: Expr
    reported_ranges: Mapping[str, Bounds]
    shortcuts: Shortcuts
    solver_ranges: Mapping[str, Bounds] | None = None
    to_solver: Mapping[str, Expr] | None = None
    to_reported: Mapping[str, Expr] | None = None


@dataclass(frozen=True)
class VectorFamilySpec:
    """A vector family of any dimension. Its functions are module-level, so that a pickled copy compares equal."""

    name: str
    build_declaration: Callable[[int], VectorDeclaration]
    parameter_prefix: str
    """The first parameters are this followed by 1, 2, ..., one for each component."""
    max_dimension: int
    compute_nodes: Callable[[Values, int], tuple[Array, Array]]
    """Rows, (components, ..., nodes), and weights that give the first two moments of the sufficient statistic."""
    draw_variates: Callable[[Values, int, tuple[int, ...], np.random.Generator], Array]
    freeze_distribution: Callable[[Any, Values, int], Any]
    find_degenerate_component: Callable[[InitializationData], Array] | None = None
    """For each sample, the first component because of which the MLE does not exist, or -1."""
    degeneracy_message: str = ""
    """The error message in that case, with {column} for the component."""
    has_counts: bool = False
    has_proportions: bool = False
    has_location: bool = False
    """Whether the leading parameters shift the rows."""


def get_component_names(size: int) -> tuple[str, ...]:
    """Return the symbol names of an observation's components."""
    return ("x", *(f"x{index}" for index in range(2, size + 1)))


def generate_indexed_names(prefix: str, size: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(1, size + 1)]


def stack_values(values: Values, names: Sequence[str]) -> Array:
    return np.array(np.broadcast_arrays(*(values[name] for name in names)), dtype=float)


def get_component_columns(data: InitializationData) -> list[Array]:
    return [data.x, *(column for name, column in data.columns.items() if name != "trials")]


class VectorFamily(Family):
    """A family of vectors. Until `specialize_dimension` is called, it shows the parameters of two components."""

    is_vector = True
    spec: VectorFamilySpec
    dimension: int
    pending_fixed_parameters: Mapping[str, float] | None = None
    """The values to fix once the dimension is set, or None if it is set."""
    column_names: tuple[str, ...] = ()
    """The names of the data's columns, if they have any."""

    def __init__(
        self, spec: VectorFamilySpec, dimension: int, density: Expr, ranges: Mapping[str, Bounds], shortcuts: Shortcuts
    ) -> None:
        columns = get_component_names(dimension) + ("trials",) * spec.has_counts
        super().__init__(density, ranges, REAL, spec.has_counts, name=spec.name, columns=columns, shortcuts=shortcuts)
        vars(self).update(spec=spec, dimension=dimension)

    def specialize_dimension(self, dimension: int) -> VectorFamily:
        """Return the family for observations of `dimension` components."""
        if self.pending_fixed_parameters is None:
            if dimension != self.dimension:
                raise DataError(f"This {self.name} family is for rows of {self.dimension} values, not {dimension:,}.")
            return self
        if not 2 <= dimension <= self.spec.max_dimension:
            raise DataError(
                f"The {self.name} family takes rows of 2 to {self.spec.max_dimension} values, not {dimension:,}."
            )
        return _build_sized_family(self.spec, dimension).fix(**self.pending_fixed_parameters)

    @property
    def location_names(self) -> Sequence[str]:
        return generate_indexed_names(self.spec.parameter_prefix, self.dimension) if self.spec.has_location else ()

    def with_column_names(self, column_names: Sequence[str]) -> VectorFamily:
        """Return this family labeled with the names of the data's columns."""
        return self._replace(column_names=tuple(column_names))

    def specialize_for_values(self, values: Mapping[str, float]) -> VectorFamily:
        if self.pending_fixed_parameters is None:
            return self
        leading_names = generate_indexed_names(self.spec.parameter_prefix, self.spec.max_dimension + 1)
        dimension = sum(name in values or name in self.pending_fixed_parameters for name in leading_names)
        return self.specialize_dimension(max(2, dimension))

    def fix(self, /, **values: float) -> VectorFamily:
        if values and self.spec.has_counts:
            raise DataError("The proportions of a multinomial cannot be fixed. To test one, use fit.test.")
        if self.pending_fixed_parameters is None:
            return super().fix(**values)
        return self._replace(pending_fixed_parameters=FrozenDict(self.pending_fixed_parameters, **values))

    def _validate_joint_values(self, values: Mapping[str, float]) -> dict[str, float]:
        """Validate a user's `values` individually and jointly, and add the fixed parameters."""
        components = dict.fromkeys(get_component_names(self.dimension)[1:], 0)
        values = self.complete_values_with_columns({**components, **values})
        if self.spec.has_counts and abs((total := stack_values(values, list(self.ranges)).sum()) - 1) > _SUM_TOLERANCE:
            raise DataError(f"{format_list(self.ranges)} must add up to 1, not {total:.10g}.")
        if not np.isfinite(list(self.compute_base_values(values).values())).all():
            raise DataError("The correlation matrix of these values is not positive definite.")
        return values

    @ignore_float_errors
    def sample(self, values: Mapping[str, float], size: int | tuple[int, ...], rng: Any = None) -> Array:
        """Draw vectors, with the components on the last axis. For a multinomial, `values` also gives "trials"."""
        family = self.specialize_for_values(values)
        values = family._validate_joint_values(values)
        return self.spec.draw_variates(values, family.dimension, *parse_sampling_arguments(size, rng))

    @ignore_float_errors
    def information(self, values: Mapping[str, float] | None = None) -> Any:
        """Return the Fisher information in one observation, or the singular one in one multinomial trial."""
        if values is None:
            raise DataError(f"The {self.name} family has no symbolic information. Pass the parameters' values.")
        family = self.specialize_for_values(values)
        values = family._validate_joint_values({"trials": 1, **values} if self.spec.has_counts else values)
        rows, mass = self.spec.compute_nodes(values, family.dimension)
        at_nodes = values | dict(zip(family.columns, rows, strict=False))
        gradient = build_derivatives(family.log_density, list(family.parameters), order=1)[1:]
        scores = np.array([evaluate_expression(score, at_nodes) + 0 * mass for score in gradient])
        return (scores * mass) @ scores.T

    def freeze_distribution(self, values: Values) -> Any:
        from scipy import stats

        values = {**self.fixed_parameters, **values}
        if np.ndim(values[f"{self.spec.parameter_prefix}1"]):
            raise DataError(f"SciPy's {self.name} takes one set of parameters. Fit the group that you need alone.")
        return self.spec.freeze_distribution(stats, values, self.dimension)

    def _raise_scalar_only(self, operation: str) -> NoReturn:
        raise DataError(
            f"{operation} is for rows of one value, and those of the {self.name} family are vectors. "
            f"Work with its parameters: {format_list(self.parameters)}."
        )

    def get_formula(self, kind: str) -> Expr:
        self._raise_scalar_only(f"{kind.removeprefix('log_')}()")

    def draw_variates(self, values: Values, size: int | tuple[int, ...], rng: np.random.Generator) -> Numeric:
        self._raise_scalar_only("Simulation from a fit")

    def regularity(self, values: Mapping[str, float] | None = None) -> NoReturn:
        self._raise_scalar_only("regularity()")

    def exponential_form(self) -> NoReturn:
        self._raise_scalar_only("exponential_form()")

    def reparametrize(self, *args: Any, **options: Any) -> NoReturn:
        self._raise_scalar_only("reparametrize()")

    def validate_definition(self) -> None:
        """Do nothing, since every vector family is built in."""

    def __repr__(self) -> str:
        if self.pending_fixed_parameters is not None:
            return self.name
        fixed_text = "".join(f", {name}={value:g}" for name, value in self.fixed_parameters.items())
        return f"{self.name}({self.dimension} columns{fixed_text})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        is_base = not self.has_same_density(_build_sized_family(self.spec, self.dimension))
        names = "fixed_parameters", "pending_fixed_parameters", "column_names"
        return _restore_vector_family, (self.spec, self.dimension, is_base, {k: getattr(self, k) for k in names})


@cache
def _build_sized_family(spec: VectorFamilySpec, dimension: int) -> VectorFamily:
    """Return the family in its reported parameters, with the solver's as its base if they differ."""
    density, ranges, shortcuts, solver_ranges, to_solver, to_reported = spec.build_declaration(dimension)
    base = VectorFamily(spec, dimension, density, solver_ranges or ranges, shortcuts)
    if not to_solver or not to_reported:
        return base
    return VectorFamily(spec, dimension, substitute_symbols(density, to_solver), ranges, Shortcuts())._replace(
        base=base,
        to_base=FrozenDict({name: to_solver.get(name, make_symbol(name)) for name in base.ranges}),
        from_base=FrozenDict({name: to_reported.get(name, make_symbol(name)) for name in ranges}),
    )


def build_unsized_family(spec: VectorFamilySpec) -> VectorFamily:
    """Return the catalog's family for `spec`, whose dimension the data will set."""
    return _build_sized_family(spec, 2)._replace(pending_fixed_parameters=FrozenDict())


def _restore_vector_family(spec: VectorFamilySpec, dimension: int, is_base: bool, fields: dict[str, Any]) -> Family:
    family = _build_sized_family(spec, dimension)
    return (family.base if is_base and family.base else family)._replace(**fields)
