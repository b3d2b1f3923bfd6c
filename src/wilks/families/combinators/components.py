"""`ComponentFamily`: a family of numbered components, to one of which each row belongs."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Self

from wilks.families.combinators.composed import ComposedFamily, build_log_sum
from wilks.families.density import KnownColumn
from wilks.families.family import Family, Values
from wilks.families.integrals import implicit_quantile, primitives
from wilks.families.memoization import cache_per_family
from wilks.families.substitution import substitute_columns
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.frozen_dict import FrozenDict
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import exp
from wilks.symbolic.graph import Expr


class ComponentFamily(ComposedFamily):
    """Component k, counted from 1, has the parameters of `sources[k - 1]` with the suffix `_k`."""

    has_components = True
    sources: tuple[Family, ...]
    components: tuple[Family, ...]
    """`sources` in the suffixed parameters, with none fixed."""
    weight_names: tuple[str, ...] = ()
    has_fixed_order: bool = False
    """Whether the data identify each component, so that they are never relabeled."""

    def _set_components(self, sources: tuple[Family, ...], components: tuple[Family, ...]) -> None:
        fixed = {f"{name}_{k}": v for k, each in enumerate(sources, 1) for name, v in each.fixed_parameters.items()}
        notes = tuple(dict.fromkeys(note for source in sources for note in source.notes))
        vars(self).update(sources=sources, components=components, fixed_parameters=FrozenDict(fixed), notes=notes)
        vars(self).update(known_columns=FrozenDict(collect_known_columns(sources)))

    @abstractmethod
    def _replace_sources(self, sources: tuple[Family, ...]) -> Self:
        """Return the same combination of other families."""

    def derive_components(self, derive: Callable[[Family, str], Family]) -> Self:
        """Return the same combination of `derive(source, suffix)` for each component, with its fixed parameters."""
        sources = tuple(derive(self.get_source(index), f"_{index + 1}") for index in range(len(self.sources)))
        return self._replace_sources(sources).fix(
            **{k: v for k, v in self.fixed_parameters.items() if k in self.weight_names}
        )

    def fix_by_row(self, columns: Mapping[str, tuple[str, KnownColumn]]) -> Self:
        """Return this family with each parameter in `columns` replaced by that symbol of a known column."""

        def replace_parameters(source: Family, suffix: str) -> Family:
            own_columns = {name: columns[name + suffix] for name in source.ranges if name + suffix in columns}
            return substitute_columns(source, own_columns) if own_columns else source

        return self.derive_components(replace_parameters)

    @property
    def regression_family(self) -> Self:
        if not any(source.traits.uses_base_in_regression for source in self.sources):
            return self
        sources = self.get_cached("regression", lambda: tuple(source.regression_family for source in self.sources))
        return self._replace_sources(sources).fix(**self.fixed_parameters)

    @abstractmethod
    def build_log_contributions(self, kind: str) -> list[Expr] | None:
        """Return terms whose exponentials are proportional to the probability that a row belongs to each component.

        `kind` is `log_density`, `log_survival` or `log_cdf`, for a row at, above or below x. None means that such a
        row belongs to no component.
        """

    def build_log_memberships(self, kind: str = "log_density") -> list[Expr] | None:
        """Return `build_log_contributions`, normalized to log-probabilities."""
        if (terms := self.build_log_contributions(kind)) is None:
            return None
        return [term - build_log_sum(terms) for term in terms]

    def build_incidence(self, index: int, time: Expr) -> Expr:
        """Return the probability that a row is at most `time`, and from the component at the zero-based `index`."""
        log_weight, component = self.mixture_terms[index]
        return substitute_symbols(exp(log_weight + component.get_extended_formula("log_cdf")), {"x": time})

    def compute_weights(self, values: Values) -> list[Numeric]:
        """Return the weight or yield of every component, or nothing if the components have none."""
        return []

    def convert_counts(self, counts: Array) -> dict[str, Numeric]:
        """Return the values of `weight_names` at which the components have these expected `counts`."""
        return {}

    @cache_per_family
    def get_source(self, index: int) -> Family:
        """Return the component at the zero-based `index` in its own parameters, with this family's fixed values."""
        source, fixed = self.sources[index], self.fixed_parameters
        names = {name: f"{name}_{index + 1}" for name in source.ranges}
        return source.release_fixed_parameters().fix(**{k: fixed[name] for k, name in names.items() if name in fixed})

    @cache_per_family
    def find_exchangeable_classes(self) -> list[list[int]]:
        """Partition the components' indices into those whose labels can be permuted without changing the model."""
        is_ordered = self.has_fixed_order or not self.parameters.keys() >= set(self.weight_names)
        classes: dict[Hashable, list[int]] = {}
        for index in range(len(self.sources)):
            source = self.get_source(index)
            key = index if is_ordered else (source.log_density, frozenset(source.fixed_parameters.items()))
            classes.setdefault(key, []).append(index)
        return list(classes.values())

    def _build_formula(self, kind: str) -> Expr:
        if kind in ("mean", "sd"):
            return primitives.build_numerical_formula(self, kind)
        if kind != "quantile":
            return super()._build_formula(kind)
        if self.discrete:
            names = ("log_cdf", "log_survival", "mean", "sd")
            return primitives.build_discrete_quantile(self, {name: self.get_formula(name) for name in names})
        tails = map(self.get_extended_formula, ("log_cdf", "log_survival"))
        is_positive = getattr(self.support[0], "value", -1) >= 0
        return implicit_quantile.build_implicit_quantile(self.log_density, *tails, is_positive=is_positive)


def add_suffixes(sources: Sequence[Family]) -> tuple[Family, ...]:
    """Return each of `sources` with its number as a suffix of every parameter."""
    components = []
    for number, source in enumerate(sources, 1):
        released = source.release_fixed_parameters()
        names = {name: f"{name}_{number}" for name in source.ranges}
        component = released.reparametrize(names, {names[k]: v for k, v in released.parameters.items()})
        components.append(component._replace(known_columns=source.known_columns))
    return tuple(components)


def compute_widest_supports(components: Sequence[Family]) -> tuple[list[float], list[float]]:
    """Return each component's lowest and highest possible value. A free endpoint is within its own range."""
    lowers, uppers = [], []
    for component in components:
        lower, upper = (component.ranges.get(getattr(endpoint, "name", "")) for endpoint in component.support)
        lowers.append(lower.lower if lower else component.constant_support[0])
        uppers.append(upper.upper if upper else component.constant_support[1])
    return lowers, uppers


def collect_known_columns(sources: Sequence[Family]) -> dict[str, KnownColumn]:
    """Return the known columns of all `sources`, by symbol."""
    return {symbol: column for source in sources for symbol, column in source.known_columns.items()}


def collect_columns(sources: Sequence[Family]) -> tuple[str, ...]:
    """Return the names of the data that any of `sources` reads."""
    return tuple(dict.fromkeys(name for source in sources for name in source.columns))


def format_composed_name(combinator: str, sources: Sequence[Family]) -> str:
    return f"{combinator}({', '.join(source.name for source in sources)})"
