"""`LevelFamily`: a family whose observations are labels, with parameters that depend on the data's levels."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from wilks.errors import DataError, format_list
from wilks.families.core import evaluate_mapping
from wilks.families.family import Bounds, Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import REAL, UNIT, Range
from wilks.families.traits import Traits
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.frozen_dict import FrozenDict
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import equal, exp, less, log, log1mexp, where
from wilks.symbolic.graph import Expr, make_symbol, sum_expressions

MAX_LEVELS = 30
"""Each row has a Hessian entry for every pair of levels, so a response with more is impractically slow."""
_EMPTY_LEVEL_FRACTION = 1e-4
"""The starting probability of a level that does not occur in a group."""
_BASELINE_LEVEL = "(baseline)"
"""The first level of a categorical response, which has no parameter to name it."""


class LevelDeclaration(NamedTuple):
    """A family for given levels."""

    names: Sequence[str]
    log_density: Expr
    log_cdf: Expr
    log_survival: Expr
    build_parameters: Callable[[list[Expr]], dict[str, Expr]]
    """Return the parameters that give the levels these probabilities."""
    margins: Sequence[Array]
    """For each level, (margins, parameters): linear forms whose joint increase takes its probability to 1."""
    formula_parameters: Sequence[str]
    """The parameters that each take the covariates of a formula."""
    note: str


@dataclass(frozen=True)
class LevelStructure:
    """Everything that determines a `LevelFamily`. `declare` is a module-level function, so that this pickles."""

    name: str
    declare: Callable[[LevelStructure], LevelDeclaration]
    is_ordered: bool
    levels: tuple[Any, ...] = (1, 2)
    link: str | None = None
    has_covariates: bool = False

    @property
    def codes(self) -> range:
        """The value of x for each level: the level itself if they are consecutive integers, and otherwise 1, 2, ..."""
        levels = self.levels
        is_integer = all(isinstance(level, Real) and not level % 1 for level in levels)
        first = int(levels[0]) if is_integer and all(b - a == 1 for a, b in pairwise(levels)) else 1
        return range(first, first + len(levels))

    def build_indicators(self) -> list[Expr]:
        """Return, for each level, the expression that is 1 if x is that level and otherwise 0."""
        return [equal(make_symbol("x"), code) for code in self.codes]


class LevelFamily(Family):
    """A family of labels. Until `bind_levels` is called, it shows the parameters of two levels."""

    structure: LevelStructure
    declaration: LevelDeclaration
    pending_fixed_parameters: Mapping[str, float] | None = None
    """The values to fix once the levels are known, or None if they are."""

    def bind_levels(self, levels: Sequence[Any], link: str | None = None, has_covariates: bool = False) -> LevelFamily:
        """Return the family for these `levels`, in order."""
        if not 2 <= len(levels) <= MAX_LEVELS:
            raise DataError(
                f"The {self.name} family needs a response with 2 to {MAX_LEVELS} levels, but it has "
                f"{len(levels):,}: {format_list(levels, 5)}."
            )
        structure = replace(self.structure, levels=tuple(levels), link=link, has_covariates=has_covariates)
        fixed_parameters = self.pending_fixed_parameters or self.fixed_parameters
        return _build_family(structure, repr(structure.levels)).fix(**fixed_parameters)

    def infer_levels(self, names: Iterable[str], link: str | None, has_covariates: bool) -> LevelFamily:
        if self.pending_fixed_parameters is None:
            return self
        names = [*names, *map(str, self.pending_fixed_parameters)]
        levels: Sequence[Any] = range(1, 2 + sum(bool(re.fullmatch(r"cut\d+", name)) for name in names))
        if not self.structure.is_ordered:
            levels = [_BASELINE_LEVEL, *dict.fromkeys(name.partition("~")[0] for name in names)]
        return self.bind_levels(levels, link, has_covariates)

    def fix(self, /, **values: float) -> LevelFamily:
        if self.pending_fixed_parameters is None:
            return super().fix(**values)
        return self._replace(pending_fixed_parameters=FrozenDict(self.pending_fixed_parameters, **values))

    def validate_definition(self) -> None:
        """Do nothing, since every family of labels is built in."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        fields = {name: getattr(self, name) for name in ("fixed_parameters", "pending_fixed_parameters")}
        is_base = self.base is None and not self.structure.has_covariates
        return _restore_family, (self.structure, fields, is_base)


