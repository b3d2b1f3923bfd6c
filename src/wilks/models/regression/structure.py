"""The structure of a regression: which parameters take covariates, their links, and the coefficients' names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from wilks.data.dataset import EXACT, OFFSET, format_offset_column
from wilks.data.designs.specification import DesignSpecification
from wilks.errors import DataError, format_list, make_unknown_name_error
from wilks.families.family import Family
from wilks.models.parametrization import Parametrization, get_cached_parametrization
from wilks.models.regression.chain_rule import CoordinateBlock
from wilks.models.regression.links import resolve_link
from wilks.models.support_endpoints import Endpoint, estimate_endpoint_exponent
from wilks.numerics.arrays import Array, Numeric, lazy_property
from wilks.numerics.name_index import IndexedNames
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, make_symbol
from wilks.symbolic.kernels import Names

if TYPE_CHECKING:
    from wilks.families.combinators.components import ComponentFamily


class RegressionParametrization(Parametrization):
    """A parametrization with the regression's links and offsets. `names` holds only the parameters without a design."""

    def __init__(
        self, family: Family, modeled_parameter: str, link: str | None, with_design: Names, offset_columns: Names
    ) -> None:
        modeled_names = list_component_parameters(family) or (modeled_parameter,)
        links = {name: resolve_link(link, name, family.ranges[name]) for name in modeled_names if name in family.ranges}
        offsets = {
            name: tuple(
                column
                for column in offset_columns
                if column == format_offset_column(name) or (column == OFFSET and name in modeled_names)
            )
            for name in family.ranges
        }
        super().__init__(family, family.fixed_parameters, family, links, offsets)
        if OFFSET in offset_columns and modeled_parameter in family.fixed_parameters:  # Its link is then the identity.
            self.working_expressions[modeled_parameter] += make_symbol(OFFSET)
        self.arguments = (family, modeled_parameter, link, with_design, offset_columns)
        self.zero_offsets = dict.fromkeys(offset_columns, 0.0)
        self.names = tuple(name for name in self.links if name not in with_design)
        self.parameter_expressions = {
            name: substitute_symbols(value, self.zero_offsets) for name, value in self.working_expressions.items()
        }
        self.base_parametrization = Parametrization(family, family.fixed_parameters, family)
        """The parametrization of the same family without covariates."""

    def get_loglik_term(self, kind: int) -> tuple[Expr, Names]:
        if kind == EXACT and kind not in self._terms:
            term, columns = super().get_loglik_term(kind)
            self._terms[kind] = self._simplify_symmetric_binary_term(term), columns
        return super().get_loglik_term(kind)

    def _simplify_symmetric_binary_term(self, term: Expr) -> Expr:
        """For a binary response and a symmetric link, return one outcome's term with a signed predictor."""
        if not self.family.is_binary or self.family.traits.has_levels:
            return term
        success, names = substitute_symbols(term, {"x": 1.0}), term.free_names - {"x"}
        reflected = substitute_symbols(success, {name: -make_symbol(name) for name in names})
        if reflected is not substitute_symbols(term, {"x": 0.0}):
            return term
        return substitute_symbols(success, {name: (2 * make_symbol("x") - 1) * make_symbol(name) for name in names})

    def compute_row_parameters(
        self, reference_values: Numeric, steps: Numeric, offsets: Mapping[str, Array]
    ) -> dict[str, Numeric]:
        """Return the parameters of each row. Unlike the reported ones, they include the `offsets`."""
        inputs = dict(zip((*self.reference_symbols, *self.step_symbols), (*reference_values, *steps), strict=True))
        inputs |= {**self.zero_offsets, **offsets}
        return {name: evaluate_expression(expr, inputs) for name, expr in self.working_expressions.items()}

    def __reduce__(self) -> tuple[Callable[..., Parametrization], tuple[object, ...]]:
        return _get_parametrization, self.arguments


def _get_parametrization(family: Family, *options: Any) -> RegressionParametrization:
    return get_cached_parametrization(
        family, (RegressionParametrization, *options), lambda: RegressionParametrization(family, *options)
    )


@lru_cache(maxsize=256)
def select_modeled_parameter(family: Family) -> str:
    """Return the parameter that a formula models: the family's choice, a conventional name, or the first free one."""
    if family.predictor is not None:
        return family.predictor.parameter
    for name in (*list_component_parameters(family), family.shortcuts.regression, "mu", "loc", "mean", "p", "scale"):
        if name is not None and name in family.ranges:
            return name
    return next(iter(family.parameters), "")


def list_component_parameters(family: Family) -> Names:
    """Return each component's modeled parameter, which takes the formula, link and offset, unless it is fixed.

    An endpoint of a component's support is the same in every row, so a uniform or Pareto component has none.
    """
    if not family.has_components:
        return ()
    names = []
    for number, source in enumerate(cast("ComponentFamily", family).sources, 1):
        name = select_modeled_parameter(source.release_fixed_parameters())
        if f"{name}_{number}" in family.parameters and name not in source.endpoint_names:
            names.append(f"{name}_{number}")
    return tuple(names)


