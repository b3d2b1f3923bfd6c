"""The public functions that compose families: `zero_inflated`, `cure`, `mixture` and `competing_risks`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from wilks.errors import DataError, format_list
from wilks.families.combinators.mixtures import build_mixture
from wilks.families.combinators.point_mass import build_point_mass_family
from wilks.families.combinators.risks import build_competing_risks
from wilks.families.family import Family
from wilks.families.recipe import attach_recipe
from wilks.families.resolve import resolve_family

_MAX_COMPONENTS = 8
"""The kernels grow with the square of the number of parameters, and the search with its cube."""


def zero_inflated(family: Any) -> Family:
    """Add a point mass at 0 to a discrete or continuous family.

    Parameters
    ----------
    family : str, Family or scipy.stats distribution
        The distribution of the rows that are not structural zeros.

    Returns
    -------
    Family
        With the parameters of `family`, and `zero`, the probability of a structural 0.

    Raises
    ------
    DataError
        If `family` is of vectors, labels or angles, or is itself composed.

    Examples
    --------
    >>> import wilks
    >>> result = wilks.fit([0, 0, 0, 1.0, 3.0], wilks.zero_inflated("exponential"))
    >>> round(result.estimates["zero"], 3), round(result.estimates["rate"], 3)
    (0.6, 0.5)
    """
    component = _resolve_component(family, "zero_inflated")
    composed = build_point_mass_family(component, 0.0, "zero", "zero_inflated", "Zero-inflated {}")
    return attach_recipe(composed.fix(), "zero_inflated", family=family)


def cure(family: Any) -> Family:
    """Add a fraction that never fails to a family of lifetimes: the mixture cure model.

    Parameters
    ----------
    family : str, Family or scipy.stats distribution
        The lifetime distribution of the units that do fail.

    Returns
    -------
    Family
        With the parameters of `family`, and `cured`. Its mean, and its quantiles above 1 - `cured`, are infinite.

    Raises
    ------
    DataError
        If `family` is of vectors, labels or angles, or is itself composed.

    Examples
    --------
    >>> import wilks
    >>> result = wilks.fit([1.0, 3.0, 90, 90, 90], wilks.cure("exponential"), event=[1, 1, 0, 0, 0])
    >>> round(result.estimates["cured"], 3)
    0.6
    """
    composed = build_point_mass_family(_resolve_component(family, "cure"), math.inf, "cured", "cure", "Cure model ({})")
    return attach_recipe(composed.fix(), "cure", family=family)


def mixture(families: Sequence[Any], extended: bool = False) -> Family:
    """Return the finite mixture of `families`.

    A fit needs no starting values. Its estimate is the highest interior maximum at which no component has collapsed
    onto a few rows, and components of the same family are ordered by median.

    Parameters
    ----------
    families : list of str, Family or scipy.stats distribution
        The components, which are all discrete, all continuous or all circular.
    extended : bool, default False
        Whether the number of rows is Poisson. `yield_1`, `yield_2`, ..., the expected count of each component inside
        the fit's `truncate` window, then replace the weights.

    Returns
    -------
    Family
        With each component's parameters, suffixed `_1`, `_2`, ..., and `weight_1`, ... for all components but the last.

    Raises
    ------
    DataError
        If there are fewer than two or more than eight components, or they are not of one kind.

    Examples
    --------
    >>> import wilks
    >>> result = wilks.fit([0.0, 1, 2, 3, 20, 21, 22, 23, 24, 25], wilks.mixture(["normal", "normal"]))
    >>> [round(result.estimates[name], 2) for name in ("mu_1", "mu_2", "weight_1")]
    [1.5, 22.5, 0.4]
    """
    sources = _resolve_components(families, "mixture", min_count=1 if extended else 2)
    composed = build_mixture(sources, "yield" if extended else "weight")
    return attach_recipe(composed.fix(), "mixture", families=families, extended=extended)


def competing_risks(families: Sequence[Any]) -> Family:
    """Return the family of the minimum of independent lifetimes, one from each of `families`.

    With `fit(..., cause=)` the components keep their order; otherwise those of the same family are ordered by median.
    The target `incidence(k, t)` is the probability of failing from cause k by time t.

    Parameters
    ----------
    families : list of str, Family or scipy.stats distribution
        The continuous lifetime distribution of each cause.

    Returns
    -------
    Family
        With each component's parameters, suffixed `_1`, `_2`, ...

    Raises
    ------
    DataError
        If there are fewer than two or more than eight components, or one is discrete.

    Examples
    --------
    >>> import wilks
    >>> family = wilks.competing_risks(["exponential", "exponential"])
    >>> result = wilks.fit([1.0, 2.0, 3.0, 4.0], family, cause=[1, 2, 2, 2])
    >>> round(result.estimates["rate_1"], 3), round(result.estimates["rate_2"], 3)
    (0.1, 0.3)
    """
    sources = _resolve_components(families, "competing_risks")
    if sources[0].discrete:
        raise DataError(f"competing_risks needs continuous lifetimes, but {sources[0].name} is discrete.")
    return attach_recipe(build_competing_risks(sources, False).fix(), "competing_risks", families=families)


def _resolve_component(component: Any, combinator: str) -> Family:
    """Return a user's `component` as a validated family, or raise DataError if `combinator` cannot take it."""
    family = resolve_family(component)
    if family.is_vector or family.traits.has_levels:
        raise DataError(f"{combinator} needs families of one number per row, and {family.name} is not one.")
    if family.is_circular and combinator != "mixture":
        raise DataError(f"{combinator} needs values on a line, but those of the {family.name} family are angles.")
    if family.has_components or family.atom is not None:
        raise DataError(f"{combinator} cannot take the {family.name} family, which is itself a composed family.")
    return family


def _resolve_components(families: Any, combinator: str, min_count: int = 2) -> tuple[Family, ...]:
    """Return a user's list of `families`, or raise DataError if `combinator` cannot compose them."""
    if isinstance(families, str) or not isinstance(families, Sequence):
        raise DataError(f'{combinator} takes a list of families, such as ["weibull", "weibull"], not {families!r}.')
    if not min_count <= len(families) <= _MAX_COMPONENTS:
        raise DataError(f"{combinator} takes {min_count} to {_MAX_COMPONENTS} families, but got {len(families)}.")
    sources = tuple(_resolve_component(family, combinator) for family in families)
    if len({(source.discrete, source.columns, source.is_circular) for source in sources}) > 1:
        raise DataError(
            f"The components {format_list([source.name for source in sources])} must all be discrete, all continuous "
            "or all circular, and all or none must take trials. For a point mass at 0, use wilks.zero_inflated."
        )
    return sources
