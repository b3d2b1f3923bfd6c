"""The parametrization of a family of components in which each kink and endpoint has a coordinate of its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

from wilks.families.breakpoints import AlignedFamily, align_breakpoints
from wilks.families.combinators.components import ComponentFamily
from wilks.families.combinators.mixtures import MixtureFamily
from wilks.families.family import Family
from wilks.families.memoization import cache_per_family
from wilks.models.components.extended import bind_window
from wilks.models.parametrization import Parametrization, get_default_parametrization
from wilks.numerics.frozen_dict import FrozenDict
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.graph import Expr, make_symbol


@cache_per_family
def align_components(family: Family) -> ComponentFamily | None:
    """Return `family` with `align_breakpoints` applied to every component, or None if that changes none."""
    composed = cast(ComponentFamily, family)
    sources = map(composed.get_source, range(len(composed.sources)))
    if all(align_breakpoints(source).has_same_density(source) for source in sources):
        return None
    aligned = composed.derive_components(lambda source, _: align_breakpoints(source))
    if isinstance(family, MixtureFamily) and family.window:
        return bind_window(cast(MixtureFamily, aligned), *family.window)
    return aligned


def get_aligned_parametrization(family: Family) -> Parametrization:
    """Return the parametrization that reports the parameters of `family`, and works in those of `align_components`."""
    return _build_aligned_parametrization(family) if align_components(family) else get_default_parametrization(family)


@cache_per_family
def _build_aligned_parametrization(family: Family) -> Parametrization:
    aligned = cast(ComponentFamily, align_components(family))
    to_base: dict[str, Expr] = {name: make_symbol(name) for name in aligned.ranges}
    from_base: dict[str, Expr] = {name: make_symbol(name) for name in family.ranges}
    for number, source in enumerate(aligned.sources, 1):
        if isinstance(source, AlignedFamily):
            to_base |= _add_suffix(source.positions, number)
            from_base |= _add_suffix(source.to_base, number)
    if (working := get_default_parametrization(aligned).family) is aligned.base:
        to_base = {name: substitute_symbols(expr, to_base) for name, expr in aligned.to_base.items()}
        from_base = {name: substitute_symbols(expr, aligned.from_base) for name, expr in from_base.items()}
    public = family._replace(base=working, to_base=FrozenDict(to_base), from_base=FrozenDict(from_base))
    return Parametrization(public, family.fixed_parameters, working)


def _add_suffix(mapping: Mapping[str, Expr], number: int) -> dict[str, Expr]:
    """Return `mapping`, from parameters to expressions in parameters, for the component with this `number`."""
    return {
        f"{name}_{number}": substitute_symbols(
            expr, {each: make_symbol(f"{each}_{number}") for each in expr.free_names}
        )
        for name, expr in mapping.items()
    }