@lru_cache(maxsize=64)
def _build_family(structure: LevelStructure, level_text: str) -> LevelFamily:
    """Return the family of `structure`. `level_text` distinguishes levels that compare equal, such as 1 and True.

    Without covariates the solver works in continuation ratios, in which a group's empty level is a boundary.
    """
    family = _assemble_family(structure, structure.declare(structure), REAL)
    if structure.has_covariates:
        return family
    base = _assemble_family(structure, _declare_continuation_ratios(structure), UNIT)
    to_base = base.declaration.build_parameters(_build_probabilities(structure, family.declaration))
    from_base = family.declaration.build_parameters(_build_probabilities(structure, base.declaration))
    return family._replace(base=base, to_base=FrozenDict(to_base), from_base=FrozenDict(from_base))


def _build_probabilities(structure: LevelStructure, declaration: LevelDeclaration) -> list[Expr]:
    return [exp(substitute_symbols(declaration.log_density, {"x": code})) for code in structure.codes]


def _declare_continuation_ratios(structure: LevelStructure) -> LevelDeclaration:
    """Declare the family whose parameters are the probability of each level, given that it is no earlier one."""
    names, x = [f"@ratio {code}" for code in structure.codes[:-1]], make_symbol("x")
    ratios = list(zip(structure.codes, map(make_symbol, names), strict=False))
    log_density = sum_expressions(equal(x, code) * log(p) + less(code, x) * log(1 - p) for code, p in ratios)
    log_survival = sum_expressions((1 - less(x, code)) * log(1 - p) for code, p in ratios)
    log_survival = where(less(x, structure.codes[-1]), log_survival, -math.inf)

    def build_parameters(probabilities: list[Expr]) -> dict[str, Expr]:
        return {name: probabilities[k] / sum_expressions(probabilities[k:]) for k, name in enumerate(names)}

    return LevelDeclaration(names, log_density, log1mexp(log_survival), log_survival, build_parameters, [], names, "")


def _assemble_family(structure: LevelStructure, declaration: LevelDeclaration, bounds: Bounds) -> LevelFamily:
    """Return the family of `declaration`, whose parameters all have the range `bounds`."""
    codes, probabilities = structure.codes, _build_probabilities(structure, declaration)
    mean = sum_expressions(code * p for code, p in zip(codes, probabilities, strict=True))
    variance = sum_expressions((code - mean) ** 2 * p for code, p in zip(codes, probabilities, strict=True))
    start_formulas = declaration.build_parameters([make_symbol(str(code)) for code in codes])

    def compute_start(data: InitializationData) -> Values:
        fractions = np.array([data.compute_mean(1.0 * (data.x == code)) for code in codes])
        fractions = np.where(fractions > 0, fractions, _EMPTY_LEVEL_FRACTION)
        start = evaluate_mapping(start_formulas, dict(zip(map(str, codes), fractions / fractions.sum(0), strict=True)))
        # A common shift keeps the other cuts in order around a fixed one.
        shift = next((value - start[name] for name, value in data.fixed_parameters.items()), 0.0)
        return {name: value + shift * (name != "loc") for name, value in start.items()}

    def draw_variates(rng: np.random.Generator, size: Any, /, **values: Numeric) -> Numeric:
        uniform = rng.random(size)
        return codes[0] + sum(uniform > family.evaluate_formula("cdf", values, float(code)) for code in codes[:-1])

    shortcuts = Shortcuts(
        log_cdf=declaration.log_cdf,
        log_survival=declaration.log_survival,
        mean=mean,
        sd=variance**0.5,
        start=compute_start,
        draw=draw_variates,
        regression=declaration.formula_parameters[0],
    )
    traits = Traits(
        has_levels=True, has_cuts=structure.is_ordered, is_concave=True, shares_formula=not structure.is_ordered
    )
    coding = "" if structure.levels == tuple(codes) else f" They are coded {codes[0]} to {codes[-1]}."
    # The parameters are set afterwards, because those named after levels need not be identifiers.
    family: LevelFamily = LevelFamily(
        declaration.log_density,
        {"_": bounds},
        (codes[0], codes[-1]),
        True,
        name=structure.name,
        shortcuts=shortcuts,
        traits=traits,
    )._replace(
        ranges=FrozenDict(dict.fromkeys(declaration.names, Range(*bounds))),
        structure=structure,
        level_codes=FrozenDict(zip(structure.levels, codes, strict=True)),
        declaration=declaration,
        notes=(declaration.note + coding,),
    )
    return family


def build_unbound_family(structure: LevelStructure) -> LevelFamily:
    """Return the catalog's family for `structure`, whose levels the data will set."""
    return _restore_family(structure, {"pending_fixed_parameters": FrozenDict()})


def _restore_family(structure: LevelStructure, fields: dict[str, Any], is_base: bool = False) -> LevelFamily:
    family = _build_family(structure, repr(structure.levels))
    return (family.base if is_base and family.base else family)._replace(**fields)
