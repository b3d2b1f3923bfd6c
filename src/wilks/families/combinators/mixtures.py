"""`mixture`: a weighted sum of densities, optionally extended by the Poisson distribution of the row count."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Self, cast

import numpy as np

from wilks.families.combinators.circular import build_circular_formula
from wilks.families.combinators.components import (
    ComponentFamily,
    add_suffixes,
    collect_columns,
    compute_widest_supports,
    format_composed_name,
)
from wilks.families.combinators.composed import build_log_sum, extend_log_density
from wilks.families.density import CensoringLimits, KnownColumn
from wilks.families.family import Bounds, Family, Shortcuts, Values
from wilks.families.ranges import POSITIVE, UNIT
from wilks.families.traits import Traits
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.frozen_dict import FrozenDict
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.functions import exp, log
from wilks.symbolic.graph import ONE, ZERO, Expr, make_number, make_symbol, sum_expressions


class MixtureFamily(ComponentFamily):
    """A mixture of `sources`, whose parameters for the components' sizes depend on `weighting`.

    With "weight", they are all weights but the last. With "stick", each is the fraction of what the earlier components
    leave; the solver works in these, since their ranges are independent. With "yield", each is the expected count in a
    window that has the probabilities exp(`log_window_probabilities`) under the components.
    """

    log_weights: tuple[Expr, ...]
    total_yield: Expr | None = None
    """The expected number of rows, if the mixture is extended."""
    log_counts: tuple[Expr, ...]
    """If the mixture is extended, the log of each component's expected count, inside the window and outside."""
    window: Bounds | None = None
    """The truncation window of a fit, once the yields are bound to it."""
    known_weights: tuple[tuple[str, tuple[str, KnownColumn]], ...]
    """The name of each weight that is known in every row, with its column's symbol and description."""

    def __init__(
        self,
        sources: tuple[Family, ...],
        weighting: str,
        log_window_probabilities: Sequence[Expr] | None = None,
        known_weights: tuple[tuple[str, tuple[str, KnownColumn]], ...] = (),
    ) -> None:
        components, count = add_suffixes(sources), len(sources)
        symbols, weight_columns = (
            {name: symbol for name, (symbol, _) in known_weights},
            dict(dict(known_weights).values()),
        )
        if weighting == "yield":
            names = [f"yield_{number}" for number in range(1, count + 1)]
            pairs = zip(names, log_window_probabilities or [ZERO] * count, strict=True)
            log_counts = [log(make_symbol(name)) - log_probability for name, log_probability in pairs]
            log_weights = [log_count - build_log_sum(log_counts) for log_count in log_counts]
            vars(self).update(total_yield=sum_expressions(map(make_symbol, names)), log_counts=tuple(log_counts))
        else:
            names = [f"{weighting if number > 1 else 'weight'}_{number}" for number in range(1, count)]
            log_weights = [
                log(weight)
                for weight in _build_weights([symbols.get(name, name) for name in names], weighting == "stick")
            ]
        lowers, uppers = compute_widest_supports(components)
        support: tuple[Expr, Expr] = make_number(min(lowers)), make_number(max(uppers))
        if len({component.support for component in components}) == 1 and not sources[0].support_parameters:
            support = components[0].support
        terms = zip(log_weights, components, strict=True)
        super().__init__(
            build_log_sum(log_weight + extend_log_density(component, support) for log_weight, component in terms),
            {name: bounds for component in components for name, bounds in component.parameters.items()}
            | dict.fromkeys(
                (name for name in names if name not in symbols), POSITIVE if weighting == "yield" else UNIT
            ),
            support,
            sources[0].discrete,
            name=format_composed_name("mixture", sources),
            columns=(*collect_columns(sources), *weight_columns),
            shortcuts=Shortcuts(circular=sources[0].is_circular),
            traits=Traits(
                shares_formula=True,
                title=format_composed_name("Extended mixture " if self.total_yield else "Mixture ", sources),
            ),
        )
        self._set_components(sources, components)
        vars(self).update(
            weight_names=tuple(names),
            log_weights=tuple(log_weights),
            mixture_terms=tuple(zip(log_weights, components, strict=True)),
            known_weights=known_weights,
            known_columns=FrozenDict({**self.known_columns, **weight_columns}),
        )
        if weighting == "weight" and count > 2 and not known_weights:
            self._set_stick_breaking_base()

    def _set_stick_breaking_base(self) -> None:
        base, weights = MixtureFamily(self.sources, "stick"), [*map(make_symbol, self.weight_names)]
        shared = {name: make_symbol(name) for name in self.ranges if name not in self.weight_names}
        sticks = [weight / (1 - sum_expressions(weights[:index])) for index, weight in enumerate(weights)]
        from_sticks = _build_weights(base.weight_names, is_stick_breaking=True)[:-1]
        vars(self).update(
            base=base,
            to_base=FrozenDict(shared | dict(zip(base.weight_names, sticks, strict=True))),
            from_base=FrozenDict(shared | dict(zip(self.weight_names, from_sticks, strict=True))),
        )

    def _replace_sources(self, sources: tuple[Family, ...]) -> Self:
        return cast(
            Self, build_mixture(sources, "weight" if self.total_yield is None else "yield", None, self.known_weights)
        )

    def fix_by_row(self, columns: Mapping[str, tuple[str, KnownColumn]]) -> Self:
        known_weights = tuple((name, columns[name]) for name in self.weight_names if name in columns)
        return ComponentFamily.fix_by_row(self._replace(known_weights=known_weights), columns)

    def build_log_contributions(self, kind: str) -> list[Expr]:
        if kind == "log_density":
            return [weight + extend_log_density(component, self.support) for weight, component in self.mixture_terms]
        return [weight + self._get_component_formula(component, kind) for weight, component in self.mixture_terms]

    def _combine_tails(self, kind: str, get_formula: Callable[[Family, str], Expr]) -> Expr:
        return build_log_sum(weight + get_formula(component, kind) for weight, component in self.mixture_terms)

    def _build_formula(self, kind: str) -> Expr:
        if self.is_circular:
            return build_circular_formula(self, kind)
        if kind not in ("mean", "sd"):
            return super()._build_formula(kind)
        if kind == "mean":
            return sum_expressions(exp(weight) * each.get_formula("mean") for weight, each in self.mixture_terms)
        mean = self.get_formula("mean")
        variances = (
            exp(weight) * (each.get_formula("sd") ** 2 + (each.get_formula("mean") - mean) ** 2)
            for weight, each in self.mixture_terms
        )
        return sum_expressions(variances) ** 0.5

    def combine_loglik_terms(self, observed: Expr, log_window: Expr, limits: CensoringLimits | None) -> Expr:
        """Return the log-intensity of a Poisson process in place of the log-density, if the mixture is extended."""
        if self.total_yield is None:
            return observed - log_window
        if limits:
            return observed - log_window + log(self.total_yield)
        # The probability of the window cancels, so it need not be computed for each row.
        pairs = zip(self.log_counts, self.components, strict=True)
        return build_log_sum(count + extend_log_density(component, self.support) for count, component in pairs)

    def compute_weights(self, values: Values) -> list[Numeric]:
        if self.total_yield is not None:
            return [values[name] for name in self.weight_names]
        return [np.exp(evaluate_expression(log_weight, values)) for log_weight in self.log_weights]

    def convert_counts(self, counts: Array) -> dict[str, Numeric]:
        return dict(
            zip(self.weight_names, counts / counts.sum(0) if self.total_yield is None else counts, strict=False)
        )

    def draw_variates(self, values: Values, size: int | tuple[int, ...], rng: np.random.Generator) -> Numeric:
        values, uniform = {**self.fixed_parameters, **values}, rng.random(size)
        draws = self.components[-1].draw_variates(values, size, rng)
        for log_weight, component in self.mixture_terms[:-1]:
            weight = np.exp(evaluate_expression(log_weight, values))
            draws = np.where((uniform >= 0) & (uniform < weight), component.draw_variates(values, size, rng), draws)
            uniform = uniform - weight
        return draws


def _build_weights(names: Sequence[str], is_stick_breaking: bool) -> list[Expr]:
    """Return the weight of every component, given the `names` of the parameters of all but the last."""
    weights: list[Expr] = []
    remainder: Expr = ONE
    for symbol in map(make_symbol, names):
        weights.append(remainder * symbol if is_stick_breaking else symbol)
        remainder = remainder * (1 - symbol) if is_stick_breaking else remainder - symbol
    return [*weights, remainder]


build_mixture = lru_cache(maxsize=64)(MixtureFamily)
"""The constructor, cached so that repeated calls share their compiled kernels."""