def validate_regression(
    family: Family, modeled_parameter: str, sources: Collection[str], link: str | None, offset: bool, estimator: str
) -> None:
    """Raise DataError for a regression that cannot be fitted, before its data are read."""
    if family.is_vector:
        raise DataError(f"The {family.name} family has vector rows, and takes no covariates, link or offset.")
    if family.support_parameters and not _has_extreme_value_endpoints(family):
        raise DataError(
            f"The {family.name} family takes no covariates, since its support depends on "
            f"{format_list(sorted(family.support_parameters))}. Set that with fixed=, or choose another family."
        )
    if estimator in ("moments", "spacing"):
        raise DataError(f'estimator="{estimator}" needs identically distributed rows. For a regression, use "mle".')
    for name in (*sources, *[modeled_parameter] * offset):
        if name not in family.ranges:
            raise make_unknown_name_error(f"parameter of a {family.name} regression", name, family.ranges)
        if name in family.fixed_parameters:
            raise DataError(f"{name} is fixed, so it can take no covariates or offset.")
    if link is not None and modeled_parameter not in sources:
        raise DataError(
            f'link= needs a formula or a design for {modeled_parameter}. For an intercept alone, write "y ~ 1".'
        )


def _has_extreme_value_endpoints(family: Family) -> bool:
    """Return whether a shape parameter can send the endpoints to infinity, so that the MLE is an interior maximum.

    An endpoint qualifies if it is infinite for some shapes, as for the GEV; or if it is nonlinear in a parameter and
    the density vanishes there faster than any power, as for the Fréchet. A threshold or a jump does not.
    """
    if family.has_conditional_endpoint:
        return True
    values = family.typical_values | dict(family.fixed_parameters)
    return all(
        any(name in differentiate(position, name).free_names for name in position.free_names)
        and np.isinf(estimate_endpoint_exponent(family, Endpoint(side, position, ""), values, 1.0)).all()
        for side, position in enumerate(family.support)
        if position.free_names & family.support_parameters
    )


@dataclass(eq=False)
class Regression:
    """The parameters that have covariates, which determine the layout and names of the coordinates."""

    family: Family
    modeled_parameter: str
    """The parameter that takes the formula, the link and the offset."""
    link: str | None = None
    design: DesignSpecification = field(default_factory=DesignSpecification)

    @lazy_property
    def parametrization(self) -> RegressionParametrization:
        design = self.design
        return _get_parametrization(
            self.family, self.modeled_parameter, self.link, tuple(design.encoders), design.offset_columns
        )

    @property
    def is_multinomial(self) -> bool:
        """Whether the parameters are the log odds of unordered levels, which all have the same design."""
        traits, encoders = self.family.traits, [self.design.encoders.get(name) for name in self.family.parameters]
        return traits.has_levels and traits.shares_formula and all(each and each is encoders[0] for each in encoders)

    @lazy_property
    def coordinate_layout(self) -> CoordinateLayout:
        columns = tuple((name, encoder.names) for name, encoder in self.design.encoders.items())
        return _build_coordinate_layout(self.parametrization, self.modeled_parameter, columns)


class CoordinateLayout(NamedTuple):
    """The name, block and step limit of each coordinate."""

    names: Names
    coordinate_blocks: tuple[CoordinateBlock, ...]
    """In the order of the parametrization's steps."""
    max_step: Array


@lru_cache(maxsize=256)
def _build_coordinate_layout(
    parametrization: RegressionParametrization, modeled_parameter: str, columns: tuple[tuple[str, Names], ...]
) -> CoordinateLayout:
    """Return the layout for each parameter's design `columns`, with the modeled parameter's coefficients first."""
    with_design, fixed_parameters = dict(columns), parametrization.public_family.fixed_parameters
    names: list[str] = []
    coordinate_blocks = {}
    for name in sorted(parametrization.links, key=lambda name: name != modeled_parameter or name not in with_design):
        prefix = f"{name}~" * (name != modeled_parameter or parametrization.family.traits.shares_formula)
        block_names = [prefix + column for column in with_design[name]] if name in with_design else [name]
        can_saturate = name in with_design and parametrization.links[name].link not in ("identity", "inverse")
        coordinate_blocks[name] = CoordinateBlock(name, slice(len(names), len(names) + len(block_names)), can_saturate)
        names += block_names
    if duplicates := [name for name, count in Counter([*names, *fixed_parameters]).items() if count > 1]:
        raise DataError(
            f"Two coefficients or parameters would both be called {duplicates[0]!r}. "
            f"Rename that column, or write it as I({duplicates[0]})."
        )
    max_step = np.empty((len(names), 1))
    for (name, link), default_max_step in zip(parametrization.links.items(), parametrization.max_step, strict=True):
        # A discrete family's main coefficients may be of any size, and its likelihood tolerates long steps.
        is_unlimited = (
            name == modeled_parameter
            and name in with_design
            and (parametrization.family.discrete or link.link == "inverse")
        )
        max_step[coordinate_blocks[name].span] = np.inf if is_unlimited else default_max_step
    return CoordinateLayout(
        IndexedNames(names), tuple(coordinate_blocks[name] for name in parametrization.links), max_step
    )
